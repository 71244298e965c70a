import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import twinset as ts
from twinset import resources

pytestmark = pytest.mark.linux

MANY_FOLDERS = """
import glob, os, resource, twinset as ts

def total(workers, **options):
    dataset = ts.read(sorted(glob.glob("part*")), **options)
    loader = ts.DataLoader(dataset, 64, num_workers=workers, output="numpy")
    return sum(int(batch["x"].sum()) for batch in loader)

hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
print(total(0), total(0, os_cache=False))
resource.setrlimit(resource.RLIMIT_NOFILE, (2048, hard))
held = [os.dup(1) for _ in range(1100)]
print(total(1))
"""


def test_more_folders_than_descriptors_and_descriptors_past_1024(tmp_path):
    ts.TensorDataset(x=np.arange(4)).save(tmp_path / "part")
    for number in range(299):
        shutil.copytree(tmp_path / "part", tmp_path / f"part{number}")
    printed = subprocess.check_output([sys.executable, "-c", MANY_FOLDERS], cwd=tmp_path)
    assert printed.split() == [b"1800"] * 3


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/job/step",
            {"job/memory.max": "5000", "job/step/memory.max": "max", "cpu.max": "50000 100000"},
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": "5000",
                "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
                "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
            },
        ),
    ],
)
def test_limits_follow_the_container(own, files, tmp_path, monkeypatch):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    monkeypatch.setattr(resources, "_OWN_GROUPS", tmp_path / "own")
    assert (resources.memory(), resources.processors()) == (5000, 1)


def test_threads_follow_the_affinity():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    try:
        assert resources.processors() == 1
    finally:
        os.sched_setaffinity(0, allowed)
