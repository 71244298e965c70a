import json
import pickle
import random
from itertools import islice

import numpy as np
import pytest
import torch

import kinds
import twinset as ts
from contract import check_resume, epoch, load, numbers, plain, rows_in


def shuffled(**options):
    return load(numbers(10), **{"batch_size": 1, "shuffle": True, "seed": 1, **options})


def resumed(loader, make=shuffled):
    fresh = make()
    fresh.load_state_dict(loader.state_dict())
    return fresh


@pytest.mark.parametrize("drop_last", [False, True])
def test_resume_at_every_step(drop_last):
    check_resume(lambda: load(numbers(200), 9, shuffle=True, seed=1, drop_last=drop_last))
    check_resume(lambda: load(kinds.Counter(), 4, seed=1, drop_last=drop_last))


def test_resuming_twice():
    loader = shuffled()
    for _ in range(2):
        list(islice(loader, 3))
        loader = resumed(loader)
    assert rows_in(loader) == rows_in(shuffled())[6:]


def test_looking_does_not_move_a_loaded_position():
    loader = shuffled()
    list(islice(loader, 4))
    loader = resumed(loader)
    iter(loader)
    first = loader.peek()
    loader.set_epoch(0)
    rest = rows_in(loader)
    assert rest == rows_in(shuffled())[4:]
    assert first[0][0] == rest[0]


def test_an_abandoned_pass_counts_and_the_state_follows_the_newest():
    loader, reference = shuffled(), shuffled()
    old = iter(loader)
    next(old)
    reference.set_epoch(1)
    new = iter(loader)
    assert plain(next(new)) == plain(reference.peek())
    assert len(list(old)) == 9
    assert (loader.epoch, loader.state_dict()["position"]) == (1, 1)


def test_another_batch_size_goes_on_from_the_same_row():
    loader = shuffled(batch_size=4)
    next(iter(loader))
    assert rows_in(resumed(loader, lambda: shuffled(batch_size=5))) == rows_in(shuffled())[4:]


def test_a_seed_is_drawn_at_first_need_and_replaced_by_a_loaded_one():
    orders = []
    for output, reseed in [("torch", torch.manual_seed), ("numpy", np.random.seed)] * 2:
        loader = shuffled(seed=None, output=output)
        reseed(7)
        orders.append(rows_in(loader))
    assert orders[:2] == orders[2:]
    other = shuffled(seed=None)
    other.peek()
    other.load_state_dict(loader.state_dict())
    assert rows_in(other) == rows_in(loader)


@pytest.mark.parametrize(
    ("other", "both_sides"),
    [
        (lambda: shuffled(seed=2), "seed is 1 in the state and 2 here"),
        (lambda: shuffled(shuffle=False), "random in the state and sequential here"),
        (lambda: load(numbers(11), shuffle=True), "10 in the state and 11 here"),
        (lambda: load(numbers(20).subset(slice(10, 20)), shuffle=True), "checksum is values"),
        (lambda: load(kinds.Counter()), "random in the state and iterable here"),
    ],
)
def test_a_state_that_does_not_fit(other, both_sides):
    with pytest.raises(ts.StateError, match=both_sides):
        resumed(shuffled(), other)


def test_state_files(tmp_path):
    loader = shuffled(seed=2**64 - 1)
    next(iter(loader))
    loader.save_state(tmp_path / "state.json")
    assert [path.name for path in tmp_path.iterdir()] == ["state.json"]
    fresh = shuffled(seed=None)
    fresh.load_state(tmp_path / "state.json")
    assert rows_in(fresh) == rows_in(shuffled(seed=2**64 - 1))[1:]
    for text, cause in [
        ("{", "not a loader"),
        (json.dumps(loader.state_dict() | {"version": 3}), "Upgrade"),
    ]:
        (tmp_path / "state.json").write_text(text)
        with pytest.raises(ts.StateError, match=cause):
            fresh.load_state(tmp_path / "state.json")


def test_a_version_1_state_loads():
    loader = shuffled(seed=None)
    loader.load_state_dict(
        {
            "format": "twinset loader state",
            "version": 1,
            "epoch": 2,
            "position": 6,
            "seed": 42,
            "order": "random",
            "rows": 10,
            "data": "values e6a5e769",
        }
    )
    assert (loader.epoch, rows_in(loader)) == (2, [9, 3, 4, 1])


def test_a_pickled_loader_goes_on():
    loader = shuffled(seed=None)
    batches = iter(loader)
    next(batches)
    assert rows_in(pickle.loads(pickle.dumps(loader))) == rows_in(batches)


def test_an_iterator_with_state_is_not_replayed():
    first = load(kinds.Seeking(1000), 10)
    list(islice(first, 90))
    source = kinds.Seeking(1000)
    assert rows_in(resumed(first, lambda: load(source, 10))) == list(range(900, 1000))
    assert source.made == 100


def test_a_dataset_with_its_own_position_starts_over_after_a_break():
    loader = load(kinds.SelfCounting())
    next(iter(loader))
    assert rows_in(loader) == list(range(10))


def test_peek_loses_nothing_of_a_one_shot_iterator():
    loader = load((row,) for row in range(8))
    assert plain(loader.peek()) == plain(loader.peek()) == ([0, 1, 2],)
    assert rows_in(loader) == list(range(8))


def test_an_iterable_that_shuffles_itself_resumes_with_another_batch_size():
    class Drawing(ts.IterableDataset):
        def __iter__(self):
            rows = list(range(20))
            while rows:
                yield (rows.pop(random.randrange(len(rows))),)

    loader = load(Drawing(), 3, seed=1)
    head = rows_in(islice(loader, 2))
    assert sorted(head + rows_in(resumed(loader, lambda: load(Drawing(), 4)))) == list(range(20))


def test_an_error_in_read_ahead_waits_and_the_batch_is_tried_again():
    class Flaky(ts.IterableDataset):
        failures = 1

        def __iter__(self):
            for row in range(9):
                if row == 4 and self.failures:
                    self.failures -= 1
                    raise OSError
                yield (row,)

    batches = iter(load(Flaky()))
    assert plain(next(batches)) == ([0, 1, 2],)
    with pytest.raises(OSError, match="row 4"):
        next(batches)
    assert rows_in(batches) == list(range(3, 9))


def test_loading_leaves_the_training_loops_generators_alone():
    def draws(loading):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        np.random.randn()
        if loading:
            epoch(load(kinds.Noisy(), seed=1))
        return random.random(), np.random.randn(), np.random.rand(), float(torch.rand(()))

    assert draws(True) == draws(False)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"seed": -1},
        {"order": "backwards"},
        {"output": "jax"},
        {"shuffle": True, "sampler": [0]},
        {"batch_sampler": [[0]]},
        {"rank": 2, "world_size": 2},
        {"rank": 0},
    ],
)
def test_bad_arguments(options):
    with pytest.raises(ts.ArgumentError, match=list(options)[-1]):
        load(numbers(3), **options)
