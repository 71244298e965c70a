"""Watching real processes."""

import json
import subprocess
import sys
import time
from pathlib import Path


def alive(pid):
    if sys.platform == "win32":
        import _winapi

        try:
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        except OSError:
            return False
        running = _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
        _winapi.CloseHandle(handle)
        return running
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def all_gone(pids, seconds=15):
    deadline = time.monotonic() + seconds
    while any(map(alive, pids)) and time.monotonic() < deadline:
        time.sleep(0.05)
    return not any(map(alive, pids))


def torchrun(name, world, folder, *arguments):
    """Runs a script beside this file. Gives its result, and the JSON lines of each rank."""
    script = Path(__file__).with_name(name)
    launch = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    folder.mkdir()
    command = [sys.executable, *launch, f"--nproc-per-node={world}", script, folder, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    logs = [(folder / f"{rank}.jsonl") for rank in range(world)]
    assert all(log.exists() for log in logs), result.stderr
    return result, [list(map(json.loads, log.read_text().splitlines())) for log in logs]
