"""A Python value as data that Arrow can hold, and the form that makes it the same value again.

A form is a name, or a tuple of a name and details; docs/formats.md lists them. None stands where
a value shows no form, as in an empty list, and agrees with any other.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import datetime as dt
import decimal
import enum
import functools
import json
import os
import pathlib
import sys
import types
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from twinset.values.categories import Code, Codes
from twinset.values.column import TORCH, Column, as_column, is_tensor, tensor_values
from twinset.values.strides import Array
from twinset.values.tree import Key, Tree, named_branches

Form: TypeAlias = "str | tuple[Any, ...] | None"
#: Users' classes, by `class_name`.
Classes: TypeAlias = dict[str, type]

#: Of a value that is as a column gives it, such as one from R or from a table.
AS_STORED = ("column", None, None)
_SIMPLE: dict[type, str] = {
    cls: cls.__name__
    for cls in (bool, int, float, str, bytes, dt.date, dt.time, dt.timedelta, decimal.Decimal)
}
_ARROW_UNITS = {f"<{kind}8[{unit}]" for kind in "Mm" for unit in ("s", "ms", "us", "ns")}
_ARROW_UNITS.add("<M8[D]")
VISION = ("Image", "Video", "Mask", "BoundingBoxes", "KeyPoints")
_DEEPEST = 32
literal = functools.lru_cache(256)(ast.literal_eval)


class UnstorableError(Exception):
    """Its arguments are the keys that lead to a value, and then the value's type."""


class ConflictError(Exception):
    """No one form restores both of two values."""


def class_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def merge(a: Form, b: Form) -> Form:
    if a == b:
        return a
    if a is None or b is None:
        # NaT is stored as None is, so only its form tells them apart.
        if (form := b if a is None else a) and form[0] == "NaT":
            raise ConflictError
        return form
    if not (isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b)):
        raise ConflictError
    return tuple(map(merge, a, b))


def from_json(form: object) -> Any:
    return tuple(map(from_json, form)) if isinstance(form, list) else form


def fields_of(value: Tree) -> Mapping[Key, Tree] | None:
    """The parts of a tuple, a mapping, a dataclass, a plain object or a list of unlike values."""
    cls: Any = type(value)
    if cls in _SIMPLE:
        return None
    if cls is list:
        unlike = len(set(map(type, value))) > 1 or isinstance(next(iter(value), 0), _arrays())
        return dict(enumerate(value)) if unlike and len({*map(_sort, value)} - {None}) > 1 else None
    if (children := named_branches(value)) is not None:
        return children
    if isinstance(value, (*_arrays(), Column, enum.Enum, types.ModuleType)) or callable(value):
        return None
    if dataclasses.is_dataclass(value):
        named = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return named | getattr(value, "__dict__", {})
    # An object that is pickled in its own way, or extends a built-in, is more than its attributes.
    plain = cls.__reduce__ is object.__reduce__ and cls.__getstate__ is object.__getstate__
    if not ((plain and cls.__new__ is object.__new__) or cls is types.SimpleNamespace):
        return None
    slots = [name for level in cls.__mro__ for name in vars(level).get("__slots__", ())]
    fields = {name: getattr(value, name) for name in slots if not name.startswith("__")}
    return fields | getattr(value, "__dict__", {}) or None


def _arrays() -> tuple[type, ...]:
    torch = sys.modules.get("torch")
    return (np.ndarray,) if torch is None else (np.ndarray, torch.Tensor)


def _sort(value: Tree) -> object:
    """Values of one sort can share an Arrow type."""
    if isinstance(value, np.ndarray) or is_tensor(value):
        return value.ndim, str(value.dtype)
    if isinstance(value, int | float | np.integer | np.floating) and type(value) is not bool:
        return float
    bases = (base for base in (str, dt.datetime, dt.timedelta) if isinstance(value, base))
    return None if value is None else next(bases, type(value))


