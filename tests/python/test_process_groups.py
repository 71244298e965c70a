"""Real jobs under torchrun, on loopback."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from contract import load, numbers, rows_in
from processes import torchrun

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=[2, 4])
def case(request, tmp_path_factory):
    """Gives a case of ranks_job.py, as a list by rank."""
    result, logs = torchrun("ranks_job.py", request.param, tmp_path_factory.mktemp("ranks") / "job")
    assert result.returncode == 0, result.stderr
    return lambda name: [log[0][name] for log in logs]


def all_rows(by_rank):
    assert len({len(batches) for batches in by_rank}) == 1
    return sorted(row for batches in by_rank for batch in batches for row in batch)


def test_what_the_ranks_find_out(case):
    for name in ("same table", "same rows with noise", "made before the group"):
        assert all_rows(case(name)) == list(range(50)), name
    for name in ("own table", "own subset", "own rows", "own resumed"):
        assert all_rows(case(name)) == list(range(50)), name
    for name in ("own sampler", "own in a worker", "own later", "own shard"):
        assert all_rows(case(name)) == list(range(48)), name
    assert all("`splits_by_rank`" in error for error in case("unrepeatable"))
    assert all("seed is 0 on rank 0 and 1 on rank 1" in error for error in case("other seeds"))

    splits = case("splits")
    assert all(each == splits[0] for each in splits)
    assert splits[0][0] != splits[0][1]
    assert all(each == case("folds")[0] for each in case("folds"))
    for first, again in case("seeded"):
        assert first == again
        assert first[0] != first[1] != first[2]

    by_group = case("sub-groups")
    assert by_group[0::2] == by_group[1::2]
    assert all_rows(by_group[0::2]) == all_rows(case("one rank")[:1]) == list(range(50))
    assert "`world_size=1`" in case("late")[0][0]


def global_batches(logs):
    return [[row for rows in step for row in rows] for step in zip(*logs, strict=True)]


def test_torchrun_killed_on_two_ranks_resumes_on_three_and_on_one(tmp_path):
    state = tmp_path / "state.json"
    killed, logs = torchrun("ddp_job.py", 2, tmp_path / "two", "train", state, "4")
    assert killed.returncode != 0
    head = global_batches(logs)
    seed = json.loads(state.read_text())["seed"]
    expected = [rows_in([batch]) for batch in load(numbers(101), 12, shuffle=True, seed=seed)]
    for world in (3, 1):
        result, logs = torchrun("ddp_job.py", world, tmp_path / str(world), "train", state, "0")
        assert result.returncode == 0, result.stderr
        assert head + global_batches(logs) == expected


def test_torchrun_with_streams(tmp_path):
    result, logs = torchrun("ddp_job.py", 2, tmp_path / "streams", "streams")
    assert result.returncode == 0, result.stderr
    whole, own, uneven = zip(*logs, strict=True)
    assert whole == ([[0, 1], [4, 5], [7]], [[2, 3], [6], [8]])
    assert own == ([[0, 2], [4, 6]], [[1, 3], [5, 7]])
    assert "rows unread" in result.stderr
    assert uneven == ([[0, 2], [4, 6], [8]], [[1, 3], [5, 7]])


def test_the_lightning_example():
    script = Path(__file__).parents[2] / "examples" / "lightning_resume.py"
    assert "same batches: True" in subprocess.check_output([sys.executable, script], text=True)
