"""R's own serialisation format (version 2, native byte order), as far as vectors need it.

R reads and writes it in C, so a whole run of batches arrives with its names, dimensions and levels
at no cost in R code. It is described under "Serialization Formats" in R Internals. Only data are
read: functions and environments are never evaluated.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

LOGICAL, INTEGER, DOUBLE, COMPLEX, TEXT, LIST, RAW = 10, 13, 14, 15, 16, 19, 24
#: A name that the reader turns into an object: `unserialize()` passes it to its `refhook`.
PERSISTENT = 247
#: Anything that is not data.
OPAQUE = 0
NA_INTEGER = -(2**31)

Message = bytes | bytearray | memoryview

DTYPES: dict[int, np.dtype[np.generic]] = {
    LOGICAL: np.dtype(np.int32),
    INTEGER: np.dtype(np.int32),
    DOUBLE: np.dtype(np.float64),
    COMPLEX: np.dtype(np.complex128),
    RAW: np.dtype(np.uint8),
}

_SYMBOL, _PAIRLIST, _CALL, _STRING, _EXPRESSION, _S4 = 1, 2, 6, 9, 20, 25
_NAMESPACE, _PACKAGE, _NULL, _REFERENCE = 249, 250, 254, 255
_SINGLETONS = frozenset({241, 242, 251, 252, 253})
_OBJECT, _ATTRIBUTES, _TAG = 1 << 8, 1 << 9, 1 << 10
_BYTES, _LATIN1, _UTF8 = 1 << 13, 1 << 14, 1 << 15

_one, _two, _three = struct.Struct("i"), struct.Struct("2i"), struct.Struct("3i")
_HEADER = b"B\n" + _three.pack(2, 0x040000, 0x020300)
_END = _one.pack(_NULL)
_NA_STRING = _two.pack(_STRING, -1)


@dataclass(slots=True)
class Vector:
    """An R vector. Numbers are a numpy array in R's shape; text and lists are Python lists.

    Text that is not valid in its encoding is kept as bytes, so that the error can name its field.
    """

    type: int
    data: Any
    attributes: dict[str, Any] = field(default_factory=dict)

    def attribute(self, name: str) -> Any:
        value = self.attributes.get(name)
        return value.data if isinstance(value, Vector) else value

    def classes(self) -> list[str]:
        return ("class" in self.attributes and self.attribute("class")) or []


def text(values: Sequence[str | None]) -> Vector:
    return Vector(TEXT, values)


def cells(batches: Sequence[object]) -> Vector:
    """One column's part of each of several batches, for `zip_cells()` in R."""
    return Vector(LIST, batches, {"class": "twinset_cells"})


def dumps(value: object) -> bytearray:
    """Besides vectors, takes None, scalars, bytes, and lists and dictionaries of all these."""
    parts: list[Any] = [_HEADER]
    _write(value, parts)
    return bytearray().join(parts)


def _write(value: Any, parts: list[Any]) -> None:
    kind = type(value)
    if kind is Vector:
        _write_vector(value, parts)
    elif kind is str:
        parts.append(_short_text(value) if len(value) < 32 else _two.pack(TEXT, 1) + _string(value))
    elif kind is list or kind is tuple:
        parts.append(_two.pack(LIST, len(value)))
        for element in value:
            _write(element, parts)
    elif value is None:
        parts.append(_END)
    elif kind is bool or (kind is int and abs(value) < 2**31):
        parts.append(_three.pack(LOGICAL if kind is bool else INTEGER, 1, value))
    elif kind is float or kind is int:
        parts.append(_two.pack(DOUBLE, 1) + struct.pack("d", value))
    elif isinstance(value, Mapping):
        _write_vector(Vector(LIST, list(value.values()), {"names": text(list(value))}), parts)
    else:
        _write_vector(Vector(RAW, np.frombuffer(value, np.uint8)), parts)


