"""Items into a batch, and a batch into items."""

from __future__ import annotations

import contextlib
import datetime
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.errors import DataError, Field, Row, Verb, listed
from twinset.values import exact
from twinset.values.arrow import from_arrow, innermost, is_number, is_ragged, is_text
from twinset.values.column import (
    Column,
    Leaf,
    as_column,
    is_array,
    is_tensor,
    is_untyped_gap,
    row_count,
)
from twinset.values.join import match_columns
from twinset.values.sizes import row_slices
from twinset.values.strides import Array
from twinset.values.tree import (
    Path,
    Record,
    Tree,
    branches,
    fields_like,
    is_users_dataclass,
    model_branch,
    named_branches,
    rebuild,
    unzip,
)

_UNEQUAL = (
    " To pad the rows that your code returns, give the loader's `pad` a value. After {pack}, the "
    "last row is shorter unless you set its `drop_last`."
)

_T = TypeVar("_T")
_NUMBER = (bool, int, float, complex, np.number, np.bool_, np.datetime64, np.timedelta64)
_TIME = (datetime.date, datetime.timedelta)
_NONE = type(None)
_NUMBER_OR_NONE = (*_NUMBER, _NONE)
_SORTS = {"b": "logical values", "M": "dates or times", "m": "durations"}
_SORTS |= dict.fromkeys("iufc", "numbers") | dict.fromkeys("USTOV", "text or objects")


def collate(items: Sequence[Tree], index: Indices, path: Path = (), ragged: bool = False) -> Tree:
    """Stack items field by field. `index` has their rows, for messages.

    With `ragged`, a field whose rows are sequences of numbers stays a list of arrays and None.
    """
    if not items:
        return []
    first, types = items[0], set(map(type, items))
    if _NONE in types:
        return _collate_with_gaps(items, index, path, ragged)
    if ragged and (sequences := _as_sequences(items, types, index, path)):
        return sequences
    model: Tree = first if len(types) == 1 else model_branch(items)
    keys = branches(model)
    if keys is None and len(types) == 1 and is_users_dataclass(type(first)):
        return collate(list(map(Record.of, items)), index, path, ragged)
    if keys is None:
        lists = isinstance(first, list) and all(issubclass(t, list) for t in types)
        if not lists:
            return _stack(items, types, index, path)
        matrices = _unequal_matrices(items, index, path) if ragged and path else None
        return matrices or _collate_lists(items, index, path)
    alike = len(types) == 1 and len(set(map(len, items))) == 1
    if alike and isinstance(model, tuple):
        fields: Sequence[Sequence[Tree]] = list(zip(*items, strict=True))
    elif alike and all(item.keys() == first.keys() for item in items):
        fields = [[item[key] for item in items] for key in first]
    else:
        rows = [fields_like(model, item) for item in items]
        _check_alike(
            items,
            lambda item: _layout(item if fields_like(model, item) is None else model),
            index,
            path,
        )
        fields = list(zip(*rows, strict=True))
    pairs = zip(keys, fields, strict=True)
    return rebuild(model, [collate(field, index, (*path, key), ragged) for key, field in pairs])


def _collate_with_gaps(items: Sequence[Tree], index: Indices, path: Path, ragged: bool) -> Leaf:
    """None is a missing scalar or object. It never stands for an array or for several fields."""
    gaps = np.array([item is None for item in items])
    known = int(gaps.argmin())
    model = items[known]
    if model is None and (path or ragged):
        return list(items)
    if model is not None:
        filled = [model if item is None else item for item in items]
        leaf = collate(filled, np.where(gaps, index[known], index), path, ragged)
        if isinstance(leaf, pa.Array):
            return leaf.take(pa.array(np.arange(len(gaps)), mask=gaps))
        column = as_column(leaf)
        if getattr(column.values, "ndim", 0) == 1 and (ragged or not is_tensor(leaf)):
            missing = gaps if column.missing is None else gaps | column.missing
            return Column(column.values, missing, column.kind)
        if isinstance(leaf, list) or (ragged and is_array(leaf)):
            return [None if gap else leaf[row] for row, gap in enumerate(gaps)]
    raise missing_row(gaps, index, path)


def missing_row(gaps: NDArray[np.bool_], index: Indices, path: Path) -> DataError:
    return DataError(
        "Cannot batch {field}: it is missing in row {row}, and only a scalar can be.",
        field=Field(path),
        row=exact.first_row(gaps, index),
    )


