"""Memory that a worker and its parent both map.

It is a file without a name, inherited as a descriptor. So nothing is left behind however the
processes end, and the size of /dev/shm does not limit it.
"""

from __future__ import annotations

import mmap
import os
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

#: Windows cannot pass descriptors to a child, so there all data go through the socket.
AVAILABLE = os.name == "posix"
_ALIGNMENT = 64

Spans = list[tuple[int, int]]


class Segment:
    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is not None:
            self._file: Any = os.fdopen(descriptor, "r+b", 0)
        elif hasattr(os, "memfd_create"):
            self._file = os.fdopen(os.memfd_create("twinset"), "r+b", 0)
        else:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (see close)
        self._map: mmap.mmap | None = None

    def fileno(self) -> int:
        return int(self._file.fileno())

    def close(self) -> None:
        """Arrays that view the memory stay valid."""
        self._file.close()
        self._map = None

    def write(self, buffers: Sequence[memoryview]) -> Spans:
        spans: Spans = []
        end = 0
        for buffer in buffers:
            start = -(-end // _ALIGNMENT) * _ALIGNMENT
            end = start + buffer.nbytes
            spans.append((start, end))
        if os.fstat(self.fileno()).st_size < end:
            os.ftruncate(self.fileno(), end)
        memory = self._mapped(end)
        for (start, stop), buffer in zip(spans, buffers, strict=True):
            memory[start:stop] = buffer
        return spans

    def read(self, spans: Spans) -> tuple[Any, list[Any]]:
        """An array that lives as long as any view does, and a view of each span.

        What is written to the views stays in this process.
        """
        memory = mmap.mmap(self.fileno(), spans[-1][1], access=mmap.ACCESS_COPY)
        whole = np.frombuffer(memory, np.uint8)
        return whole, [whole[start:stop] for start, stop in spans]

    def _mapped(self, size: int) -> mmap.mmap:
        if self._map is None or len(self._map) < size:
            self._map = mmap.mmap(self.fileno(), 0)
        return self._map
