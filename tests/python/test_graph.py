"""What must hold however datasets are combined, changed or subclassed."""

import copy
import json
import random
import typing
from itertools import islice

import numpy as np
import pyarrow as pa
import pytest

import kinds
import twinset as ts
from contract import epoch, load, numbers, plain, rows_in


def test_a_subclass_has_one_reserved_name():
    for base in (ts.Dataset, ts.IterableDataset, ts.TensorDataset, ts.TableDataset):
        own = set(dir(base)) - set(dir(typing.Generic))
        assert [n for n in own if n[0] == "_" and not n.endswith("__")] == ["_repr_html_"]
    assert list(vars(ts.TensorDataset([1]))) == list(vars(ts.TableDataset({"a": [1]})))
    assert list(vars(ts.TensorDataset([1]))) == ["__twinset__"]


def test_a_users_field_may_have_the_name_of_a_verb(tmp_path):
    dataset = kinds.ByBatch(4)
    dataset.select = dataset.map = dataset.subset = dataset._fingerprint = "mine"
    assert [len(part) for part in dataset.split([0.5, 0.5], 1, stratify=0)] == [2, 2]
    assert rows_in(load(dataset.cache(tmp_path / "cache"))) == [0, 1, 2, 3]


def test_a_subclass_may_shorten_a_built_in():
    class Head(ts.TensorDataset):
        def __len__(self):
            return 4

    head = Head(np.arange(9))
    assert sorted(rows_in(load(head.map_batches(tuple), shuffle=True))) == [0, 1, 2, 3]
    assert head[-1] == (3,)


def test_a_loop_may_add_one_member_at_a_time():
    mapped, stream = numbers(2), kinds.Seeking(2)
    for _ in range(300):
        mapped, stream = ts.concat([mapped, numbers(2)]), ts.concat([stream, kinds.Seeking(2)])
    loader = load(stream, 64, seed=1)
    assert rows_in(load(mapped, 64)) == rows_in(loader) == [0, 1] * 301
    next(iter(loader))
    assert len(json.dumps(loader.state_dict())) < 400


def test_too_deep_a_chain_is_refused():
    dataset = kinds.ByBatch(2)
    for _ in range(200):
        dataset = dataset.map(tuple)
    with load(dataset, num_workers=1) as loader:
        assert rows_in(loader) == [0, 1]
    with pytest.raises(ts.ArgumentError, match="nested 200 deep"):
        dataset.map(tuple)


def test_a_mixs_state_grows_with_its_members():
    def size(members):
        loader = load(ts.mix({str(n): kinds.Seeking(50) for n in range(members)}), seed=1)
        next(iter(loader))
        return len(json.dumps(loader.state_dict()))

    assert size(300) < 10 * size(30)


def test_a_mix_of_streams_ends_where_one_of_tables_does():
    for weights, lengths in [([1, 1], [10, 10]), ([1, 3], [4, 5]), ([5, 3], [7, 10])]:
        tables = ts.mix(dict(zip("ab", map(numbers, lengths), strict=True)), weights)
        streams = ts.mix(dict(zip("ab", map(kinds.Seeking, lengths), strict=True)), weights)
        for size in (1, 2, 7):
            assert rows_in(load(streams, size)) == rows_in(load(tables))


class Shifted(kinds.ByBatch):
    shift = 100

    def getbatch(self, indices):
        return (indices + self.shift,)


def test_a_subsets_dataset_and_indices_can_be_set():
    train, valid = Shifted(4).subset([0, 1]), Shifted(4).subset([2, 3])
    loader = load(ts.concat([train, valid.map(tuple)]))
    assert rows_in(loader) == [100, 101, 102, 103]
    valid.dataset = copy.copy(valid.dataset)
    valid.dataset.shift = 0
    train.indices = [-1]
    assert (len(loader), rows_in(loader)) == (1, [103, 2, 3])


@pytest.mark.parametrize(
    ("view", "name"),
    [
        (Shifted().subset([0]), "shift"),
        (Shifted().map(tuple), "dataset"),
        (ts.concat([numbers(1)]), "datasets"),
        (numbers(1).subset([0]), "tensors"),
        (ts.mix({"a": numbers(1)}), "weights"),
        (kinds.Counter().shuffle(2), "buffer"),
        (kinds.Counter().shuffle(2), "n"),
    ],
)
def test_what_cannot_take_effect_is_refused(view, name):
    with pytest.raises(ts.ArgumentError, match="view"):
        setattr(view, name, 1)
    view.note = "my own"
    assert view.note == "my own"


