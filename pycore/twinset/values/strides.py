"""Stretches of a flat array, named by their places or seen as single elements."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import Indices


def ranges(firsts: Indices, counts: Indices, step: int = 1) -> tuple[Indices, Indices]:
    """`counts` numbers from each of `firsts` on, in one array, and where each range ends in it."""
    ends = counts.cumsum()
    numbers = (firsts - (ends - counts) * step).repeat(counts)
    numbers += np.arange(0, len(numbers) * step, step)
    return numbers, ends


def stretches(values: NDArray[Any], width: int) -> NDArray[Any]:
    """A view whose element i is the `width` values from i on, which numpy copies as one."""
    step = values.itemsize
    return np.ndarray(values.size - width + 1, f"V{width * step}", values, 0, (step,))
