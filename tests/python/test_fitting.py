"""Statistics, and the verbs that apply them."""

import datetime
import decimal
import json
import statistics as exact
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch

import twinset as ts
from contract import load
from twinset.values import statistics


@pytest.fixture(scope="module")
def frame():
    random, n = np.random.default_rng(0), 30_000
    gaps = random.random(n) < 0.1
    return pd.DataFrame(
        {
            "offset": np.where(gaps, np.nan, 1e12 + random.normal(size=n)),
            "whole": pd.arrays.IntegerArray(random.integers(-5, 99, n), np.roll(gaps, 1)),
            "label": pd.array(random.choice(["b", "a", "Z", "é", None], n), "string"),
        }
    )


def test_statistics_agree_with_exact_arithmetic_and_pandas(frame):
    found = ts.TableDataset(frame).statistics()
    for name in ("offset", "whole"):
        known = frame[name].dropna().tolist()
        assert found[name] == {
            "count": len(known),
            "missing": len(frame) - len(known),
            "mean": pytest.approx(exact.mean(known), rel=1e-15),
            "sd": pytest.approx(exact.stdev(known), rel=1e-13),
            "min": min(known),
            "max": max(known),
        }
        assert found[name]["sd"] == pytest.approx(frame[name].std(), rel=1e-6)
    assert found["label"]["levels"] == ["Z", "a", "b", "é"]
    assert found["label"]["frequencies"] == frame["label"].value_counts().sort_index().tolist()


def test_statistics_are_the_same_bits_however_the_rows_are_read(frame, tmp_path):
    table, file = ts.TableDataset(frame), tmp_path / "a.parquet"
    pyarrow.parquet.write_table(table.table, file, row_group_size=7000)
    sources = [ts.read(file), ts.read(file, os_cache=False), ts.stream(file)]
    sources.append(ts.stream(file).with_columns(whole=lambda b: b["offset"]).drop("whole"))
    expected = table.statistics("offset", "label")
    assert [ds.statistics("offset", "label") for ds in sources] == [expected] * 4


def test_statistics_of_a_stream_need_bounded_memory(tmp_path):
    def peak(rows):
        file = tmp_path / f"{rows}.parquet"
        pyarrow.parquet.write_table(pa.table({"x": np.arange(rows) / 3}), file)
        tracemalloc.start()
        assert ts.stream(file).statistics()["x"]["count"] == rows
        held = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return held

    assert peak(4_000_000) < 1.5 * peak(400_000)


def test_undefined_statistics_are_still_json():
    ds = ts.TableDataset({"one": [2.0, None], "none": [np.nan] * 2, "inf": [1, np.inf]})
    found = json.loads(json.dumps(ds.statistics(), allow_nan=False))
    assert [entry["mean"] for entry in found.values()] == [2, None, None]
    assert (found["one"]["sd"], found["inf"]["min"], found["inf"]["max"]) == (None, 1, None)
    assert ds.subset([]).statistics("one")["one"]["count"] == 0
    with pytest.raises(ts.DataError, match="`inf` has no mean"):
        ds.standardize("inf")


def test_each_position_of_an_array_has_its_own_statistics():
    x = torch.tensor([[1.0, 10], [3, 10], [5, 10]])
    ds = ts.TensorDataset(x)
    assert ds.statistics()["0"]["mean"] == [3, 10]
    [scores] = ds.standardize()[:]
    assert torch.equal(scores, torch.tensor([[-1.0, 0], [0, 0], [1, 0]]))
    [steps] = ds.windows(2).standardize(statistics=ds.statistics())[1]
    assert torch.equal(steps, scores[1:])


def test_statistics_of_a_matrix_fit_only_the_same_columns():
    ds = ts.TableDataset({"a": [1, 3], "b": [10, 30]})
    fitted = ds.select(x=["a", "b"]).statistics()
    assert ds.select(x=["a", "b"]).standardize(statistics=fitted)[:]["x"].sum() == 0
    for verb in (ts.Dataset.standardize, ts.Dataset.fill_missing):
        with pytest.raises(ts.DataError, match=r'columns \("b", "a"\), but its statistics'):
            verb(ds.select(x=["b", "a"]), statistics=fitted)


