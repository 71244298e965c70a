"""Pickles for our own child processes, with large buffers kept out of band."""

from __future__ import annotations

import hashlib
import io
import mmap
import pickle
import sys
import traceback
import zlib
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
        if is_tensor(value) and type(value) is sys.modules["torch"].Tensor:
            return _reduce_tensor(value)
        inherited = getattr(super(), "reducer_override", None)
        return inherited(value) if inherited else NotImplemented


class _Outliner(Pickler):
    def reducer_override(self, value: Any) -> Any:
        if hasattr(type(value), "__twinset_revision__"):
            return str, (value.__twinset_revision__(),)
        return super().reducer_override(value)


def revision(value: Any) -> tuple[Any, list[memoryview]]:
    """Something that differs once `value` has changed, and buffers to hold while comparing it.

    An object whose data are elsewhere can stand for them with `__twinset_revision__()`. A
    read-only buffer counts by its address, which cannot be reused while it is held.
    """
    body, buffers = dumps(value, _Outliner)
    marks = [
        (part.nbytes, np.asarray(part).ctypes.data if part.readonly else zlib.crc32(part))
        for part in buffers
    ]
    return (hashlib.sha256(body).digest(), marks), [part for part in buffers if part.readonly]


def dumps(value: Any, pickler: type[Pickler] = Pickler) -> tuple[bytes, list[memoryview]]:
    buffers: list[memoryview] = []

    def place(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes >= _OUT_OF_BAND:
            buffers.append(raw)
        return raw.nbytes < _OUT_OF_BAND

    stream = io.BytesIO()
    pickler(stream, 5, buffer_callback=place).dump(value)
    return stream.getvalue(), buffers


def dumps_whole(value: Any) -> bytes:
    stream = io.BytesIO()
    Pickler(stream, 5).dump(value)
    return stream.getvalue()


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
