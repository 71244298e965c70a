"""Leaves to and from Arrow. A column's kind travels in its field's metadata."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.errors import DataError, Field
from twinset.values.column import PLAIN, Column, Kind, as_column, is_untyped_gap
from twinset.values.tree import Path, StructWithGaps, Tree, branches, named_branches

_KIND_KEY = b"twinset.kind"


def is_number(arrow_type: pa.DataType) -> bool:
    types = pa.types
    return any(test(arrow_type) for test in (types.is_integer, types.is_floating, types.is_boolean))


def is_ragged(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type))


def is_text(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type))


def innermost(arrow_type: pa.DataType) -> pa.DataType:
    """The type of the values in lists of any depth."""
    while is_ragged(arrow_type) or pa.types.is_fixed_size_list(arrow_type):
        arrow_type = arrow_type.value_type
    return arrow_type


def widest_type(a: pa.DataType, b: pa.DataType) -> pa.DataType | None:
    """The type that can hold the values of both, if they are of one sort."""
    if a == b or pa.types.is_null(b):
        return a
    if pa.types.is_null(a):
        return b
    if all(is_ragged(t) or pa.types.is_fixed_size_list(t) for t in (a, b)):
        inner = widest_type(a.value_type, b.value_type)
        sizes = {getattr(t, "list_size", -1) for t in (a, b)}
        if inner is None or (len(sizes) == 1 and -1 not in sizes):
            return inner and pa.list_(inner, sizes.pop())
        return (pa.large_list if any(map(pa.types.is_large_list, (a, b))) else pa.list_)(inner)
    if is_number(a) and is_number(b) and pa.types.is_floating(a) != pa.types.is_floating(b):
        return None if pa.bool_() in (a, b) else pa.float64()
    try:
        schemas = [pa.schema([("", side)]) for side in (a, b)]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def texts_in(array: pa.Array) -> pa.Array:
    """The distinct texts in an array, at any depth."""
    if is_text(array.type):
        return array.unique().drop_null().cast(pa.large_string())
    parts = [pa.array([], pa.large_string())]
    if is_ragged(array.type):
        parts.append(texts_in(array.flatten()))
    elif pa.types.is_struct(array.type):
        parts += map(texts_in, array.flatten())
    return pa.concat_arrays(parts)


def logical_bytes(array: pa.Array) -> int:
    """The size of an array's values, without the rest of any buffer that it is a slice of."""
    arrow_type = array.type
    if pa.types.is_struct(arrow_type):
        return sum(map(logical_bytes, array.flatten()))
    if is_ragged(arrow_type) or pa.types.is_fixed_size_list(arrow_type):
        return logical_bytes(array.flatten())
    if (
        is_text(arrow_type)
        or pa.types.is_binary(arrow_type)
        or pa.types.is_large_binary(arrow_type)
    ):
        return sum(4 + len(cell.as_buffer() or b"") for cell in array)
    try:
        return int(len(array) * max(1, arrow_type.bit_width // 8))
    except ValueError:
        return int(array.nbytes)


def kind_of(field: pa.Field) -> Kind:
    stored = (field.metadata or {}).get(_KIND_KEY)
    if not stored:
        return PLAIN
    kind = Kind(**json.loads(stored))
    return kind if kind.levels is None else replace(kind, levels=tuple(kind.levels))


def with_kind(field: pa.Field, kind: Kind) -> pa.Field:
    stored = {name: getattr(kind, name) for name in ("codes", "untyped", "origin")}
    # Other categories have their levels in their Arrow dictionary.
    if is_ragged(field.type) and pa.types.is_integer(field.type.value_type) and _is_named(kind):
        stored |= {"levels": kind.levels, "ordered": kind.ordered}
    if not any(stored.values()):
        return field.remove_metadata()
    return field.with_metadata({_KIND_KEY: json.dumps(stored)})


def _is_named(kind: Kind) -> bool:
    return bool(kind.levels) and all(isinstance(level, str) for level in kind.levels or ())


def from_arrow(array: pa.Array, kind: Kind = PLAIN) -> Tree:
    """The leaf for an Arrow array, or the branch for a struct. Numbers may share its memory."""
    arrow_type = array.type
    if pa.types.is_struct(arrow_type):
        children = zip(arrow_type, array.flatten(), strict=True)
        fields = [(field.name, from_arrow(child, kind_of(field))) for field, child in children]
        return StructWithGaps(fields, _null_mask(array)) if array.null_count else dict(fields)
    if pa.types.is_dictionary(arrow_type):
        labels, array = array.dictionary, array.indices
        # To Arrow a null label is a missing value. Among twinset's own codes it is R's NA level.
        if labels.null_count and not kind.codes:
            nulls = _null_mask(labels)
            array = pa.array(np.cumsum(~nulls) - 1, array.type, mask=nulls).take(array)
            labels = labels.drop_null()
        kind = replace(
            kind, codes=True, levels=tuple(labels.to_pylist()), ordered=arrow_type.ordered
        )
    numbers = _numbers(array)
    if numbers is None:
        return array if kind == PLAIN else Column(array, None, kind)
    values, missing = numbers
    return values if missing is None and kind == PLAIN else Column(values, missing, kind)


def _numbers(array: pa.Array) -> tuple[NDArray[Any], NDArray[np.bool_] | None] | None:
    """The values and the mask of an array of numbers or of fixed-size blocks of numbers."""
    arrow_type = array.type
    if isinstance(arrow_type, pa.FixedShapeTensorType):
        flat = _numbers(array.storage)
        order = arrow_type.permutation or range(len(arrow_type.shape))
        axes, shape = (0, *(axis + 1 for axis in order)), (len(array), *arrow_type.shape)
        if flat is None:
            return None
        missing = None if flat[1] is None else flat[1].reshape(shape).transpose(axes)
        return flat[0].reshape(shape).transpose(axes), missing
    if pa.types.is_fixed_size_list(arrow_type):
        size = arrow_type.list_size
        inner = _numbers(array.values.slice(array.offset * size, len(array) * size))
        if inner is None:
            return None
        shape = (len(array), size, *inner[0].shape[1:])
        missing = None if inner[1] is None else inner[1].reshape(shape)
        if array.null_count:
            missing = np.zeros(shape, bool) if missing is None else missing
            missing[_null_mask(array)] = True
        return inner[0].reshape(shape), missing
    if not is_number(arrow_type):
        return None
    if not array.null_count:
        return _as_numpy(array), None
    if pa.types.is_floating(arrow_type):
        return array.to_numpy(zero_copy_only=False), _null_mask(array)
    filled = array.fill_null(False if pa.types.is_boolean(arrow_type) else 0)
    return filled.to_numpy(zero_copy_only=False), _null_mask(array)


def _as_numpy(array: pa.Array) -> NDArray[Any]:
    """Arrow's own `to_numpy` imports pandas, which would delay a first batch by 0.25 s."""
    arrow_type, data = array.type, array.buffers()[1] or b""
    if pa.types.is_boolean(arrow_type):
        return _as_numpy(array.cast(pa.uint8())).astype(bool)
    letter = "f" if pa.types.is_floating(arrow_type) else str(arrow_type)[0]
    dtype = np.dtype(f"{letter}{arrow_type.byte_width}")
    start = array.offset * dtype.itemsize if len(array) else 0
    return np.frombuffer(memoryview(data).toreadonly(), dtype, len(array), start)


def _null_mask(array: pa.Array) -> NDArray[np.bool_]:
    return np.asarray(array.is_null())


def to_record_batch(batch: Tree) -> pa.RecordBatch:
    """A batch as one Arrow column for each field. Positional fields are named "0", "1", ..."""
    named = named_branches(batch)
    struct = to_arrow({0: batch} if named is None else named, "", ())[1]
    return pa.RecordBatch.from_struct_array(struct)


def to_arrow(node: Tree, name: str, path: Path) -> tuple[pa.Field, pa.Array]:
    children = branches(node)
    if children is not None:
        pairs = [to_arrow(child, str(key), (*path, key)) for key, child in children.items()]
        mask = pa.array(node.missing) if isinstance(node, StructWithGaps) else None
        fields = [field for field, _ in pairs]
        array = pa.StructArray.from_arrays([a for _, a in pairs], fields=fields, mask=mask)
        return pa.field(name, array.type), array
    column = as_column(node)
    try:
        array = _leaf_to_arrow(column)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DataError(
            "{field} has no Arrow form: {cause}", field=Field(path), cause=error
        ) from error
    cells = column.values if isinstance(column.values, list) else ()
    first = next((cell for cell in cells if cell is not None), None)
    kind = first.kind if isinstance(first, Column) else column.kind
    return with_kind(pa.field(name, array.type), kind), array


def _leaf_to_arrow(column: Column) -> pa.Array:
    values = column.values
    if isinstance(values, pa.Array):
        return values
    if isinstance(values, list):
        return _list_to_arrow(values)
    if not isinstance(values, np.ndarray) or values.ndim == 0:
        raise TypeError("it has no batch dimension.")
    if 0 in values.shape[1:]:
        # Empty rows do not show what type their values would have.
        return pa.array(values.tolist())
    if values.dtype.char == "g" and values.itemsize == 8:
        # On Windows a long double is a double, under a name that Arrow does not know.
        values = values.view(np.float64)
    mask = None if column.missing is None else column.missing.reshape(-1)
    array = pa.array(values.reshape(-1), mask=mask)
    if column.kind.levels is not None:
        levels = pa.array(column.kind.levels)
        levels = levels.cast(pa.string()) if levels.type == pa.null() else levels
        array = pa.DictionaryArray.from_arrays(array, levels, ordered=column.kind.ordered)
    for size in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def _list_to_arrow(cells: list[Any]) -> pa.Array:
    columns = [as_column(cell) for cell in cells if cell is not None]
    if not columns or not all(isinstance(c.values, np.ndarray) and c.values.ndim for c in columns):
        return pa.array([_cell(cell) for cell in cells])
    if len({c.kind for c in columns}) == 1 and _is_named(columns[0].kind):
        # Lists of codes stay numbers, which can be padded, and their field has the levels.
        columns = [Column(c.values, c.missing) if c.values.ndim == 1 else c for c in columns]
    parts = [
        pa.nulls(len(c)) if is_untyped_gap(c) else _leaf_to_arrow(c) for c in columns if len(c)
    ]
    common: Any = pa.null()
    for part in parts:
        common = common and widest_type(common, part.type)
    if common is None:
        raise TypeError("its rows differ in type.")
    parts = [part.cast(common) for part in parts] or [pa.nulls(0)]
    offsets = np.cumsum([0, *(0 if cell is None else len(cell) for cell in cells)])
    gaps = pa.array([cell is None for cell in cells]) if len(columns) < len(cells) else None
    lists = pa.ListArray if offsets[-1] < 2**31 else pa.LargeListArray
    return lists.from_arrays(offsets, pa.concat_arrays(parts), mask=gaps)


def _cell(value: Any) -> Any:
    """One row of a list leaf, in a form whose type Arrow can infer."""
    column = as_column(value)
    if not isinstance(column.values, np.ndarray | np.generic | pa.Array):
        return column.values
    if isinstance(column.values, pa.Array):
        return column.values.to_pylist()
    if column.missing is None and column.values.ndim <= 1:
        return column.values[()]
    return np.ma.MaskedArray(column.values, column.mask()).tolist()
