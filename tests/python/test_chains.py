"""Random chains of verbs give what a model on plain lists says, however they are loaded.

For more seeds, set TWINSET_TEST_SEEDS to a count such as 5000, or to a range such as 5000:6000.
"""

import itertools
import json
import os
import random
from collections import Counter

import numpy as np
import pytest

import chain_model as model
import twinset as ts
from chain_sources import Hooks, plain, size_of, unbatch
from chains import SOURCES, VERBS, WORLD_SIZES, Built, Chain, Place, cutter
from contract import joined

DEFAULT_SEEDS = 190
SEEDS = range(*map(int, os.environ.get("TWINSET_TEST_SEEDS", str(DEFAULT_SEEDS)).split(":")))
#: Workers are slow to start, so only one seed in so many uses them.
WORKERS_EVERY = 60
BATCH_SIZES = (1, 2, 3, 5, 8)


def text(rows):
    """Rows as text, in which 1 and 1.0 differ."""
    return [repr(plain(row)) for row in rows]


def read(loader):
    return joined(map(unbatch, loader))


def state_of(loader):
    return json.loads(json.dumps(loader.state_dict()))


def assert_allowed(rows, data, shuffled=False):
    """`rows` are an epoch of `data`."""
    if data.ordered and not shuffled:
        assert text(rows) == text(data.rows)
    if data.fixed:
        assert sorted(text(rows)) == sorted(text(data.rows))
    if data.counted:
        assert len(rows) == len(data.rows)
    assert not data.least - model.count(rows), "rows are lost"
    assert not model.count(rows) - data.most, "rows come too often"


class Case:
    """A chain, and the loader settings that stay the same through its checks."""

    def __init__(self, chain, folder):
        self.seed, self.root, self.data = chain.seed, chain.root, chain.root.data
        self.stream = chain.root.want.stream
        self.random = random.Random(chain.seed)
        self.order = self.random.choice(
            ["sequential", "random", "random", "quasi_random", "sharded"]
        )
        self.order = "sequential" if self.stream else self.order
        self.built = Built(chain, folder)
        self.dataset = self.built.dataset
        self.splits_itself = self.data.splits_by_rank == {True}
        self.members_disagree = len(self.data.splits_by_rank) > 1
        self.padding = {"pad": 0} if "t" in chain.root.want.fields.split() else {}
        self._epochs = {}
        #: The calls of the check under way, for the failure's message.
        self.log = []

    def loader(self, batch_size, rank=0, world_size=1, state=None, **options):
        if not self.stream:
            options.setdefault("order", self.order)
        if options.get("order") == "quasi_random":
            options["window"] = 8
        options |= {"rank": rank, "world_size": world_size, "seed": self.seed, "output": "numpy"}
        options |= self.padding
        arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
        self.log.append(f"loader = ts.DataLoader({self.root}, {batch_size}, {arguments})")
        loader = ts.DataLoader(self.dataset(rank, world_size), batch_size, **options)
        if state is not None:
            self.log.append(f"loader.load_state_dict({state})")
            loader.load_state_dict(state)
        return loader

    def epoch(self, *place):
        """One loader's epoch, once the model has accepted it. All other loaders must repeat it."""
        place = Place(*place)
        if place not in self._epochs:
            loader = self.loader(4, place.rank, place.world_size)
            loader.set_epoch(place.epoch)
            rows = read(loader)
            assert_allowed(rows, self.root.at(place), self.order != "sequential")
            self._epochs[place] = text(rows)
        return self._epochs[place]

    def world_size(self):
        return 1 if self.members_disagree else self.random.choice(WORLD_SIZES)

    def job(self, batch_size, world_size, expected, state=None, **options):
        """Check that all ranks together give `expected`. Returns (rows so far, state) by step."""
        if 0 < len(expected) < world_size:
            with pytest.raises(ts.ArgumentError):
                read(self.loader(batch_size, 0, world_size, state, **options))
            return []
        ranks = [
            self.steps(self.loader(batch_size, rank, world_size, state, **options))
            for rank in range(world_size)
        ]
        assert len(set(map(len, ranks))) == 1, "ranks get unequal numbers of batches"
        steps = [[batch for batch, _ in step] for step in zip(*ranks, strict=True)]
        if self.order == "sharded" and world_size > 1:
            # A step has the same rows, but they go to the ranks by lane.
            edges = [0, *itertools.accumulate(len(joined(step)) for step in steps)]
            wanted = [sorted(expected[a:b]) for a, b in itertools.pairwise(edges)]
            assert ([sorted(joined(step)) for step in steps], edges[-1]) == (wanted, len(expected))
        else:
            assert joined(joined(steps)) == expected
        sizes = [[len(batch) for batch in step] for step in steps]
        full = sizes[: -1 if world_size == 1 else -2]
        assert all(step == [batch_size] * world_size for step in full)
        assert all(0 < min(step) >= max(step) - 1 for step in sizes)
        states = [state for _, state in self.random.choice(ranks)]
        return list(zip(itertools.accumulate(map(sum, sizes)), states, strict=True))

    @staticmethod
    def steps(loader):
        with loader:
            return [(text(unbatch(batch)), state_of(loader)) for batch in loader]