def test_a_sources_new_rows_reach_its_views():
    rows, arrays, table = [(0,)], ts.TensorDataset(x=[1]), ts.TableDataset({"a": [2], "b": [0]})
    joined = ts.concat([rows, arrays.select("x"), table.select("a")])
    loader = load(joined)
    assert rows_in(loader) == [0, 1, 2]
    rows.append((3,))
    arrays.tensors["x"] = np.array([4, 5])
    table.table = pa.table({"a": [6]})
    assert (len(joined), rows_in(loader)) == (5, [0, 3, 4, 5, 6])
    last = ts.as_dataset(rows).subset([1])
    rows.pop()
    with pytest.raises(ts.RowError, match="Index 1"):
        list(load(last))


def test_hooks_and_methods_can_be_set_later():
    member = kinds.ByBatch(4).map(tuple)
    member.sizes = np.array([1, 1, 1, 1])
    loader = load(ts.round_robin_zip({"a": member}), 1, max_tokens=4)
    assert len(epoch(loader)) == 1
    member.sizes[:] = 2
    member.collater = len
    assert epoch(loader) == [{"a": 2}, {"a": 2}]
    arrays = numbers(2)
    loader = load(arrays)
    arrays.getitem = lambda row: (row + 10,)
    assert rows_in(loader) == [10, 11]


class Stored(ts.IterableDataset):
    def __init__(self):
        self.rows = ((row,) for row in range(9))

    def __iter__(self):
        yield from self.rows


@pytest.mark.parametrize("make", [lambda: iter([(1,)] * 9), lambda: Stored().rows, Stored])
def test_a_second_pass_over_what_can_be_read_once(make):
    loader = load(make())
    assert len(rows_in(loader)) == 9
    with pytest.raises(ts.DataError, match="only once"):
        list(loader)


def test_an_unfinished_pass_uses_an_iterator_up_too():
    loader = load(Stored().rows)
    next(iter(loader))
    with pytest.raises(ts.DataError, match="only once"):
        list(loader)


def test_fields_of_unequal_rows():
    dropping = numbers(6).map_batches(lambda b: {"x": b[0][b[0] != 4], "y": b[0]})
    batches = iter(load(dropping))
    assert plain(next(batches)) == {"x": [0, 1, 2], "y": [0, 1, 2]}
    with pytest.raises(ts.DataError, match="row 3, field `x` has 2 rows and field `y` has 3"):
        next(batches)


