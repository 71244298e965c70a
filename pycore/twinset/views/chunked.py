"""Stream views that buffer rows, such as a shuffle, but keep no rows in their state.

The input is read in chunks of a fixed size, each with its own random numbers. So a chunk can be
read again from the input's state before it, and the state is that plus a count.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace

from twinset.errors import StateError
from twinset.graph.node import Node
from twinset.graph.stream import Reader, State, Stream, StreamView
from twinset.hashing import derive
from twinset.randomness import Scope
from twinset.values.rows import Rows, join_rows, no_rows

#: The number of a chunk, and the input's state before it.
ChunkStart = tuple[int, State]


class Chunked(StreamView):
    reorders = True

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        self.traits = replace(self.traits, keyed=True)

    def interleaved(self, files: int, buffer: int) -> Stream:
        return self


class ChunkedReader(Reader):
    def __init__(
        self, source: Stream, size: int, epoch: int | None, key: int, state: State
    ) -> None:
        self.key, self._size, self.ended = key, size, False
        number, inner, used = state or (0, None, 0)
        self._number: int = number
        #: How much of the oldest chunk that it holds has been used.
        self.used: int = used
        with Scope(derive(key, -1)) as scope:
            super().__init__(source.open(epoch, scope.key, inner))

    def next_start(self) -> ChunkStart:
        return self._number, self.inputs[0].state()

    def next_chunk(self) -> Rows:
        with Scope(derive(self.key, self._number)):
            rows = self.inputs[0].read(self._size)
            self.ended = len(rows) < self._size
            self._number += 1
            return rows.evaluated() if len(rows) else rows

    def check_reached(self, available: int) -> None:
        if available < self.used:
            raise StateError(
                "The iterable now ends before the place that was saved. Its data have changed, or "
                "its own state was still that of the last pass when this one began: have it reset "
                "its position at the end of a pass."
            )

    def state_from(self, start: ChunkStart) -> State:
        return None if start[1] is None else [*start, self.used]


class BufferedReader(ChunkedReader):
    """Makes a buffer of rows from each chunk, and gives those out before it reads the next."""

    #: How many rows the buffer has.
    buffered = 0

    @abstractmethod
    def load(self, number: int) -> int:
        """Replace the buffer with that of the next chunk, which has this number. Says its size."""

    @abstractmethod
    def part(self, low: int, high: int) -> Rows:
        """The buffer's rows between these turns."""

    def refill(self) -> None:
        self._start = self.next_start()
        self.buffered = self.load(self._start[0])

    def read(self, n: int) -> Rows:
        parts = []
        while n and (self.used < self.buffered or not self.ended):
            if self.used == self.buffered:
                self.refill()
                self.used = 0
                continue
            stop = min(self.used + n, self.buffered)
            parts.append(self.part(self.used, stop))
            self.used, n = stop, n - (stop - self.used)
        return join_rows(parts) if parts else no_rows()

    def state(self) -> State:
        return self.state_from(self._start)
