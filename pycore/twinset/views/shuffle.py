"""Shuffles an iterable, a buffer at a time."""

from __future__ import annotations

import numpy as np

from twinset.arguments import whole_number
from twinset.hashing import derive
from twinset.orders.order import permutation
from twinset.protocol.iterable import IterableDataset, Reader
from twinset.values.rows import Rows, join_rows, no_rows
from twinset.views.chunked import ChunkedReader
from twinset.views.stage import IterableView


class Shuffled(IterableView):
    label = "shuffle"

    def __init__(self, dataset: IterableDataset, buffer: int) -> None:
        self.dataset, self.buffer = dataset, whole_number("buffer", buffer, 1)

    def _open(self, epoch: int | None, state: str | None) -> Reader:
        return _ShuffledReader(self.dataset, self.buffer, epoch, state)

    def _identity(self) -> str:
        return f"{super()._identity()} shuffled by {self.buffer}".strip()

    def _length(self) -> int | None:
        return self.dataset._length()


class _ShuffledReader(ChunkedReader):
    def __init__(
        self, source: IterableDataset, size: int, epoch: int | None, state: str | None
    ) -> None:
        super().__init__(source, size, epoch, state)
        self._refill()
        self._used = self.resume_at

    def _refill(self) -> None:
        self._mark = self.mark()
        self._buffer: Rows = no_rows()
        self._buffer, self._used = self.next_chunk(), 0
        size = len(self._buffer)
        self._order = permutation(size, derive(self.key, self._mark[0], 1))(np.arange(size))

    def read(self, n: int) -> Rows:
        parts = []
        while n and (self._used < len(self._order) or not self.ended):
            if self._used == len(self._order):
                self._refill()
                continue
            chosen = self._order[self._used : self._used + n]
            parts.append(self._buffer.take(chosen))
            self._used, n = self._used + len(chosen), n - len(chosen)
        return join_rows(parts) if parts else no_rows()

    def state(self) -> str | None:
        return self.state_at(self._mark, self._used)
