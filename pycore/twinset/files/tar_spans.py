"""The bytes of remote tar shards, fetched a few neighbouring rows at a time."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np

from twinset.arguments import Indices
from twinset.files.paths import File
from twinset.graph.layout import rows_per_page
from twinset.graph.partition import Partition
from twinset.store.read_ahead import ReadAhead, one_by_one

#: Spans that are needed again later come from the local disk.
_KEPT_BYTES = 2**26


class Spans:
    """`extents` has, for each field, the offset and the size of each row's file, or -1."""

    def __init__(self, files: Sequence[File], by_file: Partition, extents: list[Indices]) -> None:
        rows = int(by_file.edges[-1])
        step = rows_per_page(sum(file.size() for file in files) / rows)
        firsts = np.union1d(np.arange(0, rows, step), by_file.edges[by_file.edges < rows])
        self._spans = Partition(np.diff(firsts, append=rows))
        self._files: list[File] = [files[number] for number in by_file.of(firsts).tolist()]
        starts = np.minimum.reduce([np.where(e[:, 0] < 0, 2**62, e[:, 0]) for e in extents])
        ends = np.maximum.reduce([each.sum(axis=1) for each in extents])
        self._starts = np.minimum.reduceat(starts, firsts)
        self._sizes = (np.maximum.reduceat(ends, firsts) - self._starts).clip(0)
        self._ahead = ReadAhead(one_by_one(self._load), lambda span: int(self._sizes[span]))
        self._lock, self._expected = threading.Lock(), set[int]()
        self._kept: dict[int, bytes] = {}
        self._kept_bytes = 0

    def _load(self, span: int) -> bytes:
        return self._files[span].remote().read(int(self._starts[span]), int(self._sizes[span]))

    def expect(self, rows: Indices) -> None:
        """These rows come next, unless they were expected already."""
        due = dict.fromkeys(self._spans.of(rows).tolist())
        lacking = [span for span in due if span not in self._kept and self._sizes[span]]
        if not self._expected.issuperset(lacking):
            self._expected = set(due)
            self._ahead.expect(lacking)

    def read(self, row: int, offset: int, size: int) -> bytes:
        span = self._spans.of_row(row)
        data = self._kept.get(span) or self._ahead.take([span])[0]
        with self._lock:
            self._kept_bytes += len(data) - len(self._kept.pop(span, b""))
            self._kept[span] = data
            while self._kept_bytes > max(_KEPT_BYTES, len(data)):
                self._expected.discard(oldest := next(iter(self._kept)))
                self._kept_bytes -= len(self._kept.pop(oldest))
        start = offset - int(self._starts[span])
        return data[start : start + size]
