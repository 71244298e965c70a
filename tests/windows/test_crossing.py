"""What one system stores, the other opens and resumes. `make test-windows` runs this on Linux."""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
#: Each system's Python, and what it puts before a path of this machine.
SYSTEMS = {"linux": (sys.executable, ""), "win32": (HERE.parents[1] / "tools/wine-python", "Z:")}


@pytest.mark.parametrize(("writer", "reader"), [("linux", "win32"), ("win32", "linux")])
def test_datasets_and_states_cross(writer, reader, tmp_path, monkeypatch):
    for system, action in [(writer, "write"), (reader, "check")]:
        python, drive = SYSTEMS[system]
        monkeypatch.setenv("TWINSET_CACHE_DIR", f"{drive}{tmp_path / system}")
        command = [python, f"{drive}{HERE / 'crossing_job.py'}", action, f"{drive}{tmp_path}"]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.stdout.split()[-1:] == [system], result.stdout + result.stderr
