"""The size of each row, in tokens."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import ArgumentError, Verb
from twinset.values.arrow import is_ragged
from twinset.values.column import Leaf, as_column


def list_lengths(array: pa.Array | pa.ChunkedArray) -> Indices | None:
    """The length of each row of a list column, from its offsets."""
    if pa.types.is_fixed_size_list(array.type):
        return np.full(len(array), array.type.list_size, np.int64)
    if not is_ragged(array.type):
        return None
    chunks = getattr(array, "chunks", [array])
    return np.concatenate([np.empty(0, np.int64), *map(ragged_lengths, chunks)])


def ragged_lengths(array: pa.Array) -> Indices:
    """The length of each list in an array of lists. A missing list has length 0."""
    if not array.null_count and len(array) and is_ragged(array.type):
        return np.asarray(np.diff(array.offsets.to_numpy()), np.int64)
    return np.asarray(array.value_lengths().fill_null(0), np.int64)


def row_slices(array: pa.Array) -> list[slice | None]:
    """Where each list lies in `array.flatten()`, or None for a missing list."""
    ends = ragged_lengths(array).cumsum().tolist()
    rows = zip([0, *ends], ends, array.is_valid().to_pylist(), strict=False)
    return [slice(start, stop) if valid else None for start, stop, valid in rows]


def longest(columns: list[pa.Array | pa.ChunkedArray]) -> Indices:
    """Each row's size: that of its longest list, or with no ragged column, its widest."""
    ragged = [column for column in columns if is_ragged(column.type)] or columns
    lengths = [found for column in ragged if (found := list_lengths(column)) is not None]
    if not lengths:
        raise no_sizes()
    return np.asarray(np.maximum.reduce(lengths))


def no_sizes() -> ArgumentError:
    return ArgumentError(
        "This dataset has no sizes: it needs a list column, or its own `sizes`. If a function "
        "makes the lists, {cache} its result first.",
        cache=Verb("cache"),
    )


def checked_sizes(given: Leaf, rows: int) -> Indices:
    sizes = np.asarray(as_column(given).values)
    if sizes.shape != (rows,) or sizes.dtype.kind not in "iuf" or not (sizes >= 0).all():
        raise ArgumentError(f"`sizes` must give a count for each of the {rows} rows.")
    return sizes.astype(np.int64, copy=False)
