"""A well-mixed order in which each rank reads only its own part of the storage.

Runs of pages are shuffled and cut into lanes of equal length. Positions are dealt to the lanes in
turn, so a step has rows from all over the data. The lanes lie in the order of their numbers' bits
reversed, and a rank takes those positions of a step whose lanes lie together. So it keeps to the
same stretch of lanes in every step, whatever the world size.
"""

from __future__ import annotations

import math

import numpy as np

from twinset.arguments import Indices, RowKeys
from twinset.graph import traced
from twinset.graph.indexed import Indexed
from twinset.graph.layout import Layout
from twinset.graph.partition import Partition
from twinset.hashing import checksum, derive, hash_each
from twinset.orders.order import Order, RowsAt

#: By default there is a lane for so many pages, within these bounds.
_PAGES_A_LANE, _FEWEST_LANES, _USUAL_LANES = 16, 1024, 4096
_MOST_LANES = 2**20
#: A window or a packed row may reach into the next page, which then costs nothing within a run.
_LONGEST_RUN, _FEWEST_RUNS = 32, 64
_ROUNDS = 4
#: So many pages of a lane may come in one request, which then takes about as long as its delay.
_PAGES_AHEAD = 8


class ShardedOrder(Order):
    has_lanes = True

    def __init__(self, node: Indexed, window: int | None) -> None:
        self._node = traced.as_fetched(node) if node.traits.limited else node
        self._layout = traced.layout(self._node)
        count, (longest, *shorter) = len(self._layout.pages), self._layout.pages.uneven()
        if window is None:
            lanes = min(max(count // _PAGES_A_LANE, _FEWEST_LANES), _USUAL_LANES)
        else:
            lanes = min(max(window // longest, 1), _MOST_LANES)
        self._bits = lanes.bit_length() - 1
        #: Where each lane lies.
        self._slots = np.zeros(1, np.int64)
        for _ in range(self._bits):
            self._slots = np.concatenate([2 * self._slots, 2 * self._slots + 1])
        pages = checksum(np.concatenate([[count, longest], *shorter]))
        self.name = f"sharded ({1 << self._bits} lanes, layout {pages})"

    def layout(self, node: Indexed) -> Layout:
        return self._layout

    def pages_needed(self, layout: Layout, world_size: int) -> int:
        lanes = 1 << self._bits
        # Unless the ranks divide the lanes evenly, neighbours share some.
        own = min(lanes, (2 if lanes % world_size else 1) * -(-lanes // world_size))
        # A lane's next page comes in before its last one is known to be done with.
        at_once = own + -(-own // 2)
        # Long pages hold several lanes. At most the shortest ones fit into the rank's rows.
        (longest, _, shorter), rows = layout.pages.uneven(), own * -(-layout.pages.total // lanes)
        in_all = 2 + int(np.sort(shorter).cumsum().searchsorted(rows)) + rows // longest
        return min(len(layout.pages), at_once, in_all)

    def epoch(self, rows: int, key: int) -> RowsAt:
        arranged = self._node.arranged(key)
        layout = self._layout if arranged is self._node else traced.layout(arranged)
        pages, bits, lanes = layout.pages, self._bits, np.arange(1 << self._bits)
        run = min(max(len(pages) // _FEWEST_RUNS, 1), _LONGEST_RUN)
        edges = np.append(pages.starts(np.arange(0, len(pages), run)), rows)
        # No two hashes are equal.
        shuffled = np.argsort(hash_each(key, np.arange(len(edges) - 1)))
        runs = Partition(np.diff(edges)[shuffled])
        shifts = edges[shuffled] - runs.edges[:-1]

        slots = self._slots
        lengths = (rows - lanes + len(lanes) - 1) >> bits
        starts = Partition(lengths[slots]).edges[slots]
        # Every other lane runs backwards, so two lanes need the page between them at one time.
        backwards = slots & 1
        firsts, directions = starts + backwards * (lengths - 1), 1 - 2 * backwards

        def rows_at(positions: Indices) -> Indices:
            lane = positions & (len(lanes) - 1)
            along = firsts.take(lane) + directions.take(lane) * (positions >> bits)
            places = _within_pages(along + shifts.take(runs.of(along)), pages, derive(key, 1))
            return places if layout.rows is None else layout.rows[places]

        return rows_at

    def later(self, position: int, end: int, rank: int, world_size: int) -> Indices:
        """Two on each of the next pages of each lane that is wholly the rank's own."""
        count = 1 << self._bits
        own = self._slots[-(-rank * count // world_size) : (rank + 1) * count // world_size]
        # Reversing the bits of a slot gives its lane again.
        firsts = position + np.sort((own - position) % count)
        stride = max(1, end // (2 * max(1, len(self._layout.pages)))) << self._bits
        positions = (np.arange(2 * _PAGES_AHEAD)[:, None] * stride + firsts).reshape(-1)
        return positions[positions < end]

    def dealt(self, starts: Indices, step: int, turns: Indices) -> Indices:
        """A step's positions are put in the order of their lanes, by halving them at each bit."""
        # The steps follow one another, so they soon start in the same lanes again.
        period = (1 << self._bits) // math.gcd(step, 1 << self._bits)
        firsts = np.atleast_1d(starts)[:period]
        found, turns = (np.array(each) for each in np.broadcast_arrays(firsts, turns))
        left = np.full_like(found, step)
        for bit in range(min(self._bits, step.bit_length())):
            odd = found >> bit & 1
            evens = (left + 1 - odd) >> 1
            later = turns >= evens
            found += (later ^ odd) << bit
            turns -= evens * later
            left = np.where(later, left - evens, evens)
        offsets = found + (turns << self._bits) - firsts
        return starts + np.resize(offsets, np.broadcast_shapes(starts.shape, turns.shape[-1:]))


def _within_pages(places: Indices, pages: Partition, key: int) -> Indices:
    """Shuffles the places of each page among themselves, by a Feistel network for each."""
    numbers = pages.of(places)
    firsts = pages.starts(numbers)
    sizes, keys = pages.starts(numbers + 1) - firsts, hash_each(key, numbers)
    bits = np.frexp(sizes - 1)[1].astype(np.uint64)
    offsets, waiting = (places - firsts).astype(np.uint64), np.arange(len(places))
    while len(waiting):
        offsets[waiting] = found = _permuted(offsets[waiting], bits[waiting], keys[waiting])
        waiting = waiting[found.astype(np.int64) >= sizes[waiting]]
    return firsts + offsets.astype(np.int64)


def _permuted(values: RowKeys, bits: RowKeys, keys: RowKeys) -> RowKeys:
    """A permutation of the numbers of so many `bits`, for each of the `keys`."""
    widths = [bits >> 1, bits - (bits >> 1)]
    masks = [(np.uint64(1) << width) - np.uint64(1) for width in widths]
    halves = [values & masks[0], values >> widths[0]]
    for turn in range(_ROUNDS):
        own = turn & 1
        halves[own] ^= hash_each(turn, halves[1 - own] ^ keys) & masks[own]
    return np.asarray(halves[1] << widths[0] | halves[0])
