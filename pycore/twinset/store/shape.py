"""A batch as flat Arrow columns, and the JSON that says how they nest."""

from __future__ import annotations

import collections
import dataclasses
import datetime
import decimal
import enum
import functools
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.errors import DataError, Field, Row
from twinset.values.arrow import to_arrow
from twinset.values.categories import Code
from twinset.values.collate import check_rows
from twinset.values.column import is_array
from twinset.values.rows import Items, Rows
from twinset.values.tree import Path, branches, leaves, rebuild

_STORABLE = (
    *(type(None), bool, int, float, str, bytes, np.generic),
    *(datetime.date, datetime.time, datetime.timedelta, decimal.Decimal),
)


def flatten(rows: Rows) -> tuple[Any, pa.RecordBatch]:
    """The shape and the columns of some rows. In a shape, a leaf is its column's name."""
    if isinstance(rows, Items):
        pairs = zip(rows.values, rows.index.tolist(), strict=True)
        rows = Items([_plain(item, (), row) for item, row in pairs], rows.index)
    try:
        batch = rows.batch()
    except DataError:
        batch = rows.ragged_batch()
    names: dict[Path, str] = {}
    columns = []
    for path, leaf in leaves(batch):
        check_rows(leaf, len(rows), path)
        names[path] = ".".join(_labels(batch, path)) or "value"
        columns.append(_column(leaf, names[path], path))
    if len(set(names.values())) < len(names) or not names:
        raise DataError(f"Fields are stored by name, and need distinct ones: {[*names.values()]}.")
    schema = pa.schema([field for field, _ in columns])
    return _shape(batch, (), names), pa.record_batch([array for _, array in columns], schema=schema)


@dataclasses.dataclass
class _Nested:
    """A list of records, or of lists of unequal length. It is one value, and not several fields."""

    values: list[Any]


def _column(leaf: Any, name: str, path: Path) -> tuple[pa.Field, pa.Array]:
    if isinstance(leaf, list):
        leaf = [cell.values if isinstance(cell, _Nested) else cell for cell in leaf]
    field, array = to_arrow(leaf, name, path)
    if pa.types.is_boolean(array.type) and 0 < len(array) == array.null_count:
        # R's bare NA is logical, whatever type the other rows have.
        return pa.field(name, pa.null()), pa.nulls(len(array))
    return field, array


def _labels(node: Any, path: Path) -> Iterator[str]:
    for key in path:
        yield node._fields[key] if hasattr(node, "_fields") else str(key)
        node = node[key]


def _shape(node: Any, path: Path, names: dict[Path, str]) -> Any:
    children = branches(node)
    if children is None:
        return names[path]
    parts = [_shape(child, (*path, key), names) for key, child in children.items()]
    if hasattr(node, "_fields"):
        return {"record": type(node).__name__, "keys": list(node._fields), "parts": parts}
    if isinstance(node, tuple):
        return {"parts": parts}
    if not all(type(key) in (str, int) for key in children):
        raise DataError("{field} has keys that are not text or integers.", field=Field(path))
    return {"keys": list(children), "parts": parts}


def nest(shape: Any, columns: dict[str, Any]) -> Any:
    if isinstance(shape, str):
        return columns[shape]
    parts = [nest(part, columns) for part in shape["parts"]]
    if "record" in shape:
        return record_type(shape["record"], tuple(shape["keys"]))(*parts)
    return dict(zip(shape["keys"], parts, strict=True)) if "keys" in shape else tuple(parts)


def column_names(shape: Any) -> list[str]:
    if isinstance(shape, str):
        return [shape]
    return [name for part in shape["parts"] for name in column_names(part)]


def table_shape(names: list[str]) -> Any:
    return {"keys": names, "parts": names}


@functools.cache
def record_type(name: str, fields: tuple[str, ...]) -> Any:
    """A named tuple class whose instances can be pickled without being importable."""
    make: Any = collections.namedtuple
    cls = make(name, fields)
    cls.__reduce__ = lambda self: (_record, (name, fields, tuple(self)))
    return cls


def _record(name: str, fields: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return record_type(name, fields)(*values)


def _plain(value: Any, path: Path, row: int, depth: int = 0) -> Any:
    """An item in which dataclasses and plain objects are dictionaries of their fields."""
    if isinstance(value, Code):
        # Arrow infers no type for a subclass of a numpy scalar.
        return np.int64(value)
    if isinstance(value, _STORABLE) or is_array(value):
        return value
    children = dict(enumerate(value)) if isinstance(value, list) else branches(value)
    model = value
    if children is None:
        children = model = _fields_of(value)
    if children is None or depth > 32:
        raise DataError(
            "{field} holds a {type} in row {row}, which cannot be stored.",
            field=Field(path[:8]),
            type=type(value).__name__,
            row=Row(row),
        )
    parts = [_plain(child, (*path, key), row, depth + 1) for key, child in children.items()]
    if not isinstance(value, list):
        return rebuild(model, parts)
    records = bool(path) and any(isinstance(part, dict | _Nested) for part in parts)
    if records or len({len(part) for part in parts if isinstance(part, list)}) > 1:
        return _Nested(_unwrapped(parts))
    return parts


def _unwrapped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unwrapped(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(_unwrapped, value))
    return value.values if isinstance(value, _Nested) else value


def _fields_of(value: Any) -> dict[str, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    cls: Any = type(value)
    if cls is types.SimpleNamespace:
        return dict(vars(value))
    # An object with its own way of being pickled holds more than its attributes show.
    plain = cls.__reduce__ is object.__reduce__ and cls.__getstate__ is object.__getstate__
    if not plain or callable(value) or isinstance(value, enum.Enum | types.ModuleType):
        return None
    slots = [name for level in cls.__mro__ for name in vars(level).get("__slots__", ())]
    fields = {name: getattr(value, name) for name in slots if not name.startswith("__")}
    return fields | getattr(value, "__dict__", {}) or None
