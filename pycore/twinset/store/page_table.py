"""Where each page of a generation lies, and its checksum."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.graph.partition import Paged, Partition
from twinset.store.remote import block_pages

#: An offset, a size and a CRC-32.
Section = tuple[int, int, int]

#: A table of more pages is read a shard at a time, so that a start does not wait for all of it.
WHOLE_PAGES = 2**18
_KEPT_SHARDS = 256


class PageTable:
    """A section is a shard's head, one of its pages or its foot: (rows, bytes, CRC-32) of each.

    `whole` reads them all. `part(first, count, is_right)` reads some, and raises if they are not.
    """

    def __init__(
        self,
        shards: Sequence[dict[str, Any]],
        whole: Callable[[], Indices],
        part: Callable[[int, int, Callable[[Indices], bool]], Indices],
    ) -> None:
        self._rows, self._bytes, self._counts = (
            np.array([shard[key] for shard in shards], np.int64)
            for key in ("rows", "bytes", "pages")
        )
        self._firsts, self._part = Partition(self._counts).edges, part
        self.section_count = int(self._firsts[-1]) + 2 * len(shards)
        #: The rows of every page but a shard's last. A writer makes that one power of two.
        self._page_rows = 1 << int((-(-self._rows // self._counts.clip(1))).max() - 1).bit_length()
        is_regular = np.array_equal(-(-self._rows // self._page_rows), self._counts)
        self._whole = None if is_regular and self._firsts[-1] > WHOLE_PAGES else whole()
        self._kept: dict[int, Indices] = {}

    @functools.cached_property
    def pages(self) -> Partition:
        if self._whole is not None:
            return Partition(self._whole[self._whole[:, 0] > 0, 0])
        return Paged(self._rows, self._page_rows)

    @functools.cached_property
    def page_bytes(self) -> Indices:
        """Of a table that is read in parts, about the mean of each page's shard."""
        if self._whole is not None:
            return self._whole[:, 1].compress(self._whole[:, 0] > 0)
        means = self._bytes // self._counts.clip(1)
        if means.max() <= 1.05 * self._bytes.sum() / self._firsts[-1]:
            # Takes no memory.
            return np.broadcast_to(means.max(), int(self._firsts[-1]))
        return np.repeat(means, self._counts)

    def place(self, page: int) -> tuple[int, int]:
        """The page's shard, and its section there."""
        shard = int(self._firsts.searchsorted(page, "right")) - 1
        return shard, page - int(self._firsts[shard]) + 1

    def block(self, page: int) -> range:
        """The pages of its shard that may come in one request with it."""
        shard, section = self.place(page)
        count = int(self._counts[shard])
        size = block_pages(int(self._bytes[shard]) // count)
        first = page - (section - 1) % size
        return range(first, min(first + size, int(self._firsts[shard]) + count))

    def sections(self, pages: Sequence[int]) -> Iterator[tuple[int, int, Section]]:
        """`place` and `section` of each of some rising pages."""
        rest = np.asarray(pages)
        while len(rest):
            shard, first = self.place(int(rest[0]))
            count = rest.searchsorted(self._firsts[shard + 1])
            numbers, rest = rest[:count] + (first - rest[0]), rest[count:]
            found = self._with_offsets(shard)[numbers].tolist()
            yield from zip(itertools.repeat(shard), numbers.tolist(), found)

    def section(self, shard: int, number: int) -> Section:
        start, size, crc = self._with_offsets(shard)[number].tolist()
        return start, size, crc

    def _with_offsets(self, shard: int) -> Indices:
        if (sections := self._kept.get(shard)) is None:
            found = self._sections(shard)
            sections = np.column_stack([found[:, 1].cumsum() - found[:, 1], found[:, 1:]])
            if self._whole is None and len(self._kept) >= _KEPT_SHARDS:
                self._kept = {}
            self._kept[shard] = sections
        return sections

    def _sections(self, shard: int) -> Indices:
        first, count = int(self._firsts[shard]) + 2 * shard, int(self._counts[shard]) + 2
        if self._whole is not None:
            return self._whole[first : first + count]

        def is_right(found: Indices) -> bool:
            totals = [self._rows[shard], self._bytes[shard]]
            is_even = (found[1:-2, 0] == self._page_rows).all() and (found[:, 1] > 0).all()
            return bool(is_even and found[:, :2].sum(axis=0).tolist() == totals)

        return self._part(first, count, is_right)
