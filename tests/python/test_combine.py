import numpy as np
import pytest

import kinds
import twinset as ts
from contract import (
    check_iterable,
    check_map_style,
    check_resume,
    epoch,
    load,
    numbers,
    plain,
    rows_in,
)


class Sized:
    def __init__(self, sizes):
        self.sizes, self.announced = sizes, []

    def __len__(self):
        return len(self.sizes)

    def __getitem__(self, row):
        return row

    def prefetch(self, indices):
        self.announced += list(indices)


def zipped(a, b, **options):
    return ts.round_robin_zip({"a": Sized(a), "b": Sized(b)}, **options)


LONG = [10, 20, 8, 11, 1000, 7, 12], [11, 20, 9, 1000]


@pytest.mark.parametrize(
    ("sizes", "limit", "a", "b"),
    [
        (([10, 9, 8, 11], [11, 9]), None, [2, 1, 0, 3], [1, 0, 1, 0]),
        (LONG, {"a": 19, "b": 900}, [5, 2, 0, 3, 6], [2, 0, 1, 2, 0]),
        (LONG, 19, [5, 2, 0, 3, 6], [2, 0, 2, 0, 2]),
        (([9, 1, 9, 9], [3, 2, 4]), 5, [1, 1, 1], [1, 0, 2]),
    ],
)
def test_sorting_and_filtering_act_on_each_member(sizes, limit, a, b):
    dataset = zipped(*sizes).sort_by_size()
    dataset = dataset if limit is None else dataset.filter_by_size(limit)
    assert plain(dataset[:]) == plain(dataset.indices) == {"a": a, "b": b}


def test_sizes_and_what_was_dropped():
    assert plain(zipped([3, 1, 2], [5]).sizes()) == {"a": [3, 1, 2], "b": [5, 5, 5]}
    assert plain(zipped(*LONG).filter_by_size(20).dropped) == {"a": [4], "b": [3]}
    with pytest.raises(ts.ArgumentError, match="member `b`"):
        zipped(*LONG).filter_by_size(8)


def test_each_member_has_its_own_order_in_each_epoch():
    loader = load(zipped([1] * 20, [1] * 7).map(dict), 20, shuffle=True, seed=1)
    (first,), (second,) = epoch(loader), epoch(loader)
    assert sorted(first["a"]) == list(range(20))
    assert sorted(np.bincount(first["b"])) == [2] + [3] * 6
    assert set(zip(*first.values(), strict=True)) != set(zip(*second.values(), strict=True))
    assert first["b"][:8] == [1, 2, 2, 4, 3, 5, 3, 5]


def test_a_subset_of_a_zip_keeps_to_its_own_rows():
    part = zipped([1] * 20, [1] * 20).subset(slice(5))
    assert sorted(load(part, 5, shuffle=True).peek()["b"]) == [0, 1, 2, 3, 4]


def test_the_token_count_is_the_largest():
    a, b = [1, 2, 9, 1, 2, 1], [5, 1]
    loader = load(zipped(a, b), 1, max_tokens=10, shuffle=True, seed=3)
    for _ in range(5):
        count, batches = len(loader), epoch(loader)
        assert len(batches) == count
        for batch in batches:
            assert (
                len(batch["a"]) * max([a[i] for i in batch["a"]] + [b[i] for i in batch["b"]]) <= 10
            )


def test_eval_key_collaters_and_prefetch():
    assert epoch(load(zipped([1] * 9, [1] * 4, eval_key="b"), 4)) == [[0, 1, 2, 3]]
    a, b = Sized([1] * 5), Sized([3, 2, 1])
    b.collater = lambda items: {"joined": "".join(map(str, items))}
    dataset = ts.round_robin_zip({"a": a, "b": b}).sort_by_size()
    assert epoch(load(dataset, 5)) == [{"a": [0, 1, 2, 3, 4], "b": {"joined": "21021"}}]
    assert (a.announced, b.announced) == ([0, 1, 2, 3, 4], [2, 1, 0, 2, 1])


def members(make=numbers):
    return {"a": make(30), "b": make(8).map(lambda item: (item[0] + 100,))}


def test_contracts():
    check_map_style(ts.round_robin_zip({"a": kinds.ByItem(), "b": numbers(3)}))
    check_map_style(ts.mix({"a": numbers(4), "b": kinds.ByBatch(2)}))
    check_iterable(ts.mix({"a": kinds.Counter(7), "b": numbers(3)}, stop="first"))


@pytest.mark.parametrize("make", [numbers, kinds.Counter, kinds.Seeking])
def test_mix_is_exact_and_stops_by_its_rule(make):
    every = rows_in(load(ts.mix(members(make), {"b": 1, "a": 2})))
    assert [row for row in every if row < 100] == list(range(30))
    assert [row for row in every if row >= 100] == [100 + n % 8 for n in range(15)]
    assert all(sum(row >= 100 for row in every[at : at + 3]) == 1 for at in range(43))
    once = rows_in(load(ts.mix(members(make), [2, 1], stop="first")))
    assert once == every[: len(once)]
    assert sorted(row for row in once if row >= 100) == list(range(100, 108))


def test_temperature():
    parts = {"a": numbers(900), "b": numbers(100)}
    assert ts.mix(parts, temperature=1).counts == {"a": 900, "b": 100}
    assert ts.mix(parts, temperature=2).counts == {"a": 900, "b": 300}
    with pytest.raises(ts.ArgumentError, match="weights"):
        ts.mix(parts, {"a": 1, "c": 1})


def test_mixes_and_zips_resume_and_agree_with_workers():
    streams = {name: member.shuffle(4) for name, member in members(kinds.Seeking).items()}
    for dataset, shuffle in [
        (ts.mix(streams, [3, 2]), False),
        (ts.mix(members()), True),
        (ts.round_robin_zip(members()), True),
    ]:
        check_resume(lambda: load(dataset, 7, shuffle=shuffle, seed=1))  # noqa: B023
        with load(dataset, 7, shuffle=shuffle, seed=1, num_workers=1) as loader:
            assert epoch(loader) == epoch(load(dataset, 7, shuffle=shuffle, seed=1))


def test_a_saved_zip_with_a_list_column_joins_an_unsaved_one(tmp_path):
    pair = ts.round_robin_zip({"a": ts.TableDataset({"ids": [[1], [2, 3]]})})
    both = ts.concat([pair.save(tmp_path / "pair"), pair])
    batch = ts.DataLoader(both, 4, output="numpy").peek()
    assert batch["a"]["ids"].tolist() == [[1, 0], [2, 3]] * 2
