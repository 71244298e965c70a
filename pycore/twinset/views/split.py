"""Random, disjoint parts of a dataset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from twinset.arguments import Indices, checked_seed
from twinset.errors import ArgumentError
from twinset.hashing import derive
from twinset.orders.order import RandomOrder
from twinset.orders.samplers import StratifiedSampler
from twinset.protocol.dataset import Dataset
from twinset.values.join import join_batches
from twinset.views.filter import in_blocks
from twinset.views.subset import Subset

#: Keeps a split's permutation apart from that of any epoch with the same seed.
_SPLIT_STREAM = -1


def split(dataset: Dataset, fractions: Any, seed: int | None, stratify: Any) -> Any:
    named = isinstance(fractions, Mapping)
    shares = list(fractions.values() if named else fractions)
    parts = [Subset(dataset, rows) for rows in split_rows(dataset, shares, seed, stratify)]
    return dict(zip(fractions, parts, strict=True)) if named else parts


def split_rows(
    dataset: Dataset, fractions: Sequence[float], seed: int | None, stratify: Any
) -> list[Indices]:
    """The rows of `dataset` in each part."""
    length = len(dataset)
    sizes = _sizes(fractions, length)
    seed = int(np.random.randint(2**48, dtype=np.int64)) if seed is None else checked_seed(seed)
    if isinstance(stratify, str | int):
        blocks = [rows.batch()[0] for rows in in_blocks(dataset.select(stratify))]
        stratify = join_batches(blocks) if blocks else None
    order = RandomOrder() if stratify is None else StratifiedSampler(stratify)
    rows = order.epoch(length, derive(seed, _SPLIT_STREAM))(np.arange(order.length(length)))
    return [np.sort(part) for part in np.split(rows, np.cumsum(sizes)[:-1])]


def _sizes(fractions: Sequence[float], length: int) -> Indices:
    """Sizes that add up to `length`: the largest remainders are rounded up."""
    shares = np.asarray(fractions)
    valid = shares.ndim == 1 and shares.dtype.kind in "iuf" and bool((shares >= 0).all())
    if valid and shares.sum() == length and (shares % 1 == 0).all():
        return shares.astype(np.int64)
    if not valid or abs(shares.sum() - 1) > 1e-9:
        raise ArgumentError(
            f"`fractions` must add up to 1, or be counts that add up to {length}, "
            f"but they are {shares.tolist()}."
        )
    wanted = shares * length
    sizes: Indices = np.floor(wanted).astype(np.int64)
    sizes[np.argsort(sizes - wanted, kind="stable")[: length - sizes.sum()]] += 1
    return sizes
