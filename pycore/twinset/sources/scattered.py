"""Many Arrow buffers seen as one numpy array, so that one step gathers from all of them.

The array also spans the gaps between the buffers, which may not be mapped and are never read.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.values.arrow import is_number
from twinset.values.strides import stretches

_CACHE_LINE, _TOUCHED_ROWS = 64, 1024


class Span:
    """Rows of `width` bytes in numbered pieces. Its arrays keep `owner` alive."""

    def __init__(self, width: int, pieces: int, owner: Any) -> None:
        self.width, self._owner = width, owner
        #: Where row 0 would lie, seen from each piece.
        self._origins = np.zeros(pieces, np.int64)
        self.low, self._high = 2**63, 0
        #: Whether all pieces are a whole number of rows apart.
        self.on_grid = True

    def admit(self, piece: int, start: int, end: int, first_row: int) -> None:
        """`start` is the address of the row `first_row`, and the memory up to `end` is mapped."""
        self._origins[piece] = start - first_row * self.width
        self.on_grid &= not self._high or (start - self.low) % self.width == 0
        self.low, self._high = min(self.low, start), max(self._high, end)

    def offsets(self, pieces: Indices, rows: Indices) -> Indices:
        """The byte of `memory` at which each row starts."""
        offsets = rows * self.width
        offsets += self._origins.take(pieces)
        offsets -= self.low
        return offsets

    def memory(self, dtype: Any = np.uint8) -> NDArray[Any]:
        size = self._high - self.low
        memory: Any = (ctypes.c_char * size).from_address(self.low)
        memory.owner = self._owner
        return np.frombuffer(memory, dtype, size // np.dtype(dtype).itemsize)


def short_rows(memory: Any, offsets: Indices, width: int) -> Any:
    """The `width` bytes at each offset."""
    everywhere = stretches(memory, width)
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
    count = 1
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.index_type
    while pa.types.is_fixed_size_list(arrow_type):
        count, arrow_type = count * arrow_type.list_size, arrow_type.value_type
    return int(count * (arrow_type.bit_width // 8)) if is_number(arrow_type) else 0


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


def readable_end(buffer: pa.Buffer) -> int:
    """The address after the file or allocation that a buffer is a part of."""
    while buffer.parent is not None:
        buffer = buffer.parent
    return int(buffer.address + buffer.size)