def container_of(value: Tree, classes: Classes) -> dict[str, object]:
    """What a shape or a form says about a value that has fields, besides their names."""
    cls = type(value)
    if cls in (tuple, list) or isinstance(value, Mapping):
        return {"list": True} if cls is list else {}
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return {}
    classes[class_name(cls)] = cls
    return {"class": class_name(cls)} | (
        {"record": cls.__name__} if isinstance(value, tuple) else {}
    )


def maker(about: Mapping[str, Any], classes: Classes) -> Callable[[Iterable[Tree]], Tree]:
    """Makes the container from its parts. An object of an unknown class is a dictionary."""
    name, keys = about.get("class", ""), about.get("keys")
    cls: Any = types.SimpleNamespace if name == "types.SimpleNamespace" else classes.get(name)
    if keys is None:
        return list if about.get("list") else tuple
    if "record" in about:
        return functools.partial(tuple.__new__, cls or record_type(about["record"], tuple(keys)))

    def make(parts: Iterable[Tree]) -> Tree:
        if cls is None:
            return dict(zip(keys, parts, strict=True))
        made = cls.__new__(cls)
        for key, part in zip(keys, parts, strict=True):
            object.__setattr__(made, key, part)
        return made

    return make


@functools.cache
def record_type(name: str, fields: tuple[str, ...]) -> Any:
    """A named tuple class whose instances can be pickled without being importable."""
    make: Any = namedtuple
    cls = make(name, fields)
    cls.__reduce__ = lambda self: (_record, (name, fields, tuple(self)))
    return cls


def _record(name: str, fields: tuple[str, ...], values: tuple[Tree, ...]) -> Tree:
    return record_type(name, fields)(*values)


def reduce(value: Tree, classes: Classes, depth: int = 0) -> tuple[Tree, Form]:
    """The data and the form of a value. The users' classes in it are added to `classes`."""
    cls = type(value)
    if value is None or (cls in _SIMPLE and not getattr(value, "tzinfo", None)):
        return value, _SIMPLE.get(cls)
    if isinstance(value, (*_arrays(), np.generic, Column)):
        return _reduce_array(value, classes, depth)
    if depth < _DEEPEST and (fields := fields_of(value)) is not None:
        about = container_of(value, classes)
        if "class" in about or not isinstance(value, tuple | list):
            about["keys"] = list(fields)
        pairs = [_reduce_part(part, key, classes, depth) for key, part in fields.items()]
        data = {str(key): data for key, (data, _) in zip(fields, pairs, strict=True)}
        if len(data) == len(fields) and {*map(type, fields)} <= {str, int}:
            return data, ("fields", json.dumps(about), *(form for _, form in pairs))
    elif depth < _DEEPEST and cls is list:
        if len(kinds := set(map(type, value))) == 1 and (name := _SIMPLE.get(kinds.pop())):
            return value, ("list", name)
        pairs = [_reduce_part(part, key, classes, depth) for key, part in enumerate(value)]
        forms = [form for _, form in pairs]
        with contextlib.suppress(ConflictError):
            forms = [functools.reduce(merge, set(forms), None)]
        return [data for data, _ in pairs], ("list", *forms)
    elif isinstance(value, enum.Enum):
        classes[class_name(cls)] = cls
        data, form = reduce(value.value, classes, depth + 1)
        return data, ("enum", class_name(cls), form)
    elif cls is complex:
        return [value.real, value.imag], "complex"
    elif cls is type(pathlib.Path()):
        return os.fspath(value), "path"
    elif cls is dt.datetime:
        return value, ("datetime", _zone(value))
    elif cls.__module__.startswith("pandas") and not getattr(value, "nanosecond", 0) > 0:
        if cls.__name__ in ("NaTType", "NAType"):
            return None, ("NaT", cls.__name__.removesuffix("Type"))
        if cls.__name__ == "Timestamp":
            return value.to_pydatetime(), ("pandas", "Timestamp", ("datetime", _zone(value)))
        if cls.__name__ == "Timedelta" and not value.nanoseconds:
            return value.to_pytimedelta(), ("pandas", "Timedelta", "timedelta")
    elif "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image):
        data, form = _reduce_array(np.asarray(value), classes, depth)
        palette = value.palette and (value.palette.mode, bytes(value.getpalette(None) or ()))
        info = {key: part for key, part in value.info.items() if _is_literal(part)}
        return data, ("image", repr((value.mode, palette, info)), form)
    raise UnstorableError(cls.__name__)