def test_items_of_a_users_dataset_may_start_with_gaps():
    rows = [{"x": None, "t": None}] * 300 + [{"x": 1, "t": "a"}, {"x": 2.0, "t": "b"}]
    found = ts.as_dataset(rows).statistics()
    assert (found["x"]["mean"], found["x"]["missing"]) == (1.5, 300)
    assert (found["t"]["levels"], found["t"]["missing"]) == (["a", "b"], 300)
    with pytest.raises(ts.DataError, match="in some rows and"):
        ts.as_dataset([{"x": 1}] * 256 + [{"x": "a"}]).statistics()


def test_a_users_items_may_vary_in_type_and_length():
    rows = [{"n": 1, "x": np.ones(2), "t": [1]}] * 256 + [{"n": 0.5, "x": np.ones(2), "t": [1, 2]}]
    ds = ts.as_dataset(rows)
    found = ds.statistics()
    assert (found["x"]["mean"], found["t"]) == ([1, 1], {"count": 257, "missing": 0})
    assert ds.column("n")[-2:].tolist() == [1, 0.5]
    assert ds.to_arrow()["t"].to_pylist()[-2:] == [[1], [1, 2]]


@pytest.mark.parametrize("values", [[1e200, -1e200], [1e-200, -1e-200], [2**62, 2**62 + 1]])
def test_what_floats_cannot_standardize_does_not_pass_for_a_constant(values):
    with pytest.raises(ts.DataError, match=r"too extreme|cannot hold exactly"):
        ts.TableDataset({"a": values}).standardize()[:]


def test_free_text_gets_no_levels(monkeypatch):
    monkeypatch.setattr(statistics, "MOST_LEVELS", 3)
    ds = ts.TableDataset({"text": list("abcd")})
    assert ds.statistics() == {"text": {"count": 4, "missing": 0}}
    with pytest.raises(ts.DataError, match="too many distinct values"):
        ds.encode("text")


def test_a_ranks_own_share_has_no_statistics():
    ds = ts.TensorDataset(x=np.arange(4))
    ds.splits_by_rank = True
    with pytest.raises(ts.ArgumentError, match="each rank would get other statistics"):
        ds.standardize()


def test_standardize_uses_only_the_statistics_given():
    ds = ts.TableDataset({"a": [1, 3, 5, None, 1003], "same": [0.1] * 5, "b": [True] * 5})
    train, test = ds.split([3, 2], shuffle=False)
    batch = test.standardize(statistics=train.statistics())[:]
    np.testing.assert_array_equal(batch["a"], [np.nan, 500])
    assert (batch["same"].tolist(), batch["b"].dtype) == ([0, 0], bool)


def test_the_target_may_be_absent_at_inference():
    fitted = ts.TableDataset({"a": [1, 3, 5], "t": list("xyy"), "y": [1.0, 2, 3]}).statistics()
    new = ts.TableDataset({"t": [None], "a": [None]}).fill_missing(statistics=fitted)
    new = new.standardize(statistics=fitted).encode(statistics=fitted, one_hot=True)
    assert new.select(["a", "t"])[:][0].tolist() == [[0, 0, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.standardize("t"), "no `mean` for field `t`"),
        (lambda ds: ds.standardize("typo"), "no field `typo`"),
        (lambda ds: ds.standardize(statistics={"b": {"mean": 0, "sd": 1}}), "finds no field"),
        (lambda ds: ds.standardize(statistics={"a": {"mean": 0}}), "number as the `sd`"),
        (lambda ds: ds.standardize(statistics={"a": {"mean": 0, "sd": -1}}), "at least 0"),
        (lambda ds: ds.standardize(statistics={"a": {"mean": [0, 1], "sd": [1, 1]}}), "2 values"),
        (lambda ds: ds.standardize("a", statistics=ds.statistics()["a"]), "entry for each field"),
        (lambda ds: ds.encode("a", statistics=ds.statistics()), "`categorical`"),
        (lambda ds: ds.encode(statistics={"t": {"levels": ["x", "x"]}}), "must be distinct"),
        (lambda ds: ds.encode("t", one_hot="yes"), "true or false"),
        (lambda ds: ds.as_index("a").encode("a"), "is codes"),
        (lambda ds: ds.fill_missing(), "one value, not a missing value"),
        (lambda ds: ds.encode("t").fill_missing({"t": 1}), "Cannot fill field `t` with 1"),
    ],
)
def test_misuse_is_named_at_once(call, message):
    with pytest.raises(ts.TwinsetError, match=message):
        call(ts.TableDataset({"a": [1, 2], "t": ["x", "y"]}))


