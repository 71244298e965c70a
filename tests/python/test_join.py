import datetime as dt
from collections import namedtuple

import numpy as np
import pyarrow as pa
import pytest
import torch

import twinset as ts
from contract import load, plain
from twinset.values.arrow import to_arrow
from twinset.values.column import as_column, describe
from twinset.values.join import join_batches

DAY, TIME = dt.date(2024, 1, 2), dt.datetime(2024, 1, 2, 3)
AWARE = TIME.replace(tzinfo=dt.UTC)


def values_of(leaf):
    return to_arrow(leaf, "", ())[1].to_pylist()


@pytest.mark.parametrize(
    ("typed", "other", "values"),
    [
        (pa.array([[1, 2]]), [np.array([3]), None], [[3], None]),
        (pa.array([[1]], pa.large_list(pa.int32())), [[2, None], []], [[2, None], []]),
        (pa.array([[0.5]], pa.list_(pa.float32())), [torch.ones(2)], [[1, 1]]),
        (pa.array([[1]]), np.array([[2, 3]]), [[2, 3]]),
        (pa.array([[1]]), pa.array([[]]), [[]]),
        (pa.array(["a"], pa.large_string()), ["b", None], ["b", None]),
        (pa.array(["a"]), np.array(["bc"]), ["bc"]),
        (pa.array([DAY]), np.array([DAY, "NaT"], "M8[D]"), [DAY, None]),
        (pa.array([DAY]), [DAY], [DAY]),
        (pa.array([TIME], pa.timestamp("ns")), np.array([TIME], "M8[s]"), [TIME]),
        (pa.array([AWARE], pa.timestamp("s", "UTC")), [AWARE], [AWARE]),
        (pa.array([DAY]), [None], [None]),
        (np.array([1], np.int32), [2], [2]),
        (np.array([1], np.int32), [None], [None]),
        (np.array([0.5]), pa.nulls(1), [None]),
        (torch.ones(1, 2), np.zeros((1, 2), np.float32), [[0, 0]]),
    ],
)
def test_containers_take_the_typed_form(typed, other, values):
    own = values_of(typed)
    for parts, expected in [
        ([typed, other], own + values),
        ([other, typed], values + own),
        ([typed[:0], other], values),
        ([other, typed[:0]], values),
    ]:
        joined = join_batches(parts)
        assert values_of(joined) == expected
        assert (describe(joined), as_column(joined).kind) == (
            describe(typed),
            as_column(typed).kind,
        )


@pytest.mark.parametrize(
    "parts",
    [
        (pa.array(["1"]), [1]),
        (pa.array([b"a"]), ["a"]),
        (pa.array([[1]]), [np.array([0.5])]),
        (pa.array([[1]], pa.list_(pa.int8())), [np.array([300])]),
        (pa.array([[0.5]], pa.list_(pa.float32())), [np.array([0.1])]),
        (pa.array([DAY]), [TIME]),
        (pa.array([TIME]), [AWARE]),
        (np.array([1]), [True]),
        (np.array([1]), np.array([1.0])),
        (np.ones((1, 2)), [None]),
    ],
)
def test_other_meanings_do_not_join(parts):
    for ordered in (parts, parts[::-1]):
        with pytest.raises(ts.DataError, match=r"`x` is .* in one part"):
            join_batches([{"x": part} for part in ordered])


def test_a_table_joins_its_own_mapped_rows():
    columns = {"t": [[1, 2], [3]], "s": ["a", None], "d": [DAY, None], "z": [AWARE, AWARE]}
    table = ts.TableDataset(columns)
    both = ts.concat([table.map_batches(lambda batch: batch), table])
    assert load(both, 4, output="arrow").peek().to_pydict() == {
        k: v * 2 for k, v in columns.items()
    }


def test_named_tuples_are_matched_by_name():
    ab, ba, ac = (namedtuple("Row", names) for names in ("a b", "b a", "a c"))
    one, two = np.array([1]), np.array([2])
    assert plain(join_batches([ab(one, two), ba(two, one)])._asdict()) == {"a": [1, 1], "b": [2, 2]}
    with pytest.raises(ts.DataError, match="different fields"):
        join_batches([ab(one, two), ac(one, two)])
