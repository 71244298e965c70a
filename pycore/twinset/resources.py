"""How many processors and how much memory this process may use, also inside a container."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_sharers = 1


def variable(name: str) -> str | None:
    """An environment variable. `os.environ` misses what an R host sets."""
    if sys.platform == "win32":
        # Every C runtime passes its changes on to the system, which has no empty variables.
        text = ctypes.create_unicode_buffer(32768)
        length = ctypes.windll.kernel32.GetEnvironmentVariableW(name, text, len(text))
        return text.value if length or os.environ.get(name) == "" else None
    value: bytes | None = _getenv()(os.fsencode(name))
    return None if value is None else os.fsdecode(value)


@functools.cache
def _getenv() -> Callable[[bytes], bytes | None]:
    getenv = ctypes.PyDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    return getenv


def processors() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    counts = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    for quota, period in (*_limits("cpu.max"), *_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")):
        counts.append(math.ceil(quota / period))
    if (limit := variable("OMP_THREAD_LIMIT") or "").isdecimal() and int(limit):
        counts.append(int(limit))
    return min(counts)


def share_processors(processes: int) -> None:
    """This process is one of so many workers."""
    global _sharers
    _sharers = processes


def own_processors() -> int:
    """This process's part of the processors, beside other workers and torchrun's other ranks."""
    return -(-_processors(os.getpid()) // (_sharers * int(os.environ.get("LOCAL_WORLD_SIZE") or 1)))


@functools.cache
def _processors(process: int) -> int:
    return processors()


def memory() -> int:
    """In bytes."""
    if sys.platform == "win32":
        # A MEMORYSTATUSEX starts with its own size, and the total follows.
        status = (ctypes.c_uint64 * 8)(64)
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(
        [total, *(n for (n,) in (*_limits("memory.max"), *_limits("memory.limit_in_bytes")))]
    )


def _limits(*files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group around this process that sets a limit."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for folder in (_GROUPS / controllers / each for each in (own, *own.parents)):
            # No limit is "max" or -1.
            with contextlib.suppress(OSError, ValueError):
                numbers = [int(n) for file in files for n in (folder / file).read_text().split()]
                if numbers[0] > 0:
                    yield numbers