def check_indexing(case):
    if case.stream:
        return
    dataset, rows = case.dataset(), case.data.rows
    assert len(dataset) == len(rows)
    assert text(dataset[i] for i in range(len(rows))) == text(rows)
    with pytest.raises(ts.RowError):
        dataset[len(rows)]
    if rows and not case.data.uneven:
        some = case.random.choices(range(-len(rows), len(rows)), k=5)
        assert text(unbatch(dataset[some])) == text(rows[i] for i in some)
        assert text(unbatch(dataset[::-1])) == text(rows[::-1])


def check_iteration(case):
    assert_allowed([plain(row) for row in case.dataset()], case.data)


def check_epochs(case):
    """A loader's passes are its epochs, whatever its batch size."""
    loader = case.loader(case.random.choice(BATCH_SIZES))
    assert text(read(loader)) == case.epoch(0)
    if not case.data.rows:
        return
    try:
        second = text(read(loader))
    except ts.TwinsetError:
        if not case.data.one_shot:
            raise
    else:
        # A mix may end before it reaches a one-shot source.
        assert second == case.epoch(1)


def check_drop_last(case):
    batch_size = case.random.choice(BATCH_SIZES)
    rows = case.epoch(0)
    whole = rows[: len(rows) - len(rows) % batch_size]
    assert text(read(case.loader(batch_size, drop_last=True))) == whole


def check_members_are_arranged_anew(case):
    if case.data.varies:
        loader = case.loader(8, order="random")
        epochs = [read(loader) for _ in range(4)]
        for rows in epochs:
            assert_allowed(rows, case.data, shuffled=True)
        assert len({tuple(sorted(text(rows))) for rows in epochs}) > 1


def check_sizes(case):
    if not case.stream and case.data.sizes is not None:
        sizes = case.dataset().sizes()
        largest = np.max(list(sizes.values()), axis=0) if isinstance(sizes, dict) else sizes
        assert list(largest) == case.data.sizes


def check_token_batches(case):
    """The sizes of a shuffled epoch follow its rows."""
    if case.stream or case.data.sizes is None or not case.data.rows:
        return
    loader = case.loader(1, order="random", max_tokens=10)
    batches = [unbatch(batch) for batch in loader]
    assert_allowed(joined(batches), case.data, shuffled=True)
    for batch in batches:
        sizes = [size_of(dict(cells)["id"]) for _, cells in model.count(batch)]
        assert len(batch) * max(sizes) <= 10


def check_token_batches_of_a_stream(case):
    if not (case.stream and case.root.want.has("t")) or case.members_disagree:
        return
    rows, done = case.epoch(0), 0
    steps = case.steps(case.loader(1, max_tokens=10))
    assert joined(batch for batch, _ in steps) == rows
    for batch, state in steps[:-1]:
        done += len(batch)
        if case.random.random() < 0.3:
            assert text(read(case.loader(1, state=state, max_tokens=10))) == rows[done:]


def check_prefetch(case):
    if case.stream:
        return
    hooked = [each for each in case.built.names.values() if isinstance(each, Hooks)]
    loader = case.loader(case.random.choice(BATCH_SIZES))
    for source in hooked:
        source.told.clear()
        source.untold.clear()
    read(loader)
    assert not any(source.untold for source in hooked)


def check_collater(case):
    data = case.data
    if case.stream or case.root.want.zipped or not data.rows:
        return

    def batch():
        zipped = ts.round_robin_zip({"member": case.dataset()})
        [whole] = ts.DataLoader(zipped, len(data.rows), output="numpy", **case.padding)
        return whole["member"]

    if len(data.collaters) > 1:
        with pytest.raises(ts.ArgumentError):
            batch()
    elif data.collaters == {None}:
        assert text(unbatch(batch())) == text(data.rows)
    else:
        [collater] = data.collaters
        assert list(batch().get(collater, [])) == text(data.rows)


