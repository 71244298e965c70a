"""An order that is nearly as mixed as a random one, but reads each page of storage once."""

from __future__ import annotations

import functools

import numpy as np

from twinset.arguments import Indices
from twinset.graph.layout import Layout
from twinset.graph.partition import Partition
from twinset.hashing import checksum, derive, hash_each
from twinset.orders.order import Order, RowsAt, permutation

#: With fewer pages in a window, a batch from data sorted by class would have too few classes.
_DEFAULT_PAGES = 256


class QuasiRandomOrder(Order):
    """The pages are shuffled and dealt into windows. The rows of each window are then shuffled."""

    def __init__(self, layout: Layout, window: int | None) -> None:
        self._layout = layout
        lengths = np.diff(layout.pages.edges)
        self._pages = (
            _DEFAULT_PAGES if window is None else max(1, window // int(lengths.max(initial=1)))
        )
        self._pages = min(self._pages, max(1, len(lengths)))
        self.name = f"quasi_random (windows of {self._pages} pages, layout {checksum(lengths)})"

    def pages_needed(self, layout: Layout, world_size: int) -> int:
        return self._pages

    def epoch(self, rows: int, key: int) -> RowsAt:
        layout = self._layout
        edges = layout.pages.edges
        pages = np.argsort(hash_each(key, np.arange(len(edges) - 1)), kind="stable")
        lengths = np.diff(edges)[pages]
        # Windows are of about one size, so that the last is as well mixed as the others.
        count = max(1, -(-len(pages) // self._pages))
        cuts = np.arange(count + 1) * len(pages) // count
        starts = np.concatenate([[0], np.cumsum(lengths)])[cuts]

        @functools.lru_cache(maxsize=1)
        def window(number: int) -> RowsAt:
            own = slice(cuts[number], cuts[number + 1])
            inner = Partition(lengths[own])
            shifts = edges[pages[own]] - inner.edges[:-1]
            shuffled = permutation(int(inner.edges[-1]), derive(key, number))

            def places_at(positions: Indices) -> Indices:
                local = shuffled(positions - starts[number])
                return local + shifts.take(inner.of(local))

            return places_at

        def rows_at(positions: Indices) -> Indices:
            # A plan asks for positions in rising order.
            bounds = np.searchsorted(positions, starts)
            parts = [
                window(number)(positions[bounds[number] : bounds[number + 1]])
                for number in np.flatnonzero(np.diff(bounds)).tolist()
            ]
            places = np.concatenate(parts)
            return places if layout.rows is None else layout.rows[places]

        return rows_at
