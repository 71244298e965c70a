"""The sizes of rows that have been read, for a stream, which cannot say them beforehand."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import DataError
from twinset.values.arrow import is_ragged
from twinset.values.column import Leaf, as_column, is_array
from twinset.values.padding import varying_axis
from twinset.values.rows import Rows, batch_or_ragged
from twinset.values.sizes import list_lengths
from twinset.values.tree import Path, leaves


def measure(rows: Rows, ragged: set[Path]) -> Indices:
    """Each row's size: that of its longest list, or with no ragged field, its widest.

    `ragged` has the fields that varied in earlier rows, and gains those that vary in these.
    """
    found: dict[Path, Indices] = {}
    for path, leaf in leaves(batch_or_ragged(rows)):
        if isinstance(leaf, list):
            if any(isinstance(cell, list) or is_array(cell) for cell in leaf):
                found[path] = _lengths(leaf, path)
                ragged.add(path)
        elif is_array(leaf):
            column = as_column(leaf)
            values = column.values
            if isinstance(values, pa.Array):
                if (lengths := list_lengths(values)) is not None:
                    found[path] = lengths
                    ragged.update([path] * is_ragged(values.type))
            elif values.ndim > 1 or (column.kind.untyped and path in ragged):
                # R has no scalars, so rows of one token each look like numbers.
                found[path] = np.full(len(rows), (*values.shape, 1)[1])
    if not found:
        raise DataError("`max_tokens` needs rows with a list of tokens, and these have none.")
    counted = ragged.intersection(found) or found
    return np.asarray(np.maximum.reduce([found[path] for path in counted]))


def _lengths(cells: list[Leaf], path: Path) -> Indices:
    axis = varying_axis(cells, path) or 0

    def length(cell: Leaf) -> int:
        if not is_array(cell):
            return len(cell) if isinstance(cell, list) else 0
        values = as_column(cell).values
        shape = (len(values),) if isinstance(values, pa.Array) else values.shape
        return int(shape[min(axis, len(shape) - 1)]) if shape else 1

    return np.fromiter(map(length, cells), np.int64, len(cells))
