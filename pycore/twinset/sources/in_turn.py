"""A map-style dataset as a stream."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from twinset.arguments import Indices
from twinset.graph.indexed import Indexed
from twinset.graph.skipped import Sieve, limits_in
from twinset.graph.stage import fresh_key
from twinset.graph.stream import Reader, State, Stream
from twinset.hashing import hash_each
from twinset.values.rows import Rows, no_rows


class InTurn(Stream):
    label = "stream"
    inputs: tuple[Indexed, ...]

    def __init__(self, node: Indexed) -> None:
        self.attach([node])

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        key = fresh_key() if epoch is None and self.traits.draws else key
        return _RowReader(self.inputs[0], key, state or 0)

    def length(self) -> int | None:
        return None if self.traits.skips else len(self.inputs[0])

    def specimen(self) -> Rows | None:
        return self.inputs[0].specimen()


class _RowReader(Reader):
    def __init__(self, node: Indexed, key: int, first: int) -> None:
        self._node, self._key, self._next = node, key, first
        self._sieve = Sieve(limits_in(node)) if node.traits.skips else None

    def read(self, n: int) -> Rows:
        if self._sieve is not None:
            return self._sieve.read(n, self._advance)
        rows = self._advance(n)[0]
        return self._fetch(rows) if len(rows) else no_rows()

    def _advance(self, n: int) -> tuple[Indices, Callable[[Indices], Rows], int]:
        rows = np.arange(self._next, min(self._next + n, len(self._node)))
        self._next += len(rows)
        return rows, lambda at: self._fetch(rows[at]), self._next

    def _fetch(self, rows: Indices) -> Rows:
        if self._node.traits.draws:
            return self._node.fetch_with_keys(rows, hash_each(self._key, rows), False)
        return self._node.fetch(rows)

    def state(self) -> State:
        return self._next
