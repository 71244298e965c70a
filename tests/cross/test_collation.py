"""One table of cases, in every order of their rows, through R's collator and Python's."""

import datetime as dt
import itertools
from collections import namedtuple

import numpy as np
import pytest

import twinset as ts
import twinset_r
from contract import load

AB, BA = namedtuple("AB", "a b"), namedtuple("BA", "b a")
DAY, TIME = dt.date(1970, 1, 3), dt.datetime(1970, 1, 1, 0, 1, tzinfo=dt.UTC)
SPAN, BIG = dt.timedelta(minutes=2), 2**53 + 1
ONLY_R = None

# A field's rows in R and in Python, and the rows of the batch or the cause of the error.
CASES = [
    (["1L", "2.5"], [1, 2.5], [1.0, 2.5]),
    (["1.5", "NA", "NULL"], [1.5, None, None], [1.5, None, None]),
    (["1L", "NA", "NULL"], [1, None, None], [1, None, None]),
    (["TRUE", "NA", "NULL"], [True, None, None], [True, None, None]),
    (["'a'", "NA", "NULL"], ["a", None, None], ["a", None, None]),
    ([".Date(2)", "NA", "NULL"], [DAY, None, None], [DAY, None, None]),
    ([".POSIXct(60, 'UTC')", "NA"], [TIME, None], [TIME, None]),
    (["as.difftime(2, units = 'mins')", "NA"], [SPAN, None], [SPAN, None]),
    ([f"bit64::as.integer64('{BIG}')", "NA", "NULL"], [BIG, None, None], [BIG, None, None]),
    (["factor('b', c('a', 'b'))", "NA", "NULL"], ONLY_R, ["b", None, None]),
    (["NA", "NULL"], [None, None], [None, None]),
    (["c(1, 2)", "c(NA, 3)"], [[1.0, 2.0], [None, 3.0]], [[1.0, 2.0], [None, 3.0]]),
    (["1:2", "3:4"], [[1, 2], np.array([3, 4])], [[1, 2], [3, 4]]),
    (["c('a', 'b')", "NULL"], [["a", "b"], None], [["a", "b"], None]),
    (
        ["list(a = 1L, b = 2L)", "list(b = 4L, a = 3L)"],
        [{"a": 1, "b": 2}, {"b": 4, "a": 3}],
        [{"a": 1, "b": 2}, {"a": 3, "b": 4}],
    ),
    (["c(1, 2)", "NULL"], [np.ones(2), None], "missing in row"),
    (["c(1, 2)", "NA"], [[1.0, 2.0], None], "missing in row"),
    (["diag(2)", "NULL"], [np.eye(2), None], "missing in row"),
    (["list(a = 1)", "NULL"], [{"a": 1}, None], "missing in row"),
    (["list(1)", "NA"], [(1,), None], "missing in row"),
    (["TRUE", "2L"], [True, 2], "logical"),
    (["TRUE", "2.5", "NA"], [True, 2.5, None], "logical"),
    (["c(TRUE, FALSE)", "c(1, 2)"], [np.ones(2, bool), np.ones(2)], "logical"),
    (["diag(2) > 0", "diag(2)"], [np.eye(2) > 0, np.eye(2)], "logical"),
    (["'1'", "1"], ["1", 1.0], "numbers"),
    (["c('a', 'b')", "c(1, 2)"], [["a", "b"], np.ones(2)], "numbers"),
    ([".Date(2)", "2L"], [DAY, 2], "numbers"),
    ([".Date(2)", ".POSIXct(60, 'UTC')"], [DAY, TIME], "it has"),
    (["factor('a')", "1L"], ONLY_R, "levels"),
    (["factor('a')", "factor('b')"], ONLY_R, "levels"),
    (["1:2", "1:3"], [[1, 2], [1, 2, 3]], "shape"),
    (["list(a = 1, b = 2)", "list(a = 1, c = 2)"], [{"a": 1, "b": 2}, {"a": 1, "c": 2}], "fields"),
    (["c(a = 1, b = 2)", "c(a = 1, c = 2)"], ONLY_R, "names"),
]

ROWS_IN_R = """
    rows_of <- function(...) {
      values <- lapply(list(...), \\(text) eval(str2lang(text)))
      dataset(.getitem = \\(i) list(v = values[[i]]), .length = \\() length(values))()
    }
    column <- function(ds, name) unname(ds[]$v[, name])
"""


@pytest.fixture(scope="module")
def in_r(tmp_path_factory):
    path = tmp_path_factory.mktemp("collation") / "rows.R"
    path.write_text(ROWS_IN_R)
    return twinset_r.source(path)


def collated(dataset):
    return load(dataset, len(dataset), output="arrow").peek()["v"].to_pylist()


@pytest.mark.parametrize(
    ("r_rows", "python_rows", "expected"), CASES, ids=[";".join(c[0]) for c in CASES]
)
def test_both_collators_agree(in_r, r_rows, python_rows, expected):
    for order in itertools.permutations(range(len(r_rows))):
        from_r = in_r["rows_of"](*(r_rows[i] for i in order))
        # A Python map has R's items collated in Python.
        datasets = [from_r, from_r.map(lambda item: item)]
        if python_rows is not ONLY_R:
            datasets.append([{"v": python_rows[i]} for i in order])
        for dataset in datasets:
            if isinstance(expected, str):
                with pytest.raises(ts.DataError, match=f"`v`.*{expected}"):
                    collated(dataset)
            else:
                rows = [expected[i] for i in order]
                assert (found := collated(dataset)) == rows
                assert list(map(type, found)) == list(map(type, rows))


def test_a_vector_of_bare_na_takes_the_type_of_the_others(in_r):
    gaps = in_r["rows_of"]("c(NA, NA)")
    for other in (in_r["rows_of"]("1:2"), [{"v": [1, 2]}]):
        assert collated(ts.concat([gaps, other])) == [[None, None], [1, 2]]


@pytest.mark.parametrize(
    "rows", [["c(a = 1, b = 2)", "c(b = 4, a = 3)"], ["c(b = 2, a = 1)", "c(a = 3, b = 4)"]]
)
def test_named_vectors_are_matched_by_name(in_r, rows, tmp_path):
    from_r = in_r["rows_of"](*rows)
    for dataset in (from_r, from_r.map(lambda item: item), from_r.cache(tmp_path, key="rows")):
        assert in_r["column"](dataset, "a").tolist() == [1, 3]


def test_named_tuples_are_matched_by_name():
    batch = load([{"v": AB(1, 2)}, {"v": BA(4, 3)}], 2).peek()["v"]
    assert (batch.a.tolist(), batch.b.tolist()) == ([1, 3], [2, 4])