def _reduce_part(part: Tree, key: Key, classes: Classes, depth: int) -> tuple[Tree, Form]:
    """Inside a list or a struct, Arrow takes only arrays of one dimension."""
    try:
        data, form = reduce(part, classes, depth + 1)
    except UnstorableError as error:
        raise UnstorableError(key, *error.args) from None
    return as_nested(data), form


def as_nested(data: Tree) -> Tree:
    if isinstance(data, Column):
        masked = data.missing is not None
        data = np.ma.MaskedArray(data.values, data.mask()).tolist() if masked else data.values
    if not isinstance(data, np.ndarray | np.generic) or data.ndim == 1:
        return data
    if data.ndim:
        return list(map(as_nested, np.asarray(data)))
    # Arrow takes Python's numbers of any mix, but its integers only as int64.
    return data.item() if fits_arrow(data.dtype) and data.dtype != np.uint64 else data[()]


def _is_literal(value: object) -> bool:
    try:
        return bool(ast.literal_eval(repr(value)) == value)
    except (ValueError, SyntaxError):
        return False


def _zone(moment: dt.datetime) -> str:
    """A zone's name, or its offset in seconds, or "" for none."""
    offset, zone = moment.utcoffset(), moment.tzinfo
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    return "" if offset is None else name or f"{offset.total_seconds():+}"


def fits_arrow(dtype: np.dtype[Any]) -> bool:
    """Whether Arrow has this type of number."""
    return dtype.kind in "biuf" and dtype.itemsize <= 8


@functools.cache
def _spelled(dtype: np.dtype[Any]) -> str:
    return "T" if dtype.kind == "T" else repr(dtype.descr) if dtype.names else dtype.str


@functools.cache
def dtype_from_text(text: str) -> np.dtype[Any]:
    return np.lib.format.descr_to_dtype(literal(text)) if text[0] == "[" else np.dtype(text)


def _reduce_array(value: Tree, classes: Classes, depth: int) -> tuple[Tree, Form]:
    cls = type(value)
    if cls is Column:
        values = value.values
        if value.kind == TORCH and isinstance(values, np.ndarray) and value.missing is None:
            return _as_tensor_form(values, values.dtype.name, classes, depth)
        if not isinstance(values, np.ndarray | np.generic) or is_native(values):
            return value, AS_STORED
        data, form = _reduce_array(np.asarray(values), classes, depth)
        kind = repr(dataclasses.astuple(value.kind))
        return value if values.ndim == 1 and not values.size else data, ("column", kind, form)
    if is_tensor(value):
        return _reduce_tensor(value, classes, depth)
    if cls in (Code, Codes) and _is_literal(value.levels):
        data, form = _reduce_array(np.asarray(value), classes, depth)
        return data, ("codes", repr(value.levels), form)
    if cls is np.ma.MaskedArray and fits_arrow(value.dtype):
        return as_column(value), ("masked", _reduce_array(value.data, classes, depth)[1])
    if isinstance(value, np.generic) and cls is not Code:
        if value.dtype.str in _ARROW_UNITS and np.isnat(value):
            return None, ("NaT", value.dtype.str)
        if value.dtype.kind in "US":
            return value.item(), ("scalar", value.dtype.kind)
        native = fits_arrow(value.dtype) or value.dtype.str in _ARROW_UNITS
        data = _unaliased(value) if native else _reduce_array(np.asarray(value), classes, depth)[0]
        return data, ("scalar", _spelled(value.dtype))
    if cls not in (np.ndarray, np.memmap) or (value.dtype.names and value.dtype.hasobject):
        raise UnstorableError(cls.__name__)
    dtype, value = value.dtype, np.asarray(value)
    if dtype.kind == "O":
        data, form = reduce(value.reshape(-1).tolist(), classes, depth)
        return data, ("objects", repr(value.shape if value.ndim != 1 else -1), form)
    if not value.size:
        return [], ("array", _spelled(dtype), repr(value.shape))
    if fits_arrow(dtype):
        data = _unaliased(value.astype(dtype.newbyteorder("="), copy=False))
    elif dtype.kind in "UST":
        data = value.tolist()
    else:
        data = np.frombuffer(value.tobytes(), np.uint8).reshape(*value.shape, dtype.itemsize)
    return data, ("array", _spelled(dtype), None)


