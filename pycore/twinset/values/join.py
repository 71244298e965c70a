"""Joins batches end to end."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.errors import DataError, Field, listed
from twinset.values.arrow import from_arrow, innermost, is_text, to_arrow, widest_type
from twinset.values.column import (
    Column,
    Kind,
    Leaf,
    as_column,
    as_leaf,
    describe,
    duplicate,
    is_tensor,
    is_untyped_gap,
)
from twinset.values.layouts import with_long_offsets
from twinset.values.tree import (
    Path,
    StructWithGaps,
    Tree,
    branches,
    fields_like,
    leaves,
    model_branch,
    named_branches,
    rebuild,
)


def join_batches(batches: Sequence[Tree], path: Path = ()) -> Tree:
    """Fields and named columns are matched by name, and come in the order of the first part.

    If one part of a field is an Arrow array, even an empty one, the others are converted to it.
    """
    model = model_branch(batches)
    if model is None:
        return _join_leaves(batches, path)
    rows = []
    for batch in batches:
        children = None if isinstance(batch, list) else fields_like(model, batch)
        if children is None:
            a, b = (list(named_branches(node) or ()) for node in (model, batch))
            raise DataError(
                f"The parts have different fields: ({listed(a, None)}) and ({listed(b, None)})."
            )
        rows.append(children)
    fields = zip(branches(model) or (), zip(*rows, strict=True), strict=True)
    joined = rebuild(model, [join_batches(parts, (*path, key)) for key, parts in fields])
    if StructWithGaps in map(type, batches) and isinstance(joined, dict) and joined:
        return StructWithGaps(joined.items(), np.concatenate([_gaps(batch) for batch in batches]))
    return joined


def _gaps(struct: Tree) -> NDArray[np.bool_]:
    if isinstance(struct, StructWithGaps):
        return struct.missing
    return np.zeros(next((len(leaf) for _, leaf in leaves(struct)), 0), bool)


def _join_leaves(parts: Sequence[Leaf], path: Path) -> Leaf:
    arrays = [part for part in parts if type(part) is np.ndarray]
    if len(arrays) == len(parts) and len({(a.dtype, a.shape[1:]) for a in arrays}) == 1:
        return np.concatenate(arrays)
    types = {part.type if isinstance(part, pa.Array) else None for part in parts}
    if len(types) == 1 and None not in types:
        return _concatenated(parts)
    columns = [as_column(part) for part in parts]
    typed = [column for column in columns if not _is_blank(column)] or columns
    if all(isinstance(column.values, list) for column in typed):
        lists = (c.values if isinstance(c.values, list) else [None] * len(c) for c in columns)
        return [value for values in lists for value in values]
    if not all(isinstance(column.values, np.ndarray) for column in typed):
        return _join_as_arrow(columns, typed, path)
    model = typed[0]
    for column in typed:
        if not _have_one_type(column, model) and not _are_text(column, model):
            raise _unequal(model, column, path)
    if all(map(is_tensor, parts)):
        return sys.modules["torch"].cat(list(parts))
    columns = [c if c in typed else _missing_like(model, c, path) for c in columns]
    columns, kind = match_columns(columns, path)
    values = np.concatenate([column.values for column in columns])
    masked = any(column.missing is not None for column in columns)
    return as_leaf(values, np.concatenate([c.mask() for c in columns]) if masked else None, kind)


def _concatenated(parts: Sequence[pa.Array]) -> pa.Array:
    """With 64-bit offsets, if text or lists outgrow their own."""
    try:
        return pa.concat_arrays(parts)
    except pa.ArrowInvalid:
        return pa.concat_arrays([part.cast(with_long_offsets(part.type)) for part in parts])


def match_columns(columns: list[Column], path: Path) -> tuple[list[Column], Kind]:
    """The arrays with their named columns in the order of the first, and their common kind."""
    kinds = list(dict.fromkeys(column.kind for column in columns))
    if len(kinds) == 1:
        return columns, kinds[0]
    model = max(kinds, key=lambda k: (bool(k.axis_names()), k.origin is not None, k.codes))
    wanted = model.axis_names()[::-1]
    if len({str(kind.attributes().get("headings")) for kind in kinds} - {"None"}) > 1:
        model = model.with_headings(None) if "headings" in model.attributes() else model

    def reordered(column: Column) -> Column:
        pairs = zip(wanted, column.kind.axis_names()[::-1], strict=False)
        for later_axes, (names, own) in enumerate(pairs):
            if names and own and names != own:
                place = {name: position for position, name in enumerate(own)}
                if place.keys() != set(names) or not len(place) == len(own) == len(names):
                    raise DataError(
                        "{field} has the names {a} in some rows and {b} in others.",
                        field=Field(path),
                        a=f"({listed(names, 50)})",
                        b=f"({listed(own, 50)})",
                    )
                column = column[(..., [place[n] for n in names], *[slice(None)] * later_axes)]
        return column

    return list(map(reordered, columns)), replace(model, untyped=all(k.untyped for k in kinds))


def _have_one_type(a: Column, b: Column) -> bool:
    """A description spells out every level, which is too slow to do for each batch."""
    first, second = ((c.values.dtype, c.values.shape[1:], c.kind) for c in (a, b))
    return first == second or describe(a) == describe(b)


def _are_text(*columns: Column) -> bool:
    return all(column.values.dtype.kind in "UT" and column.values.ndim == 1 for column in columns)


def _is_blank(column: Column) -> bool:
    """Whether a part shows no type, because all of it is missing."""
    values = column.values
    if isinstance(values, list):
        return all(value is None for value in values)
    return values.type == pa.null() if isinstance(values, pa.Array) else is_untyped_gap(column)


def _missing_like(model: Column, blank: Column, path: Path) -> Column:
    shape = (len(blank), *model.values.shape[1:])
    if len(blank) and shape != getattr(blank.values, "shape", (len(blank),)):
        raise _unequal(model, blank, path)
    missing = np.ones(shape, bool) if len(blank) else None
    return Column(np.zeros(shape, model.values.dtype), missing, model.kind)


def _join_as_arrow(columns: list[Column], typed: list[Column], path: Path) -> Leaf:
    def rank(column: Column) -> int:
        """Lowest first: a Python list, Arrow lists of nothing, numpy, any other Arrow array."""
        if isinstance(column.values, pa.Array):
            return 1 if innermost(column.values.type) == pa.null() else 3
        return 0 if isinstance(column.values, list) else 2

    model = max(typed, key=rank)
    arrays = {c: pa.nulls(len(c)) if _is_blank(c) else to_arrow(c, "", path)[1] for c in columns}
    # Arrow parts and columns of scalars fix the type. Lists widen it if there are neither.
    fixed = [
        c for c in typed if rank(c) == 3 or (rank(c) == rank(model) == 2 and c.values.ndim == 1)
    ]
    types = [arrays[column].type for column in fixed or [model, *typed]]
    target = functools.reduce(lambda a, b: widest_type(a, b) or a, types)
    parts = []
    for column in columns:
        differs = column in fixed and describe(column) != describe(model)
        part = None if differs else _cast(arrays[column], target)
        if part is None:
            raise _unequal(model, column, path)
        parts.append(part)
    return duplicate(from_arrow(_concatenated(parts), model.kind))


def _cast(array: pa.Array, target: pa.DataType) -> pa.Array | None:
    """`array` in another type of the same sort, or None if that would change a value."""
    if array.type == target:
        return array
    if array.type == pa.null():
        return pa.nulls(len(array), target)
    a, b = innermost(array.type), innermost(target)
    # Arrow's safe cast rounds floats, and turns text into bytes.
    lossy = (pa.types.is_floating(a) and a != b) or (a != pa.null() and is_text(a) != is_text(b))
    if not lossy and widest_type(array.type, target) is not None:
        with contextlib.suppress(pa.ArrowException):
            return array.cast(target)
    return None


def _unequal(a: Column, b: Column, path: Path) -> DataError:
    return DataError(
        "{field} is {a} in one part and {b} in another. Give the parts the same type.",
        field=Field(path),
        a=describe(a),
        b="missing" if _is_blank(b) else describe(b),
    )
