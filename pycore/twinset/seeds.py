"""What numpy's and torch's global generators are seeded with, for the key of a batch.

numpy scrambles a seed in its `SeedSequence`, which takes longer than the rest of seeding. A plan
therefore says which keys are coming, and they are scrambled here all at once, to the same result.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import NDArray

from twinset.arguments import RowKeys
from twinset.hashing import derive, derive_each

_NUMPY, _TORCH = -1, -2
#: Fewer keys are quicker one by one.
_FEWEST = 48

_expected: list[Callable[[], RowKeys]] = []
_ready: dict[int, tuple[NDArray[np.uint64], int]] = {}


def expect(count: int, keys: Callable[[], RowKeys]) -> None:
    """A hint, which changes no result. `keys` is called only if users' code needs a seed."""
    _expected[:] = [keys] if count >= _FEWEST else []


def seeds_for(key: int) -> tuple[Any, int]:
    """What `PCG64` takes, and what torch's `manual_seed` takes."""
    if key not in _ready:
        for keys in [each() for each in _expected]:
            _expected.clear()
            _ready.clear()
            both = _scrambled(derive_each(keys, _NUMPY)), derive_each(keys, _TORCH).tolist()
            _ready.update(zip(keys.tolist(), zip(*both, strict=True), strict=True))
    if found := _ready.get(key):
        return _Scrambled(found[0]), found[1]
    return derive(key, _NUMPY), derive(key, _TORCH)


class _Scrambled(ISeedSequence):
    def __init__(self, words: NDArray[np.uint64]) -> None:
        self._words = words

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return self._words


def _scrambled(seeds: RowKeys) -> NDArray[np.uint64]:
    """`SeedSequence(seed).generate_state(4, np.uint64)` for each, which numpy keeps stable."""
    take_in, give_out = _hasher(0x43B0D7E5, 0x931E8875), _hasher(0x8B51F9DD, 0x58F38DED)
    low, high = seeds.astype(np.uint32), (seeds >> 32).astype(np.uint32)
    pool = [take_in(words) for words in (low, high, 0 * low, 0 * low)]
    for source, target in itertools.permutations(range(4), 2):
        mixed: Any = pool[target] * np.uint32(0xCA01F9DD) - take_in(pool[source]) * np.uint32(
            0x4973F715
        )
        pool[target] = mixed ^ (mixed >> 16)
    halves: Any = np.stack([give_out(words) for words in 2 * pool], axis=1).astype(np.uint64)
    return np.asarray(halves[:, ::2] | halves[:, 1::2] << 32)


def _hasher(start: int, factor: int) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """Each call uses the next two terms of a geometric sequence."""
    terms = itertools.pairwise(np.uint32(start * factor**n % 2**32) for n in itertools.count())

    def hashed(words: NDArray[Any]) -> NDArray[Any]:
        before, after = next(terms)
        words = (words ^ before) * after
        return words ^ (words >> 16)

    return hashed
