"""Random access to an Arrow column that is stored in several chunks."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from twinset.graph.partition import Located, Partition
from twinset.sources.scattered import ScatteredChunks, address, row_width
from twinset.values.arrow import from_arrow, kind_of
from twinset.values.column import as_column, duplicate
from twinset.values.tree import Path, map_leaves


class ChunkedColumn:
    """One Arrow column, whose chunks may be admitted and evicted.

    Arrow's own `take` would first join all the chunks. Numbers and lists of numbers are found by
    address instead, unless a value is missing. Otherwise each chunk is asked for its rows.
    """

    def __init__(self, field: pa.Field, empty: pa.Array, chunks: Partition) -> None:
        self._kind, self._empty = kind_of(field), empty
        self._arrays: dict[int, pa.Array] = {}
        self._scattered = ScatteredChunks(empty, self._kind, chunks)

    def admit(self, chunk: int, array: pa.Array) -> None:
        self._arrays[chunk] = array
        self._scattered.admit(chunk, array)

    def evict(self, chunk: int) -> None:
        del self._arrays[chunk]
        self._scattered.evict(chunk)

    def take(self, located: Located) -> object:
        """Rows of admitted chunks, as a leaf of `LazyColumns`."""
        if not len(located.rows):
            return from_arrow(self._empty, self._kind)
        if len(self._scattered) == len(self._arrays):
            return self._scattered.take(located)
        groups, restore = located.groups
        parts = [self._arrays[chunk].take(local) for chunk, local in groups]
        array = parts[0] if restore is None else pa.concat_arrays(parts).take(restore)
        return map_leaves(_writable, from_arrow(array, self._kind))


def numpy_view(array: pa.Array, field: pa.Field) -> object:
    """The leaf that shares the memory of a flat array, or None if there is none."""
    flat = row_width(array.type) and address(array) is not None
    return from_arrow(array, kind_of(field)) if flat else None


def _writable(leaf: object, path: Path) -> object:
    values = as_column(leaf).values
    frozen = isinstance(values, np.ndarray) and not values.flags.writeable
    return duplicate(leaf) if frozen else leaf
