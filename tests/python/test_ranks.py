from collections import Counter
from itertools import islice, product

import pytest

import kinds
import twinset as ts
from contract import load, numbers, rows_in
from twinset.ranks import peers


def job(dataset, size, world, state=None, **options):
    loaders = [load(dataset, size, rank=r, world_size=world, **options) for r in range(world)]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    return loaders


def steps(loaders, limit=None):
    return [rows_in(step) for step in zip(*(islice(each, limit) for each in loaders), strict=True)]


@pytest.mark.parametrize("make", [numbers, kinds.Counter, kinds.Seeking])
def test_ranks_get_each_row_once_in_equally_many_batches(make):
    for n, size, world in product(range(4, 20), (1, 2, 3), (2, 3, 4)):
        loaders = job(make(n), size, world)
        batches = [list(loader) for loader in loaders]
        assert [row for step in zip(*batches, strict=True) for row in rows_in(step)] == [*range(n)]
        assert {len(rows) for rank in batches for (rows,) in rank} <= {*range(1, max(size, 2) + 1)}
        assert {loader.epoch for loader in loaders} == {1}
        if make is numbers:
            assert {len(loader) for loader in loaders} == {len(batches[0])}


def test_fewer_rows_than_ranks():
    with pytest.raises(ts.ArgumentError, match="2 rows are left for 3 ranks"):
        list(job(numbers(2), 4, 3)[0])
    assert [rows_in(each) for each in job(numbers(2), 4, 3, even_ranks=False)] == [[0], [1], []]
    assert steps(job(numbers(9), 2, 2, drop_last=True)) == [[0, 1, 2, 3], [4, 5, 6, 7]]


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        (numbers(100), {"shuffle": True}),
        (numbers(100), {"sampler": list(range(99, -1, -1))}),
        (kinds.Counter(100), {}),
        (kinds.Seeking(100), {}),
    ],
)
def test_any_ranks_state_resumes_on_any_world_size(dataset, options):
    expected = steps(job(dataset, 6, 2, **options))
    first = job(dataset, 6, 2, **options)
    assert steps(first, 3) == expected[:3]
    assert first[0].state_dict() == first[1].state_dict()
    for size, world in [(4, 3), (12, 1)]:
        assert steps(job(dataset, size, world, first[1].state_dict(), **options)) == expected[3:]


def test_data_that_split_themselves_are_not_split_again():
    from torch.utils.data import DistributedSampler

    source = kinds.Counter(5)
    source.splits_by_rank = True
    loader = job(source, 2, 2)[1]
    assert rows_in(loader) == [0, 1, 2, 3, 4]
    next(iter(loader))
    with pytest.raises(ts.StateError, match="among 2 ranks"):
        job(source, 2, 3, loader.state_dict())
    sampler = DistributedSampler(range(6), 2, 1, shuffle=False)
    assert rows_in(job(numbers(6), 2, 2, sampler=sampler)[1]) == [1, 3, 5]


@pytest.mark.parametrize("make", [numbers, kinds.Counter])
def test_uneven_ranks_agree_on_the_state(make):
    first = job(make(7), 1, 3, even_ranks=False)
    steps(first, 2)
    assert first[0].state_dict() == first[2].state_dict()
    rest = job(make(7), 1, 3, first[2].state_dict(), even_ranks=False)
    assert [(rows_in(loader), loader.epoch) for loader in rest] == [([6], 1), ([], 1), ([], 1)]


def test_without_torch_a_splits_seed_does_not_depend_on_a_ranks_own_loaders(monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_USE_AGENT_STORE", "True")
    monkeypatch.setenv("WORLD_SIZE", "2")
    seeds = set()
    for rank in range(2):
        monkeypatch.setattr(peers, "_named", Counter({"a loader of its own": rank}))
        seeds.add(peers.split_seed(rank, may_import_torch=False))
    assert len(seeds) == 1
