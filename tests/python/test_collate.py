import collections

import numpy as np
import pytest
import torch

import twinset as ts
from contract import load, plain

Pair = collections.namedtuple("Pair", "left right")


def batch_of(items, output="torch"):
    return load(items, len(items), output=output).peek()


def test_nesting_and_types():
    batch = batch_of([{"p": Pair(i, [0.5, 1]), "t": (torch.ones(2), "a", True)} for i in range(3)])
    assert isinstance(batch["p"], Pair)
    assert (batch["p"].left.dtype, batch["p"].right.shape) == (torch.int64, (3, 2))
    assert plain(batch["t"]) == ([[1, 1]] * 3, ["a"] * 3, [True] * 3)


def test_fields_are_matched_by_name():
    assert plain(batch_of([{"a": 1, "b": 2}, {"b": 4, "a": 3}])) == {"a": [1, 3], "b": [2, 4]}


@pytest.mark.parametrize("make", [np.zeros, torch.zeros])
def test_unequal_shapes(make):
    items = ts.as_dataset([{"x": {"y": make(n)}} for n in (2, 2, 2, 3)]).subset([1, 3])
    with pytest.raises(
        ts.DataError, match=r"`x.y`.*shape \(2,\) in row 1 and shape \(3,\) in row 3"
    ):
        list(load(items))


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([{"a": 1}, {"b": 1}], "fields"),
        ([(1, 2), (1,)], "unnamed fields"),
        ([2**53 + 1, 0.5], "cannot hold"),
        ([2**63, 1], "cannot hold"),
        ([1, None], "missing in row 1"),
    ],
)
def test_no_value_changes_silently(items, cause):
    with pytest.raises(ts.DataError, match=cause):
        batch_of(items)


def test_a_missing_float_is_nan():
    assert np.isnan(batch_of([None, 1.5], "numpy")).tolist() == [True, False]


def test_a_batch_belongs_to_its_receiver():
    class Reusing(ts.Dataset):
        buffer = np.zeros(2)

        def __len__(self):
            return 4

        def getbatch(self, indices):
            self.buffer[:] = indices
            return self.buffer

    assert plain(list(load(Reusing(), 2))) == [[0, 1], [2, 3]]
    table = ts.TableDataset({"a": np.arange(100), "b": [None, *np.arange(99.0)]})
    loader = load(table, output="torch")
    for batch in loader:
        batch["a"] += 1
        batch["b"] += 1
    assert plain(table[1]) == {"a": 1, "b": 0}


def test_collate_fn_gets_items_and_its_result_is_kept():
    loader = load(ts.TensorDataset(x=np.arange(3)), 2, collate_fn=lambda items: {len(items)})
    assert list(loader) == [{2}, {1}]


def test_arrow_output_of_arrays():
    batch = batch_of(ts.TensorDataset(np.arange(8).reshape(2, 2, 2), ["a", "b"]), "arrow")
    assert batch.to_pydict() == {"0": [[[0, 1], [2, 3]], [[4, 5], [6, 7]]], "1": ["a", "b"]}
