"""Shuffles a stream, a buffer at a time."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from twinset.arguments import whole_number
from twinset.graph.stream import Reader, State, Stream
from twinset.hashing import derive
from twinset.orders.order import permutation
from twinset.values.rows import Rows, join_rows, no_rows
from twinset.views.chunked import Chunked, ChunkedReader


class Shuffle(Chunked):
    label = "shuffle"

    def __init__(self, node: Stream, buffer: int, interleave: int) -> None:
        self.buffer = whole_number("buffer", buffer, 1)
        files = whole_number("interleave", interleave)
        source = node.interleaved(files, self.buffer) if files else node
        self.interleave = 0 if source is node else files
        self.attach([source])

    def arguments(self) -> Mapping[str, object]:
        return {"buffer": self.buffer} | (
            {"interleave": self.interleave} if self.interleave else {}
        )

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        reader = _ShuffleReader(self.inputs[0], self.buffer, epoch, key, state)
        reader.refill()
        return reader

    def length(self) -> int | None:
        return self.inputs[0].length()


class _ShuffleReader(ChunkedReader):
    def refill(self) -> None:
        self._start = self.next_start()
        # The old buffer goes first, so that two are never held.
        self._buffer: Rows = no_rows()
        self._buffer = self.next_chunk()
        size = len(self._buffer)
        self._order = permutation(size, derive(self.key, self._start[0], 1))(np.arange(size))

    def read(self, n: int) -> Rows:
        parts = []
        while n and (self.used < len(self._order) or not self.ended):
            if self.used == len(self._order):
                self.refill()
                self.used = 0
                continue
            chosen = self._order[self.used : self.used + n]
            parts.append(self._buffer.take(chosen))
            self.used, n = self.used + len(chosen), n - len(chosen)
        return join_rows(parts) if parts else no_rows()

    def state(self) -> State:
        return self.state_from(self._start)
