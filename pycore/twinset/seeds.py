"""What numpy's and torch's global generators are seeded with, for the key of a batch.

numpy scrambles a seed in its `SeedSequence`, which takes longer than the rest of seeding. A plan
therefore says which keys are coming, and they are scrambled here all at once, to the same result.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import NDArray

from twinset.arguments import Indices, RowKeys
from twinset.hashing import derive, derive_each

_NUMPY, _TORCH = -1, -2
#: Fewer keys are quicker one by one.
_FEWEST = 24
#: The geometric sequences with which `SeedSequence` hashes.
_TAKING_IN = np.array([[0x43B0D7E5 * 0x931E8875**n % 2**32] for n in range(17)], np.uint32)
_GIVING_OUT = np.array([[0x8B51F9DD * 0x58F38DED**n % 2**32] for n in range(9)], np.uint32)

_expected: list[RowKeys] = []
_ready: dict[int, tuple[Any, int]] = {}


def coming_keys(key: int, positions: Indices, *salt: int) -> list[int]:
    """The keys of the batches that start at `positions`."""
    if len(positions) < _FEWEST:
        return [derive(key, position, *salt) for position in positions.tolist()]
    _expected[:] = [keys := derive_each(key, positions, *salt)]
    return list(keys.tolist())


def seeds_for(key: int) -> tuple[Any, int]:
    """What `PCG64` takes, and what torch's `manual_seed` takes."""
    if key not in _ready:
        for keys in _expected[:]:
            _expected.clear()
            _ready.clear()
            for_numpy = map(_Scrambled, _scrambled(derive_each(keys, _NUMPY)))
            both = zip(for_numpy, derive_each(keys, _TORCH).tolist(), strict=True)
            _ready.update(zip(keys.tolist(), both, strict=True))
    return _ready.get(key) or (derive(key, _NUMPY), derive(key, _TORCH))


class _Scrambled(ISeedSequence):
    def __init__(self, words: NDArray[np.uint64]) -> None:
        self._words = words

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return self._words


def _scrambled(seeds: RowKeys) -> NDArray[np.uint64]:
    """`SeedSequence(seed).generate_state(4, np.uint64)` for each, which numpy keeps stable."""
    pool = np.zeros((4, len(seeds)), np.uint32)
    pool[0], pool[1] = seeds & 0xFFFFFFFF, seeds >> 32
    pool = _hashed(pool, _TAKING_IN[:5])
    for source in range(4):
        others, terms = np.arange(4) != source, _TAKING_IN[4 + 3 * source :][:4]
        mixed = pool[others] * 0xCA01F9DD - _hashed(pool[source], terms) * 0x4973F715
        pool[others] = mixed ^ (mixed >> 16)
    halves = _hashed(np.concatenate([pool, pool]), _GIVING_OUT).T
    return np.ascontiguousarray(halves, "<u4").view("<u8").astype(np.uint64, copy=False)


def _hashed(words: NDArray[Any], terms: NDArray[np.uint32]) -> NDArray[Any]:
    """Each row of the result uses the next two terms."""
    words = (words ^ terms[:-1]) * terms[1:]
    return words ^ (words >> 16)
