"""Reads pickles as plain data. Nothing that a pickle names is imported or called.

Each name becomes a stand-in that only records how it was used. The few that hold numbers, numpy's
and torch's arrays, are then decoded from that record.
"""

from __future__ import annotations

import functools
import io
import pickle
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {
    **{"Long": "<i8", "Int": "<i4", "Short": "<i2", "Char": "i1", "Byte": "u1", "Bool": "?"},
    **{"Double": "<f8", "Float": "<f4", "Half": "<f2"},
}


class Inert:
    """The record of a call to, or an instance of, whatever `name` is."""

    name = ""

    def __new__(cls, *arguments: Any, **named: Any) -> Inert:
        self = object.__new__(cls)
        self.arguments, self.state, self.entries = arguments, None, {}
        return self

    def __init__(self, *arguments: Any, **named: Any) -> None:
        self.arguments: tuple[Any, ...]
        self.state: Any
        self.entries: dict[Any, Any]

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, value: Any) -> None:
        self.entries[len(self.entries)] = value


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes]) -> None:
        super().__init__(stream, encoding="latin1")
        # Made for each pickle, since a pickle can set attributes on what it names.
        self._classes: dict[str, type] = {}
        self.storages: dict[str, Any] = {}

    def find_class(self, module: str, name: str) -> type:
        if name not in self._classes:
            self._classes[name] = type("Inert", (Inert,), {"name": name})
        return self._classes[name]

    def persistent_load(self, identity: Any) -> Any:
        """A torch storage: ("storage", its class, its key, ...)."""
        self.storages[identity[2]] = _STORAGES.get(identity[1].name.removesuffix("Storage"))
        return identity[2]


class Loaded:
    """An unpickled value, and the means to read the arrays in it."""

    def __init__(self, stream: IO[bytes], storage: Callable[[str], bytes] | None = None) -> None:
        unpickler = _Unpickler(stream)
        self.value, self.storages = unpickler.load(), unpickler.storages
        self.storage = storage

    def attributes(self, value: Any) -> dict[Any, Any] | None:
        """An object's attributes, or a dictionary's entries."""
        if not isinstance(value, Inert):
            return value if isinstance(value, dict) else None
        # An object with slots has a pair of states.
        states = value.state if isinstance(value.state, tuple) else [value.state]
        return value.entries | {k: v for s in states if isinstance(s, dict) for k, v in s.items()}

    def numbers(self, value: Any) -> Any:
        """The array that a stand-in is the record of. Any other value is returned as it is."""
        if isinstance(value, list | tuple) and value and isinstance(value[0], Inert):
            return [self.numbers(part) for part in value]
        if not isinstance(value, Inert):
            return value
        given = value.arguments
        if value.name == "_reconstruct":
            _, shape, dtype, fortran, data = value.state
            return _array(data, dtype).reshape(shape, order="F" if fortran else "C")
        if value.name == "_frombuffer":
            return _array(given[0], given[1]).reshape(given[2], order=given[3])
        if value.name == "scalar":
            return _array(given[1], given[0])[0]
        if value.name == "_rebuild_tensor_v2" and self.storage is not None:
            key, offset, shape, strides = given[:4]
            flat = np.frombuffer(self.storage(key), self.storages[key] or "no such type")
            return np.ndarray(
                shape,
                flat.dtype,
                flat,
                offset * flat.itemsize,
                [s * flat.itemsize for s in strides],
            )
        raise ValueError(f"it is a {value.name}")


def _array(data: Any, dtype: Inert) -> Any:
    kind = np.dtype(str(dtype.arguments[0])).newbyteorder(dtype.state[1])
    if kind.kind not in "biuf":
        raise ValueError(f"it is an array of {kind}")
    # Old protocols spell bytes as a call that encodes text.
    data = data.arguments[0] if isinstance(data, Inert) else data
    return np.frombuffer(data.encode("latin1") if isinstance(data, str) else data, kind)


def load_torch(stream: IO[bytes]) -> Loaded:
    """What `torch.save` wrote, in its zip format or the older one. A plain pickle works too."""
    is_zip = stream.read(2) == b"PK"
    stream.seek(0)
    if is_zip:
        archive = zipfile.ZipFile(stream)
        [name] = [name for name in archive.namelist() if name.endswith("/data.pkl")]
        folder = name.removesuffix("data.pkl")
        storage = functools.lru_cache(maxsize=16)(lambda key: archive.read(f"{folder}data/{key}"))
        return Loaded(io.BytesIO(archive.read(name)), storage)
    first = Loaded(stream)
    if not isinstance(first.value, int) or first.value != _LEGACY_MAGIC:
        return first
    _, _, loaded, keys = (Loaded(stream) for _ in range(4))
    stored = {}
    for key in keys.value:
        count = int.from_bytes(stream.read(8), "little")
        stored[key] = stream.read(count * np.dtype(loaded.storages[key] or "u2").itemsize)
    loaded.storage = stored.__getitem__
    return loaded
