"""Deals whole groups of rows to parts, so that each part gets near its share of every class."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.errors import ArgumentError
from twinset.hashing import derive, hash_each, uniform_each

#: Dealing costs a step of Python, so more groups than this are dealt in this many bundles.
_MOST_BUNDLES = 2048


def parts_of_groups(
    groups: Indices, classes: Indices | None, sizes: Indices, key: int | None
) -> Indices:
    """Each row's part, for parts of about `sizes` rows. Without a key, groups keep their order."""
    rows_in = np.bincount(groups)
    wanted = np.flatnonzero(sizes)
    if len(rows_in) < len(wanted):
        raise ArgumentError(f"{len(wanted)} parts need as many groups, not {len(rows_in)}.")
    if key is None:
        return wanted[_in_order(rows_in, sizes[wanted])][groups]
    classes = np.zeros_like(groups) if classes is None else classes
    bundles = _bundles(groups, classes, max(_MOST_BUNDLES, 4 * len(wanted)), key)
    return wanted[_dealt(bundles, classes, sizes[wanted] / len(groups), key)][bundles]


def _in_order(rows_in: Indices, sizes: Indices) -> Indices:
    """Cuts at the group edges nearest to where the parts should end. No part stays empty."""
    middles, spare = np.cumsum(rows_in) - rows_in / 2, len(rows_in) - len(sizes)
    steps = np.arange(1, len(sizes))
    extra = np.searchsorted(middles, np.cumsum(sizes)[:-1]) - steps
    cuts = np.maximum.accumulate(extra.clip(0, spare)) + steps
    return np.searchsorted(cuts, np.arange(len(rows_in)), side="right")


def _bundles(groups: Indices, classes: Indices, most: int, key: int) -> Indices:
    """Each row's bundle. The groups of one class go to different bundles, as far as they can."""
    first_rows = np.unique(groups, return_index=True)[1]
    numbers = np.arange(len(first_rows))
    bundle_of = np.empty_like(numbers)
    bundle_of[np.lexsort((hash_each(key, numbers), classes[first_rows]))] = numbers % most
    return bundle_of[groups]


def _dealt(bundles: Indices, classes: Indices, shares: NDArray[np.float64], key: int) -> Indices:
    """Each bundle goes where it adds least to the chi-squared distance from the parts' shares.

    Large bundles go first, so that small ones can even out the rest. The order is jittered, or
    else groups of distinct sizes would be split alike for every seed.
    """
    totals, rows_in = np.bincount(classes), np.bincount(bundles)
    pairs, counts = np.unique(bundles * len(totals) + classes, return_counts=True)
    edges = np.searchsorted(pairs, np.arange(len(rows_in) + 1) * len(totals))
    jitter = 0.25 + uniform_each(derive(key, 1), np.arange(len(rows_in)))
    held, filled = np.zeros((len(shares), len(totals))), np.zeros(len(shares))
    parts = np.empty(len(rows_in), np.int64)
    for turn, bundle in enumerate(np.argsort(-rows_in * jitter, kind="stable").tolist()):
        own = slice(edges[bundle], edges[bundle + 1])
        present, count, size = pairs[own] % len(totals), counts[own], rows_in[bundle]
        cost = ((2 * held[:, present] + count) * (count / totals[present])).sum(axis=1)
        cost = (cost + (2 * filled + size) * size / len(bundles)) / shares
        if np.count_nonzero(filled == 0) == len(rows_in) - turn:
            cost[filled > 0] = np.inf
        parts[bundle] = part = cost.argmin()
        held[part, present] += count
        filled[part] += size
    return parts
