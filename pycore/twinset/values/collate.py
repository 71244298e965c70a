"""Items into a batch, and a batch into items."""

from __future__ import annotations

import datetime
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import DataError, Field, Row
from twinset.values import exact
from twinset.values.arrow import from_arrow, is_number, is_ragged, is_text
from twinset.values.column import Column, as_column, is_array, is_tensor, row_count
from twinset.values.tree import Path, branches, rebuild, unzip

_NUMBER = (bool, int, float, complex, np.number, np.bool_, np.datetime64, np.timedelta64)


def collate(items: Sequence[Any], index: Indices, path: Path = (), ragged: bool = False) -> Any:
    """Stack items field by field. `index` has their rows, for messages.

    With `ragged`, a field whose rows are sequences of numbers stays a list of arrays.
    """
    if not items:
        return []
    first = items[0]
    if ragged and (sequences := _as_sequences(items, index, path)):
        return sequences
    if isinstance(first, list):
        return _collate_lists(items, index, path)
    if branches(first) is None:
        return _stack(items, index, path)
    named = isinstance(first, Mapping)
    for position, item in enumerate(items):
        if named:
            same = isinstance(item, dict | Mapping) and item.keys() == first.keys()
        else:
            same = isinstance(item, tuple | list) and len(item) == len(first)
        if not same:
            raise _unequal(path, index, (0, position), _layout(first), _layout(item))
    keys = first.keys() if named else range(len(first))
    return rebuild(
        first, [collate([i[key] for i in items], index, (*path, key), ragged) for key in keys]
    )


def _as_sequences(items: Sequence[Any], index: Indices, path: Path) -> list[Any] | None:
    cells, scalars = [], 0
    for position, item in enumerate(items):
        if isinstance(item, list) and all(isinstance(value, _NUMBER) for value in item):
            rows = index[position : position + 1].repeat(len(item))
            item = collate(item, rows, path) if item else np.empty(0, np.int64)
        elif isinstance(item, Column) and not np.ndim(item.values):
            # A language without scalars gives one for a row of one token.
            item, scalars = item[None], scalars + 1
        elif not is_array(item) or not np.ndim(as_column(item).values):
            return None
        cells.append(item)
    return cells if scalars < len(items) else None


def _collate_lists(items: Sequence[Any], index: Indices, path: Path) -> Any:
    """A list of numbers is a vector, a list of text stays as it is, any other holds fields."""
    if not all(isinstance(item, list) for item in items):
        return list(items)
    values = [value for item in items for value in item]
    types = set(map(type, values))
    numbers = all(issubclass(t, (*_NUMBER, type(None))) for t in types)
    if str in types and types <= {str, type(None)}:
        return [list(item) for item in items]
    if not numbers and types != {list}:
        return collate([tuple(item) for item in items], index, path)
    width = len(items[0])
    for position, item in enumerate(items):
        if len(item) != width:
            shapes = f"shape {(width,)}", f"shape {(len(item),)}"
            raise _unequal(path, index, (0, position), *shapes)
    flat = collate(values, np.repeat(index, width), path) if width else np.empty(0)
    if not isinstance(flat, np.ndarray | Column):
        return list(items)
    column = as_column(flat)
    shape = (len(items), width, *column.values.shape[1:])
    if column.missing is None:
        return column.values.reshape(shape)
    return Column(column.values.reshape(shape), column.missing.reshape(shape))


def _stack(values: Sequence[Any], index: Indices, path: Path) -> Any:
    types = set(map(type, values))
    if type(None) in types and len(types) > 1:
        return _stack_with_gaps(values, index, path)
    if Column in types or np.ma.MaskedArray in types:
        return _stack_columns([as_column(value) for value in values], index, path)
    if all(issubclass(t, datetime.date | datetime.timedelta) for t in types) and len(types) == 1:
        return pa.array(values)
    first = values[0]
    if len(types) == 1 and is_tensor(first):
        _check_shapes(values, index, path)
        if len({value.dtype for value in values}) == 1:
            return sys.modules["torch"].stack(list(values))
    elif types == {int}:
        return _integers(values, index, path)
    elif len(types) == 1 and isinstance(first, _NUMBER):
        return np.array(values)
    if not all(isinstance(value, (*_NUMBER, np.ndarray)) or is_tensor(value) for value in values):
        if any(is_array(value) or branches(value) is not None for value in values):
            layouts = [_layout(value) for value in values]
            other = next((i for i, layout in enumerate(layouts) if layout != layouts[0]), 0)
            if other:
                raise _unequal(path, index, (0, other), layouts[0], layouts[other])
        return list(values)
    arrays = [np.asarray(as_column(value).values) for value in values]
    _check_shapes(arrays, index, path)
    dtypes = {array.dtype for array in arrays}
    if len(dtypes) > 1 and all(dtype.kind in "biuf" for dtype in dtypes):
        common = np.result_type(*dtypes)
        arrays = [exact.cast(a, common, path, index[i : i + 1]) for i, a in enumerate(arrays)]
    return np.array(arrays)


