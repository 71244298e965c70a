"""Writes values into the memory of tensors that R has allocated, on other threads where it pays."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from twinset.values.picks import Pick

#: The threads share the work in parts of about this size.
_PART_BYTES = 2**21
_THREADS = max(1, min(3, (os.cpu_count() or 1) - 1))


class Filling:
    """The writes that are under way. R keeps their tensors and sources until `finish` returns."""

    def __init__(self) -> None:
        self._parts: deque[tuple[Callable[[], None], Future[None], int]] = deque()

    def __len__(self) -> int:
        return len(self._parts)

    def start(self, values: Any, address: int) -> None:
        """Begin to write an array or a `Pick`. A small one is written at once."""
        size = values.nbytes
        if not size:
            return
        memory = (ctypes.c_char * size).from_address(address)
        target = np.frombuffer(memory, values.dtype).reshape(values.shape)
        if size < _PART_BYTES // 4:
            _write(values, target)
            return
        _prefer_huge_pages(address, size)
        step, process = max(1, _PART_BYTES * len(target) // size), os.getpid()
        for at in range(0, len(target), step):
            write = functools.partial(_write, values[at : at + step], target[at : at + step])
            self._parts.append((write, _threads(process).submit(write), process))

    def finish(self, keep: int) -> None:
        """Wait for all but the last `keep` parts, and meanwhile do those that no thread has."""
        due = list(self._parts)[: len(self._parts) - keep]
        # The threads work from the first part on, so this one starts at the other end.
        for write, future, process in reversed(due):
            # A fork has none of its parent's threads.
            if process != os.getpid() or future.cancel():
                write()
            else:
                future.result()
        for _ in due:
            self._parts.popleft()


def _write(values: Any, target: Any) -> None:
    if isinstance(values, Pick):
        values.into(target)
    else:
        target[...] = values


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "twinset-fill")


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _prefer_huge_pages(address: int, size: int) -> None:
    """R frees tensors late, so many get fresh memory, and faulting it in would cost the most."""
    if size >= 2**22 and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped)
        _c_library().madvise(start, length, mmap.MADV_HUGEPAGE)
