"""Index arithmetic for copying many ranges of a flat array in one numpy call."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.arguments import Indices

Array = NDArray[np.generic]


def ranges(firsts: Indices, counts: Indices, step: int = 1) -> tuple[Indices, Indices]:
    """`counts` numbers from each of `firsts` on, in one array, and where each range ends in it."""
    ends = counts.cumsum()
    numbers = (firsts - (ends - counts) * step).repeat(counts)
    numbers += np.arange(0, len(numbers) * step, step)
    return numbers, ends


def windows(memory: Array | pa.Buffer, size: int, step: int) -> Array:
    """A view whose element i is the `size` bytes from `i * step` on, which numpy copies as one."""
    total = memory.nbytes if isinstance(memory, np.ndarray) else memory.size
    return np.ndarray((total - size) // step + 1, f"V{size}", memory, 0, (step,))
