"""Random access to an Arrow column that is stored in several pieces."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from twinset.sources.pieces import Located, Pieces
from twinset.sources.scattered import Span, address, readable_end, row_width, short_rows
from twinset.values.arrow import from_arrow, is_number, is_ragged, kind_of
from twinset.values.column import PLAIN, Column, as_column, duplicate
from twinset.values.lazy import LazyLists, LazyTake
from twinset.values.ragged import Ragged
from twinset.values.tree import map_leaves

#: Indexing is quick enough for rows of more bytes than this.
_SHORT_BYTES = 512


def chunked_column(field: pa.Field, empty: pa.Array, pieces: Pieces) -> ChunkedColumn:
    inner = field.type.value_type if is_ragged(field.type) else pa.null()
    if is_number(inner) and row_width(inner):
        return _NumberLists(field, empty, pieces)
    return (_Numbers if row_width(field.type) else ChunkedColumn)(field, empty, pieces)


class ChunkedColumn:
    """One Arrow column in pieces, which may come and go.

    Arrow's own `take` would first join all the pieces, so each is asked for its rows. A subclass
    finds rows by address instead, in one step, as long as all its pieces are regular.
    """

    def __init__(self, field: pa.Field, empty: pa.Array, pieces: Pieces) -> None:
        self._kind, self._edges = kind_of(field), pieces.edges
        self._empty = empty
        self._arrays: dict[int, pa.Array] = {}
        self._irregular: set[int] = set()

    def admit(self, piece: int, array: pa.Array) -> None:
        self._arrays[piece] = array
        if not self._note_address(piece, array):
            self._irregular.add(piece)

    def evict(self, piece: int) -> None:
        del self._arrays[piece]
        self._irregular.discard(piece)

    def take(self, located: Located) -> Any:
        """Rows whose pieces are all admitted, for `LazyColumns`. Gather them before any is evicted."""
        if not len(located.rows):
            return from_arrow(self._empty, self._kind)
        if not self._irregular:
            return self._by_address(located)
        groups, restore = located.groups
        parts = [self._arrays[piece].take(local) for piece, local in groups]
        array = parts[0] if restore is None else pa.concat_arrays(parts).take(restore)
        return map_leaves(_writable, from_arrow(array, self._kind))

    def _note_address(self, piece: int, array: pa.Array) -> bool:
        """Says whether the piece is regular."""
        return False

    def _by_address(self, located: Located) -> Any:
        raise NotImplementedError


class _Numbers(ChunkedColumn):
    def __init__(self, field: pa.Field, empty: pa.Array, pieces: Pieces) -> None:
        super().__init__(field, empty, pieces)
        self._model = as_column(from_arrow(empty, self._kind))
        self._span = Span(row_width(field.type), len(pieces), self._arrays)

    def _note_address(self, piece: int, array: pa.Array) -> bool:
        start = address(array)
        if start is not None:
            end = start + len(array) * self._span.width
            self._span.admit(piece, start, end, int(self._edges[piece]))
        return start is not None

    def _by_address(self, located: Located) -> Any:
        span, dtype, shape = self._span, self._model.values.dtype, self._model.values.shape[1:]
        memory, offsets = span.memory(), span.offsets(located.pieces, located.rows)
        if not span.on_grid and span.width <= _SHORT_BYTES:
            cells = short_rows(memory, offsets, span.width)
            return self._leaf(cells.view(dtype).reshape(len(offsets), *shape))
        step = span.width if span.on_grid else 1
        offsets //= step
        count, strides = (len(memory) - span.width) // step + 1, np.empty(shape, dtype).strides
        rows: Any = np.ndarray((count, *shape), dtype, memory, 0, (step, *strides))
        return LazyTake(self._leaf(rows), offsets, whole=False)

    def _leaf(self, values: Any) -> Any:
        return values if self._model.kind == PLAIN else Column(values, None, self._model.kind)


class _NumberLists(ChunkedColumn):
    def __init__(self, field: pa.Field, empty: pa.Array, pieces: Pieces) -> None:
        super().__init__(field, empty, pieces)
        self._offset_type = np.dtype(np.int32 if pa.types.is_list(field.type) else np.int64)
        self._value_type = empty.values.to_numpy().dtype
        self._offsets = Span(self._offset_type.itemsize, len(pieces), self._arrays)
        self._values = Span(self._value_type.itemsize, len(pieces), self._arrays)
        self._readable_ends = np.zeros(len(pieces), np.int64)

    def _note_address(self, piece: int, array: pa.Array) -> bool:
        width, values = self._offsets.width, address(array.values)
        _, offsets, _, data = array.buffers()
        if array.null_count or values is None:
            return False
        if offsets.address % width or values % self._values.width:
            return False
        start = offsets.address + array.offset * width
        self._offsets.admit(piece, start, start + (len(array) + 1) * width, int(self._edges[piece]))
        self._readable_ends[piece] = end = readable_end(data)
        self._values.admit(piece, values, end, 0)
        return True

    def _by_address(self, located: Located) -> Any:
        pieces, values = located.pieces, self._values
        at = self._offsets.offsets(pieces, located.rows) // self._offsets.width
        offsets = self._offsets.memory(self._offset_type)
        firsts = offsets.take(at).astype(np.int64)
        ragged = Ragged(
            values.memory(self._value_type),
            values.offsets(pieces, firsts) // values.width,
            offsets.take(at + 1) - firsts,
            self._kind,
            (self._readable_ends.take(pieces) - values.low) // values.width,
        )
        return LazyLists(ragged, self._empty.type)


def numpy_view(array: pa.Array, field: pa.Field) -> Any:
    """The leaf that shares the memory of a flat array, or None if there is none."""
    flat = row_width(array.type) and address(array) is not None
    return from_arrow(array, kind_of(field)) if flat else None


def _writable(leaf: Any, path: Any) -> Any:
    values = as_column(leaf).values
    frozen = isinstance(values, np.ndarray) and not values.flags.writeable
    return duplicate(leaf) if frozen else leaf