def _integers(values: Sequence[int], index: Indices, path: Path) -> Any:
    try:
        return np.array(values, np.int64)
    except OverflowError:
        position = next(i for i, value in enumerate(values) if not -(2**63) <= value < 2**63)
        raise DataError(
            "{field} holds {value} in row {row}, which int64 cannot hold.",
            field=Field(path),
            value=values[position],
            row=Row(index[position]),
        ) from None


def _stack_with_gaps(values: Sequence[Any], index: Indices, path: Path) -> Any:
    gaps = np.array([value is None for value in values])
    model = values[int(gaps.argmin())]
    if isinstance(model, datetime.date | datetime.timedelta):
        return pa.array(values)
    stacked = _stack([model if value is None else value for value in values], index, path)
    if isinstance(stacked, list):
        return list(values)
    column = as_column(stacked)
    missing = column.mask()
    missing[gaps] = True
    return Column(column.values, missing, column.kind)


def _stack_columns(columns: list[Column], index: Indices, path: Path) -> Any:
    kind = columns[0].kind
    for position, column in enumerate(columns):
        if column.kind is not kind and column.kind.levels != kind.levels:
            both = (f"the levels {list(k.levels or ())}" for k in (kind, column.kind))
            raise _unequal(path, index, (0, position), *both)
    values = _stack([column.values for column in columns], index, path)
    if not isinstance(values, np.ndarray) or all(column.missing is None for column in columns):
        return Column(values, None, kind)
    shape = values.shape[1:]
    masks = [np.zeros(shape, bool) if c.missing is None else c.missing for c in columns]
    return Column(values, np.array(masks), kind)


def _check_shapes(arrays: Sequence[Any], index: Indices, path: Path) -> None:
    shape = arrays[0].shape
    for position, array in enumerate(arrays):
        if array.shape != shape:
            shapes = f"shape {tuple(shape)}", f"shape {tuple(array.shape)}"
            raise _unequal(path, index, (0, position), *shapes)


def _layout(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"the fields {list(value)}"
    if isinstance(value, tuple):
        return f"{len(value)} unnamed fields"
    return f"type {type(value).__name__}"


def _unequal(path: Path, index: Indices, positions: tuple[int, int], a: str, b: str) -> DataError:
    return DataError(
        "Cannot batch {field}: it has {a} in row {first} and {b} in row {second}.",
        field=Field(path),
        a=a,
        b=b,
        first=Row(index[positions[0]]),
        second=Row(index[positions[1]]),
    )


def check_rows(leaf: Any, n: int, path: Path) -> None:
    count = row_count(leaf)
    if count != n:
        raise DataError(
            "{field} has {has}, but the batch has {n} rows.",
            field=Field(path),
            has="no batch dimension" if count is None else f"{count} rows",
            n=n,
        )


def uncollate(batch: Any, n: int) -> list[Any]:
    """The `n` items of a batch. Their arrays are views of the batch's."""

    def cells(leaf: Any, path: Path) -> list[Any]:
        check_rows(leaf, n, path)
        values = leaf.values if isinstance(leaf, Column) else leaf
        if isinstance(values, pa.Array):
            parts = arrow_cells(values)
            kind = as_column(leaf).kind
            marked = isinstance(leaf, Column)
            return [
                Column(p, None, kind) if marked and isinstance(p, np.ndarray) else p for p in parts
            ]
        return [leaf[row] for row in range(n)] if isinstance(leaf, Column) else list(leaf)

    return list(unzip(cells, batch, n))


def arrow_cells(array: pa.Array) -> list[Any]:
    """One Python value for each row. A list of numbers, or of equally long lists, is an array."""
    inner = array.type
    if is_text(inner):
        # Several times faster than `to_pylist`.
        return list(array.to_numpy(zero_copy_only=False).tolist())
    while is_ragged(inner) or pa.types.is_fixed_size_list(inner):
        inner = inner.value_type
    cells: list[Any]
    if not (is_ragged(array.type) and is_number(inner)):
        cells = array.to_pylist()
        return cells
    flat = as_column(from_arrow(array.flatten()))
    if flat.missing is not None:
        cells = array.to_pylist()
        return cells
    parts = arrow_cells(flat.values) if isinstance(flat.values, pa.Array) else flat.values
    ends = np.cumsum(np.asarray(array.value_lengths().fill_null(0))).tolist()
    spans = zip([0, *ends], ends, array.is_valid().to_pylist(), strict=False)
    return [_as_block(parts[start:stop]) if valid else None for start, stop, valid in spans]


def _as_block(parts: Any) -> Any:
    even = isinstance(parts, np.ndarray) or (
        all(isinstance(part, np.ndarray) for part in parts) and len({p.shape for p in parts}) == 1
    )
    return np.array(parts) if even else parts
