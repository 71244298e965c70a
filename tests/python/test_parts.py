"""Splits by group and in time order, folds and windows."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch

import twinset as ts
from contract import load


def patients(groups, seed=0):
    random = np.random.default_rng(seed)
    patient = random.permutation(np.arange(groups).repeat(random.integers(1, 12, groups)))
    ill, site = (random.random(groups) < 0.15)[patient], random.choice(list("abc"), len(patient))
    return pd.DataFrame({"patient": patient, "ill": ill, "site": site})


@pytest.mark.parametrize("groups", [300, 6000])
@pytest.mark.parametrize("group", [None, "patient"])
@pytest.mark.parametrize("stratify", [None, "ill", ["ill", "site"]])
def test_folds_hold_each_row_out_once(groups, group, stratify):
    frame = patients(groups)
    folds = ts.TableDataset(frame).folds(5, seed=1, stratify=stratify, group=group)
    assert sorted(np.concatenate([held.indices for _, held in folds])) == list(frame.index)
    for train, held in folds:
        assert sorted([*train.indices, *held.indices]) == list(frame.index)
        assert len(held) == pytest.approx(len(frame) / 5, rel=0.02)
        rows = frame.iloc[held.indices]
        if group:
            assert set(rows["patient"]).isdisjoint(frame["patient"].iloc[train.indices])
        if stratify:
            assert (rows.value_counts(stratify) - frame.value_counts(stratify) / 5).abs().max() < 6


def test_a_grouped_split_follows_its_seed_and_its_fractions():
    ds = ts.TableDataset(patients(300))
    tests = [ds.split([0.8, 0.2], seed, group="patient")[1].indices for seed in (1, 1, 2)]
    assert np.array_equal(tests[0], tests[1])
    assert len(np.intersect1d(tests[0], tests[2])) < len(tests[0]) / 2
    assert len(tests[2]) == pytest.approx(len(ds) / 5, abs=5)


@pytest.mark.parametrize("shuffle", [True, False])
def test_no_part_stays_empty_however_uneven_the_groups(shuffle):
    labels = [0] * 1000 + [1, 2]
    parts = ts.TensorDataset(np.arange(1002)).split([0.1, 0.1, 0.8], 1, None, labels, shuffle)
    assert sorted(map(len, parts)) == [1, 1, 1000]


def test_labels_give_the_same_parts_in_any_container():
    frame = patients(50)
    ds, site = ts.TableDataset(frame), frame["site"]
    codes = site.astype("category").cat.codes.to_numpy()
    spellings = ["site", 2, ["site"], site, site.tolist(), site.to_numpy(), frame[["site"]]]
    spellings += [site.astype("category"), codes, torch.tensor(codes), tuple(codes.tolist())]
    assert len({tuple(ds.split([0.5, 0.5], 3, by)[0].indices) for by in spellings}) == 1


def test_missing_values_form_one_group():
    ds = ts.TableDataset({"g": [None, 1.0, np.nan, 0.0, -0.0, 1.0]})
    held = sorted(held.indices.tolist() for _, held in ds.folds(3, seed=0, group="g"))
    assert held == [[0, 2], [1, 5], [3, 4]]


def test_without_shuffle_the_first_rows_come_first():
    ds = ts.TableDataset({"station": list("aaaabbbbbbbb"), "day": [0, 0, 1, 1, 2, 2] * 2})

    def later(**options):
        return ds.split([0.75, 0.25], shuffle=False, **options)[1].indices.tolist()

    assert later() == [9, 10, 11]
    assert later(stratify="station") == [3, 10, 11]
    assert later(group="day") == [4, 5, 10, 11]


def test_a_mix_is_folded_member_by_member():
    mixed = ts.mix({"a": range(6), "b": range(10, 40)})
    for train, held in mixed.folds(3, seed=1):
        assert set(train).isdisjoint(held)
        assert set(train) | set(held) == set(mixed)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.folds(1), "`k` must be a whole number of at least 2"),
        (lambda ds: ds.folds(7), "7 folds need as many rows"),
        (lambda ds: ds.folds(3, group="g"), "3 parts need as many groups, not 2"),
        (lambda ds: ds.folds(2, stratify=[1, 2]), "has 2 labels, but the dataset has 6 rows"),
        (lambda ds: ds.folds(2, stratify=["g", "typo"]), 'no field "typo"'),
        (lambda ds: ds.folds(2, group=1.5), "must name fields"),
        (lambda ds: ds.split([3, 3], None, "g", "g", False), "not both"),
        (lambda ds: ts.mix({"a": ds, "b": ds}).folds(2, group="g"), "could lie on both sides"),
        (lambda ds: ds.windows(2).folds(2), "These windows overlap"),
        (
            lambda ds: ds.windows(2, horizon=2, group="g"),
            "needs 4 rows, but the largest group has 3",
        ),
        (lambda ds: ds.windows(2, step=0), "`step` must be"),
        (lambda ds: ts.as_dataset(range(10**6)).folds(10**4), "limited to"),
    ],
)
def test_misuse_is_named(call, message):
    with pytest.raises(ts.ArgumentError, match=message):
        call(ts.TableDataset({"x": range(6), "g": list("aaabbb")}))


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize(("length", "step", "horizon"), [(1, 1, 1), (3, 1, 2), (4, 3, 1)])
def test_windows_are_those_of_a_plain_loop(interleaved, length, step, horizon, tmp_path):
    frame = patients(40)[["patient", "site"]]
    frame = frame if interleaved else frame.sort_values("patient", ignore_index=True)
    frame["row"], span = frame.index, length + horizon
    expected = [
        rows.tolist()[start : start + span]
        for _, rows in frame.groupby("patient", sort=False)["row"]
        for start in range(0, len(rows) - span + 1, step)
    ]
    table = ts.TableDataset(frame)
    table.save(tmp_path / "saved")
    for ds in (table, ts.read(tmp_path / "saved", False), ts.as_dataset(frame.to_dict("records"))):
        windows = ds.windows(length, step, horizon, group="patient")
        batches = [np.c_[past["row"], future["row"]] for past, future in load(windows, 7)]
        assert np.concatenate(batches).tolist() == expected
        assert windows[-1][0]["site"] == frame["site"][expected[-1][:length]].tolist()


def test_windows_copy_only_their_batches_which_are_the_receivers():
    series = np.arange(800_000.0).reshape(-1, 4)
    tracemalloc.start()
    windows = ts.TensorDataset(x=series).windows(500)
    assert tracemalloc.get_traced_memory()[1] < 50_000
    batch = ts.DataLoader(windows, 8, shuffle=True, seed=1).peek()["x"]
    assert tracemalloc.get_traced_memory()[1] < 5 * series.nbytes
    tracemalloc.stop()
    assert batch.shape == (8, 500, 4)
    assert batch.is_contiguous()
    assert (batch.flatten(1).diff() == 1).all()
    batch.zero_()
    assert series.sum() == np.arange(800_000.0).sum()


def test_windows_follow_the_rows_of_a_subset():
    ds = ts.TensorDataset(np.arange(10)).subset([0, 2, 1, 3, 4, 5])
    assert ds.windows(4)[:][0].tolist() == [[0, 2, 1, 3], [2, 1, 3, 4], [1, 3, 4, 5]]
    assert ds.windows(2, step=2).folds(3, seed=1)[0][1][:][0].shape == (1, 2)


def test_windows_are_split_by_group():
    ds = ts.TableDataset({"x": range(8), "g": list("aaaabbbb")}).windows(2, group="g")
    assert sorted(held.indices.tolist() for _, held in ds.folds(2, group="g")) == [
        [0, 1, 2],
        [3, 4, 5],
    ]


def test_windows_of_a_file_stay_within_a_memory_limit(tmp_path):
    ts.TensorDataset(x=np.arange(2**20)).save(tmp_path / "series")
    series = ts.read(tmp_path / "series", os_cache=False, memory_limit="2 MB")
    loader = load(series.windows(50, step=20), 4096)
    assert np.concatenate([b["x"][:, -1] for b in loader]).tolist() == list(range(49, 2**20, 20))


@pytest.mark.parametrize(
    "how",
    [
        {"shuffle": False},
        {"shuffle": False, "stratify": [0, 1] * 5},
        {"seed": 1, "group": "day"},
        {"seed": 1, "group": [0, 1] * 5},
    ],
)
def test_no_split_of_windows_puts_a_row_on_both_sides(how):
    windows = ts.TableDataset({"row": np.arange(12), "day": np.arange(12) // 4}).windows(3)
    for each in (windows, ts.concat([windows.subset(range(4)), windows.subset(range(4, 10))])):
        with pytest.raises(ts.ArgumentError, match="would share rows"):
            each.split([0.5, 0.5], **how)


def test_windows_are_split_by_the_group_that_they_were_cut_by():
    ds = ts.TableDataset({"row": np.arange(12), "site": np.arange(12) % 3})
    for sides in ds.windows(3, group="site").folds(3, seed=1, group="site"):
        train, held_out = (set(side.column("row").ravel()) for side in sides)
        assert (len(train), len(held_out), train & held_out) == (8, 4, set())
    assert ds.windows(2, step=10**30).column("row").tolist() == [[0, 1]]


def test_gaps_in_windows_of_text_are_dropped_and_filled():
    windows = ts.TableDataset({"s": ["a", None, "b", "c"]}).windows(2)
    assert windows.drop_missing().column("s") == [["b", "c"]]
    assert windows.fill_missing("?").column("s") == [["a", "?"], ["?", "b"], ["b", "c"]]


WITH_COPIES = {
    "concat": lambda b, _: ts.concat([b, b]),
    "augmented": lambda b, _: ts.concat([b.select("x"), b.map(lambda row: {"x": -row["x"]})]),
    "own class": lambda b, _: ts.concat([own := list(range(40)), own]),
    "oversampled": lambda b, _: b.subset(np.arange(80) % 40),
    "overlapping members": lambda b, _: ts.mix({"a": b, "b": b.subset(slice(5, None))}),
    "cached mix": lambda b, tmp: ts.mix({"a": b, "b": b.map(dict).subset([0])}).cache(tmp),
    "saved stream": lambda b, tmp: ts.mix({"a": b.flat_map(lambda _: [1]), "b": [4]}).save(tmp),
    "cached windows": lambda b, tmp: b.windows(3).cache(tmp).select("x"),
}


@pytest.mark.parametrize("make", WITH_COPIES.values(), ids=WITH_COPIES)
def test_a_split_that_separates_copies_of_a_row_warns(make, tmp_path):
    dataset = make(ts.TableDataset({"x": range(40), "y": range(40)}), tmp_path)
    with pytest.warns(UserWarning, match="copies of some rows"):
        dataset.split([0.5, 0.5], seed=1)


@pytest.mark.filterwarnings("error")
def test_a_split_that_keeps_copies_together_is_quiet(tmp_path):
    b, other = (ts.TableDataset({"x": range(n, n + 40)}) for n in (0, 40))
    ts.concat([b, b]).folds(3, seed=1, group="x")
    ts.mix({"a": b, "b": b.map(dict), "c": other}).split([0.5, 0.5], seed=1)
    whole = ts.concat([*b.split([0.5, 0.5], seed=2), other])
    whole.split([0.5, 0.5], seed=1)
    whole.cache(tmp_path / "whole").split([0.5, 0.5], seed=1)
    ts.concat([b, b]).cache(tmp_path / "twice").split([0.5, 0.5], seed=1, group="x")
