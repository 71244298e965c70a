"""What differs most between operating systems: ending processes, and finding R."""

import os
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pytest

from processes import all_gone
from twinset import resources
from twinset.fetch.process import Child
from twinset_r import installation

windows = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")

# Like Rscript.exe, this only starts the real program, which never looks at its socket.
LAUNCHER = """
import subprocess, sys
from twinset.fetch.process import connect_to_parent
real = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(99)"])
channel = connect_to_parent()
channel.send(str(real.pid).encode())
real.wait()
"""


def test_killing_a_child_ends_what_it_started():
    with closing(Child([sys.executable, "-c", LAUNCHER], {})) as child:
        real = int(child.channel.receive())
        child.kill()
        assert all_gone([child.process.pid, real])


@windows
def test_a_stuck_child_ends_with_a_parent_that_is_killed():
    code = f"""
import sys
from twinset.fetch.process import Child
child = Child([sys.executable, "-c", {LAUNCHER!r}], {{}})
print(child.process.pid, int(child.channel.receive()), flush=True)
child.process.wait()
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as parent:
        pids = list(map(int, parent.stdout.readline().split()))
        parent.kill()
    assert len(pids) == 2
    assert all_gone(pids)


@windows
def test_r_is_found_in_the_registry(tmp_path, monkeypatch):
    import winreg

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "Rscript.exe").touch()
    name = rf"Software\twinset-test-{uuid.uuid4().hex}"
    monkeypatch.setattr(installation, "_REGISTRY_KEY", name)
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.delenv("R_HOME", raising=False)
    with winreg.CreateKey(winreg.HKEY_CURRENT_USER, name) as key:
        winreg.SetValueEx(key, "InstallPath", 0, winreg.REG_SZ, str(tmp_path))
    try:
        assert Path(installation.rscript()) == tmp_path / "bin" / "Rscript.exe"
    finally:
        winreg.DeleteKey(winreg.HKEY_CURRENT_USER, name)


def test_the_size_of_memory_is_known():
    assert 2**28 < resources.memory() < 2**46


def test_a_variable_is_seen_that_another_language_has_set(monkeypatch):
    monkeypatch.setenv("TWINSET_LATE", "")
    assert resources.variable("TWINSET_LATE") == ""
    monkeypatch.setenv("TWINSET_LATE", "early")
    # Like R's `Sys.setenv()`, these go through C and leave `os.environ` as it was.
    os.putenv("TWINSET_LATE", "späť")
    assert resources.variable("TWINSET_LATE") == "späť"
    os.unsetenv("TWINSET_LATE")
    assert resources.variable("TWINSET_LATE") is None
