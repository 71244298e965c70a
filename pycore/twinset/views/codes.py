"""Marks a field as codes, which each language counts in its own base."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices, as_field
from twinset.errors import ArgumentError, DataError, Field, shown
from twinset.graph.node import FieldKey
from twinset.graph.stage import Stage, Unchanged
from twinset.values import exact
from twinset.values.arrow import from_arrow, is_ragged, to_arrow
from twinset.values.column import Column, Kind, Leaf, as_column, describe, replace_missing
from twinset.values.rows import Columns, Rows
from twinset.values.sizes import ragged_lengths
from twinset.values.tree import Path, checked_key, map_leaves


class AsIndex(Stage):
    label = "as_index"

    def __init__(self, field: FieldKey, base: int) -> None:
        if isinstance(base, bool) or np.ndim(base) or base not in (0, 1):
            raise ArgumentError(f"`base` must be 0 or 1, not {shown(base)}.")
        self.field = as_field(field)
        self.base = base

    def arguments(self) -> Mapping[str, object]:
        return {"field": self.field, "base": int(self.base)}

    def narrowed(self, fields: Sequence[FieldKey]) -> Stage | None:
        if not isinstance(self.field, str):
            return None
        return self if self.field in fields else Unchanged(self)

    def __call__(self, rows: Rows) -> Rows:
        batch = rows.batch()
        key = checked_key(batch, self.field)

        def mark(leaf: Leaf, path: Path) -> Leaf:
            return self._codes(leaf, path, rows.index) if path[0] == key else leaf

        return Columns(map_leaves(mark, batch), rows.index)

    def _codes(self, leaf: Leaf, path: Path, index: Indices) -> Column:
        column = as_column(to_arrow(leaf, "", path)[1] if isinstance(leaf, list) else leaf)
        values = column.values
        if column.kind.codes:
            return column
        if isinstance(values, pa.Array) and is_ragged(values.type):
            lengths = ragged_lengths(values)
            flat = self._codes(from_arrow(values.flatten()), path, np.repeat(index, lengths))
            offsets = np.concatenate([[0], np.cumsum(lengths)])
            numbers = pa.array(flat.values, mask=flat.missing)
            lists = pa.LargeListArray.from_arrays(offsets, numbers, mask=values.is_null())
            return Column(lists, None, Kind(codes=True))
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "iuf":
            raise DataError(
                "{field} is {type}, but codes are whole numbers.",
                field=Field(path),
                type=describe(leaf),
            )
        values = replace_missing(values, column.missing, values.dtype.type(self.base))
        codes = exact.cast(values, np.int64, path, index)
        if (below := codes < self.base).any():
            raise DataError(
                "{field} holds {value} in row {row}, but its codes start at {base}.",
                field=Field(path),
                value=codes[below][0],
                row=exact.first_row(below, index),
                base=self.base,
            )
        return Column(codes - self.base, column.missing, Kind(codes=True))
