"""The pages of remote data that are in memory, or on their way."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np
import pyarrow as pa

from twinset import notices, resources
from twinset.arguments import Indices
from twinset.graph.layout import PAGE_BYTES, Layout
from twinset.store.cache_folder import spell_bytes
from twinset.store.page_cache import MAPPED_PAGES, PageCache, Pages
from twinset.store.range_cache import Mapper
from twinset.store.read_ahead import AHEAD_BYTES, ReadAhead

#: Enough for all threads to be busy with the pages of one batch.
_LEAST_PAGES = 256


class Blocks(Pages, Protocol):
    """Remote pages, which any thread may read."""

    @property
    def mappable_bytes(self) -> int | None:
        """The size of all pages, if they can be used as they lie in the local cache."""

    def block(self, page: int) -> range:
        """The pages that may come in one request with this one."""

    def read_pages(self, pages: Sequence[int], mapper: Mapper | None) -> list[pa.RecordBatch]:
        """Some pages of one block, in rising order."""


class RemotePages(PageCache):
    """Without a `limit` of the user's, an order that does not fit is only slower.

    Data that fit in the local cache are then mapped from there, like a local dataset.
    """

    source: Blocks
    limit: int

    def __init__(self, source: Blocks, limit: int | None) -> None:
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE") or 1)
        super().__init__(source, limit or resources.memory() // (4 * ranks))
        self.is_capped, self._capacity = limit is not None, 0
        size = None if self.is_capped else source.mappable_bytes
        self._mapper = None if size is None or size > MAPPED_PAGES * PAGE_BYTES else Mapper(size)
        self._ahead = ReadAhead(
            functools.partial(source.read_pages, mapper=self._mapper),
            lambda page: int(source.page_bytes[page]),
            min(AHEAD_BYTES, self.limit // 4),
            source.block,
            0 if self.is_capped else self.limit // 4,
        )
        #: Where a reader in turn would go on, and how many pages it has read.
        self._next = self._streak = 0
        #: How many pages it has loaded, with those that came more than once.
        self.loaded = 0
        self._told: set[int] = set()
        self._has_warned = False

    def __reduce__(self) -> tuple[object, ...]:
        return RemotePages, (self.source, self.limit if self.is_capped else None)

    @property
    def _keeps_all(self) -> bool:
        return self._mapper is not None and self._mapper.is_on

    def reserve(self, layout: Layout, pages: int, order: str) -> None:
        if self.is_capped:
            super().reserve(layout, pages, order)
            return
        self._capacity = pages * layout.stored_per_page
        if self._has_warned or self._keeps_all:
            return
        if (needed := layout.bytes_of(pages)) > self.limit:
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
        if len(self._batches) == len(self.source.pages):
            return
        due = self._pages_of(rows)
        self._ahead.expect(due[~self._held[due]].tolist())
        self._told = set(due.tolist())

    def _load(self, pages: Sequence[int]) -> Iterable[pa.RecordBatch]:
        self.loaded += len(pages)
        # A stream or a scan says nothing of its next rows, so a run of pages is continued.
        in_turn = pages[0] == self._next and pages[-1] - pages[0] == len(pages) - 1
        self._next, self._streak = pages[-1] + 1, (self._streak + len(pages)) * in_turn
        if self._streak > len(pages) and pages[0] not in self._told:
            end = min(self._next + min(4 * self._streak, _LEAST_PAGES), len(self.source.pages))
            end = self.source.block(end - 1).stop
            self._ahead.expect([n for n in range(pages[0], end) if not self._held[n]])
        return self._ahead.take(pages)
