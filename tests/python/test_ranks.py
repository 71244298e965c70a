import json
import subprocess
import sys
from itertools import islice, product
from pathlib import Path

import pytest

import kinds
import twinset as ts
from contract import load, numbers, rows_in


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


def torchrun(world, folder, *arguments):
    script = Path(__file__).with_name("ddp_job.py")
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    folder.mkdir()
    command = [sys.executable, *launch, f"--nproc-per-node={world}", script, folder, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    logs = [(folder / f"{rank}.jsonl") for rank in range(world)]
    assert all(log.exists() for log in logs), result.stderr
    return result, [list(map(json.loads, log.read_text().splitlines())) for log in logs]


def global_batches(logs):
    return [[row for rows in step for row in rows] for step in zip(*logs, strict=True)]


@pytest.mark.slow
def test_torchrun_killed_on_two_ranks_resumes_on_three_and_on_one(tmp_path):
    state = tmp_path / "state.json"
    killed, logs = torchrun(2, tmp_path / "two", "train", state, "4")
    assert killed.returncode != 0
    head = global_batches(logs)
    seed = json.loads(state.read_text())["seed"]
    expected = [rows_in([batch]) for batch in load(numbers(101), 12, shuffle=True, seed=seed)]
    for world in (3, 1):
        result, logs = torchrun(world, tmp_path / str(world), "train", state, "0")
        assert result.returncode == 0, result.stderr
        assert head + global_batches(logs) == expected


@pytest.mark.slow
def test_torchrun_with_streams(tmp_path):
    result, logs = torchrun(2, tmp_path / "streams", "streams")
    assert result.returncode == 0, result.stderr
    whole, own, uneven = zip(*logs, strict=True)
    assert whole == ([[0, 1], [4, 5], [7]], [[2, 3], [6], [8]])
    assert own == ([[0, 2], [4, 6]], [[1, 3], [5, 7]])
    assert "rows unread" in result.stderr
    assert uneven == ([[0, 2], [4, 6], [8]], [[1, 3], [5, 7]])


@pytest.mark.slow
def test_the_lightning_example():
    script = Path(__file__).parents[2] / "examples" / "lightning_resume.py"
    assert "same batches: True" in subprocess.check_output([sys.executable, script], text=True)


@pytest.mark.parametrize("make", [numbers, kinds.Counter])
def test_uneven_ranks_agree_on_the_state(make):
    first = job(make(7), 1, 3, even_ranks=False)
    steps(first, 2)
    assert first[0].state_dict() == first[2].state_dict()
    rest = job(make(7), 1, 3, first[2].state_dict(), even_ranks=False)
    assert [(rows_in(loader), loader.epoch) for loader in rest] == [([6], 1), ([], 1), ([], 1)]
