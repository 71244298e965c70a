import itertools
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import twinset as ts
from contract import check_resume, load, plain
from twinset.store.generation import LocalGeneration


def documents(n, longest=9, seed=0):
    """Their tokens count from 1."""
    sizes, tokens = np.random.default_rng(seed).integers(longest, size=n), itertools.count(1)
    return [list(itertools.islice(tokens, size)) for size in sizes.tolist()]


def by_hand(given, length, eos):
    tokens = [(x, at) for each in given for at, x in enumerate(each + [eos] * (eos is not None))]
    rows = [tokens[start : start + length] for start in range(0, len(tokens), length)]
    return [
        {"ids": [x for x, _ in row], "position_ids": [min(n, at) for n, (_, at) in enumerate(row)]}
        for row in rows
    ]


class Own(ts.Dataset):
    def __init__(self, given):
        self.given = given

    def __len__(self):
        return len(self.given)

    def sizes(self):
        return list(map(len, self.given))

    def getitem(self, index):
        return {"ids": np.array(self.given[index], np.int32), "name": "x"}


def source(kind, given, folder):
    table = ts.TableDataset({"ids": given, "name": ["x"] * len(given)})
    if kind in ("saved", "limited"):
        table.save(folder / kind)
        return ts.read(folder / kind, os_cache=kind == "saved")
    streamed = ts.as_dataset(iter(table))
    return {"table": table, "own": Own(given), "stream": streamed}[kind]


def as_lists(items):
    return [{name: np.asarray(value).tolist() for name, value in item.items()} for item in items]


@pytest.mark.parametrize("kind", ["table", "saved", "limited", "own", "stream"])
@pytest.mark.parametrize(("length", "eos"), [(1, 0), (5, None), (5, 0), (64, 7), (5000, None)])
def test_rows_are_the_documents_end_to_end(kind, length, eos, tmp_path):
    given = documents(600)
    packed = source(kind, given, tmp_path).pack(length, eos=eos, positions=True)
    assert as_lists(packed) == by_hand(given, length, eos)


def test_map_style_rows_have_a_length_sizes_and_any_order():
    given = documents(50)
    packed, rows = ts.TableDataset({"ids": given}).pack(7, eos=0), by_hand(given, 7, 0)
    assert packed.sizes().tolist() == [len(row["ids"]) for row in rows]
    assert plain(packed[[-1, 3, 3]]["ids"]) == plain([rows[at]["ids"] for at in (-1, 3, 3)])
    assert len(ts.TableDataset({"ids": given}).pack(7, True, 0)) == sum(packed.sizes() == 7)
    assert len(ts.TableDataset({"ids": pa.array([[]], pa.list_(pa.int8()))}).pack(3)) == 0


@pytest.mark.parametrize("order", ["random", "quasi_random", "sharded"])
def test_each_shuffled_epoch_joins_the_documents_anew(order):
    given = documents(2000, 200)
    loader = load(ts.TableDataset({"ids": given}).pack(300, eos=-1), 9, order=order, seed=1)

    def neighbours():
        rows = np.concatenate([batch["ids"].ravel() for batch in loader])
        rows = rows[rows != 0]
        assert Counter(rows.tolist()) == Counter([*itertools.chain(*given), *[-1] * 2000])
        return {(rows[at - 1], rows[at + 1]) for at in np.flatnonzero(rows[:-1] == -1)}

    assert len(neighbours() & neighbours()) < 100


def test_it_resumes_and_is_the_same_in_workers():
    packed = ts.TableDataset({"ids": documents(30)}).pack(8, eos=0, positions=True)
    check_resume(lambda: load(packed, 3, shuffle=True, seed=1))
    with load(packed, 3, shuffle=True, seed=1, num_workers=2) as loader:
        assert plain(list(loader)) == plain(list(load(packed, 3, shuffle=True, seed=1)))


@pytest.mark.parametrize("world_size", [1, 8])
def test_a_rank_reads_its_share_of_the_documents(world_size, tmp_path, pages_read):
    offsets = np.append(0, np.random.default_rng(0).integers(1000, size=50_000).cumsum())
    lists = pa.LargeListArray.from_arrays(offsets, np.zeros(offsets[-1], np.int32))
    ts.TableDataset({"ids": lists}).save(tmp_path / "tokens")
    packed = ts.read(tmp_path / "tokens", os_cache=False).pack(2048, eos=1)
    loader = load(packed, 16, order="sharded", window=2048, rank=0, world_size=world_size)
    pages_read.clear()
    assert sum(len(batch["ids"]) for batch in loader) >= len(packed) // world_size
    stored = len(LocalGeneration.current(tmp_path / "tokens").pages)
    assert len(pages_read) <= 1.3 * stored / world_size


