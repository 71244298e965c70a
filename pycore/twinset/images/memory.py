"""Memory for batches, which is used again once nothing refers to an earlier batch."""

from __future__ import annotations

import math
import weakref
from collections import deque

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from twinset.images.painting import Planes

#: So many blocks are kept, each of at most so many bytes.
_SPARE_BLOCKS, _LARGEST_SPARE = 3, 2**28


class BatchMemory:
    """The system zeroes the memory that it hands out, which takes about as long as painting it."""

    def __init__(self) -> None:
        self._spare = deque[pa.Buffer](maxlen=_SPARE_BLOCKS)

    def __reduce__(self) -> tuple[object, ...]:
        return BatchMemory, ()

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Planes:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        try:
            block = self._spare.pop()
        except IndexError:
            block = None
        if block is None or block.size != size:
            block = pa.allocate_buffer(size)
        # Every array and tensor over the block keeps the lease alive.
        lease = pa.py_buffer(block)
        if size <= _LARGEST_SPARE:
            weakref.finalize(lease, self._spare.append, block).atexit = False  # type: ignore[misc]
        return np.ndarray(shape, dtype, lease)
