"""The hashes behind every order, seed and saved state. They must never change."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Row numbers and offsets would overflow, and checksums differ from those of other machines.
if np.dtype(int).itemsize < 8:
    raise ImportError(
        f"twinset needs 64-bit integers, and numpy {np.__version__} here defaults to 32 bits. "
        'Use a 64-bit Python, and on Windows run `pip install "numpy>=2"`.'
    )

_MASK = 2**64 - 1
_GOLDEN = 0x9E3779B97F4A7C15


def _scramble(x: Any) -> Any:
    """SplitMix64's finaliser, for a Python integer or an array of uint64."""
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    x = ((x ^ (x >> 27)) * 0x94D049BB133111EB) & _MASK
    return x ^ (x >> 31)


def derive(*parts: int) -> int:
    """One 64-bit key from several integers. Their order matters."""
    key = 0
    for part in parts:
        key = _scramble((key + ((part + 1) * _GOLDEN & _MASK)) & _MASK) ^ (key >> 1)
    return key


def derive_each(*parts: Any) -> NDArray[np.uint64]:
    """`derive`, where a part is an array."""
    return np.asarray(derive(*[p.astype(np.uint64) if np.ndim(p) else p for p in parts]))


def hash_each(key: int, values: NDArray[Any]) -> NDArray[np.uint64]:
    """An independent 64-bit number for each value."""
    hashed: NDArray[np.uint64] = _scramble(values.astype(np.uint64) * _GOLDEN + np.uint64(key))
    return hashed


def uniform_each(key: int, values: NDArray[Any]) -> NDArray[np.float64]:
    """An independent number in [0, 1) for each value."""
    return (hash_each(key, values) >> 11).astype(np.float64) * 2.0**-53


def checksum(values: np.ndarray) -> str:
    return f"{zlib.crc32(np.ascontiguousarray(values, values.dtype.newbyteorder('<')).data):08x}"
