"""Orders: pure functions from a position in an epoch to a row.

The arithmetic here is a stored format. A seed must give the same order in every release.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from twinset.arguments import Indices
from twinset.graph.indexed import Indexed
from twinset.graph.layout import Layout
from twinset.hashing import derive, hash_each

RowsAt = Callable[[Indices], Indices]

#: A Feistel network over few rows reaches too few permutations, so these are sorted by hash.
_SORTED_UP_TO = 4096
_ROUNDS = 6
#: A round function of at most this many inputs is computed once, as a table.
_TABLE_SIZE = 2**16


class Order(ABC):
    #: Names the order, and all that it depends on but the seed, in a saved state.
    name: str
    seeded = True
    #: Whether `dealt` gives a rank anything but consecutive positions.
    has_lanes = False

    def length(self, rows: int) -> int:
        """How many positions an epoch has."""
        return rows

    def layout(self, node: Indexed) -> Layout:
        """The pages that it goes by."""
        return node.layout()

    def pages_needed(self, layout: Layout, world_size: int) -> int:
        """How many pages a rank must keep in memory, to read each once an epoch."""
        return len(layout.pages)

    def dealt(self, starts: Indices, step: int, turns: Indices) -> Indices:
        """The positions that come at these turns, when steps from `starts` are cut among ranks."""
        return starts + turns

    def later(self, position: int, end: int, rank: int, world_size: int) -> Indices:
        """Positions on the pages that a rank reads from `position` on, soonest first.

        An order gives them if those pages lie together, so that they can be fetched together.
        """
        return np.empty(0, np.int64)

    @abstractmethod
    def epoch(self, rows: int, key: int) -> RowsAt:
        """The order of the epoch with this key."""


class SequentialOrder(Order):
    name = "sequential"
    seeded = False

    def pages_needed(self, layout: Layout, world_size: int) -> int:
        return layout.pages_in_sequence()

    def epoch(self, rows: int, key: int) -> RowsAt:
        return lambda positions: positions


class RandomOrder(Order):
    name = "random"

    def epoch(self, rows: int, key: int) -> RowsAt:
        return permutation(rows, key)


def permutation(rows: int, key: int) -> RowsAt:
    """A random permutation of `rows` numbers, in bounded memory."""
    if rows > _SORTED_UP_TO:
        return _Feistel(rows, key)
    table = np.argsort(hash_each(key, np.arange(rows)), kind="stable").astype(np.int64)
    return lambda positions: table[positions]


class _Feistel:
    """A position is two digits, and each round adds a hash of one digit to the other.

    The digits' ranges multiply to just over `rows`. The few results past it go through again.
    """

    def __init__(self, rows: int, key: int) -> None:
        self._rows = rows
        self._bits = rows.bit_length() // 2
        low = 1 << self._bits
        self._high = -(-rows // low)
        self._rounds = [
            (
                _round_function(derive(key, number), self._high, low),
                _round_function(derive(key, number + 1), low, self._high),
            )
            for number in range(0, _ROUNDS, 2)
        ]

    def __call__(self, positions: Indices) -> Indices:
        high, low = positions >> self._bits, positions & ((1 << self._bits) - 1)
        for into_low, into_high in self._rounds:
            low ^= into_low(high)
            high -= into_high(low)
            high += (high >> 63) & self._high
        rows: Indices = (high << self._bits) | low
        outside = np.flatnonzero(rows >= self._rows)
        if len(outside):
            rows[outside] = self(rows[outside])
        return rows


def _round_function(key: int, inputs: int, outputs: int) -> RowsAt:
    def compute(digits: Indices) -> Indices:
        return (hash_each(key, digits) % np.uint64(outputs)).astype(np.int64)

    return compute(np.arange(inputs)).take if inputs <= _TABLE_SIZE else compute