def _as_sequences(
    items: Sequence[Tree], types: set[type], index: Indices, path: Path
) -> list[Leaf] | None:
    """Each row as an array of its own length, or None if the rows are not sequences of numbers."""
    cells, scalars = [], 0
    for position, item in enumerate(items):
        if isinstance(item, list) and _is_vector(item):
            item = _vector(item, index[position : position + 1].repeat(len(item)), path)
        elif isinstance(item, Column) and not np.ndim(item.values):
            # In R, a row of one token is a scalar.
            item, scalars = item[None], scalars + 1
        elif not is_array(item) or not np.ndim(as_column(item).values):
            return None
        cells.append(item)
    if scalars == len(items):
        return None
    if Column in types and any(type(cell) is Column and cell.kind.origin for cell in cells):
        cells = [as_column(cell) for cell in cells]
        # Names that differ from row to row, as in `vocabulary[words]`, are not column names.
        with contextlib.suppress(DataError):
            cells = match_columns(cells, path)[0]
        cells = match_columns(
            [Column(c.values, c.missing, c.kind.for_sequences(c.values.ndim)) for c in cells], path
        )[0]
    return cells


def _is_vector(value: object) -> bool:
    return isinstance(value, list) and all(
        issubclass(t, _NUMBER_OR_NONE) for t in set(map(type, value))
    )


def _vector(values: list[object], index: Indices, path: Path) -> Leaf:
    if all(value is None for value in values):
        gaps = np.ones(len(values), bool)
        return Column(~gaps, gaps) if values else np.empty(0, np.int64)
    return collate(values, index, path)


def _unequal_matrices(items: Sequence[list[Tree]], index: Indices, path: Path) -> list[Leaf] | None:
    """Each row's lists of numbers as an array, if those differ in shape."""
    shapes = {tuple(len(v) if type(v) is list else None for v in item) for item in items}
    if len(shapes) == 1 or any(None in shape for shape in shapes):
        return None
    blocks = [_collate_lists([item], index[[row]], path) for row, item in enumerate(items)]
    return [block[0] for block in blocks] if all(map(is_array, blocks)) else None


def _collate_lists(items: Sequence[list[Tree]], index: Indices, path: Path) -> Tree:
    """A list of numbers is a vector, and any other holds fields.

    Within an item, a list of text stays as it is, and a list of lists of numbers is a matrix.
    """
    values = [value for item in items for value in item]
    types = set(map(type, values))
    numbers = all(issubclass(t, _NUMBER_OR_NONE) for t in types)
    if path and str in types and types <= {str, _NONE}:
        return [list(item) for item in items]
    if not numbers and (types != {list} or not path):
        return collate([tuple(item) for item in items], index, path)
    width = len(items[0])
    if len(set(map(len, items))) > 1:
        _check_alike(items, lambda item: f"shape ({len(item)})", index, path, _UNEQUAL)
    if types == {_NONE}:
        return list(items)
    flat = collate(values, np.repeat(index, width), path) if width else np.empty(0)
    if not isinstance(flat, np.ndarray | Column):
        return list(items)
    column = as_column(flat)
    shape = (len(items), width, *column.values.shape[1:])
    if column.missing is None:
        return column.values.reshape(shape)
    return Column(column.values.reshape(shape), column.missing.reshape(shape))


def _stack(values: Sequence[Tree], types: set[type], index: Indices, path: Path) -> Leaf:
    first = values[0]
    if Column in types or np.ma.MaskedArray in types:
        return _stack_columns(values, index, path)
    if types == {int}:
        return _integers(values, index, path)
    if len(types) == 1 and isinstance(first, _NUMBER):
        return np.array(values)
    if types == {np.ndarray} or (len(types) == 1 and is_tensor(first)):
        if len({(value.dtype, value.shape) for value in values}) == 1:
            return sys.modules["torch"].stack(values) if is_tensor(first) else np.array(values)
    elif len(types) == 1 and not is_array(first) and not isinstance(first, _TIME):
        return list(values)
    if list in types and any(map(is_array, values)):
        rows = zip(values, index[:, None], strict=True)
        values = [_vector(v, row.repeat(len(v)), path) if _is_vector(v) else v for v, row in rows]
        if list not in set(map(type, values)):
            return collate(values, index, path)
    _check_alike(values, _sort, index, path)
    if any(issubclass(t, _TIME) for t in types):
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
        _check_alike(values, _time_sort, index, path)
        return pa.array(values, from_pandas=True)
    if not all(map(_has_dtype, values)):
        if any(map(is_array, values)):
            _check_alike(values, _layout, index, path)
        return list(values)
    arrays = [np.asarray(as_column(value).values) for value in values]
    advice = _UNEQUAL if len({array.shape[1:] for array in arrays}) == 1 else ""
    _check_alike(arrays, lambda array: f"shape ({listed(array.shape, None)})", index, path, advice)
    if _sort(first) == "numbers" and (common := np.result_type(*arrays)).kind != "c":
        arrays = [exact.cast(a, common, path, index[i : i + 1]) for i, a in enumerate(arrays)]
    return np.array(arrays)


def _integers(values: Sequence[int], index: Indices, path: Path) -> Leaf:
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


