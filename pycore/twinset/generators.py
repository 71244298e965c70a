"""Saves, seeds and restores the global random generators, which happens around every batch."""

from __future__ import annotations

import ctypes
import random
import struct
import sys
from typing import Any

import numpy as np

from twinset.seeds import seeds_for

#: Python's state, numpy's bit generator and spare normal deviate, and torch's state.
States = tuple[Any, ...]

_python: Any = random._inst
_numpy: Any = np.random.mtrand._rand
_SMALL = np.random.SFC64(0)


def _python_memory() -> Any:
    """The words of Python's generator in place, if they lie as in CPython 3.11 to 3.14.

    `getstate` and `setstate` make and read 625 integers, which takes longer than a small batch.
    """
    *words, position = _python.getstate()[1]
    expected, start = struct.pack("i624I", position, *words), object.__basicsize__
    if sys.implementation.name != "cpython" or type(_python).__basicsize__ < start + len(expected):
        return None
    memory = (ctypes.c_char * len(expected)).from_address(id(_python) + start)
    return memory if memory.raw == expected else None


_memory = _python_memory()


def capture() -> States:
    torch, bits = sys.modules.get("torch"), np.random.get_bit_generator()
    # numpy shows its spare deviate only along with the state, and the usual one is slow to copy.
    _numpy._bit_generator = _SMALL
    try:
        state = _numpy.get_state(legacy=False)
    finally:
        _numpy._bit_generator = bits
    return (
        random.getstate() if _memory is None else (_memory.raw, _python.gauss_next),
        bits,
        state["gauss"] if state["has_gauss"] else None,
        torch.default_generator.get_state() if torch else None,
    )


def restore(states: States) -> None:
    python, bits, spare, torch = states
    if _memory is None:
        random.setstate(python)
    else:
        _memory.raw, _python.gauss_next = python
    np.random.set_bit_generator(bits)
    if spare is not None:
        _numpy.set_state(bits.state | {"has_gauss": 1, "gauss": spare})
    if torch is not None:
        sys.modules["torch"].default_generator.set_state(torch)


def seed(key: int) -> None:
    for_numpy, for_torch = seeds_for(key)
    random.seed(key)
    np.random.set_bit_generator(np.random.PCG64(for_numpy))
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(for_torch)
