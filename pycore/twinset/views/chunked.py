"""Stream views that buffer rows, such as a shuffle, but keep no rows in their state.

The input is read in chunks of a fixed size, each with its own random numbers. So a chunk can be
read again from the input's state before it, and the state is that plus a count.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from twinset.graph.node import Node
from twinset.graph.stream import Reader, State, Stream, StreamView
from twinset.hashing import derive
from twinset.randomness import Scope
from twinset.values.rows import Rows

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

    def state_from(self, start: ChunkStart) -> State:
        return None if start[1] is None else [*start, self.used]
