import collections
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import twinset as ts
from contract import load


def table(labels=("x", "y", "x")):
    return ts.TableDataset(pd.DataFrame({"c": pd.Categorical(labels)}))


@pytest.mark.parametrize(
    "is_x",
    [
        lambda c: c == "x",
        lambda c: np.str_("x") == c,
        lambda c: bool(~(c != "x")),
        lambda c: c in ("x", "z"),
        lambda c: c in np.array(["x"]),
        lambda c: bool(np.isin(c, ["x"])),
        lambda c: c == 0,
    ],
)
def test_an_item_equals_its_label(is_x):
    ds, expected = table(), [True, False, True]
    assert len(ds.filter(lambda row: is_x(row["c"]))) == 2
    assert ds.map(lambda row: is_x(row["c"]))[:].tolist() == expected
    assert [is_x(ds[i]["c"]) for i in range(3)] == expected
    assert [is_x(c) for c in pickle.loads(pickle.dumps(ds[:]["c"]))] == expected


@pytest.mark.parametrize(
    "is_x",
    [
        lambda c: c == "x",
        lambda c: ~(c != "x"),
        lambda c: np.isin(c, ["x", "z"]),
        lambda c: np.isin(c, test_elements=["x"]),
        lambda c: c == np.zeros(3, int),
        lambda c: np.array(["x", "x", "x"]) == c,
        lambda c: c.copy()[:] == c[0],
    ],
)
def test_a_batch_equals_its_labels(is_x):
    found = table().map_batches(lambda batch: is_x(batch["c"]))[:]
    assert found.tolist() == [True, False, True]


def test_codes_are_still_integers():
    codes, code = table()[:]["c"], table()[1]["c"]
    assert ("y" in codes, "z" in codes, codes.dtype) == (True, False, np.int64)
    assert (type(codes + 1), type(code + 1), codes.sum()) == (np.ndarray, np.int64, 1)
    assert (["a", "b"][code], (np.arange(2) + code).tolist()) == ("b", [1, 2])
    assert collections.Counter(codes) == {0: 2, 1: 1}
    assert np.concatenate([codes, np.eye(2, dtype=int)[codes][:, 0]]).tolist() == [0, 1, 0, 1, 0, 1]
    assert torch.as_tensor(codes).tolist() == pa.array(codes).to_pylist() == [0, 1, 0]
    assert next(iter(torch.utils.data.DataLoader(table(), 3)))["c"].tolist() == [0, 1, 0]


def test_a_map_passes_levels_on_and_a_loader_gives_plain_arrays():
    for ds in (table(), table().map(dict), table().map_batches(dict)):
        assert load(ds, 3, output="arrow").peek()["c"].to_pylist() == ["x", "y", "x"]
        assert type(load(ds, 3, output="numpy").peek()["c"]) is np.ndarray


def test_a_code_in_a_record_is_stored(tmp_path):
    ds = table().map(lambda row: {"records": [{"c": row["c"]}]}).cache(tmp_path)
    assert ds[1] == {"records": [{"c": 1}]}


def test_a_number_that_is_a_label_of_another_code_is_refused():
    with pytest.raises(ts.DataError, match="label whose code is 1"):
        table([10, 20]).filter(lambda row: row["c"] == 20)
    assert len(table([0, 1, 1]).filter(lambda row: row["c"] == 1)) == 2


def test_a_null_label_from_arrow_is_missing_in_any_batch():
    ds = ts.TableDataset({"c": pa.array([None, "x", "y"]).dictionary_encode("encode")})
    assert [row["c"] for row in ds] == [None, 0, 1]