def test_eos_suits_each_field_of_a_tokenizer():
    lists = {"input_ids": [[5, 6]], "attention_mask": [[1, 1]], "token_type_ids": [[0, 0]]}
    table = ts.TableDataset(lists | {"labels": [[-100, 6]]})
    assert [row.tolist()[-1] for row in table.pack(9, eos=2)[0].values()] == [2, 1, 0, 2]
    tagged = ts.TableDataset({"words": [["a"]], "tags": [[3]]})
    assert as_lists(tagged.pack(9, eos={"words": ".", "tags": 0})) == [
        {"words": ["a", "."], "tags": [3, 0]}
    ]
    with pytest.raises(ts.ArgumentError, match="`words`, field `tags`"):
        tagged.pack(9, eos=2)[0]


def test_what_cannot_be_packed_exactly_is_refused():
    small = ts.TableDataset({"ids": pa.array([[1, 2]], pa.list_(pa.uint8()))})
    for eos in (256, -1, 0.5, "a"):
        with pytest.raises(ts.DataError, match="its `eos` cannot be"):
            small.pack(4, eos=eos)[0]
    with pytest.raises(ts.DataError, match="has 1 tokens, but its size is 2"):
        small.map(lambda item: {"ids": item["ids"][:1]}).pack(4)[0]
    with pytest.raises(ts.ArgumentError, match=r"no sizes.*cache\(\)` its result first"):
        ts.TableDataset({"text": ["a"]}).pack(4)
    with pytest.raises(ts.DataError, match="missing"):
        ts.TableDataset({"ids": [[1], None, [2]]}).pack(4, eos=0)[0]
    with pytest.raises(ts.ArgumentError, match="each member"):
        ts.mix({"a": small, "b": small}, stop="first").pack(4)


def test_the_order_of_documents_is_a_stored_format():
    packed = ts.TableDataset({"ids": [[n] for n in range(8)]}).pack(8)
    assert load(packed, shuffle=True, seed=1).peek()["ids"].tolist() == [[6, 0, 1, 3, 4, 5, 2, 7]]


class ResetsLate(ts.IterableDataset):
    """Between two passes, its state is still at the end."""

    start = at = 0

    def __iter__(self):
        self.at, self.start = self.start, 0
        while self.at < 100:
            self.at += 1
            yield {"ids": [self.at]}

    def state_dict(self):
        return {"at": self.at}

    def load_state_dict(self, state):
        self.start = state["at"]


@pytest.mark.parametrize("view", [lambda ds: ds.pack(2), lambda ds: ds.shuffle(50)])
def test_a_resume_that_finds_too_few_rows_is_an_error(view):
    saved, resumed = (ts.DataLoader(view(ResetsLate()), 4, seed=1) for _ in range(2))
    list(saved)
    next(iter(saved))
    resumed.load_state_dict(saved.state_dict())
    with pytest.raises(ts.StateError, match="ends before the place that was saved"):
        list(resumed)


@pytest.mark.parametrize("kind", [lambda ds: ds, lambda ds: ds.flat_map(lambda row: [row])])
def test_a_state_knows_its_eos(kind):
    def loader(eos):
        return load(kind(ts.TableDataset({"ids": documents(30)})).pack(8, eos=eos), 2)

    next(iter(begun := loader(0)))
    loader(np.int16(0)).load_state_dict(begun.state_dict())
    with pytest.raises(ts.StateError, match="`eos`"):
        loader(1).load_state_dict(begun.state_dict())


def test_the_short_last_row_after_a_map_is_explained():
    packed = ts.TableDataset({"ids": [[1, 2, 3], [4, 5]]}).pack(3).map(lambda row: row["ids"] * 2)
    with pytest.raises(ts.DataError, match=r"`pad` a value. After `pack\(\)`.*`drop_last`"):
        load(packed, 2).peek()
    assert plain(load(packed, 2, pad=0).peek()) == [[2, 4, 6], [8, 10, 0]]
