"""A column as the numbers that arithmetic needs, and its gaps."""

from __future__ import annotations

import decimal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.errors import DataError, Field
from twinset.values import exact
from twinset.values.arrow import from_arrow
from twinset.values.column import Column, Leaf, as_column
from twinset.values.tree import Path

#: Any decimal of up to this many digits can be told from its float64.
_FLOAT_DIGITS = 15


def gaps_in(column: Column) -> NDArray[np.bool_]:
    """Where a column is missing or NaN."""
    values = column.values
    if isinstance(values, pa.Array):
        return np.asarray(values.is_null())
    if isinstance(values, list):
        return np.array([value is None for value in values], bool)
    if values.dtype.kind in "fcmM":
        nan: NDArray[np.bool_] = np.isnan(values)
        return nan if column.missing is None else nan | column.missing
    return column.mask()


def is_decimal(column: Column) -> bool:
    return isinstance(column.values, pa.Array) and pa.types.is_decimal(column.values.type)


def holds_numbers(column: Column) -> bool:
    """Whether it holds quantities or logical values. Codes are neither."""
    values = column.values
    plain = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    return (plain and not column.kind.codes) or is_decimal(column)


def is_logical(column: Column) -> bool:
    return isinstance(column.values, np.ndarray) and column.values.dtype == bool


def as_numbers(leaf: Leaf, path: Path, index: Indices | None) -> Column:
    """A leaf as a `Column`, with decimals as the floats that print as they do."""
    column = as_column(leaf)
    if not is_decimal(column):
        return column
    # Arrow's direct cast does not always give the nearest float.
    floats = as_column(from_arrow(column.values.cast(pa.string()).cast(pa.float64())))
    if column.values.type.precision > _FLOAT_DIGITS:
        pairs = zip(column.values.to_pylist(), floats.values.tolist(), strict=True)
        changed = np.array([a is not None and a != decimal.Decimal(repr(b)) for a, b in pairs])
        if changed.any():
            raise DataError(
                "{field} holds {value} in row {row}, which has too many digits for a float64. "
                "Round the column, or store it as text.",
                field=Field(path),
                value=column.values[int(changed.argmax())].as_py(),
                row=exact.first_row(changed, index),
            )
    return Column(np.array(floats.values), floats.missing)
