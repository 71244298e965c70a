"""How a dataset's rows lie in storage, and how much memory an order needs to read them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.graph.partition import Partition

#: A page is the unit of reading and of checking. It holds a power of two of rows, up to this size.
PAGE_BYTES = 2**17
#: Or up to this size for each column, since each costs a page about 50 bytes, and time.
_COLUMN_BYTES = 512
#: How many rows show what a row's size is.
PROBE_ROWS = 32
_MOST_PAGES = 2**20


def rows_per_page(row_bytes: float, columns: int = 1) -> int:
    size = max(PAGE_BYTES, _COLUMN_BYTES * columns)
    return 1 << max(0, int(size / max(1, row_bytes)).bit_length() - 1)


@dataclass(frozen=True)
class Layout:
    #: The pages, over the rows in storage order.
    pages: Partition
    page_bytes: Indices
    #: The dataset's row at each place in storage order. None if they are the same.
    rows: Indices | None = None
    #: The page caches behind it that read for themselves, and so need to be told how much to keep.
    caches: Sequence[Any] = ()
    #: How many stored pages one of these pages stands for.
    stored_per_page: int = 1

    @classmethod
    def even(cls, rows: int, row_bytes: int, size: int | None = None) -> Layout:
        """Pages of `size` rows, by default as many as a saved dataset's would have."""
        size = size or max(rows_per_page(row_bytes), -(-rows // _MOST_PAGES))
        lengths = np.diff(np.r_[0:rows:size, rows])
        return cls(Partition(lengths), lengths * row_bytes)

    def places(self, rows: Indices) -> Indices:
        """Where these rows lie in storage order."""
        return rows if self.rows is None else np.argsort(self.rows)[rows]

    def subset(self, indices: Indices) -> Layout:
        places = self.places(indices)
        counts = np.bincount(self.pages.of(places), minlength=len(self.pages))
        used = counts > 0
        rows = np.argsort(places, kind="stable")
        return replace(
            self, pages=Partition(counts[used]), page_bytes=self.page_bytes[used], rows=rows
        )

    @classmethod
    def join(cls, parts: Sequence[Layout]) -> Layout:
        rows = None
        if any(part.rows is not None for part in parts):
            totals = [part.pages.total for part in parts]
            spans = zip(parts, Partition(totals).edges, totals, strict=False)
            rows = np.concatenate(
                [at + (np.arange(n) if p.rows is None else p.rows) for p, at, n in spans]
            )
        return cls(
            Partition(np.concatenate([np.diff(part.pages.edges) for part in parts])),
            np.concatenate([part.page_bytes for part in parts]),
            rows,
            [cache for part in parts for cache in part.caches],
            max(part.stored_per_page for part in parts),
        )

    def as_one_page(self, rows: int) -> Layout:
        """For `rows` rows that may each need any of the pages."""
        whole = np.array([self.page_bytes.sum()])
        return Layout(Partition([rows]), whole, None, self.caches, len(self.pages))

    def pages_in_sequence(self) -> int:
        """The most pages that are begun and not finished, when the rows are read in turn."""
        if self.rows is None or not len(self.pages):
            return 2
        starts = self.pages.edges[:-1]
        first = np.sort(np.minimum.reduceat(self.rows, starts))
        last = np.sort(np.maximum.reduceat(self.rows, starts))
        return 1 + int((np.arange(1, len(first) + 1) - np.searchsorted(last, first)).max())

    def bytes_of(self, pages: int) -> int:
        """The size of that many of the largest pages."""
        if self.page_bytes.strides == (0,):
            # One size stands for millions of pages.
            return int(self.page_bytes[:pages].sum())
        others = max(0, len(self.page_bytes) - pages)
        sizes = np.partition(self.page_bytes, others - 1) if others else self.page_bytes
        return int(sizes[others:].sum())
