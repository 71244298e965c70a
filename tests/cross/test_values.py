import datetime
import gc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import twinset as ts
import twinset_r
from contract import load

ECHO = "echo <- function(x) x; show <- function(x) deparse1(x)"


@pytest.mark.parametrize(
    ("value", "in_r"),
    [
        (None, "NULL"),
        (True, "TRUE"),
        (5, "5L"),
        (2**40 + 1, "1099511627777"),
        (0.5, "0.5"),
        ('é"; stop()', '"é\\"; stop()"'),
        (b"\0\1", "as.raw(c(0x00, 0x01))"),
        (["a", None], 'c("a", NA)'),
        ([1, 2], "1:2"),
        (
            {"a": (1, "b"), "ü": {}},
            'list(a = list(1L, "b"), ü = structure(list(), names = character(0)))',
        ),
        (datetime.date(1970, 1, 3), 'structure(2, class = "Date")'),
        (Path("a/b"), '"a/b"'),
        (np.array([[1, 2], [3, 4]]), "structure(c(1L, 3L, 2L, 4L), dim = c(2L, 2L))"),
    ],
)
def test_arguments(r, value, in_r):
    assert r(ECHO)["show"](value) == in_r


@pytest.mark.parametrize("make", [pa.table, pd.DataFrame, pl.DataFrame])
def test_tables_are_data_frames(r, make):
    names = r("same <- function(x) identical(x, data.frame(n = 1:2, s = c('NA', NA)))")
    assert names["same"](make({"n": [1, 2], "s": ["NA", None]}))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int64", "uint8", "bool"])
def test_subscripts_match(r, dtype):
    array = (np.arange(24).reshape(2, 3, 4) % (2 if dtype == "bool" else 24)).astype(dtype)
    at = r("at <- function(x, i, j, k) x[i, j, k]")["at"]
    assert [at(array, i + 1, j + 1, k + 1) for i, j, k in np.ndindex(2, 3, 4)] == [*array.flat]


def random_table(random, n):
    def column(values, arrow_type):
        return pa.array(values, arrow_type, mask=random.random(n) < 0.2)

    ints = random.integers(1 - 2**31, 2**31, n)
    words = ["".join(map(chr, random.integers(1, 50_000, size))) for size in ints % 4]
    return pa.table(
        {
            "double": column(random.integers(0, 2**62, n).view(float), pa.float64()),
            "int": column(ints, pa.int32()),
            "bool": column(ints > 0, pa.bool_()),
            "tëxt": column(words, pa.string()),
            "factor": pa.DictionaryArray.from_arrays(
                column(ints % 2, pa.int32()), ["z", "a", "unused"], ordered=bool(n % 2)
            ),
            "date": column((ints % 10**5).astype("int32"), pa.date32()),
            "time": column(ints * 10**6 + ints % 10**6, pa.timestamp("us", "America/Lima")),
            "list": pa.array([[0.5] * (1 + size % 3) for size in ints], pa.list_(pa.float64())),
            "matrix": pa.FixedSizeListArray.from_arrays(random.random(n * 2), 2),
        }
    )


@pytest.mark.parametrize("n", [0, 1, 2, 17, 70_000])
def test_random_tables_come_back_equal(r, n):
    table = random_table(np.random.default_rng(n), n)
    table = table if n else table.drop_columns("list")
    assert r(ECHO)["echo"](table).equals(table)


def test_random_arrays_come_back_equal(r):
    random, echo = np.random.default_rng(1), r(ECHO)["echo"]
    for shape in [(0,), (0, 2), (1, 1), (300, 300), *random.integers(1, 5, (10, 3))]:
        for array in (random.normal(size=shape), random.integers(-9, 9, shape).T):
            np.testing.assert_array_equal(echo(array), array)


def test_r_values_in_python(r):
    dataset = r("""
        ds <- table_dataset(data.frame(
          big = bit64::as.integer64(c("9007199254740993", "1")), f = c(NaN, NA), i = c(1L, NA),
          s = c(iconv("é", "UTF-8", "latin1"), NA), o = ordered(c("b", "a"), c("b", "a", "z"))
        ))
    """)["ds"]
    batch = load(dataset, output="arrow").peek()
    expected = {"big": [2**53 + 1, 1], "f": [np.nan, None], "i": [1, None], "s": ["é", None]}
    assert repr(batch.to_pydict()) == repr(expected | {"o": ["b", "a"]})
    assert (batch["o"].type.ordered, batch["o"].dictionary.to_pylist()) == (True, ["b", "a", "z"])
    big, f, o = load(dataset.select("big", "f", "o"), output="torch").peek()
    assert (big[0].item(), f.dtype, o.tolist()) == (2**53 + 1, torch.float64, [0, 1])
    with pytest.raises(ts.DataError, match="`i` is missing in row 1"):
        dataset[:]


def test_r_labels_train_a_pytorch_classifier(r):
    names = r("""
        ds <- dataset_as_index(tensor_dataset(x = diag(3), y = c(1, 2, 3)), "y", base = 1)
        passed_on <- dataset_map(ds, function(item) list(label = item$y, shifted = item$y - 1L))
    """)
    model = torch.nn.Linear(3, 3)
    optimizer = torch.optim.SGD(model.parameters(), 1)
    loader = ts.DataLoader(names["ds"], 3)
    for _ in range(20):
        for batch in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["x"]), batch["y"]).backward()
            optimizer.step()
    assert model(torch.eye(3)).argmax(1).tolist() == [0, 1, 2]
    assert [column.tolist() for column in names["passed_on"][:].values()] == [[0, 1, 2]] * 2


@pytest.mark.parametrize(
    "odd",
    [
        object(),
        np.array([2**31]),
        np.array([-(2**31)], "int32"),
        "a\0",
        pa.array([1], pa.timestamp("ns")),
    ],
)
def test_what_r_cannot_hold_is_an_error_that_names_the_field(r, odd):
    with pytest.raises(ts.DataError, match="odd"):
        r(ECHO)["echo"]({"odd": odd})


def test_what_python_cannot_hold_is_an_error_that_names_the_field(r):
    names = r("ds <- dataset(.getitem = function(i) list(odd = emptyenv()), .length = \\() 2)()")
    with pytest.raises(ts.DataError, match="`odd` is an R object of class environment"):
        names["ds"][:]


def test_values_outlive_their_r_objects(write):
    names = twinset_r.source(
        write("""
        make <- function() {
          gctorture2(200); on.exit(gctorture2(0))
          list(data.frame(a = 1:7e4 / 2), tensor_dataset(1:7e4 / 2))
        }
        churn <- function() { gc(); length(runif(1e6)) }
    """)
    )
    table, dataset = names["make"]()
    batch = dataset[:][0]
    del dataset
    gc.collect()
    names["churn"](), names["churn"]()
    assert table["a"].to_pylist() == batch.tolist() == [n / 2 for n in range(1, 70_001)]


def test_text_vectors_in_items_are_lists_in_every_batch(r):
    code = "ds <- dataset(.getitem = \\(i) list(s = letters[i + 0:1]), .length = \\() 5)()"
    batches = [batch["s"] for batch in load(r(code)["ds"])]
    assert batches == [[["a", "b"], ["b", "c"], ["c", "d"]], [["d", "e"], ["e", "f"]]]
