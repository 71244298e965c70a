"""A map-style dataset as a stream."""

from __future__ import annotations

import numpy as np

from twinset.graph.indexed import Indexed
from twinset.graph.stream import Reader, State, Stream
from twinset.values.rows import Rows, no_rows


class InTurn(Stream):
    label = "stream"
    inputs: tuple[Indexed, ...]

    def __init__(self, node: Indexed) -> None:
        self.attach([node])

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        return _RowReader(self.inputs[0], state or 0)

    def length(self) -> int:
        return len(self.inputs[0])

    def specimen(self) -> Rows | None:
        return self.inputs[0].specimen()


class _RowReader(Reader):
    def __init__(self, node: Indexed, first: int) -> None:
        self._node, self._next = node, first

    def read(self, n: int) -> Rows:
        rows = np.arange(self._next, min(self._next + n, len(self._node)))
        self._next += len(rows)
        return self._node.fetch(rows) if len(rows) else no_rows()

    def state(self) -> State:
        return self._next
