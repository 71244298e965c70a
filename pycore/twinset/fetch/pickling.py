"""Pickles for our own child processes, with large buffers kept out of band."""

from __future__ import annotations

import dis
import functools
import gc
import hashlib
import io
import mmap
import pickle
import sys
import traceback
import types
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from twinset.errors import WorkerError
from twinset.values.column import is_tensor

try:
    from cloudpickle import Pickler as _Base
except ImportError:  # Datasets defined in R or in a module travel without it.
    from pickle import Pickler as _Base

_OUT_OF_BAND = 2**14


class Pickler(_Base):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.memmap and (mapped := mapped_region(value)):
            return _map_again, mapped
        if type(value) is np.ndarray and not value.flags.forc and (strided := _strided(value)):
            return np.ndarray, strided
        if is_tensor(value) and type(value) is sys.modules["torch"].Tensor:
            return _reduce_tensor(value)
        inherited = getattr(super(), "reducer_override", None)
        return inherited(value) if inherited else NotImplemented


class ForkPickler(Pickler):
    """For a process that has this one's classes. Copies of them would fail `isinstance`."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type):
            if getattr(sys.modules.get(value.__module__), value.__qualname__, None) is value:
                return NotImplemented
            if default is ForkPickler and _is_from_before_fork(value):
                return _subclass_at, (value.__base__, id(value))
        return super().reducer_override(value)


#: A forked worker changes this.
default: type[Pickler] = Pickler


@functools.cache
def _is_from_before_fork(cls: type) -> bool:
    """A forked worker freezes what it inherits, and the collector then no longer lists that."""
    return gc.is_tracked(cls) and all(each is not cls for each in gc.get_objects())


def _subclass_at(base: type, address: int) -> type:
    return next(cls for cls in type.__subclasses__(base) if id(cls) == address)


class Revision:
    """Equal to a later one unless `value` has changed.

    An object whose data are elsewhere can stand for them with `__twinset_revision__()`.
    """

    def __init__(self, value: object) -> None:
        #: The modules that the value's classes and functions are from.
        self.modules: set[str] = set()
        # Arrays that nothing can write to, and maps of files, count by their address.
        self._held: list[object] = []
        self.checksum = checksum(*dumps(value, functools.partial(_Outliner, self)))


class _Outliner(Pickler):
    def __init__(self, revision: Revision, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._revision = revision

    def reducer_override(self, value: Any) -> Any:
        if hasattr(type(value), "__twinset_revision__"):
            return str, (value.__twinset_revision__(),)
        fixed = type(value) is np.ndarray and value.flags.owndata and not value.flags.writeable
        if fixed or (type(value) is np.memmap and mapped_region(value)):
            self._revision._held.append(value)
            return int, (id(value),)
        if isinstance(value, type | types.FunctionType | types.ModuleType):
            self._revision.modules.update(modules_of(value))
        return super().reducer_override(value)


def modules_of(value: type | types.FunctionType | types.ModuleType) -> list[str]:
    """The module that it is from, and those that a function imports when it runs."""
    home = getattr(value, "__module__", None) or value.__name__
    return [home, *(_imports(value.__code__) if isinstance(value, types.FunctionType) else ())]


@functools.lru_cache(maxsize=4096)
def _imports(code: types.CodeType) -> list[str]:
    return [each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME"]


def checksum(body: bytes, buffers: list[memoryview]) -> object:
    return hashlib.sha256(body).digest(), [(part.nbytes, zlib.crc32(part)) for part in buffers]


def dumps(
    value: Any, pickler: Callable[..., Pickler] | None = None
) -> tuple[bytes, list[memoryview]]:
    buffers: list[memoryview] = []

    def place(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes >= _OUT_OF_BAND:
            buffers.append(raw)
        return raw.nbytes < _OUT_OF_BAND

    stream = io.BytesIO()
    (pickler or default)(stream, 5, buffer_callback=place).dump(value)
    return stream.getvalue(), buffers


def dumps_whole(value: Any, pickler: type[Pickler] | None = None) -> bytes:
    stream = io.BytesIO()
    (pickler or default)(stream, 5).dump(value)
    return stream.getvalue()


def _strided(array: np.ndarray) -> tuple[object, ...] | None:
    """For a view whose elements overlap, such as sliding windows: its memory, and how it lies."""
    reaches = [(n - 1) * step for n, step in zip(array.shape, array.strides, strict=True)]
    size = sum(map(abs, reaches)) + array.itemsize
    if size >= array.nbytes or array.dtype.hasobject or array.dtype.kind == "T":
        return None
    lowest = array[tuple(slice(-1, None) if reach < 0 else slice(1) for reach in reaches)]
    memory = np.lib.stride_tricks.as_strided(lowest.reshape(1).view(np.uint8), (size,), (1,))
    return array.shape, array.dtype, memory, -sum(min(0, r) for r in reaches), array.strides


def _reduce_tensor(tensor: Any) -> Any:
    try:
        array = tensor.detach().numpy()
    except (TypeError, RuntimeError):
        return tensor.detach().requires_grad_(tensor.requires_grad).__reduce_ex__(5)
    return _tensor, (array, tensor.requires_grad)


def _tensor(array: Any, requires_grad: bool) -> Any:
    import torch

    return torch.from_numpy(array).requires_grad_(requires_grad)


def mapped_region(array: Any) -> tuple[Any, ...] | None:
    """Where a memory-mapped array lies in its file, unless it may have private changes."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    if not isinstance(root.base, mmap.mmap) or array.mode == "c" or not array.filename:
        return None
    start = root.offset + array.ctypes.data - root.ctypes.data
    return str(array.filename), start, array.shape, array.dtype, array.strides


def _map_again(path: str, start: int, shape: Any, dtype: Any, strides: Any) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, "c"), start, strides)


def culprit(value: Any, seen: set[int]) -> list[str]:
    """The names that lead from `value` to the part of it that cannot be pickled."""
    seen.add(id(value))
    parts = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    for name, part in enumerate(value) if isinstance(value, list | tuple) else parts.items():
        if id(part) not in seen:
            try:
                dumps(part)
            except Exception:
                return [str(name), *culprit(part, seen)]
    return []


class RemoteTracebackError(Exception):
    """The traceback that an exception had in another process."""


def pack_error(error: Exception) -> tuple[bytes | None, str]:
    text = "".join(traceback.format_exception(error))
    try:
        return dumps_whole(error), text
    except Exception:
        return None, text


def unpack_error(packed: bytes | None, text: str) -> Exception:
    try:
        error: Exception = pickle.loads(packed or b"")
    except Exception:
        return WorkerError(f"A helper process raised an exception:\n{text}")
    error.__cause__ = RemoteTracebackError(f"\n{text}")
    return error