def test_encode_matches_by_label_and_names_an_unseen_one():
    fitted = ts.TableDataset({"c": ["b", "a", "c"]}).statistics()
    text = ["c", None, "a", "new"]
    for column in (text, pa.array(text).dictionary_encode()):
        ds = ts.TableDataset({"c": column}).encode("c", statistics=fitted)
        assert [ds[row]["c"] for row in range(3)] == [2, None, 0]
        assert ds[0]["c"] == "c"
        with pytest.raises(ts.DataError, match='`c` holds "new" in row 3'):
            ds[:]


def test_categories_keep_their_order_and_numbers_may_be_labels():
    sizes = pd.Categorical(["s", "l"], ["s", "m", "l"], ordered=True)
    ds = ts.TableDataset(pd.DataFrame({"size": sizes, "month": [12, 2]}))
    assert ds.statistics("size")["size"]["frequencies"] == [1, 0, 1]
    assert ds.encode("size").to_arrow()["size"].type.ordered
    assert ds.encode("month").column("month").tolist() == [1, 0]
    fitted = ds.statistics(categorical="month")
    assert ds.encode(statistics=fitted, one_hot=True).select(["size", "month"])[0][0].tolist() == [
        *(1, 0, 0),
        *(0, 1),
    ]


def test_a_missing_label_is_missing_in_every_one_hot_column():
    ds = ts.TableDataset({"c": ["a", None, "b"]})
    assert np.isnan(ds.encode(one_hot=True)[1]["c"]).all()
    filled = ds.encode().fill_missing({"c": "unknown"})
    assert filled.statistics()["c"]["levels"] == ["a", "b", "unknown"]
    assert filled.encode(one_hot=True).column("c").argmax(axis=1).tolist() == [0, 2, 1]


def test_one_hot_columns_of_other_levels_never_meet():
    a, b = (ts.TableDataset({"n": [1, 2], "c": list(labels)}) for labels in ("xy", "xz"))
    with pytest.raises(ts.DataError, match="c_z"):
        ts.concat([ds.encode(one_hot=True).select(x=["n", "c"]) for ds in (a, b)])


def test_fill_missing_takes_the_typical_value():
    ds = ts.TableDataset(
        {"n": [1, 2, None, 6], "t": ["a", "b", "b", None], "f": [None, True, None, False]}
    )
    expected = {"n": [1, 2, 3, 6], "t": list("abbb"), "f": [0.5, 1, 0.5, 0]}
    assert ds.fill_missing(statistics=ds.statistics()).to_arrow().to_pydict() == expected
    assert ds.fill_missing(ds.statistics()).to_arrow().to_pydict() == expected
    assert ds.fill_missing({"t": "?"}, ds.statistics())[3]["t"] == "?"


def test_decimals_are_numbers_if_a_float_shows_them():
    prices = [decimal.Decimal(text) for text in ("0.10", "0.30", "12345678901234567.89")]
    ds = ts.TableDataset({"price": prices})
    assert ds.subset([0, 1]).statistics()["price"]["mean"] == 0.2
    assert ds.select(["price"], dtype="float64")[:2][0].tolist() == [[0.1], [0.3]]
    with pytest.raises(ts.DataError, match="in row 2, which has too many digits"):
        ds.statistics()


def test_a_kept_matrix_has_the_rows_of_its_part_and_serves_the_others(frame):
    ds = ts.TableDataset(frame)
    train = ds.drop_missing().filter(lambda b: np.asarray(b["label"]) != "Z", batched=True)
    ready = train.standardize("whole").encode("label", one_hot=True).select(x=["whole", "label"])
    known = frame.iloc[train.indices]
    whole = known["whole"].to_numpy(float)
    one_hot = pd.get_dummies(known["label"], dtype=float)
    expected = np.c_[(whole - whole.mean()) / whole.std(ddof=1), one_hot]
    for _ in range(2):
        np.testing.assert_allclose(
            np.concatenate([batch["x"] for batch in load(ready, 500)]), expected, atol=1e-6
        )
    with pytest.raises(ts.DataError, match='holds "Z"'):
        ready.dataset[:]


