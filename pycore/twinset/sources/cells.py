"""One value of an Arrow column, as an item shows it, without making a batch of one row first."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from twinset.values.arrow import from_arrow, is_number, is_ragged, is_text, kind_of
from twinset.values.categories import labelled
from twinset.values.column import PLAIN, TORCH, as_column

Presenter = Callable[[pa.Scalar], object]


def presenter(field: pa.Field, model: pa.Array) -> Presenter | None:
    """For a column with the type and the levels of `model`. None if only a batch will do."""
    kind, arrow_type = kind_of(field), field.type
    if kind == TORCH:
        return None
    if pa.types.is_dictionary(arrow_type):
        levels = tuple(model.dictionary.to_pylist())
        return None if None in levels else functools.partial(_category, levels)
    if kind.codes:
        return None
    if is_text(arrow_type) or pa.types.is_temporal(arrow_type):
        return lambda cell: cell.as_py()
    if is_ragged(arrow_type) and kind == PLAIN and is_number(arrow_type.value_type):
        return _numbers
    if not is_number(arrow_type):
        return None
    scalar = as_column(from_arrow(pa.array([], arrow_type))).values.dtype.type
    gap = scalar("nan") if pa.types.is_floating(arrow_type) else None
    return lambda cell: gap if (value := cell.as_py()) is None else scalar(value)


def _category(levels: tuple[object, ...], cell: pa.Scalar) -> object:
    return labelled(np.int64(cell.index.as_py()), levels) if cell.is_valid else None


def _numbers(cell: pa.Scalar) -> object:
    values = cell.values
    if values is None or values.null_count:
        return cell.as_py()
    return values.to_numpy(zero_copy_only=False, writable=True)
