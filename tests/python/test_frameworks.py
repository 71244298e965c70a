"""Lightning, Fabric, Accelerate and Trainer, in real jobs on loopback."""

import pytest

from contract import joined
from processes import torchrun

pytestmark = pytest.mark.slow


def run(family, world, folder):
    """Checks each resumed run against the whole one. Gives the runs and the rest, by rank."""
    result, logs = torchrun("frameworks_job.py", world, folder / "job", family)
    assert result.returncode == 0, result.stderr[-4000:]
    runs, others = zip(*(log[0] for log in logs), strict=True)
    for name in runs[0]:
        for whole, *resumed in (rank[name] for rank in runs):
            assert len(whole["seen"]) == 12, name
            for each in resumed:
                assert 0 < len(each["seen"]) < 12, name
                assert each["seen"] == whole["seen"][-len(each["seen"]) :], name
                assert each["weights"] == whole["weights"], name
        epochs = [
            joined(joined(rank[name][0]["seen"][at : at + 4]) for rank in runs) for at in (0, 4, 8)
        ]
        assert all(set(rows) == set(range(8 * world - 1)) for rows in epochs), name
        # Accelerate fills up the last step.
        assert all(len(rows) <= 8 * world - (family == "lightning") for rows in epochs), name
        assert epochs[0] != epochs[1] != epochs[2], name
    return runs, others


@pytest.mark.parametrize("world", [1, 2, 4])
def test_lightning(world, tmp_path):
    _, others = run("lightning", world, tmp_path)
    everything = list(range(8 * world - 1))
    assert sorted(joined(joined(rank["predicted"]) for rank in others)) == everything
    assert sorted(joined(rank["validated"] for rank in others)) == everything
    for number, rank in enumerate(others):
        assert rank["indices"] == rank["predicted"]
        assert rank["overfit"] == [[2 * number, 2 * number + 1]] * 2
        whole, *resumed = rank["Fabric"]
        assert resumed == [whole[6:], whole[8:]]


def test_other_ways_to_stop_and_resume(tmp_path):
    _, (cases,) = run("interruptions", 1, tmp_path)
    for name, (whole, *interrupted) in cases.items():
        assert len(set(whole)) == len(whole) >= 9, name
        assert interrupted == [whole] * len(interrupted), name


@pytest.mark.parametrize("world", [1, 2])
def test_accelerate_and_trainer(world, tmp_path):
    runs, others = run("accelerate", world, tmp_path)
    for kind in ("table", "stream"):
        gathered = runs[0][f"Accelerate, {kind}"][0]["gathered"]
        assert sorted(gathered) == sorted([*range(8 * world - 1)] * 3)
    everything = list(range(8 * world - 1))
    assert sorted(joined(others[0]["own"])) == list(range(6 * world))
    assert joined(others[0]["sampled"]) == joined(others[0]["parts"]) == everything
    unprepared, prepared = others[0]["predicted"]
    assert prepared == everything
    assert unprepared == everything if world == 1 else "accelerator.prepare" in unprepared
