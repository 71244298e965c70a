"""Writes values into the memory of tensors that R has allocated, on other threads where it pays."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import mmap
import os
import threading
from collections import deque
from queue import SimpleQueue

import numpy as np

from twinset import resources
from twinset.values.lazy import LazyTake
from twinset.values.strides import Array

#: The threads share the work in parts of about this size.
_PART_BYTES = 2**21
_THREADS = max(1, min(3, resources.processors() - 1))


class Filling:
    """The writes that are under way. R keeps their tensors and sources until `finish` returns."""

    def __init__(self) -> None:
        self._parts: deque[_Part] = deque()

    def __len__(self) -> int:
        return len(self._parts)

    def start(self, values: Array | LazyTake, addresses: list[int]) -> None:
        """Begin to write equally many rows to each address. A little is written at once."""
        if not values.nbytes:
            return
        if values.nbytes < _PART_BYTES // 4:
            _write(values, addresses)
            return
        rows, size = values.shape[0] // len(addresses), values.nbytes // len(addresses)
        if size <= _PART_BYTES:
            each = _PART_BYTES // size
            for at in range(0, len(addresses), each):
                self._add(values[at * rows : (at + each) * rows], addresses[at : at + each])
            return
        step, row_bytes = max(1, _PART_BYTES * rows // size), size // rows
        for first, address in zip(itertools.count(0, rows), addresses):
            _prefer_huge_pages(address, size)
            for at in range(0, rows, step):
                self._add(
                    values[first + at : first + min(at + step, rows)], [address + at * row_bytes]
                )

    def _add(self, values: Array | LazyTake, addresses: list[int]) -> None:
        self._parts.append(_Part(values, addresses))
        _queue(os.getpid()).put(self._parts[-1])

    def finish(self, keep: int) -> None:
        """Wait for all but the last `keep` parts, and meanwhile do those that no thread has."""
        due = list(self._parts)[: len(self._parts) - keep]
        # The threads work from the first part on, so this one starts at the other end.
        for part in reversed(due):
            part.write()
        for _ in due:
            self._parts.popleft()


class _Part:
    """Written by the first thread to ask. With a `Future`, Ctrl-C could leave a lock held."""

    def __init__(self, values: Array | LazyTake, addresses: list[int]) -> None:
        self._work: tuple[Array | LazyTake, list[int]] | None = (values, addresses)
        self._lock, self._process = threading.RLock(), os.getpid()

    def write(self) -> None:
        # In a fork, the thread that holds the lock is gone.
        with self._lock if self._process == os.getpid() else contextlib.nullcontext():
            if self._work is not None:
                _write(*self._work)
                self._work = None


def _write(values: Array | LazyTake, addresses: list[int]) -> None:
    n = len(addresses)
    memory = ctypes.c_char * (values.nbytes // n)
    rows = values.shape[0] // n if n > 1 else 0
    for at, address in enumerate(addresses):
        part = values[at * rows : (at + 1) * rows] if rows else values
        target = np.ndarray(part.shape, part.dtype, memory.from_address(address))
        if isinstance(part, LazyTake):
            part.into(target)
        else:
            target[...] = part


@functools.cache
def _queue(process: int) -> SimpleQueue[_Part]:
    """The parts for this process's threads, which start at first need."""
    parts: SimpleQueue[_Part] = SimpleQueue()

    def serve() -> None:
        while True:
            # `finish` tries such a part again, and raises the error.
            with contextlib.suppress(Exception):
                parts.get().write()

    for _ in range(_THREADS):
        threading.Thread(target=serve, name="twinset-fill", daemon=True).start()
    return parts


@functools.cache
def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _prefer_huge_pages(address: int, size: int) -> None:
    """R frees tensors late, so many get fresh memory, and faulting it in would cost the most."""
    if size >= 2**22 and hasattr(mmap, "MADV_HUGEPAGE"):
        skipped = -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped)
        _c_library().madvise(start, length, mmap.MADV_HUGEPAGE)
