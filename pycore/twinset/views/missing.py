"""Dropping and filling missing values. NaN counts as missing here, as it does in R and pandas."""

from __future__ import annotations

import copy
import datetime
import decimal
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.errors import ArgumentError, DataError, Field, shown
from twinset.graph.node import FieldKey
from twinset.graph.stage import Stage
from twinset.values import exact
from twinset.values.arrow import from_arrow, innermost, is_number, is_text, to_arrow
from twinset.values.column import Column, Leaf, as_column, as_leaf, describe, duplicate
from twinset.values.digest import portable_checksum
from twinset.values.labels import Label
from twinset.values.numbers import as_numbers, gaps_in, holds_numbers, is_decimal, is_logical
from twinset.values.rows import Columns, Rows
from twinset.values.statistics import (
    ByPosition,
    Entry,
    checked_statistics,
    levels_in,
    numbers_in,
    shaped_like,
    undefined_mean,
)
from twinset.values.tree import Path, checked_key, field_of, leaves, map_leaves, name_of

_SCALARS = (str, bytes, numbers.Real, decimal.Decimal, np.bool_)
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def complete_rows(rows: Rows, fields: Sequence[FieldKey]) -> NDArray[np.bool_]:
    """Which rows have no gap in `fields`, or with none given, in any field."""
    batch = rows.batch()
    complete = np.ones(len(rows), bool)
    for _, leaf in leaves(tuple(field_of(batch, key) for key in fields) or batch):
        complete &= ~_rows_with_gaps(as_column(leaf))
    return complete


def _rows_with_gaps(column: Column) -> NDArray[np.bool_]:
    gaps = gaps_in(column)
    if _has_steps(column):
        steps = _rows_with_gaps(as_column(from_arrow(column.values.flatten())))
        return steps.reshape(len(column), column.values.type.list_size).any(axis=1)
    return np.asarray(gaps.any(axis=tuple(range(1, gaps.ndim))))


def _has_steps(column: Column) -> bool:
    """Whether it holds windows of text or of times, which are lists of one size."""
    values = column.values
    listed = isinstance(values, pa.Array) and pa.types.is_fixed_size_list(values.type)
    return listed and not values.null_count


def _as_fill(value: Any) -> object:
    if getattr(value, "ndim", None) == 0 and not isinstance(value, np.generic):
        value = np.asarray(value)[()]
    if isinstance(value, complex | np.complexfloating):
        raise ArgumentError("A fill value cannot be a complex number.")
    if not isinstance(value, _SCALARS + _TIMES):
        raise ArgumentError(f"A fill value must be one value, not {shown(value)}.")
    return value


class FillMissing(Stage):
    """A number fills all numeric fields, and a text all text fields. A mapping fills by field.

    Fields that `value` leaves get their typical value in `statistics`, if they have one.
    """

    label = "fill_missing"

    def __init__(self, value: Any, statistics: object) -> None:
        fills = value.values() if isinstance(value, Mapping) else [value]
        if statistics is None and fills and all(isinstance(fill, Mapping) for fill in fills):
            value, statistics = None, value
        if isinstance(value, Mapping):
            value = {key: _as_fill(fill) for key, fill in value.items()}
        elif value is not None or statistics is None:
            value = _as_fill(value)
        self.value = value
        entries = {} if statistics is None else checked_statistics(statistics)
        typical = {name: _typical(entry, name) for name, entry in entries.items()}
        self.typical = {name: fill for name, fill in typical.items() if fill is not None}

    def arguments(self) -> Mapping[str, object]:
        named = isinstance(self.value, Mapping)
        fills = sorted(self.value.items(), key=lambda pair: str(pair[0])) if named else [self.value]
        return {"value": portable_checksum(fills + sorted(self.typical.items()))}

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
        fills = {checked_key(batch, key): fill for key, fill in self.value.items()} if named else {}

        def fill(leaf: Leaf, path: Path) -> Leaf:
            value = fills.get(path[0] if path else None) if named else self.value
            column = as_column(leaf)
            if _has_steps(column) and not is_number(innermost(column.values.type)):
                steps = to_arrow(fill(column.values.flatten(), path), "", path)[1]
                return pa.FixedSizeListArray.from_arrays(steps, column.values.type.list_size)
            # R's bare NA is logical, whatever the field is in other rows.
            bare = is_logical(column) and column.values.ndim == 1 and column.mask().all()
            if bare and named and value not in (None, 0, 1):
                column = Column(pa.nulls(len(column)))
            if value is not None and (named or _suits(column, value)):
                return _filled(column, value, path) if named or gaps_in(column).any() else leaf
            typical = self.typical.get(name_of(batch, path)) if self.typical else None
            if isinstance(typical, ByPosition):
                return _filled_with_mean(as_numbers(leaf, path, rows.index), typical, path)
            if typical is None:
                return leaf
            return _filled(Column(pa.nulls(len(column))) if bare else column, typical, path)

        return Columns(map_leaves(fill, batch), rows.index)