def _write_vector(vector: Vector, parts: list[Any]) -> None:
    kind, data, attributes = vector.type, vector.data, vector.attributes
    if kind == PERSISTENT:
        parts.append(_three.pack(PERSISTENT, 0, len(data)) + b"".join(map(_string, data)))
        return
    numeric = kind in DTYPES
    shape = data.shape if numeric and data.ndim > 1 else None
    flags = kind | (_ATTRIBUTES if attributes or shape else 0)
    size = data.size if numeric else len(data)
    parts.append(_one.pack(flags | (_OBJECT if "class" in attributes else 0)))
    parts.append(_one.pack(size) if size < 2**31 else struct.pack("iII", -1, *divmod(size, 2**32)))
    if numeric:
        parts.append(np.ascontiguousarray(data.T, DTYPES[kind]).reshape(-1).view(np.uint8))
    elif kind == TEXT:
        parts.extend(map(_string, data))
    else:
        for element in data:
            _write(element, parts)
    if shape:
        parts.append(_tag("dim") + struct.pack(f"{len(shape) + 2}i", INTEGER, len(shape), *shape))
    for name, attribute in attributes.items():
        parts.append(_tag(name))
        _write(attribute, parts)
    if flags & _ATTRIBUTES:
        parts.append(_END)


def _string(value: str | None) -> bytes:
    if value is None:
        return _NA_STRING
    encoded = value.encode()
    return _two.pack(_STRING | _UTF8, len(encoded)) + encoded


@functools.lru_cache(maxsize=256)
def _short_text(value: str) -> bytes:
    return _two.pack(TEXT, 1) + _string(value)


@functools.cache
def _tag(name: str) -> bytes:
    return _two.pack(_PAIRLIST | _TAG, _SYMBOL) + _string(name)


def loads(message: Message) -> Any:
    """A `Vector`, or None for NULL. Arrays are views of `message`."""
    return _Parser(message).value()


class _Parser:
    __slots__ = ("_at", "_message", "_seen")

    def __init__(self, message: Message) -> None:
        self._message = message
        self._at = len(_HEADER)
        self._seen: list[Vector] = []

    def _integer(self) -> int:
        self._at += 4
        return int(_one.unpack_from(self._message, self._at - 4)[0])

    def value(self) -> Any:
        message = self._message
        (flags,) = _one.unpack_from(message, self._at)
        kind = flags & 255
        dtype = DTYPES.get(kind)
        if dtype is None and kind not in (TEXT, LIST, _EXPRESSION):
            self._at += 4
            return None if kind == _NULL else self._other(flags)
        (size,) = _one.unpack_from(message, self._at + 4)
        self._at += 8
        if size == -1:
            size = (self._integer() << 32) + (self._integer() & 0xFFFFFFFF)
        data: Any
        if dtype is not None:
            data = np.frombuffer(message, dtype, size, self._at)
            self._at += size * dtype.itemsize
        elif kind == TEXT:
            data = self._strings(size)
        else:
            data = [self.value() for _ in range(size)]
        if not flags & _ATTRIBUTES:
            return Vector(kind, data, {})
        attributes = self._pairs(self._integer())
        if dtype is not None and "dim" in attributes:
            data = data.reshape(attributes["dim"].data.tolist(), order="F")
        return Vector(kind, data, attributes)

    def _strings(self, size: int) -> list[str | bytes | None]:
        message, at = self._message, self._at
        strings: list[str | bytes | None] = []
        for _ in range(size):
            flags, length = _two.unpack_from(message, at)
            at += 8
            if length < 0:
                strings.append(None)
                continue
            encoded = message[at : at + length]
            at += length
            try:
                # What R marks as latin1 it reads as Windows-1252.
                codec = "cp1252" if flags & _LATIN1 else "ascii" if flags & _BYTES else "utf-8"
                strings.append(str(encoded, codec))
            except UnicodeDecodeError:
                strings.append(bytes(encoded))
        self._at = at
        return strings

    def _pairs(self, flags: int) -> dict[str, Vector]:
        pairs = {}
        while flags & 255 in (_PAIRLIST, _CALL):
            if flags & _ATTRIBUTES:
                self.value()
            name = self.value().data if flags & _TAG else ""
            pairs[name] = self.value()
            flags = self._integer()
        return pairs

    def _other(self, flags: int) -> Vector:
        kind = flags & 255
        if kind == _REFERENCE:
            return self._seen[(flags >> 8 or self._integer()) - 1]
        result = Vector(OPAQUE, None, {})
        if kind == _SYMBOL:
            result.data = self._strings(1)[0]
            self._seen.append(result)
        elif kind in (PERSISTENT, _NAMESPACE, _PACKAGE):
            self._at += 4
            self._strings(self._integer())
            self._seen.append(result)
        elif kind in (_PAIRLIST, _CALL):
            self._pairs(flags)
        elif kind == _S4 and flags & _ATTRIBUTES:
            self._pairs(self._integer())
        elif kind not in _SINGLETONS:
            raise ValueError("An attribute of this R value holds a function, which cannot cross.")
        return result