def test_a_state_knows_the_statistics():
    ds = ts.TableDataset({"a": [1.0, 2, 4, 8]})
    state = load(ds.standardize(), 2).state_dict()
    load(ds.standardize(statistics=json.loads(json.dumps(ds.statistics()))), 2).load_state_dict(
        state
    )
    with pytest.raises(ts.StateError, match="standardize"):
        load(ds.standardize(statistics=ds.subset([0, 1]).statistics()), 2).load_state_dict(state)


def test_a_files_column_may_be_read_as_a_category(tmp_path):
    (file := tmp_path / "a.csv").write_text("zip,n\n02,1\n01,2\n02,3\n")
    for ds in (
        ts.read(file, types={"zip": "category"}),
        ts.stream(file, types={"zip": "category"}),
    ):
        assert ds.column("zip").tolist() == [1, 0, 1]
        assert ds.statistics()["zip"]["levels"] == ["01", "02"]


def test_a_table_and_its_selection_ignore_later_changes_to_numpy_and_pandas():
    array, frame = np.zeros(5000), pd.DataFrame({"a": np.zeros(5000)})
    tables = [ts.TableDataset(each) for each in ({"a": array}, frame, {"a": frame["a"]})]
    selections = [table.select(x=["a", "a"]) for table in tables]
    assert not any(each.column("x").any() for each in selections)
    array[0] = frame.loc[0, "a"] = 1
    assert [table[0]["a"] for table in tables] == [0, 0, 0]
    assert not any(each[0]["x"].any() for each in selections)


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(["b", None, "a"]),
        pd.Index(["b", None, "a"]),
        pd.array(["b", None, "a"]),
        np.array(["b", np.nan, "a"], object),
    ],
)
def test_columns_of_pandas_keep_their_levels_and_gaps(column):
    ds = ts.TableDataset({"row": [0, 1, 2]})
    ds = ds.with_columns(given=column, computed=lambda batch: column[batch["row"]])
    entry = {"count": 2, "missing": 1, "levels": ["a", "b"], "frequencies": [1, 1]}
    assert ds.statistics("given", "computed") == {"given": entry, "computed": entry}
    assert [len(part) for part in ds.split([2, 1], seed=1, group=column)] == [2, 1]


def test_a_thousand_columns_are_added_at_once():
    given = {f"g{n}": [n] for n in range(1000)}
    computed = {f"c{n}": lambda batch, n=n: batch[f"c{n - 1}"] + 1 for n in range(1, 1000)}
    assert ts.TableDataset({"c0": [0]}).with_columns(**given, **computed)[0]["c999"] == 999


def test_a_fill_value_is_used_exactly_or_refused():
    day, half = datetime.date(2020, 1, 1), decimal.Decimal("0.5")
    ds = ts.TableDataset({"day": [day, None], "price": [half, None], "x": [1.0, None]})
    for value in (0.5, half, np.array(0.5), torch.tensor(0.5)):
        filled = ds.fill_missing(value).to_arrow().to_pylist()[1]
        assert filled == {"day": None, "price": half, "x": 0.5}
    for value in (5, datetime.datetime(2020, 1, 1, 12)):
        with pytest.raises(ts.DataError, match="Cannot fill field `day`"):
            ds.fill_missing({"day": value})
    values = {"x": 2}
    filled = ds.fill_missing(values)
    values["x"] = 3
    assert filled.column("x").tolist() == [1, 2]


def test_the_statistics_say_which_fields_are_left_as_logical():
    fitted = ts.TableDataset({"flag": [True, False, True], "n": [0, 2, 4]}).statistics()
    new = ts.TableDataset({"flag": [1], "n": [False]})
    assert new.standardize(statistics=json.loads(json.dumps(fitted)))[0] == {"flag": 1, "n": -1}


def test_fields_of_one_name_do_not_share_statistics():
    with pytest.raises(ts.DataError, match="Two fields go by the name"):
        ts.TableDataset({"a.b": [1], "a": [{"b": 2}]}).statistics()
