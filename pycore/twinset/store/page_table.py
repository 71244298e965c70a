"""Where each page of a generation lies, and its checksum."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.graph.partition import Partition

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
        #: The rows of every page but a shard's last. A writer makes that one power of two.
        self._page_rows = 1 << int((-(-self._rows // self._counts.clip(1))).max() - 1).bit_length()
        is_regular = np.array_equal(-(-self._rows // self._page_rows), self._counts)
        self._whole = None if is_regular and self._firsts[-1] > WHOLE_PAGES else whole()
        self._kept: dict[int, Indices] = {}

    @functools.cached_property
    def pages(self) -> Partition:
        if self._whole is not None:
            return Partition(self._whole[self._whole[:, 0] > 0, 0])
        edges, filled = np.full(self._firsts[-1] + 1, self._page_rows, np.int64), self._counts > 0
        edges[0], edges[self._firsts[1:][filled]] = (
            0,
            (self._rows[filled] - 1) % self._page_rows + 1,
        )
        return Partition.from_edges(edges.cumsum(out=edges))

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

    def section(self, shard: int, number: int) -> tuple[int, int, int]:
        """Its offset, size and checksum."""
        if (sections := self._kept.get(shard)) is None:
            found = self._sections(shard)
            sections = np.column_stack([found[:, 1].cumsum() - found[:, 1], found[:, 1:]])
            if self._whole is None and len(self._kept) >= _KEPT_SHARDS:
                self._kept = {}
            self._kept[shard] = sections
        start, size, crc = sections[number].tolist()
        return start, size, crc

    def _sections(self, shard: int) -> Indices:
        first, count = int(self._firsts[shard]) + 2 * shard, int(self._counts[shard]) + 2
        if self._whole is not None:
            return self._whole[first : first + count]

        def is_right(found: Indices) -> bool:
            totals = [self._rows[shard], self._bytes[shard]]
            is_even = (found[1:-2, 0] == self._page_rows).all() and (found[:, 1] > 0).all()
            return bool(is_even and found[:, :2].sum(axis=0).tolist() == totals)

        return self._part(first, count, is_right)