@pytest.mark.parametrize(
    ("first", "later", "cause"),
    [
        ({"a": 1}, {"a": 1, "b": 2}, "`b` is absent in the batch of row 0, and there in"),
        ({"a": 1}, {"a": "1"}, "`a` is numbers in the batch of row 0, and text in that of row 2"),
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_that_differ(first, later, cause, workers):
    items = [first, first, later, later]
    with load(items, 2, num_workers=workers) as loader, pytest.raises(ts.DataError, match=cause):
        list(loader)
    assert len(epoch(load(items, 1, batch_sampler=[[0, 1], [2, 3]]))) == 2


def test_levels_that_differ_from_batch_to_batch():
    def encode(batch):
        return pa.array(map(str, batch[0])).dictionary_encode()

    with pytest.raises(ts.DataError, match=r"labelled \(0, 1, 2\).*labelled \(3, 4, 5\)"):
        list(load(numbers(6).map_batches(encode)))


def test_shapes_gaps_and_lists_may_differ_from_batch_to_batch():
    items = [
        {"x": np.zeros(1), "boxes": [{"y": 1}], "note": None},
        {"x": np.ones(2, int), "boxes": [{"y": 1}, {"y": 2}], "note": "text"},
    ]
    assert len(epoch(load(items, 1))) == 2


def test_pack_refuses_lists_that_come_and_go():
    items = [{"a": [1]}] * 256 + [{"a": [1], "b": [2]}]
    with pytest.raises(ts.DataError, match="From row 256 on, field `b`"):
        list(ts.as_dataset(iter(items)).pack(1000))


def test_a_stratified_split_of_a_mix():
    members = {"a": numbers(40), "b": numbers(10).map(lambda row: (row[0] + 100,))}
    mixed = ts.mix(members).map(lambda row: (row[0], row[0] % 2))
    train, held = (np.unique(part[:][0]) for part in mixed.split([0.8, 0.2], 1, stratify=1))
    assert not set(train) & set(held)
    assert np.bincount(held % 2 + 2 * (held >= 100)).tolist() == [4, 4, 1, 1]
    with pytest.raises(ts.ArgumentError, match="give fractions"):
        mixed.split([60, 20])


def jsonl(path, values):
    path.write_text("".join(json.dumps({"x": value}) + "\n" for value in values))
    return path


def pairs(folder):
    a, b = jsonl(folder / "a.jsonl", range(10, 50)), jsonl(folder / "b.jsonl", range(50, 90))
    tokens, days = ts.stream(jsonl(folder / "t.jsonl", [[1]] * 99)), np.arange(99).astype("M8[D]")
    table, swapped = ts.TableDataset({"a": range(99), "b": range(99)}), np.arange(99)
    swapped[[1, 2]] = 2, 1
    return {
        "content": (ts.stream(a), ts.stream(b)),
        "order of shards": (ts.stream([a, b]), ts.stream([b, a])),
        "weights": [ts.mix({"a": ts.stream(a), "b": ts.stream(b)}, [1, n]) for n in (1, 2)],
        "pack": (tokens.pack(2), tokens.pack(3)),
        "filter": (tokens, tokens.filter(bool)),
        "dates": (ts.TensorDataset(days), ts.TensorDataset(days + np.timedelta64(1, "D"))),
        "large integers": [ts.TensorDataset(np.arange(99) + 10**15 + n) for n in (0, 1)],
        "list": (list(range(99)), list(range(1, 100))),
        "beside a user's": [ts.concat([kinds.ByBatch(9), ts.TensorDataset([n])]) for n in (0, 1)],
        "indices": (table.subset(np.arange(99)), table.subset(swapped)),
        "select": (table.select("a"), table.select("b")),
    }


def test_a_state_fits_only_its_own_data(tmp_path):
    twins = pairs(tmp_path)
    for name, (own, other) in pairs(tmp_path).items():
        loader = load(own, seed=1)
        next(iter(loader))
        load(twins[name][0]).load_state_dict(loader.state_dict())
        with pytest.raises(ts.StateError, match="does not fit"):
            load(other).load_state_dict(loader.state_dict())


def test_a_state_fits_the_same_rows_however_they_are_held(tmp_path):
    values = np.arange(99) / 10
    subset = ts.TableDataset({"x": values}).subset(slice(50))
    state = load(subset, shuffle=True).state_dict()
    for same in (subset.save(tmp_path), ts.TensorDataset(values[:50].astype("f")).map(tuple)):
        load(same, shuffle=True).load_state_dict(state)


class Rows(ts.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return ({"x": np.array([row]), "name": "a"} for row in self.rows)


@pytest.mark.parametrize(
    "wrap", [lambda d: d, lambda d: d.shuffle(30), lambda d: ts.concat([d, d]).map(dict)]
)
@pytest.mark.parametrize("workers", [0, 1])
def test_a_replay_must_give_the_same_items(wrap, workers):
    rows = list(range(60))
    with load(wrap(Rows(rows)), 10, seed=1, num_workers=workers) as loader:
        list(islice(loader, 2))
        state = loader.state_dict()
    rows[4], rows[50] = 50, 4
    resumed = load(wrap(Rows(rows)), 7)
    resumed.load_state_dict(state)
    with pytest.raises(ts.StateError, match="gave other items"):
        next(iter(resumed))


def test_a_random_filter_resumes_with_another_batch_size():
    dataset = kinds.Seeking(200).filter(lambda _: random.random() < 0.5)
    loader, resumed = load(dataset, 10, seed=1), load(dataset, 7)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert rows_in(resumed) == rows_in(batches)


def test_a_category_is_not_looked_for_by_hash():
    table = ts.TableDataset({"c": pa.array(["x", "y"]).dictionary_encode()})
    with pytest.raises(ts.DataError, match="use a list"):
        table.filter(lambda row: row["c"] in {"x"})
    assert table.filter(lambda row: row["c"] in ["y"]).indices.tolist() == [1]
    assert [{0: "no", 1: "yes"}[row["c"]] for row in table] == ["no", "yes"]


def test_all_batches_of_a_concat_have_their_fields_in_one_order():
    joined = ts.concat([ts.TensorDataset(x=[1], y=[2]), ts.TensorDataset(y=[4], x=[3])])
    assert [list(batch) for batch in load(joined, 1)] == [["x", "y"]] * 2


def test_a_zips_members_have_equally_many_rows():
    zipped = ts.round_robin_zip({"a": numbers(4).map_batches(lambda b: b[0][1:]), "b": numbers(4)})
    with pytest.raises(ts.DataError, match="`a` has 2 rows and field `b` has 3"):
        list(load(zipped))


def test_the_parts_of_a_mix_stay_when_a_member_grows():
    rows = list(range(40))
    held = ts.mix({"a": rows}).split([0.8, 0.2], seed=1)[1]
    before = held[:].tolist()
    rows += range(40, 80)
    assert held[:].tolist() == before


def test_a_state_knows_the_order_of_many_members():
    members = [ts.TensorDataset(np.full(3, n)) for n in range(200)]
    state = load(ts.concat(members)).state_dict()
    members[2], members[3] = members[3], members[2]
    with pytest.raises(ts.StateError, match="members"):
        load(ts.concat(members)).load_state_dict(state)


@pytest.mark.parametrize("make", [lambda: iter([(1,)] * 9), lambda: Stored().rows, Stored])
def test_another_loader_finds_an_iterator_used_up(make):
    source = make()
    list(load(source))
    with pytest.raises(ts.DataError, match="only once"):
        list(load(source))
