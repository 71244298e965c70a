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
        self.edges: Indices = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)

    @classmethod
    def from_edges(cls, edges: Indices) -> Partition:
        """Without a copy, since there may be many millions."""
        made = cls([])
        made.edges = edges
        return made

    def __len__(self) -> int:
        return len(self.edges) - 1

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


class Located:
    """Some rows, with the part of each."""

    def __init__(self, partition: Partition, rows: Indices) -> None:
        self.rows, self.parts, self.edges = rows, partition.of(rows), partition.edges

    @functools.cached_property
    def in_one_part(self) -> bool:
        return bool((self.parts == self.parts[:1]).all())

    @functools.cached_property
    def groups(self) -> tuple[list[tuple[int, Indices]], Indices | None]:
        """The rows to read from each part, and the order that puts them back as asked."""
        parts = self.parts
        if not len(parts):
            return [(0, self.rows)], None
        local = self.rows - self.edges[parts]
        if self.in_one_part:
            return [(int(parts[0]), local)], None
        order = np.argsort(parts, kind="stable")
        used, starts = np.unique(parts[order], return_index=True)
        restore = np.empty_like(order)
        restore[order] = np.arange(len(order))
        return list(zip(used.tolist(), np.split(local[order], starts[1:]), strict=True)), restore
