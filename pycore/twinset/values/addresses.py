"""The process's memory by address, for the values of small tensors.

Each call into torch's dispatcher costs more than copying such a tensor. An address may be read only
if it is that of a plain tensor on the CPU which the caller holds, and only for that tensor's bytes.
"""

from __future__ import annotations

import ctypes
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

BYTES = memoryview((ctypes.c_ubyte * sys.maxsize).from_address(0)).cast("B").toreadonly()
_INT64_AT = np.ndarray((2**59,), np.int64, BYTES[1:], strides=(1,))
_ndim, _is_cpu = operator.attrgetter("ndim"), operator.attrgetter("is_cpu")


def int64_scalars(tensors: Sequence[Any]) -> NDArray[np.int64] | None:
    """The values of int64 tensors, if each is one number on the CPU."""
    if any(map(_ndim, tensors)) or not all(map(_is_cpu, tensors)):
        return None
    addresses = list(map(type(tensors[0]).data_ptr, tensors))
    return _INT64_AT[np.fromiter(addresses, np.intp, len(tensors)) - 1] if all(addresses) else None
