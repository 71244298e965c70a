"""Shuffles a stream, a buffer at a time."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from twinset.arguments import whole_number
from twinset.graph.stream import Reader, State, Stream
from twinset.hashing import derive
from twinset.orders.order import permutation
from twinset.values.rows import Rows, no_rows
from twinset.views.chunked import BufferedReader, Chunked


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
        reader.check_reached(reader.buffered)
        return reader

    def length(self) -> int | None:
        return self.inputs[0].length()


class _ShuffleReader(BufferedReader):
    def load(self, number: int) -> int:
        # The old buffer goes first, so that two are never held.
        self._buffer: Rows = no_rows()
        self._buffer = self.next_chunk()
        size = len(self._buffer)
        self._order = permutation(size, derive(self.key, number, 1))(np.arange(size))
        return size

    def part(self, low: int, high: int) -> Rows:
        return self._buffer.take(self._order[low:high])