def _unaliased(values: Array | np.generic) -> Array | np.generic:
    """A long double that fits Arrow, as on Windows, is a double under a name that Arrow lacks."""
    return values.view(np.float64) if values.dtype.char == "g" else values


def is_native(values: Array | np.generic) -> bool:
    """Whether Arrow holds an array as it is."""
    return fits_arrow(values.dtype) and values.dtype.isnative and values.size > 0


def _reduce_tensor(tensor: Tree, classes: Classes, depth: int) -> tuple[Tree, Form]:
    torch, cls = sys.modules["torch"], type(tensor)
    if cls.__module__.startswith("torchvision.tv_tensors") and cls.__name__ in VISION:
        data, form = _reduce_tensor(tensor.as_subclass(torch.Tensor), classes, depth)
        details = {key: getattr(part, "name", part) for key, part in vars(tensor).items()}
        if _is_literal(details):
            return data, ("torchvision", cls.__name__, repr(details), form)
    if cls is not torch.Tensor or tensor.layout != torch.strided or tensor.is_quantized:
        raise UnstorableError(cls.__name__ if cls is not torch.Tensor else "packed tensor")
    values = tensor_values(tensor)
    return _as_tensor_form(values, str(tensor.dtype).removeprefix("torch."), classes, depth)


def _as_tensor_form(values: Array, dtype: str, classes: Classes, depth: int) -> tuple[Tree, Form]:
    data, form = _reduce_array(values, classes, depth)
    return Column(data, None, TORCH) if values.size else data, ("tensor", dtype, form)


def is_batched_as_stored(form: Form, arrow_type: pa.DataType) -> bool:
    """Whether a column is the batch of its values, so that they need not be restored for one."""
    match form:
        case ("list", *parts):
            nested = ("list", "scalar", "codes", "datetime")
            flat = all(not isinstance(part, tuple) or part[0] in nested for part in parts)
            return flat and all(is_batched_as_stored(part, pa.int8()) for part in parts)
        case ("scalar", dtype):
            return fits_arrow(dtype_from_text(dtype)) or dtype in ("U", "S", *_ARROW_UNITS)
        case ("array", dtype, _):
            text = str(arrow_type)
            uneven = text.replace("fixed_size_list<", "").count("list<") and text.count("<") > 1
            return fits_arrow(dtype_from_text(dtype)) and not uneven and "null" not in text
        case ("tensor", dtype, inner):
            return dtype == dtype_from_text(inner[1]).name and is_batched_as_stored(
                inner, arrow_type
            )
        case ("column", _, inner):
            return not inner or (
                fits_arrow(dtype_from_text(inner[1])) and "null" not in str(arrow_type)
            )
        case ("codes", _, inner) | ("pandas", _, inner) | ("masked", inner):
            return is_batched_as_stored(inner, arrow_type)
        case ("datetime" | "NaT", _):
            return True
    return form is None or form in _SIMPLE.values()
