"""A map-style dataset as a stream."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from twinset.arguments import Indices
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.skipped import Sieve, limits_in
from twinset.graph.stage import fresh_key
from twinset.graph.stream import Reader, State, Stream
from twinset.hashing import derive, hash_each
from twinset.orders.order import RowsAt, permutation
from twinset.values.rows import Rows, no_rows


class InTurn(Stream):
    label = "stream"
    inputs: tuple[Indexed, ...]

    def __init__(self, node: Indexed, run: int = 0) -> None:
        #: If not 0, runs of so many consecutive rows come in a random order.
        self._run = run
        self.attach([node])

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        key = fresh_key() if epoch is None and self.traits.draws else key
        order = _in_runs(len(self.inputs[0]), self._run, key) if self._run else None
        return _RowReader(self.inputs[0], key, state or 0, order)

    def interleaved(self, files: int, buffer: int) -> Stream:
        return InTurn(self.inputs[0], files and max(1, buffer // files))

    def length(self) -> int | None:
        return None if self.traits.skips else len(self.inputs[0])

    def specimen(self) -> Rows | None:
        return self.inputs[0].specimen()


def _in_runs(rows: int, run: int, key: int) -> RowsAt:
    """The runs start at other rows for each key. One that is shorter comes last."""
    runs, offset = rows // run, derive(key, -4) % max(1, rows)
    shuffled = permutation(runs, key)

    def rows_at(positions: Indices) -> Indices:
        numbers, within = np.divmod(positions, run)
        whole = numbers < runs
        numbers[whole] = shuffled(numbers[whole])
        found: Indices = (numbers * run + within + offset) % max(1, rows)
        return found

    return rows_at


class _RowReader(Reader):
    def __init__(self, node: Indexed, key: int, first: int, order: RowsAt | None) -> None:
        self._node, self._key, self._next, self._order = node, key, first, order
        self._sieve = Sieve(limits_in(node)) if node.traits.skips else None

    def read(self, n: int) -> Rows:
        if self._sieve is not None:
            return self._sieve.read(n, self._advance)
        rows = self._advance(n)[0]
        return self._fetch(rows) if len(rows) else no_rows()

    def _advance(self, n: int) -> tuple[Indices, Callable[[Indices], Rows], int]:
        rows = np.arange(self._next, min(self._next + n, len(self._node)))
        self._next += len(rows)
        if self._order is not None:
            rows = self._order(rows)
        return rows, lambda at: self._fetch(rows[at]), self._next

    def _fetch(self, rows: Indices) -> Rows:
        if self._node.traits.prefetches:
            walk.prefetch(self._node, rows)
        if self._node.traits.draws:
            return self._node.fetch_with_keys(rows, hash_each(self._key, rows), False)
        return self._node.fetch(rows)

    def state(self) -> State:
        return self._next
