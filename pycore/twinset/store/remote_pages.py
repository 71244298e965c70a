"""The pages of remote data that are in memory, or on their way."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from twinset import notices, resources
from twinset.arguments import Indices
from twinset.graph.layout import Layout
from twinset.store.cache_folder import spell_bytes
from twinset.store.page_cache import PageCache, Pages
from twinset.store.read_ahead import AHEAD_BYTES, ReadAhead

#: Enough for all threads to be busy with the pages of one batch.
_LEAST_PAGES = 256


class RemotePages(PageCache):
    """Without a `limit` of the user's, an order that does not fit is only slower."""

    limit: int

    def __init__(self, source: Pages, limit: int | None) -> None:
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
        super().__init__(source, limit or resources.memory() // (4 * ranks))
        self.is_capped, self._capacity = limit is not None, 0
        budget = min(AHEAD_BYTES, self.limit // 4)
        self._ahead = ReadAhead(source.read_page, lambda n: int(source.page_bytes[n]), budget)
        #: Where a reader in turn would go on, and how many pages it has read.
        self._next = self._streak = 0
        #: How many pages it has loaded, with those that came more than once.
        self.loaded = 0
        self._told: set[int] = set()
        self._has_warned = False

    def __reduce__(self) -> tuple[object, ...]:
        return RemotePages, (self.source, self.limit if self.is_capped else None)

    def reserve(self, layout: Layout, pages: int, order: str) -> None:
        if self.is_capped:
            super().reserve(layout, pages, order)
            return
        self._capacity = pages * layout.stored_per_page
        if not self._has_warned and (needed := layout.bytes_of(pages)) > self.limit:
            self._has_warned = True
            notices.say(
                f"The {order.split(' (')[0]} order needs {spell_bytes(needed)} of these remote "
                f"data at once, and {spell_bytes(self.limit)} are kept in memory, so pages will be "
                'read many times. The order "sharded" with a small `window` reads each once.'
            )

    def _fitting(self, pages: Indices) -> int:
        """Beyond what an order needs, as many as the read-ahead may hold."""
        sizes = np.cumsum(self.source.page_bytes[pages[: max(self._capacity, _LEAST_PAGES)]])
        wanted = max(self._capacity, 2, int(sizes.searchsorted(AHEAD_BYTES, "right")))
        return min(wanted, int(sizes.searchsorted(self.limit, "right")))

    def read_ahead(self, rows: Indices) -> None:
        due, firsts = np.unique(self.source.pages.of(rows), return_index=True)
        due = due[np.argsort(firsts)]
        self._ahead.expect(due[~self._held[due]].tolist())
        self._told = set(due.tolist())

    def _load(self, pages: Sequence[int]) -> Iterable[pa.RecordBatch]:
        if not pages:
            return []
        self.loaded += len(pages)
        # A stream or a scan says nothing of its next rows, so a run of pages is continued.
        in_turn = pages[0] == self._next and pages[-1] - pages[0] == len(pages) - 1
        self._next, self._streak = pages[-1] + 1, (self._streak + len(pages)) * in_turn
        if self._streak > len(pages) and pages[0] not in self._told:
            end = min(self._next + min(4 * self._streak, _LEAST_PAGES), len(self.source.pages))
            self._ahead.expect([n for n in range(pages[0], end) if not self._held[n]])
        return self._ahead.take(pages)