def _stack_columns(values: Sequence[Leaf], index: Indices, path: Path) -> Leaf:
    columns = [as_column(value) for value in values]
    masked = any(column.missing is not None for column in columns)
    model = next((c for c in columns if not is_untyped_gap(c)), None) if masked else None
    if model is not None and any(map(is_untyped_gap, columns)):
        pairs = zip(values, columns, strict=True)
        known = [None if is_untyped_gap(c) and not c.values.ndim else v for v, c in pairs]
        if any(value is None for value in known):
            return collate(known, index, path)
        dtype = np.asarray(model.values).dtype
        columns = [
            Column(c.values.astype(dtype), c.missing, model.kind) if is_untyped_gap(c) else c
            for c in columns
        ]
    kind = columns[0].kind
    if any(column.kind is not kind for column in columns):
        if len({(column.kind.codes, column.kind.levels) for column in columns}) > 1:
            _check_alike(columns, _coding, index, path)
        columns, kind = match_columns(columns, path)
    stacked = collate([column.values for column in columns], index, path)
    if not masked or not isinstance(stacked, np.ndarray):
        return Column(stacked, None, kind)
    complete = np.zeros(stacked.shape[1:], bool)
    masks = [complete if column.missing is None else column.missing for column in columns]
    return Column(stacked, np.array(masks), kind)


def _coding(column: Column) -> str:
    if column.kind.levels is not None:
        return f"the levels ({listed(column.kind.levels, None)})"
    return "codes" if column.kind.codes else "plain values"


def _has_dtype(value: object) -> bool:
    return isinstance(value, (*_NUMBER, np.ndarray)) or is_tensor(value)


def _sort(value: object) -> str:
    """Values are stacked only with others of their sort, so that none is coerced."""
    if isinstance(value, _TIME):
        return _SORTS["M" if isinstance(value, datetime.date) else "m"]
    return _SORTS[np.asarray(as_column(value).values).dtype.kind if _has_dtype(value) else "O"]


def _time_sort(value: object) -> str:
    if isinstance(value, datetime.datetime):
        return "a time with a zone" if value.tzinfo else "a time without a zone"
    return "a duration" if isinstance(value, datetime.timedelta) else _layout(value)


def _layout(value: Tree) -> str:
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return f"{len(value)} unnamed fields"
    names = named_branches(value)
    return (
        f"type {type(value).__name__}" if names is None else f"the fields ({listed(names, None)})"
    )


def _check_alike(
    values: Sequence[_T],
    describe: Callable[[_T], str],
    index: Indices,
    path: Path,
    advice: str = "",
) -> None:
    a = describe(values[0])
    for position, b in enumerate(map(describe, values)):
        if a != b:
            raise DataError(
                "Cannot batch {field}: it has {a} in row {first} and {b} in row {second}." + advice,
                field=Field(path),
                pack=Verb("pack"),
                a=a,
                b=b,
                first=Row(index[0]),
                second=Row(index[position]),
            )


def check_rows(leaf: Leaf, n: int, path: Path) -> None:
    count = row_count(leaf)
    if count != n:
        raise DataError(
            "{field} has {has}, but the batch has {n} rows.",
            field=Field(path),
            has="no batch dimension" if count is None else f"{count} rows",
            n=n,
        )


def uncollate(batch: Tree, n: int) -> list[Tree]:
    """The `n` items of a batch. Their arrays are views of the batch's."""

    def cells(leaf: Leaf, path: Path) -> list[Tree]:
        check_rows(leaf, n, path)
        if not isinstance(leaf, Column):
            return arrow_cells(leaf) if isinstance(leaf, pa.Array) else list(leaf)
        if not isinstance(leaf.values, pa.Array):
            return [leaf[row] for row in range(n)]
        parts = arrow_cells(leaf.values)
        return [Column(p, None, leaf.kind) if isinstance(p, np.ndarray) else p for p in parts]

    return list(unzip(cells, batch, n))


def arrow_cells(array: pa.Array) -> list[Tree]:
    """One Python value for each row. A list of numbers, or of equally long lists, is an array."""
    if is_text(array.type):
        # Several times faster than `to_pylist`.
        return list(array.to_numpy(zero_copy_only=False).tolist())
    numbers = is_ragged(array.type) and is_number(innermost(array.type))
    flat = as_column(from_arrow(array.flatten())) if numbers else None
    if flat is None or flat.missing is not None:
        return list(array.to_pylist())
    parts = arrow_cells(flat.values) if isinstance(flat.values, pa.Array) else flat.values
    return [None if row is None else _as_block(parts[row]) for row in row_slices(array)]


def _as_block(parts: Array | list[Tree]) -> Array | list[Tree]:
    """A row's values as one array, unless they are lists of unequal length."""
    even = isinstance(parts, np.ndarray) or (
        all(isinstance(part, np.ndarray) for part in parts) and len({p.shape for p in parts}) == 1
    )
    return np.array(parts) if even else parts