def check_split(case):
    if case.stream:
        return
    dataset, data, fractions = case.dataset(), case.data, [0.6, 0.4]
    picked = data.split_members is model.split_picked
    try:
        expected = model.split(data, cutter(fractions, 1))
    except model.RefusedError:
        with pytest.raises(ts.ArgumentError):
            dataset.split(fractions, 1)
        return
    except model.UnspecifiedError:
        expected = None
    try:
        parts = [[plain(row) for row in part] for part in dataset.split(fractions, 1)]
    except ts.ArgumentError:
        if expected is None and (case.root.want.zipped or not picked):
            return
        raise
    if expected is not None:
        assert [text(part) for part in parts] == [text(part.rows) for part in expected]
    elif picked:
        assert Counter(text(joined(parts))) == Counter(text(data.rows))
    if not data.copies:
        assert not model.count(parts[0]) & model.count(parts[1]), "a row is in both parts"


def check_ranks(case):
    for world_size in WORLD_SIZES[1:]:
        batch_size = case.random.choice(BATCH_SIZES)
        if case.members_disagree:
            with pytest.raises(ts.TwinsetError):
                next(iter(case.loader(batch_size, 0, world_size)), None)
        elif case.splits_itself:
            for rank in range(world_size):
                rows = read(case.loader(batch_size, rank, world_size))
                assert text(rows) == case.epoch(0, rank, world_size)
        else:
            case.job(batch_size, world_size, case.epoch(0))


def check_resume(case):
    """From every step, at any batch size and world size, and once more from a resumed job."""
    if case.splits_itself:
        return
    rows, size = case.epoch(0), case.random.choice(BATCH_SIZES)
    size = max(size, len(rows) // 12)
    world_size = min(case.world_size(), max(1, len(rows)))
    start = state_of(case.loader(size, 0, world_size))
    stops = [(0, start), *case.job(size, world_size, rows)]
    twice = case.random.randrange(len(stops))
    for number, (done, state) in enumerate(stops):
        rest = rows[done:] if done < len(rows) or not done else case.epoch(1)
        settings = (case.random.choice(BATCH_SIZES), case.world_size())
        later = case.job(*((size, world_size) if number % 3 == 1 else settings), rest, state)
        if number == twice and len(later) > 1:
            more, state = case.random.choice(later[:-1])
            case.job(case.random.choice(BATCH_SIZES), case.world_size(), rest[more:], state)


def check_resume_of_own_shares(case):
    if not case.splits_itself:
        return
    world_size = case.world_size()
    rank = case.random.randrange(world_size)
    rows, done = case.epoch(0, rank, world_size), 0
    for batch, state in case.steps(case.loader(case.random.choice(BATCH_SIZES), rank, world_size)):
        done += len(batch)
        resumed = case.loader(case.random.choice(BATCH_SIZES), rank, world_size, state)
        assert text(read(resumed)) == (rows[done:] or case.epoch(1, rank, world_size))
        if done < len(rows):
            with pytest.raises(ts.StateError):
                read(case.loader(2, rank, world_size + 1, state))


def check_workers(case):
    # A generator cannot be sent to a worker.
    if case.seed % WORKERS_EVERY or case.data.one_shot:
        return
    rows = case.epoch(0)
    with case.loader(3, num_workers=2) as loader:
        steps = [(text(unbatch(batch)), state_of(loader)) for batch in loader]
        assert joined(batch for batch, _ in steps) == rows
        if len(steps) > 1:
            assert text(read(loader)) == case.epoch(1)
            loader.load_state_dict(steps[0][1])
            assert text(read(loader)) == rows[3:]
            case.job(2, 1, rows[3:], steps[0][1])


CHECKS = [check for name, check in list(globals().items()) if name.startswith("check_")]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_chain_does_what_the_model_says(seed, tmp_path):
    chain, case = Chain(seed), None
    try:
        case = Case(chain, tmp_path)
        for check in CHECKS:
            case.log = [f"# {check.__name__}"]
            check(case)
    except (Exception, pytest.fail.Exception) as error:
        calls = case.log[:1] + case.log[1:][-6:] if case else []
        error.add_note(
            f"\nSeed {seed}. To run it alone, set TWINSET_TEST_SEEDS={seed}:{seed + 1}.\n\n"
            "import pathlib, tempfile\nfrom chain_sources import *\n"
            "tmp, rank, world_size = pathlib.Path(tempfile.mkdtemp()), 0, 1\n"
            + "\n".join([str(chain), *calls])
        )
        raise


def test_the_default_seeds_use_every_source_and_verb():
    unused = {*SOURCES, *VERBS.values()}
    for seed in range(DEFAULT_SEEDS):
        if unused:
            unused -= {step.maker for step in Chain(seed).steps}
    assert not unused
