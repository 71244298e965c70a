"""Saves, seeds and restores the global random generators, which happens around every batch."""

from __future__ import annotations

import _random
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
_seed_python: Any = _random.Random.seed
_MARKER = 0.123456789


class _Spare(ctypes.Structure):
    _fields_ = (("has_gauss", ctypes.c_int), ("gauss", ctypes.c_double))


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


def _numpy_spare() -> Any:
    """numpy's spare normal deviate in place, if a generator that is given one shows where it lies.

    `get_state` shows it only along with the whole state, which is as slow to copy as Python's.
    """
    probe, expected = np.random.RandomState(0), struct.pack("d", _MARKER)
    probe.set_state(probe.get_state(legacy=False) | {"has_gauss": 1, "gauss": _MARKER})
    if sys.implementation.name != "cpython" or type(_numpy) is not type(probe):
        return None
    at = ctypes.string_at(id(probe), type(probe).__basicsize__).find(expected) - _Spare.gauss.offset
    if at < 0 or (found := _Spare.from_address(id(probe) + at)).has_gauss != 1:
        return None
    probe.standard_normal()
    return None if found.has_gauss else _Spare.from_address(id(_numpy) + at)


_memory, _spare = _python_memory(), _numpy_spare()


def capture() -> States:
    torch = sys.modules.get("torch")
    if _spare is None:
        state = _numpy.get_state(legacy=False)
        spare = state["gauss"] if state["has_gauss"] else None
    else:
        spare = _spare.gauss if _spare.has_gauss else None
    return (
        random.getstate() if _memory is None else (_memory.raw, _python.gauss_next),
        np.random.get_bit_generator(),
        spare,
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
    _seed_python(_python, key)
    _python.gauss_next = None
    np.random.set_bit_generator(np.random.PCG64(for_numpy))
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(for_torch)
