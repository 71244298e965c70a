import collections
import itertools
import tracemalloc

import numpy as np
import pytest

import kinds
import twinset as ts
from contract import check_resume, load, numbers, rows_in
from twinset.hashing import derive
from twinset.orders.order import permutation

SIZES = sorted({0, 1, 2, 3, *(2**k + d for k in (3, 8, 12, 13, 16) for d in (-1, 0, 1))})


def chi_square(counts):
    counts = np.asarray(counts, float)
    return ((counts - counts.mean()) ** 2 / counts.mean()).sum() / (counts.size - 1)


@pytest.mark.parametrize("n", SIZES)
def test_every_row_once(n):
    assert sorted(rows_in(load(numbers(n), 37, shuffle=True, seed=n))) == list(range(n))


@pytest.mark.parametrize(
    ("n", "seed", "epoch", "first"),
    [
        (10, 0, 0, [9, 8, 3, 6]),
        (10, 1, 1, [1, 7, 0, 6]),
        (4096, 1, 0, [3737, 359, 147, 2133]),
        (4097, 1, 0, [2982, 3002, 3863, 2895]),
        (1000000, 1099511627776, 3, [179347, 731429, 447367, 552804]),
        (1000000000000, 7, 0, [299699020997, 495528856818, 837965405770, 790422044040]),
    ],
)
def test_a_seed_keeps_its_order(n, seed, epoch, first):
    loader = load(kinds.ByBatch(n), len(first), shuffle=True, seed=seed)
    loader.set_epoch(epoch)
    assert loader.peek()[0].tolist() == first


def test_samplers_keep_their_order():
    weighted = load(numbers(4), 8, sampler=ts.WeightedSampler([1, 2, 3, 4], 8), seed=1)
    stratified = load(numbers(8), 8, sampler=ts.StratifiedSampler([0, 1] * 4), seed=1)
    assert [rows_in(weighted), rows_in(stratified)] == [
        [1, 1, 3, 1, 2, 3, 1, 3],
        [6, 1, 0, 3, 4, 5, 2, 7],
    ]


def test_seed_and_epoch_do_not_add_up():
    one, two = (load(numbers(50), 50, shuffle=True, seed=seed) for seed in (1, 2))
    one.set_epoch(1)
    assert rows_in(one) != rows_in(two)


@pytest.mark.parametrize("n", [2, 3, 4])
def test_all_tiny_permutations_are_as_likely(n):
    drawn = (tuple(permutation(n, derive(seed, 0))(np.arange(n))) for seed in range(4800))
    counts = collections.Counter(drawn)
    assert set(counts) == set(itertools.permutations(range(n)))
    assert chi_square(list(counts.values())) < 4


@pytest.mark.parametrize("n", [4097, 70_000])
def test_positions_and_neighbours_are_uniform(n):
    pairs = np.array([permutation(n, derive(seed, 0))(np.array([0, 1])) for seed in range(2000)])
    for values in (pairs[:, 0], (pairs[:, 1] - pairs[:, 0]) % n):
        assert chi_square(np.bincount(values * 20 // n)) < 2
        assert chi_square(np.bincount(values % 16)) < 2


def test_the_order_does_not_depend_on_the_batch_size():
    orders = [rows_in(load(numbers(70_001), size, shuffle=True, seed=1)) for size in (7, 40_000)]
    assert orders[0] == orders[1]


def test_a_trillion_rows_start_and_resume_in_constant_memory():
    tracemalloc.start()
    loader = load(kinds.ByBatch(10**12), 4, shuffle=True, seed=1)
    loader.load_state_dict(loader.state_dict() | {"position": 10**12 - 6})
    assert [len(batch[0]) for batch in loader] == [4, 2]
    assert len(set(loader.peek()[0])) == 4
    assert tracemalloc.get_traced_memory()[1] < 2**23
    tracemalloc.stop()


def test_weighted():
    assert rows_in(load(numbers(3), sampler=ts.WeightedSampler([0, 0, 1], 50))) == [2] * 50
    drawn = rows_in(load(numbers(3), 999, sampler=ts.WeightedSampler([1, 0, 3], 8000), seed=1))
    assert drawn.count(1) == 0
    assert drawn.count(0) == pytest.approx(2000, abs=150)
    with pytest.raises(ts.ArgumentError, match="row 1 is -1"):
        ts.WeightedSampler([1, -1])
    with pytest.raises(ts.ArgumentError, match="2 weights, but the dataset has 3 rows"):
        load(numbers(3), sampler=ts.WeightedSampler([1, 1]))


def test_stratified():
    sampler = ts.StratifiedSampler(["a"] * 100 + ["b"] * 900)
    batches = list(load(numbers(1000), 100, sampler=sampler, seed=2))
    assert [(rows < 100).sum() for (rows,) in batches] == [10] * 10
    assert sorted(rows_in(batches)) == list(range(1000))


class Shuffler:
    def __iter__(self):
        return iter(np.random.permutation(7))


def torch_samplers():
    import torch
    from torch.utils import data

    own = data.RandomSampler(range(7), generator=torch.Generator().manual_seed(1))
    return {"sampler": data.RandomSampler(range(7))}, {
        "batch_size": 1,
        "batch_sampler": data.BatchSampler(own, 3, False),
    }


@pytest.mark.parametrize(
    "options",
    [
        {"sampler": ts.WeightedSampler(np.arange(7))},
        {"sampler": ts.StratifiedSampler([0, 0, 0, 1, 1, 2, 2])},
        {"sampler": [6, 0, 3, 3]},
        {"sampler": Shuffler()},
        {"batch_size": 1, "batch_sampler": [[0], [5, 1, 2], [3, 4]]},
        *torch_samplers(),
    ],
)
def test_samplers_resume(options):
    check_resume(lambda: load(numbers(7), seed=1, **options))


def test_a_sampler_that_cannot_be_replayed_is_an_error():
    first = load(numbers(9), sampler=list(range(9)))
    next(iter(first))
    second = load(numbers(9), sampler=list(range(9))[::-1])
    second.load_state_dict(first.state_dict())
    with pytest.raises(ts.StateError, match="first 3 draws"):
        list(second)


@pytest.mark.parametrize("stop", [1, 40, 41, 42, 82, 99])
def test_a_long_sampler_of_torch_resumes_at_another_batch_size_and_is_checked(stop):
    from torch.utils.data import RandomSampler

    def make(size, n=5000):
        return load(numbers(5000), size, sampler=RandomSampler(range(n)), seed=1)

    first = make(50)
    rows = rows_in(itertools.islice(first, stop))
    second, other = make(7), make(50, n=4999)
    second.load_state_dict(first.state_dict())
    assert rows + rows_in(second) == rows_in(make(64))
    other.load_state_dict(first.state_dict())
    with pytest.raises(ts.StateError):
        list(other)


def test_a_samplers_epoch_is_set_unless_the_user_has():
    from torch.utils.data import DistributedSampler

    sampler = DistributedSampler(range(8), 2, 0)
    loader = load(numbers(8), sampler=sampler)
    assert rows_in(loader) != rows_in(loader)
    sampler.set_epoch(5)
    assert (rows_in(loader), sampler.epoch) == (list(sampler), 5)


def test_a_sampler_with_no_full_batch_left_goes_on_to_the_next_epoch():
    first, second = (load(numbers(10), n, sampler=range(10), drop_last=True) for n in (2, 4))
    list(itertools.islice(first, 4))
    second.load_state_dict(first.state_dict())
    assert rows_in(second) == list(range(8))