def _typical(entry: Entry, name: str) -> ByPosition | Label:
    """The mean, or the first of the most frequent levels."""
    if "levels" not in entry:
        return ByPosition.of(entry, "mean", name) if "mean" in entry else None
    levels, frequencies = levels_in(entry, name), numbers_in(entry, "frequencies", name)
    if levels and len(levels) != len(frequencies):
        raise ArgumentError(
            "{field} needs one of its `frequencies` for each level.", field=Field((name,))
        )
    return levels[int(frequencies.argmax())] if levels else None


def _filled_with_mean(column: Column, means: ByPosition, path: Path) -> Leaf:
    """Integers and logical values become floats, whether or not these rows have a gap."""
    if _is_untyped(column):
        column = Column(np.full(len(column), np.nan))
    if not holds_numbers(column):
        raise _cannot_fill(column, "a mean", path)
    values, gaps, mean = column.values, gaps_in(column), shaped_like(column, means, path)
    if (gaps & ~np.isfinite(mean)).any():
        raise undefined_mean(path)
    if values.dtype.kind != "f":
        values = exact.cast(np.where(gaps, 0, values), np.float64, path, None)
    return as_leaf(np.where(gaps, mean.astype(values.dtype), values), None, column.kind)


def _is_untyped(column: Column) -> bool:
    """Whether it has only gaps and no type, as a table of one row may."""
    return isinstance(column.values, pa.Array) and column.values.type == pa.null()


def _suits(column: Column, value: object) -> bool:
    values = column.values
    if column.kind.levels is not None:
        return value in column.kind.levels
    if isinstance(value, numbers.Number | np.bool_) and not isinstance(value, _TIMES):
        return is_decimal(column) or (
            isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
        )
    if isinstance(values, np.ndarray):
        return False
    if isinstance(values, list) or is_text(values.type):
        return isinstance(value, str)
    return bool(pa.scalar(value).type.id == values.type.id)


def _filled(column: Column, value: object, path: Path) -> Leaf:
    values, kind = column.values, column.kind
    try:
        if isinstance(values, list):
            return [value if cell is None else cell for cell in values]
        if _is_untyped(column):
            return duplicate(from_arrow(pa.repeat(value, len(values))))
        if isinstance(values, pa.Array):
            return as_leaf(values.fill_null(_as_scalar(value, values.type)), None, kind)
        if kind.levels is not None and value not in kind.levels:
            # Arrow refuses a level of another type than the others.
            levels = tuple(pa.array([*kind.levels, value]).to_pylist())
            kind, values = replace(kind, levels=levels), values.astype(np.int32)
        if isinstance(value, decimal.Decimal) and kind.levels is None:
            value = int(value) if value == int(value) else float(value)
        number = np.array(value if kind.levels is None else kind.levels.index(value))
        if number.dtype.kind not in "biuf":
            raise TypeError
        filled = np.where(gaps_in(column), exact.cast(number, values.dtype, path, None), values)
    except (ValueError, TypeError, OverflowError):
        raise _cannot_fill(column, shown(value), path) from None
    return as_leaf(filled, None, kind)


def _as_scalar(value: object, kind: pa.DataType) -> pa.Scalar:
    """Arrow would take a number for a count of days or microseconds, and cut a time of day."""
    if pa.types.is_temporal(kind) and not isinstance(value, _TIMES):
        raise TypeError
    if pa.types.is_date(kind) and isinstance(value, datetime.datetime):
        if value.time() != datetime.time():
            raise ValueError
    elif pa.types.is_decimal(kind) and isinstance(value, float | np.number):
        value = decimal.Decimal(str(value))
    return pa.scalar(value, kind)


def _cannot_fill(column: Column, value: str, path: Path) -> DataError:
    return DataError(
        "Cannot fill {field} with {value}: it holds {holds}.",
        field=Field(path),
        value=value,
        holds=describe(column),
    )
