"""Random access to rows that are stored in several pieces."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices


def edges_of(lengths: Sequence[int]) -> Indices:
    """Where each piece starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def group_by_piece(
    edges: Indices, rows: Indices
) -> tuple[list[tuple[int, Indices]], Indices | None]:
    """The rows to read from each piece, and the order that puts the joined reads back as asked."""
    if not len(rows):
        return [(0, rows)], None
    pieces = np.searchsorted(edges, rows, side="right") - 1
    local = rows - edges[pieces]
    if (pieces == pieces[0]).all():
        return [(int(pieces[0]), local)], None
    order = np.argsort(pieces, kind="stable")
    used, starts = np.unique(pieces[order], return_index=True)
    restore = np.empty_like(order)
    restore[order] = np.arange(len(order))
    return list(zip(used.tolist(), np.split(local[order], starts[1:]), strict=True)), restore


class Chunks:
    """Takes rows from a chunked array. Arrow's own `take` would first join all the chunks."""

    def __init__(self, data: pa.ChunkedArray) -> None:
        self._chunks = data.chunks or [pa.array([], data.type)]
        self._edges = edges_of([len(chunk) for chunk in self._chunks])

    def take(self, rows: Indices) -> pa.Array:
        if len(self._chunks) == 1:
            return self._chunks[0].take(rows)
        groups, restore = group_by_piece(self._edges, rows)
        parts = [self._chunks[piece].take(local) for piece, local in groups]
        return parts[0] if restore is None else pa.concat_arrays(parts).take(restore)
