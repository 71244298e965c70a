"""The process's memory by address, for the values of small tensors.

Each call into torch's dispatcher costs more than copying such a tensor. An address may be read only
if it is that of a plain tensor on the CPU which the caller holds, and only for that tensor's bytes.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

BYTES = memoryview((ctypes.c_ubyte * sys.maxsize).from_address(0)).cast("B").toreadonly()
_ndim, _is_cpu, _has_grad = map(operator.attrgetter, ("ndim", "is_cpu", "requires_grad"))


@functools.cache
def _at_any_address(dtype: object) -> NDArray[Any] | None:
    """Its element `n` is the number at the address `n + 1`."""
    name = str(dtype).removeprefix("torch.")
    known = name in ("int64", "int32", "float32", "float64")
    return np.ndarray((2**59,), name, BYTES[1:], strides=(1,)) if known else None


def scalars(tensors: Sequence[Any]) -> NDArray[Any] | None:
    """The values of tensors of one dtype, if each is one plain number on the CPU."""
    first = tensors[0]
    if first.ndim or (memory := _at_any_address(first.dtype)) is None:
        return None
    if any(map(_ndim, tensors)) or not all(map(_is_cpu, tensors)):
        return None
    cls = type(first)
    if memory.dtype.kind == "f" and (any(map(_has_grad, tensors)) or any(map(cls.is_neg, tensors))):
        return None
    addresses = list(map(cls.data_ptr, tensors))
    return memory[np.fromiter(addresses, np.intp, len(tensors)) - 1] if all(addresses) else None
