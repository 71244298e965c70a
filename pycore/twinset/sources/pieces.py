"""Rows that lie in several pieces, one after another."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinset.arguments import Indices


class Pieces:
    """Finds the piece that holds each row."""

    def __init__(self, lengths: Sequence[int] | Indices) -> None:
        #: Where each piece starts, and where the last one ends.
        self.edges: Indices = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __reduce__(self) -> Any:
        return Pieces, (np.diff(self.edges),)

    @functools.cached_property
    def _guesses(self) -> tuple[int, Indices | None]:
        """The piece at every 2^shift-th row, which is several times faster than a search.

        There is no need for it if the pieces start just there.
        """
        shift = (-(-int(self.edges[-1]) // max(1, len(self))) - 1).bit_length()
        if np.array_equal(self.edges[:-1], np.arange(len(self)) << shift):
            return shift, None
        marks = np.arange(0, self.edges[-1], 1 << max(0, shift - 1))
        return max(0, shift - 1), np.searchsorted(self.edges, marks, side="right") - 1

    def of(self, rows: Indices) -> Indices:
        shift, guesses = self._guesses
        if guesses is None:
            return rows >> shift
        pieces = guesses.take(rows >> shift)
        late = np.flatnonzero(rows >= self.edges[1:].take(pieces))
        pieces[late] += 1
        late = late[rows[late] >= self.edges[pieces[late] + 1]]
        pieces[late] = np.searchsorted(self.edges, rows[late], side="right") - 1
        return pieces


class Located:
    """Some rows, with the piece of each."""

    def __init__(self, pieces: Pieces, rows: Indices) -> None:
        self.rows, self.pieces, self.edges = rows, pieces.of(rows), pieces.edges

    @functools.cached_property
    def groups(self) -> tuple[list[tuple[int, Indices]], Indices | None]:
        """The rows to read from each piece, and the order that puts them back as asked."""
        pieces = self.pieces
        if not len(pieces):
            return [(0, self.rows)], None
        local = self.rows - self.edges[pieces]
        if (pieces == pieces[0]).all():
            return [(int(pieces[0]), local)], None
        order = np.argsort(pieces, kind="stable")
        used, starts = np.unique(pieces[order], return_index=True)
        restore = np.empty_like(order)
        restore[order] = np.arange(len(order))
        return list(zip(used.tolist(), np.split(local[order], starts[1:]), strict=True)), restore
