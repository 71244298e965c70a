"""Which rows belong together, by the values of fields or by labels that a user gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices, as_field
from twinset.errors import ArgumentError, DataError, Field, shown
from twinset.graph.indexed import Indexed
from twinset.graph.node import FieldKey
from twinset.sources.arrays import as_array
from twinset.values.arrow import from_arrow, to_arrow
from twinset.values.column import Leaf, as_column, describe
from twinset.values.numbers import gaps_in
from twinset.values.pandas_arrays import from_pandas
from twinset.values.rows import owned
from twinset.values.tree import Path, Tree, field_of, leaves
from twinset.views.look import collect, field_names

#: A field, several fields, or a label for each row.
Grouping = FieldKey | Sequence[Any] | None


def group_numbers(node: Indexed, by: Any, argument: str) -> Indices | None:
    """A number for each row, from 0 in order of appearance. Missing values form one group."""
    if by is None:
        return None
    fields = _as_fields(node, by, argument)
    if fields and not len(node):
        return np.empty(0, np.int64)
    if fields:
        batch = collect(node, fields).batch()
        columns = [pair for key in fields for pair in leaves(field_of(batch, key), (key,))]
    else:
        columns = list(leaves(_given(by, len(node), argument), (argument,)))
    numbers, *others = [each for path, leaf in columns for each in _numbered(leaf, path)]
    for other in others:
        numbers = _by_appearance(pa.array(numbers * (other.max(initial=0) + 1) + other))
    return numbers


def _as_fields(node: Indexed, by: Any, argument: str) -> Sequence[FieldKey]:
    if isinstance(by, str | int | np.integer):
        return [as_field(by)]
    texts = isinstance(by, list | tuple) and by and all(isinstance(x, str) for x in by)
    if not texts or len(set(by)) < len(by):
        return ()
    known = set(field_names(node))
    unknown = [name for name in by if name not in known]
    if unknown and len(by) != len(node):
        raise ArgumentError(
            "`{argument}` must name fields, or have a label for each of the {n} rows. It has {m} "
            "values, and there is no field {name}.",
            argument=argument,
            n=len(node),
            m=len(by),
            name=shown(unknown[0]),
        )
    return () if unknown else by


def _given(labels: Any, rows: int, argument: str) -> Tree:
    if not hasattr(labels, "__len__"):
        raise ArgumentError(
            f"`{argument}` must name fields, or have a label for each row. It is {shown(labels)}."
        )
    if len(labels) != rows:
        raise ArgumentError(
            f"`{argument}` has {len(labels)} labels, but the dataset has {rows} rows."
        )
    labels = from_pandas(labels, (argument,))
    if isinstance(labels, pa.Array) or hasattr(labels, "__arrow_c_stream__"):
        return owned(labels, ())
    return as_array(list(labels) if isinstance(labels, tuple) else labels, (argument,))


def _numbered(leaf: Leaf, path: Path) -> list[Indices]:
    """Each column of a leaf as numbers that are equal where its values are."""
    column = as_column(leaf)
    values = column.values
    try:
        if isinstance(values, np.ndarray):
            # Adding zero turns -0.0 into 0.0.
            values = values.astype(np.float64) + 0.0 if values.dtype.kind == "f" else values
            shape = (len(values), math.prod(values.shape[1:]))
            values, gaps = values.reshape(shape), gaps_in(column).reshape(shape)
            arrays = [pa.array(x, mask=mask) for x, mask in zip(values.T, gaps.T, strict=True)]
        else:
            arrays = [to_arrow(column, "", path)[1]]
        if pa.types.is_fixed_size_list(arrays[0].type):
            flat = _numbered(from_arrow(arrays[0].flatten()), path)[0]
            return _numbered(flat.reshape(len(column), -1), path)
        return list(map(_by_appearance, arrays))
    except (pa.ArrowException, TypeError):
        raise DataError(
            "{field} is {type}, which cannot label rows.", field=Field(path), type=describe(column)
        ) from None


def _by_appearance(values: pa.Array) -> Indices:
    """This order depends on no language's base or locale."""
    if values.type == pa.null():
        return np.zeros(len(values), np.int64)
    return np.asarray(values.dictionary_encode("encode").indices, np.int64)
