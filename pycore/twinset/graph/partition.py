"""Rows that lie in several parts, one after another."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinset.arguments import Indices


class Partition:
    """Finds the part that holds each row."""

    def __init__(self, lengths: Sequence[int] | Indices) -> None:
        #: Where each part starts, and where the last one ends.
        self.edges: Indices = np.zeros(len(lengths) + 1, np.int64)
        self.edges[1:] = np.cumsum(lengths)

    def __len__(self) -> int:
        return len(self.edges) - 1

    @property
    def total(self) -> int:
        return int(self.edges[-1])

    def starts(self, parts: Indices) -> Indices:
        """`edges[parts]`."""
        return self.edges.take(parts)

    def bounds(self, part: int) -> list[int]:
        found: list[int] = self.edges[part : part + 2].tolist()
        return found

    def uneven(self) -> tuple[int, Indices, Indices]:
        """The length of the longest part, and the numbers and lengths of all shorter ones."""
        lengths = np.diff(self.edges)
        shorter = np.flatnonzero(lengths < (longest := int(lengths.max(initial=1))))
        return longest, shorter, lengths[shorter]

    def __reduce__(self) -> Any:
        return Partition, (np.diff(self.edges),)

    @functools.cached_property
    def _guesses(self) -> tuple[int, Indices | None]:
        """The part at every 2^shift-th row, which is several times faster than a search.

        There is no need for it if the parts start just there.
        """
        shift = (-(-int(self.edges[-1]) // max(1, len(self))) - 1).bit_length()
        if np.array_equal(self.edges[:-1], np.arange(len(self)) << shift):
            return shift, None
        marks = np.arange(0, self.edges[-1], 1 << max(0, shift - 1))
        return max(0, shift - 1), np.searchsorted(self.edges, marks, side="right") - 1

    def of_row(self, row: int) -> int:
        return int(self.edges.searchsorted(row, "right")) - 1

    def of(self, rows: Indices) -> Indices:
        shift, guesses = self._guesses
        if guesses is None:
            return rows >> shift
        parts = guesses.take(rows >> shift)
        late = np.flatnonzero(rows >= self.edges[1:].take(parts))
        parts[late] += 1
        late = late[rows[late] >= self.edges[parts[late] + 1]]
        parts[late] = np.searchsorted(self.edges, rows[late], side="right") - 1
        return parts


class Paged(Partition):
    """Groups of rows, each cut into parts of `size`. It has no array of its millions of parts."""

    def __init__(self, groups: Indices, size: int) -> None:
        self._lengths, self._size = groups[groups > 0], size
        self._rows, self._parts = Partition(self._lengths), Partition(-(-self._lengths // size))

    @functools.cached_property
    def edges(self) -> Indices:  # type: ignore[override]
        longest, shorter, lengths = self.uneven()
        edges = np.full(len(self) + 1, longest)
        edges[0], edges[shorter + 1] = 0, lengths
        return edges.cumsum(out=edges)

    def __len__(self) -> int:
        return self._parts.total

    @property
    def total(self) -> int:
        return self._rows.total

    def starts(self, parts: Indices) -> Indices:
        groups = self._parts.edges.searchsorted(parts, "right") - 1
        return self._rows.starts(groups) + (parts - self._parts.starts(groups)) * self._size

    def bounds(self, part: int) -> list[int]:
        found: list[int] = self.starts(np.array([part, part + 1])).tolist()
        return found

    def uneven(self) -> tuple[int, Indices, Indices]:
        longest = min(self._size, int(self._lengths.max(initial=1)))
        lasts = (self._lengths - 1) % self._size + 1
        return longest, self._parts.edges[1:][lasts < longest] - 1, lasts[lasts < longest]

    def __reduce__(self) -> Any:
        return Paged, (self._lengths, self._size)

    def of(self, rows: Indices) -> Indices:
        groups = self._rows.of(rows)
        return self._parts.starts(groups) + (rows - self._rows.starts(groups)) // self._size


class Located:
    """Some rows, with the part of each."""

    def __init__(self, partition: Partition, rows: Indices) -> None:
        self.partition, self.rows, self.parts = partition, rows, partition.of(rows)

    @property
    def edges(self) -> Indices:
        return self.partition.edges

    @functools.cached_property
    def in_one_part(self) -> bool:
        return bool((self.parts == self.parts[:1]).all())

    @functools.cached_property
    def groups(self) -> tuple[list[tuple[int, Indices]], Indices | None]:
        """The rows to read from each part, and the order that puts them back as asked."""
        parts = self.parts
        if not len(parts):
            return [(0, self.rows)], None
        local = self.rows - self.partition.starts(parts)
        if self.in_one_part:
            return [(int(parts[0]), local)], None
        order = np.argsort(parts, kind="stable")
        used, starts = np.unique(parts[order], return_index=True)
        restore = np.empty_like(order)
        restore[order] = np.arange(len(order))
        return list(zip(used.tolist(), np.split(local[order], starts[1:]), strict=True)), restore
