"""A well-mixed order in which each rank reads only its own part of the storage.

Runs of pages are shuffled and cut into lanes of equal length. Positions are dealt to the lanes in
turn, so a step has rows from all over the data. The lanes lie in the order of their numbers' bits
reversed, and a rank takes those positions of a step whose lanes lie together. So it keeps to the
same stretch of lanes in every step, whatever the world size.
"""

from __future__ import annotations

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


class ShardedOrder(Order):
    def __init__(self, node: Indexed, window: int | None) -> None:
        self._node, self._layout = node, traced.layout(node)
        lengths = np.diff(self._layout.pages.edges)
        if window is None:
            lanes = min(max(len(lengths) // _PAGES_A_LANE, _FEWEST_LANES), _USUAL_LANES)
        else:
            lanes = min(max(window // int(lengths.max(initial=1)), 1), _MOST_LANES)
        self._bits = lanes.bit_length() - 1
        self.name = f"sharded ({1 << self._bits} lanes, layout {checksum(lengths)})"

    def layout(self, node: Indexed) -> Layout:
        return self._layout

    def pages_needed(self, layout: Layout, world_size: int) -> int:
        lanes = 1 << self._bits
        # Unless the ranks divide the lanes evenly, neighbours share some.
        own = min(lanes, (2 if lanes % world_size else 1) * -(-lanes // world_size))
        # A lane's next page comes in before its last one is known to be done with.
        return min(len(layout.pages), own + -(-own // 2))

    def epoch(self, rows: int, key: int) -> RowsAt:
        arranged = self._node.arranged(key)
        layout = self._layout if arranged is self._node else traced.layout(arranged)
        pages, bits, lanes = layout.pages, self._bits, np.arange(1 << self._bits)
        run = min(max(len(pages) // _FEWEST_RUNS, 1), _LONGEST_RUN)
        edges = np.append(pages.edges[:-1:run], rows)
        shuffled = np.argsort(hash_each(key, np.arange(len(edges) - 1)), kind="stable")
        runs = Partition(np.diff(edges)[shuffled])
        shifts = edges[shuffled] - runs.edges[:-1]

        slots = sum((lanes >> bit & 1) << (bits - 1 - bit) for bit in range(bits)) + 0 * lanes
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

    def dealt(self, starts: Indices, step: int, turns: Indices) -> Indices:
        """A step's positions are put in the order of their lanes, by halving them at each bit."""
        found, turns = (np.array(each) for each in np.broadcast_arrays(starts, turns))
        left = np.full_like(found, step)
        for bit in range(min(self._bits, step.bit_length())):
            odd = found >> bit & 1
            evens = (left + 1 - odd) >> 1
            later = turns >= evens
            found += (later ^ odd) << bit
            turns -= evens * later
            left = np.where(later, left - evens, evens)
        return np.asarray(found + (turns << self._bits))


def _within_pages(places: Indices, pages: Partition, key: int) -> Indices:
    """Shuffles the places of each page among themselves, by a Feistel network for each."""
    numbers = pages.of(places)
    firsts = pages.edges.take(numbers)
    sizes, keys = pages.edges.take(numbers + 1) - firsts, hash_each(key, numbers)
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
