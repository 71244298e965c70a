"""Dropping and filling missing values. NaN counts as missing here, as it does in R and pandas."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.errors import ArgumentError, DataError, Field
from twinset.graph.node import FieldKey
from twinset.graph.stage import Stage
from twinset.values import exact
from twinset.values.arrow import is_text
from twinset.values.column import Column, Leaf, as_column, as_leaf
from twinset.values.digest import portable_checksum
from twinset.values.rows import Columns, Rows
from twinset.values.tree import Path, field_of, key_of, leaves, map_leaves


def _gaps(column: Column) -> NDArray[np.bool_]:
    values = column.values
    if isinstance(values, pa.Array):
        return np.asarray(values.is_null())
    if isinstance(values, list):
        return np.array([value is None for value in values], bool)
    if values.dtype.kind in "fcmM":
        return np.asarray(column.mask() | np.isnan(values))
    return column.mask()


def complete_rows(rows: Rows, fields: Sequence[FieldKey]) -> NDArray[np.bool_]:
    """Which rows have no gap in `fields`, or with none given, in any field."""
    batch = rows.batch()
    complete = np.ones(len(rows), bool)
    for _, leaf in leaves(tuple(field_of(batch, key) for key in fields) or batch):
        gaps = _gaps(as_column(leaf))
        complete &= ~gaps.any(axis=tuple(range(1, gaps.ndim)))
    return complete


class FillMissing(Stage):
    """A number fills all numeric fields, and a text all text fields. A mapping fills by field."""

    label = "fill_missing"

    def __init__(self, value: Any) -> None:
        for fill in value.values() if isinstance(value, Mapping) else [value]:
            if fill is None or np.ndim(fill):
                raise ArgumentError(f"A fill value must be one value, not {fill!r}.")
        self.value = value

    def arguments(self) -> Mapping[str, object]:
        named = isinstance(self.value, Mapping)
        fills = sorted(self.value.items(), key=lambda pair: str(pair[0])) if named else [self.value]
        return {"value": portable_checksum(fills)}

    def narrowed(self, fields: Sequence[FieldKey]) -> Stage | None:
        if not isinstance(self.value, Mapping):
            return self
        if not all(isinstance(key, str) for key in [*fields, *self.value]):
            return None
        narrow = copy.copy(self)
        narrow.value = {key: fill for key, fill in self.value.items() if key in fields}
        return narrow

    def __call__(self, rows: Rows) -> Rows:
        batch = rows.batch()
        named = isinstance(self.value, Mapping)
        for key in self.value if named else ():
            field_of(batch, key)
        fills = {key_of(batch, key): fill for key, fill in self.value.items()} if named else {}

        def fill(leaf: Leaf, path: Path) -> Leaf:
            value = fills.get(path[0] if path else None) if named else self.value
            column = as_column(leaf)
            if value is None or not (named or _suits(column, value)):
                return leaf
            gaps = _gaps(column)
            return _filled(column, gaps, value, path) if named or gaps.any() else leaf

        return Columns(map_leaves(fill, batch), rows.index)


def _suits(column: Column, value: object) -> bool:
    values = column.values
    if column.kind.levels is not None:
        return value in column.kind.levels
    if isinstance(values, np.ndarray):
        return values.dtype.kind in "biuf" and isinstance(value, int | float | np.number)
    if isinstance(values, list) or is_text(values.type):
        return isinstance(value, str)
    return bool(pa.scalar(value).type.id == values.type.id)


def _filled(column: Column, gaps: NDArray[np.bool_], value: object, path: Path) -> Leaf:
    values, kind = column.values, column.kind
    try:
        if isinstance(values, list):
            return [value if cell is None else cell for cell in values]
        if isinstance(values, pa.Array):
            filled = values.fill_null(pa.scalar(value, values.type))
        else:
            number = np.array(value if kind.levels is None else kind.levels.index(value))
            if number.dtype.kind not in "biuf":
                raise TypeError
            filled = np.where(gaps, exact.cast(number, values.dtype, path, None), values)
    except (ValueError, TypeError):
        holds = getattr(values, "dtype", None) or values.type
        raise DataError(
            "Cannot fill {field} with {value!r}: it holds {holds}.",
            field=Field(path),
            value=value,
            holds=holds if kind.levels is None else f"the levels {list(kind.levels)}",
        ) from None
    return as_leaf(filled, None, kind)
