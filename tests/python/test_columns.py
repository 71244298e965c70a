"""Looking at a dataset, changing its columns, and sparse matrices."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import torch

import twinset as ts
from chain_sources import DatasetWithState
from contract import load


@pytest.fixture
def ds():
    return ts.TableDataset({"a": [1, 2, 3], "gaps": [None, 5, 6], "t": ["x", "y", "x"]})


def test_looking_works_on_every_kind_of_dataset(ds, tmp_path):
    ds.save(tmp_path / "saved")
    rows = ds.to_arrow().to_pylist()
    kinds = [ds, ts.stream(tmp_path / "saved"), ts.as_dataset(rows), ds.map(lambda row: row)]
    for each in kinds:
        assert each.fields() == ["a", "gaps", "t"]
        assert (each.column("t"), each.column(0).tolist()) == (["x", "y", "x"], [1, 2, 3])
        assert each.to_arrow().to_pylist() == rows
    assert ds.subset([]).to_arrow().schema == ds.table.schema
    assert ts.TensorDataset(np.eye(2), np.eye(2)).fields() == [0, 1]
    assert ts.as_dataset([{"t": [1]}, {"t": [2, 3]}]).to_arrow()["t"].to_pylist() == [[1], [2, 3]]


def test_fields_does_not_use_up_an_iterator():
    once = ts.as_dataset({"a": n} for n in range(2))
    with pytest.raises(ts.ArgumentError, match="only once"):
        once.fields()
    assert once.column("a").tolist() == [0, 1]


def test_a_look_does_not_move_a_dataset_that_keeps_its_position():
    counter = DatasetWithState(range(5), "id")
    assert ts.IterableDataset.fields(counter) == ["id"]
    assert [row["id"] for row in counter] == [0, 1, 2, 3, 4]


def test_a_users_attribute_may_have_a_verbs_name():
    class Mine(ts.Dataset):
        def __init__(self):
            self.fields, self.statistics, self.encode = ["mine"], None, "utf-8"

        def __len__(self):
            return 3

        def getbatch(self, indices):
            return {"x": indices}

    assert Mine().standardize().drop_missing().column("x").tolist() == [-1, 0, 1]


def test_a_function_sees_only_what_it_asks_for_and_changes_nothing(ds):
    def doubled(batch):
        values = batch["a"]
        values *= 2
        return values

    result = ds.with_columns(b=doubled, c=lambda batch: [t.upper() for t in batch["t"]])
    assert result[0] == {"a": 1, "gaps": None, "t": "x", "b": 2, "c": "X"}
    assert ds.filter(lambda batch: batch["a"] > 1, batched=True).indices.tolist() == [1, 2]


def test_given_columns_belong_to_the_rows_of_a_subset(ds):
    values = np.array([30, 10])
    part = ds.subset([2, 0]).with_columns(a=values, c=pd.Series(["p", "q"], dtype="category"))
    values[:] = 0
    assert part.fields() == ["a", "gaps", "t", "c"]
    assert part.drop("gaps", "t").to_arrow().to_pydict() == {"a": [30, 10], "c": ["p", "q"]}
    assert part.select("c").statistics()["0"]["levels"] == ["p", "q"]
    assert pickle.loads(pickle.dumps(part))[1]["a"] == 10


def test_a_column_that_nobody_reads_is_not_computed(ds):
    assert ds.with_columns(b=lambda batch: 1 / 0).select("a")[:][0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.with_columns(b=[1, 2]), "`b` has 2 rows, but the dataset has 3"),
        (lambda ds: ds.with_columns(b="abc"), "array with a value for each row"),
        (lambda ds: ds.with_columns(b=lambda x: x["a"].mean())[0], "`b` has no batch dimension"),
        (lambda ds: ds.with_columns(b=lambda x: x["a"][:1])[:], "`b` has 1 rows"),
        (lambda ds: ds.with_columns(b=lambda x: x["gaps"])[:], "`gaps` is missing in row 0"),
        (lambda ds: ds.select("a").with_columns(b=[1, 2, 3]), "needs fields with names"),
        (lambda ds: ts.as_dataset(iter(ds)).with_columns(b=[1]), "must be a function"),
        (lambda ds: ds.filter(lambda x: "z" in x["t"], batched=True), "For 3 rows it gave false"),
        (lambda ds: ds.filter(lambda x: x["a"], batched=True), "3 of the type int64"),
        (lambda ds: ds.filter(lambda x: [True, None, True], batched=True), "row 1 is missing"),
        (lambda ds: ds.drop("typo"), "no field `typo`"),
        (lambda ds: ds.drop("a").select("a"), "no field `a`"),
        (lambda ds: ds.drop("a", "gaps", "t"), "one field must remain"),
        (lambda ds: ds.column(["a", "t"]), "a name or a position"),
        (lambda ds: ds.select(["a", "t"]), "`one_hot`"),
    ],
)
def test_misuse_is_named(ds, call, message):
    with pytest.raises(ts.TwinsetError, match=message):
        call(ds)


def test_drop_takes_positions():
    [kept] = ts.TensorDataset(np.arange(2), np.arange(2) + 5).drop(0)[:]
    assert kept.tolist() == [5, 6]


def test_a_dtype_applies_to_lone_floats_only():
    table = ts.TableDataset({"x": [1, 2], "y": [0.5, 1.5], "label": [0, 1]})
    batch = ts.DataLoader(table.select(["x"], "y", "label", dtype="float32"), 2).peek()
    assert [tensor.dtype for tensor in batch] == [torch.float32, torch.float32, torch.int64]
    assert table.select("y")[:][0].dtype == table.select("y", dtype="int64")[:][0].dtype == float


def test_stacks_of_differently_named_columns_still_concatenate():
    a, b = ts.TableDataset({"p": [1], "q": [2]}), ts.TableDataset({"q": [3], "r": [4]})
    both = ts.concat([a.select(x=["p", "q"]), b.select(x=["q", "r"])])
    assert both.column("x").tolist() == [[1, 2], [3, 4]]


def test_the_quick_ways_to_an_item_agree_with_the_general_one(tmp_path):
    day, noon = datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, 12)
    columns = [
        *(pa.array([1, 0, 1], kind) for kind in (pa.int8(), pa.uint64(), pa.float32())),
        *(pa.array([value, None, value]) for value in (1, 0.5, True, "a", b"a", day, noon, [1])),
        *(pa.array([value] * 3) for value in (True, [1, 2], [True], [0.5, None], ["a"], [[1]])),
        *(pa.array([value, None, value]) for value in (noon.time(), noon - noon, {"a": 1})),
        pa.array([decimal.Decimal("1.5")] * 3),
        pa.array([1, 2, None], pa.timestamp("ns", "Asia/Tokyo")),
        pa.array(["b", None, "a"]).dictionary_encode(),
        pa.FixedSizeListArray.from_arrays(pa.array(range(6)), 2),
        pa.nulls(3),
        pa.array([[1], [None], []]),
    ]
    table = pa.table({str(n): column for n, column in enumerate(columns)})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as file:
        file.write_table(table, 2)
    flat = ts.TableDataset(table).drop("15", "16", "19", "23", "24")
    sources = [ts.read(tmp_path / "a.arrow"), flat, ts.concat([flat, flat]).subset([3, 1, 5])]
    sources += [flat.save(tmp_path / "all"), flat.drop("7", "20").save(tmp_path / "plain")]
    for ds in [*sources, ts.TableDataset(pa.Table.from_batches(table.to_batches(2)))]:
        general = [repr(ds.map(lambda row: row)[row]) for row in range(3)]
        assert [repr(ds[row]) for row in range(3)] == list(map(repr, ds)) == general
    ds[0]["12"][:] = 0
    assert ds[0]["12"].tolist() == [1, 2]


def test_iteration_stops_at_the_bad_row():
    seen = []
    with pytest.raises(ts.DataError, match="in row 30"):
        seen.extend(ts.TableDataset({"a": [*range(30), 2**40 + 1, 0]}).select(["a"]))
    assert len(seen) == 30


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia", "lil"])
def test_a_sparse_matrix_gives_dense_batches(layout):
    matrix = scipy.sparse.random_array((40, 9), density=0.2, rng=0, dtype=np.float32)
    ds = ts.TensorDataset(x=matrix.asformat(layout), row=np.arange(40))
    for batch in ts.DataLoader(ds, 16, shuffle=True, seed=1):
        assert torch.equal(batch["x"], torch.from_numpy(matrix.toarray())[batch["row"]])
    assert np.array_equal(ts.as_dataset(matrix)[3], matrix.toarray()[3])


def test_a_sparse_matrix_stays_sparse_and_adds_up_repeated_entries():
    n = 10**6
    huge = scipy.sparse.csr_matrix(([1, 2], [7, 7], np.r_[0, np.full(n, 2)]), shape=(n, n))
    [x] = load(ts.TensorDataset(huge), 2).peek()
    assert (x.shape, x[0, 7], x.sum()) == ((2, n), 3, 3)
    assert load(huge, 2).peek().shape == (2, n)
    assert huge.nnz == 2


def test_text_compares_row_by_row_in_a_function_of_the_batch():
    ds = ts.TableDataset({"a": [1, 2, 3], "t": ["x", "y", "x"]})
    both = ds.filter(lambda batch: (batch["t"] == "x") & (batch["a"] > 1), batched=True)
    assert both.indices.tolist() == [2]
    chosen = ds.with_columns(z=lambda batch: np.where(batch["t"] != "x", batch["a"], 0))
    assert chosen.column("z").tolist() == [0, 2, 0]
