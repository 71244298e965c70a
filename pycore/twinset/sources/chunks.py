"""Random access to an Arrow column that is stored in several chunks."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twinset.graph.partition import Located, Partition
from twinset.sources.scattered import ScatteredChunks, address, row_width
from twinset.sources.scattered_cells import ScatteredCells, can_gather
from twinset.values.arrow import from_arrow, kind_of
from twinset.values.column import as_column, duplicate
from twinset.values.tree import Path, map_rows


class ChunkedColumn:
    """One Arrow column, whose chunks may be admitted and evicted.

    Arrow's own `take` would first join all the chunks. Rows are found by address instead. Only
    those of a single chunk, or of a rare type such as a map, are asked of each chunk.
    """

    def __init__(self, field: pa.Field, empty: pa.Array, chunks: Partition) -> None:
        self._kind, self._empty = kind_of(field), empty
        self._arrays: dict[int, pa.Array] = {}
        self._scattered = ScatteredChunks(empty, self._kind, chunks)
        self._chunks, self._can_gather = chunks, can_gather(empty.type)
        self._has_short_offsets = empty.type in (pa.string(), pa.binary())
        self._longest: dict[int, int] = {}
        self._cells: ScatteredCells | None = None

    def admit(self, chunk: int, array: pa.Array) -> None:
        self._arrays[chunk] = array
        self._scattered.admit(chunk, array)
        if self._cells:
            self._cells.forget(chunk)

    def evict(self, chunk: int) -> None:
        del self._arrays[chunk]
        self._scattered.evict(chunk)
        if self._cells:
            self._cells.forget(chunk)

    def take(self, located: Located) -> object:
        """Rows of admitted chunks, as a leaf of `LazyColumns`."""
        if not len(located.rows):
            return from_arrow(self._empty, self._kind)
        if len(self._scattered) == len(self._arrays):
            return self._scattered.take(located)
        if len(located.rows) == 1:
            chunk = int(located.parts[0])
            row = self._arrays[chunk].slice(located.rows[0] - self._chunks.bounds(chunk)[0], 1)
            # Joining copies the row, in a tenth of the time of `take`.
            return map_rows(_writable, from_arrow(pa.concat_arrays([row]), self._kind))
        if self._can_gather and (not located.in_one_part or self._may_overflow(located)):
            cells = self._cells or ScatteredCells(
                self._empty, self._kind, self._arrays, self._chunks.edges
            )
            self._cells = cells
            return map_rows(_writable, cells.take(located))
        groups, restore = located.groups
        parts = [self._arrays[chunk].take(local) for chunk, local in groups]
        array = parts[0] if restore is None else pa.concat_arrays(parts).take(restore)
        return map_rows(_writable, from_arrow(array, self._kind))

    def _may_overflow(self, located: Located) -> bool:
        """Arrow's `take` crashes if repeated rows outgrow the 32-bit offsets of their text."""
        chunk, count = int(located.parts[0]), len(located.rows)
        if (
            not self._has_short_offsets
            or self._arrays[chunk].get_total_buffer_size() * count < 2**31
        ):
            return False
        if chunk not in self._longest:
            self._longest[chunk] = pc.max(pc.binary_length(self._arrays[chunk])).as_py() or 0
        return self._longest[chunk] * count >= 2**31


def numpy_view(array: pa.Array, field: pa.Field) -> object:
    """The leaf that shares the memory of a flat array, or None if there is none."""
    flat = row_width(array.type) and address(array) is not None
    return from_arrow(array, kind_of(field)) if flat else None


def _writable(leaf: object, path: Path) -> object:
    values = as_column(leaf).values
    frozen = isinstance(values, np.ndarray) and not values.flags.writeable
    return duplicate(leaf) if frozen else leaf
