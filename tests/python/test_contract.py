import numpy as np
import pyarrow as pa
import pytest
import torch

import kinds
import twinset as ts
from contract import check_iterable, check_map_style, numbers


def table():
    rows = {
        "a": [1, None, 3, 4, 5, 6],
        "b": [0.5, 1.5, 2.5, 3.5, 4.5, 5.5],
        "text": list("uvwxyz"),
        "class": pa.array(list("pqpqpp")).dictionary_encode(),
    }
    return pa.Table.from_batches(pa.table(rows).to_batches(max_chunksize=4))


MAP_STYLE = {
    "getitem": kinds.ByItem,
    "getbatch": kinds.ByBatch,
    "foreign": lambda: ts.as_dataset(kinds.Plain()),
    "arrays": lambda: ts.TensorDataset(x=np.arange(30.0).reshape(5, 3, 2), y=list("abcde")),
    "tensors": lambda: ts.TensorDataset(torch.arange(10).reshape(5, 2), torch.ones(5)),
    "drop_missing": lambda: ts.TableDataset(table()).drop_missing(),
    "fill_missing": lambda: ts.TableDataset(table()).fill_missing(0),
    "select": lambda: ts.TableDataset(table()).fill_missing(0).select(["a", "b"], "class"),
    "as_index": lambda: ts.TableDataset(table()).drop_missing().as_index("a", base=1),
    "map": lambda: numbers(5).map(kinds.double),
    "map_batches": lambda: numbers(5).map_batches(kinds.double),
    "filter": lambda: numbers(9).filter(kinds.is_even),
    "split": lambda: numbers(10).split([0.5, 0.5], seed=1)[1],
    "concat": lambda: ts.concat([numbers(2), numbers(0), kinds.ByBatch(4)]),
    "mixed concat": lambda: ts.concat([numbers(2), numbers(3).map(kinds.double)]),
}

ITERABLE = {
    "generator": kinds.Counter,
    "iterator with state": kinds.Seeking,
    "dataset with state": kinds.SelfCounting,
    "foreign": lambda: ts.as_dataset({1, 2, 3, 4, 5}),
    "map": lambda: kinds.Seeking().map(kinds.double),
    "map_batches": lambda: kinds.Counter().map_batches(kinds.double),
    "filter": lambda: kinds.Seeking(13).filter(kinds.is_even).map(kinds.double),
    "select": lambda: kinds.Counter().select(row=0),
    "concat": lambda: ts.concat([kinds.Seeking(4), kinds.Counter(4), kinds.Seeking(4)]),
}


@pytest.mark.parametrize("kind", MAP_STYLE)
def test_map_style(kind):
    check_map_style(MAP_STYLE[kind]())


@pytest.mark.parametrize("kind", ITERABLE)
def test_iterable(kind):
    check_iterable(ITERABLE[kind]())
