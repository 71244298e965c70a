import datetime

import numpy as np
import pyarrow as pa
import pytest

import kinds
import twinset as ts
from contract import epoch, load, numbers, plain


def test_select_keeps_the_structure_asked_for():
    table = ts.TableDataset({"a": [1, 2], "b": [0.5, 1.5], "c": [7, 8], "unused": [None, 1]})
    x, y = table.select(["a", "b"], "c")[:]
    assert (x.dtype, x.tolist(), y.dtype) == (np.float32, [[1, 0.5], [2, 1.5]], np.int64)
    assert table.select(x=["a"], dtype="float64")[:]["x"].dtype == np.float64
    with pytest.raises(ts.DataError, match=r"no field `d`. The dataset has a, b, c, unused"):
        table.select("d")


@pytest.mark.parametrize("value", [2**24 + 1, 2**63 - 1, -(2**53) - 1, 1e39])
def test_select_refuses_what_float32_cannot_hold(value):
    with pytest.raises(ts.DataError, match=r"`a` holds .* in row 1"):
        ts.TableDataset({"a": [0, value]}).select(["a"])[:]


def test_select_refuses_codes_among_numbers():
    table = ts.TableDataset({"a": [1.0], "f": pa.array(["x"]).dictionary_encode()})
    with pytest.raises(ts.DataError, match="`f` holds codes"):
        table.select(["a", "f"])


def test_a_packed_selection_gives_the_same_batches():
    values = np.arange(20_000)
    table = ts.TableDataset({"a": values, "b": pa.array(-values, mask=values == 19_000)})
    stacked = np.concatenate([x for (x,) in load(table.select(["a", "b"]), 100)])
    expected = np.stack([values, np.where(values == 19_000, np.nan, -values)], axis=1)
    np.testing.assert_array_equal(stacked, expected)


def test_a_bad_value_outside_a_subset_does_no_harm():
    table = ts.TableDataset({"a": [*range(9000), 2**40 + 1], "b": range(9001)})
    assert len(epoch(load(table.subset(slice(9000)).select(["a", "b"]), 100))) == 90


def test_missing_integers_are_an_error_at_their_own_batch():
    loader = load(ts.TableDataset({"n": [*range(20), None, *range(20)]}), 2)
    seen = []
    with pytest.raises(ts.DataError, match=r"`n` is missing in row 20.*drop_missing.*fill_missing"):
        seen.extend(loader)
    assert len(seen) == 10
    assert loader.state_dict()["position"] == 20


def test_missing_and_nan_stay_apart_in_arrow():
    table = pa.table({"f": [None, np.nan], "s": ["NA", None], "b": [True, None]})
    batch = load(ts.TableDataset(table), output="arrow").peek()
    assert repr(batch.to_pydict()) == repr(table.to_pydict())
    assert np.isnan(ts.TableDataset(table).select("f")[:][0]).all()
    assert ts.TableDataset(table)[1]["b"] is None


def test_drop_and_fill():
    day = datetime.date(2020, 1, 2)
    table = ts.TableDataset({"n": [1, None, 3], "f": [np.nan, 2, 3], "s": [None, "b", "c"]})
    assert table.drop_missing().indices.tolist() == [2]
    assert table.drop_missing("n").indices.tolist() == [0, 2]
    assert plain(table.fill_missing(0)[:]) == {
        "n": [1, 0, 3],
        "f": [0, 2, 3],
        "s": [None, "b", "c"],
    }
    assert table.fill_missing({"s": "?"}).select("s")[0] == ("?",)
    assert ts.TableDataset({"d": [None, day]}).fill_missing(day)[0] == {"d": day}
    with pytest.raises(ts.DataError, match=r"Cannot fill field `n` with 0\.5"):
        table.fill_missing({"n": 0.5})


def test_categories_keep_their_levels():
    column = pa.DictionaryArray.from_arrays([1, 0], ["b", "a", "z"], ordered=True)
    dataset = ts.TableDataset({"f": column})
    assert dataset[:]["f"].dtype == np.int64
    for view in (dataset, dataset.map(dict), dataset.map_batches(dict)):
        result = load(view, output="arrow").peek()["f"]
        assert (result.type.ordered, result.dictionary.to_pylist()) == (True, ["b", "a", "z"])
        assert result.to_pylist() == ["a", "b"]


def test_as_index():
    table = ts.TableDataset({"y": [1.0, 3.0], "ids": [[1, 6], [3]], "bad": [1, 0]})
    assert table.as_index("y", base=1)[:]["y"].tolist() == [0, 2]
    assert table.as_index("ids", base=1)[0]["ids"].tolist() == [0, 5]
    with pytest.raises(ts.DataError, match="holds 0 in row 1, but its codes start at 1"):
        table.as_index("bad", base=1)[:]


def test_split_is_disjoint_complete_and_seeded():
    parts = numbers(101).split({"a": 0.5, "b": 0.3, "c": 0.2}, seed=3)
    assert [len(part) for part in parts.values()] == [51, 30, 20]
    assert sorted(np.concatenate([part.indices for part in parts.values()])) == list(range(101))
    assert numbers(10).split([3, 7], seed=3)[0].indices.tolist() == [1, 2, 5]
    with pytest.raises(ts.ArgumentError, match="add up to 1"):
        numbers(10).split([0.5, 0.4])


def test_a_stratified_split_keeps_proportions():
    table = ts.TableDataset({"y": ["rare"] * 50 + ["common"] * 950})
    train, test = table.split([0.8, 0.2], seed=1, stratify="y")
    assert (train[:]["y"].count("rare"), test[:]["y"].count("rare")) == (40, 10)


def test_a_filter_must_give_a_boolean():
    with pytest.raises(ts.DataError, match="row 0 it returned a missing value"):
        numbers(3).filter(lambda item: None)


def test_map_batches_runs_once_a_batch():
    sizes = []
    list(load(numbers(1000).map_batches(lambda batch: sizes.append(len(batch[0])) or batch), 64))
    assert sizes == [64] * 15 + [40]


def test_a_map_cannot_write_to_the_source():
    source = [np.zeros(2), np.zeros(2)]
    list(load(ts.as_dataset(source).map(lambda row: row.__iadd__(1))))
    assert not np.any(source)


@pytest.mark.parametrize(
    "other", [{"b": [1]}, {"a": [1.5]}, {"a": pa.array(["x"]).dictionary_encode()}]
)
def test_concat_refuses_members_that_differ(other):
    with pytest.raises(ts.DataError, match="part"):
        ts.concat([ts.TableDataset({"a": [1]}), ts.TableDataset(other)])


def test_filtered_iterables_still_fill_their_batches():
    assert epoch(load(kinds.Counter(14).filter(kinds.is_even))) == [
        ([0, 2, 4],),
        ([6, 8, 10],),
        ([12],),
    ]
