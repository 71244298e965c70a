"""A column as labels: text, categories, or numbers that name things."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import DataError, Field
from twinset.values.arrow import is_text
from twinset.values.column import Column, describe
from twinset.values.numbers import gaps_in
from twinset.values.tree import Path

#: None is the level that R's `addNA()` makes.
Label = str | int | float | bool | None


class Labelled(NamedTuple):
    labels: Sequence[Label]
    #: Each value's position among the labels, or -1 where it is missing.
    positions: Indices


def holds_labels(column: Column) -> bool:
    """Whether it holds text or categories."""
    values = column.values
    if isinstance(values, list):
        return all(isinstance(value, str | None) for value in values)
    if isinstance(values, pa.Array):
        return is_text(values.type)
    if column.kind.levels is not None:
        # Levels have one type, apart from None. JSON cannot hold some, such as dates.
        return all(isinstance(level, Label) for level in column.kind.levels[:2])
    return values.dtype.kind in "UT"


def labels_of(column: Column, path: Path) -> Labelled:
    """The distinct labels that a column has, and which of them each value is."""
    values, levels = column.values, column.kind.levels
    if levels is not None and holds_labels(column):
        used = labels_of(Column(values, column.missing), path)
        return Labelled([levels[code] for code in cast(list[int], used.labels)], used.positions)
    numbers = isinstance(values, np.ndarray) and values.dtype.kind in "biuf"
    untyped = isinstance(values, pa.Array) and values.type == pa.null()
    if column.kind.codes or not (numbers or untyped or holds_labels(column)):
        raise _not_labels(column, path)
    shape = values.shape if isinstance(values, np.ndarray) else len(values)
    if isinstance(values, np.ndarray):
        # Adding zero turns -0.0 into 0.0.
        flat = (values.astype(np.float64) + 0.0 if values.dtype.kind == "f" else values).ravel()
        values = pa.array(flat, mask=gaps_in(column).ravel())
    elif isinstance(values, list) or untyped:
        values = pa.array(values if isinstance(values, list) else [None] * len(values), pa.string())
    encoded = values.dictionary_encode()
    positions = np.asarray(encoded.indices.fill_null(-1), np.int64)
    return Labelled(encoded.dictionary.to_pylist(), positions.reshape(shape))


def _not_labels(column: Column, path: Path) -> DataError:
    return DataError(
        "{field} is {type}, but labels are text, categories or plain numbers.",
        field=Field(path),
        type=describe(column),
    )


def as_name(label: Label) -> str:
    """A label as part of a column's name, alike whichever language it came from."""
    if isinstance(label, bool | float):
        return str(label).upper() if isinstance(label, bool) else str(label).removesuffix(".0")
    return "NA" if label is None else str(label)
