import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import kinds
import twinset as ts
from contract import epoch, load, numbers, plain


class Both(ts.Dataset):
    def __len__(self):
        return 4

    def getitem(self, index):
        return self.getbatch(np.array([index]))[0]

    def getbatch(self, indices):
        return indices * 10


def test_importing_loads_no_optional_package():
    code = "import sys, twinset, twinset_r; print({'torch', 'rpy2', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_arrays_of_unequal_length():
    with pytest.raises(ts.ArgumentError, match="`0` has 5 and field `1` has 6"):
        ts.TensorDataset(np.zeros(5), np.zeros(6))


def test_a_last_batch_of_one_row_keeps_its_dimension():
    assert [x.shape for (x,) in load(ts.TensorDataset(np.zeros((11, 3))), 10)] == [(10, 3), (1, 3)]


@pytest.mark.parametrize("key", [10, -11, [0, 10], 1.5, [1.5], [True, False], "a"])
def test_bad_indices(key):
    with pytest.raises(ts.RowError):
        numbers(10)[key]


def test_a_subset_checks_its_indices_at_once():
    with pytest.raises(IndexError, match="Index 10 is out of range: the length is 10"):
        numbers(20).subset(range(10)).subset(range(10, 15))


def test_getbatch_survives_nested_subsets():
    source = kinds.ByBatch(40_000)
    list(load(source.subset(slice(30_000)).subset(slice(20_000)), 256, shuffle=True))
    assert source.calls == [256] * 78 + [32]


@pytest.mark.parametrize("name", ["getitem", "__getitem__"])
def test_a_childs_item_method_beats_its_parents_getbatch(name):
    child = type("Child", (Both,), {name: lambda self, i: getattr(Both, name)(self, i) + 1})()
    assert epoch(load(child, 4)) == [[1, 11, 21, 31]]
    assert plain(child[1:3]) == plain(child.getbatch([1, 2])) == [11, 21]
    assert child[-1] == child.getitem(3) == 31


def test_a_childs_getbatch_may_use_its_parents_getitem():
    class Child(kinds.Pids):
        def getbatch(self, indices):
            return np.array([self.getitem(i)[0] + 100 for i in indices])

    assert Child()[2] == Child().subset([2])[0] == 102


def test_a_built_in_source_can_be_overridden():
    class Shifted(ts.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] + 1

    assert epoch(load(Shifted(np.arange(3)).subset([2, 0]))) == [[3, 1]]


def test_wrapping_copies_no_data():
    array = np.zeros((100, 3))
    dataset = ts.TensorDataset(array)
    array[7] = 1
    assert dataset[7][0].sum() == 3
    table = pa.Table.from_batches(pa.table({"a": np.arange(10**5)}).to_batches(10**4))
    before = pa.total_allocated_bytes()
    wrapped = ts.TableDataset(table)
    assert wrapped[[99_999, 0]]["a"].tolist() == [99_999, 0]
    assert pa.total_allocated_bytes() - before < 1000


@pytest.mark.parametrize("make", [pa.table, pd.DataFrame, pl.DataFrame, dict])
def test_any_table(make):
    dataset = ts.TableDataset(make({"n": [1, 2, 3], "s": ["a", None, "é"]}))
    assert plain(dataset[[2, 1]]) == {"n": [3, 2], "s": ["é", None]}


def test_a_filtered_pandas_frame_has_no_index_column():
    assert list(ts.TableDataset(pd.DataFrame({"a": range(9)}).iloc[[5, 1, 2]])[0]) == ["a"]


def test_state_by_copy_and_by_reference():
    source = ts.TensorDataset(x=np.arange(3), y=torch.arange(3))
    copied, shared = (ts.TensorDataset(x=np.zeros(1), y=np.zeros(1)) for _ in range(2))
    copied.load_state_dict(source.state_dict())
    shared.load_state_dict(source.state_dict(), refer_to_state_dict=True)
    source.tensors["x"][0] = source.tensors["y"][0] = 9
    assert plain(copied[0]) == {"x": 0, "y": 0}
    assert plain(shared[0]) == {"x": 9, "y": 9}
    with pytest.raises(ts.StateError, match="other"):
        kinds.ByItem().load_state_dict({"other": np.zeros(1)})


def test_a_users_error_keeps_its_type_and_gains_the_row():
    with pytest.raises(ZeroDivisionError, match="While reading row 4"):
        list(load(numbers(6).subset([5, 4]).map(lambda item: 1 / int(item[0] - 4))))


def test_chunks_at_odd_addresses():
    def unaligned(values):
        data = pa.py_buffer(bytes(4) + values.tobytes()).slice(4)
        return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, data])

    # A small and a large allocation lie far apart, with nothing mapped in between.
    chunks = [unaligned(np.arange(10.0)), unaligned(np.arange(10.0, 5e6))]
    dataset = ts.TableDataset({"x": pa.chunked_array(chunks)})
    assert dataset[[3, 1500]]["x"].tolist() == [3, 1500]
    assert np.array_equal(ts.DataLoader(dataset, 4096, output="numpy").peek()["x"], np.arange(4096))


def test_chunks_of_blocks_of_categories():
    pairs = pa.FixedSizeListArray.from_arrays(pa.array(list("abba")).dictionary_encode(), 2)
    dataset = ts.TableDataset({"x": pa.chunked_array([pairs, pairs])})
    assert dataset[[1, 2]]["x"] == [["b", "a"], ["a", "b"]]
