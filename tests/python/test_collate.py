import collections
import datetime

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
    with pytest.raises(ts.DataError, match=r"`x.y`.*shape \(2\) in row 1 and shape \(3\) in row 3"):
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


@pytest.mark.parametrize("value", [torch.ones(2), torch.tensor(1.0), np.ones(2), (1, 2), {"a": 1}])
@pytest.mark.parametrize("row", [0, 1])
def test_a_missing_item_is_never_invented(value, row):
    with pytest.raises(ts.DataError, match=f"missing in row {row}"):
        batch_of([None if i == row else value for i in range(3)])


def test_a_missing_item_is_an_error_alone_and_when_padded():
    with pytest.raises(ts.DataError, match="missing in row 0"):
        batch_of([None])
    with pytest.raises(ts.DataError, match=r"`x`.*missing in row 1"):
        load([{"x": [1, 2]}, {"x": None}, {"x": [3]}], 3, pad=0).peek()


@pytest.mark.parametrize("rows", [3, 200])
@pytest.mark.parametrize(
    "values",
    [
        [[1, 2], None, [3]],
        [None, [1, 2], [3, 4]],
        [[1, None], None, [None]],
        [None, np.ones(2), np.zeros(2)],
        [np.eye(2), None, np.eye(2)],
        [torch.ones(2), None, torch.ones(3)],
        [["a"], None, ["b", "c"]],
    ],
)
def test_optional_arrays_are_stored(tmp_path, values, rows):
    items = [{"x": values[i % 3]} for i in range(rows)]
    cached = ts.as_dataset(items).cache(tmp_path)
    assert plain(list(cached)) == plain(items)


def test_times_with_and_without_a_zone_do_not_mix():
    time = datetime.datetime(2024, 1, 1)
    with pytest.raises(ts.DataError, match="without a zone"):
        batch_of([time, time.replace(tzinfo=datetime.UTC)])
