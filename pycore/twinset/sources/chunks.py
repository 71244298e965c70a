"""Random access to rows that are stored in several pieces."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.values.arrow import from_arrow, is_number, kind_of
from twinset.values.column import PLAIN, Column, as_column, duplicate
from twinset.values.picks import Pick
from twinset.values.tree import map_leaves

_CACHE_LINE, _TOUCHED_BYTES, _TOUCHED_ROWS = 64, 512, 1024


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
        self.rows, self.pieces, self._edges = rows, pieces.of(rows), pieces.edges

    @functools.cached_property
    def groups(self) -> tuple[list[tuple[int, Indices]], Indices | None]:
        """The rows to read from each piece, and the order that puts them back as asked."""
        pieces = self.pieces
        if not len(pieces):
            return [(0, self.rows)], None
        local = self.rows - self._edges[pieces]
        if (pieces == pieces[0]).all():
            return [(int(pieces[0]), local)], None
        order = np.argsort(pieces, kind="stable")
        used, starts = np.unique(pieces[order], return_index=True)
        restore = np.empty_like(order)
        restore[order] = np.arange(len(order))
        return list(zip(used.tolist(), np.split(local[order], starts[1:]), strict=True)), restore


class Chunks:
    """One Arrow column in pieces, which may come and go.

    Plain numbers are gathered by address in one step, however many pieces they lie in. Arrow's own
    `take` would first join all the pieces.
    """

    def __init__(self, field: pa.Field, empty: pa.Array, pieces: Pieces) -> None:
        self._kind, self._edges = kind_of(field), pieces.edges
        self._empty = empty
        self._arrays: dict[int, pa.Array] = {}
        self._width = row_width(field.type)
        self._model = as_column(from_arrow(empty, self._kind))
        #: Where row 0 would lie, seen from each piece. Pieces with missing values have no entry.
        self._origins = np.zeros(len(pieces), np.int64)
        self._irregular: set[int] = set()
        self._low, self._high = 2**63, 0
        #: Whether all pieces are a whole number of rows apart.
        self._on_grid = True

    def admit(self, piece: int, array: pa.Array) -> None:
        self._arrays[piece] = array
        start = address(array) if self._width else None
        if start is None:
            self._irregular.add(piece)
            return
        self._origins[piece] = start - int(self._edges[piece]) * self._width
        self._on_grid &= not self._high or (start - self._low) % self._width == 0
        self._low = min(self._low, start)
        self._high = max(self._high, start + len(array) * self._width)

    def evict(self, piece: int) -> None:
        del self._arrays[piece]
        self._irregular.discard(piece)

    def pick(self, located: Located) -> Any:
        """The leaf for rows whose pieces are all admitted, or a `Pick`, until one is evicted."""
        if not len(located.rows):
            return from_arrow(self._empty, self._kind)
        if not self._irregular:
            return self._by_address(located)
        groups, restore = located.groups
        parts = [self._arrays[piece].take(local) for piece, local in groups]
        array = parts[0] if restore is None else pa.concat_arrays(parts).take(restore)
        return map_leaves(_writable, from_arrow(array, self._kind))

    def _by_address(self, located: Located) -> Any:
        # One array spans all pieces and the gaps between them. Only rows in pieces are ever read.
        size, width, model = self._high - self._low, self._width, self._model.values
        memory: Any = (ctypes.c_char * size).from_address(self._low)
        memory.pieces = self._arrays
        offsets = located.rows * width
        offsets += self._origins.take(located.pieces)
        offsets -= self._low
        if not self._on_grid and width <= _TOUCHED_BYTES:
            cells = _short_rows(np.frombuffer(memory, np.uint8), offsets, width)
            return self._leaf(cells.view(model.dtype).reshape(len(offsets), *model.shape[1:]))
        step = width if self._on_grid else 1
        offsets //= step
        shape = ((size - width) // step + 1, *model.shape[1:])
        strides = (step, *np.empty(shape[1:], model.dtype).strides)
        return Pick(self._leaf(np.ndarray(shape, model.dtype, memory, 0, strides)), offsets, False)

    def _leaf(self, values: Any) -> Any:
        return values if self._model.kind == PLAIN else Column(values, None, self._model.kind)


def _short_rows(memory: Any, offsets: Indices, width: int) -> Any:
    """The `width` bytes at each offset."""
    everywhere: Any = np.ndarray((len(memory) - width + 1,), f"V{width}", memory, 0, (1,))
    # Indexing waits for each short row in turn. `take` has many reads under way at once, so let it
    # bring the rows into the processor's cache first.
    lines = [memory[at:] for at in (*range(0, width - 1, _CACHE_LINE), width - 1)]
    cells = np.empty(len(offsets), everywhere.dtype)
    for start in range(0, len(offsets), _TOUCHED_ROWS):
        block = offsets[start : start + _TOUCHED_ROWS]
        for line in lines:
            line.take(block)
        cells[start : start + _TOUCHED_ROWS] = everywhere[block]
    return cells


def row_width(arrow_type: pa.DataType) -> int:
    """The bytes of a row, if each has equally many. Otherwise 0."""
    if pa.types.is_fixed_size_list(arrow_type):
        return int(arrow_type.list_size * row_width(arrow_type.value_type))
    plain = is_number(arrow_type) or pa.types.is_dictionary(arrow_type)
    return int(arrow_type.bit_width // 8) if plain else 0


def address(array: pa.Array) -> int | None:
    """Where the values of a flat array start, or None if some are missing."""
    start = 0
    while True:
        if array.null_count or not len(array):
            return None
        start += array.offset
        if not pa.types.is_fixed_size_list(array.type):
            break
        start, array = start * array.type.list_size, array.values
    if pa.types.is_dictionary(array.type) and array.dictionary.null_count:
        return None
    return int(array.buffers()[1].address + start * array.type.bit_width // 8)


def numpy_view(array: pa.Array, field: pa.Field) -> Any:
    """The leaf that shares the memory of a flat array, or None if there is none."""
    flat = row_width(array.type) and address(array) is not None
    return from_arrow(array, kind_of(field)) if flat else None


def _writable(leaf: Any, path: Any) -> Any:
    values = as_column(leaf).values
    frozen = isinstance(values, np.ndarray) and not values.flags.writeable
    return duplicate(leaf) if frozen else leaf
