"""The sampler of an R loader, whose draws cross for many batches at once.

That is safe only for an iterator that the training loop cannot reach. Any other is read no further
ahead than any stream. `R/sampler-draws.R` is the other half.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from twinset.graph.stream import Reader, State
from twinset.values.rows import Items, Rows
from twinset_r import wire
from twinset_r.datasets import RIterable, RReader, RStream
from twinset_r.grouping import GROUP_BATCHES
from twinset_r.wire import Vector


class Draws(RStream):
    """A draw is a row from 0, a list of draws or, for a `keyed` dataset, any serialised R value."""

    def __init__(self, sampler: RIterable, of_batches: bool, keyed: bool) -> None:
        vars(self).update(vars(sampler.__twinset__))
        self.how = (of_batches, keyed)
        #: For how many batches, at least, a crossing draws, in the pass that began last.
        self.reach = 1

    @property
    def __twinset__(self) -> Draws:
        return self

    @property
    def sampler(self) -> object:
        """Where the core looks for `num_replicas`."""
        return getattr(self.owner, "sampler", self.owner)

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        self.reach = 1
        return _DrawReader(self, self._iterable, epoch, state)


class _DrawReader(RReader):
    _stream: Draws

    def is_self_contained(self) -> bool:
        alone = bool(self.iterator.reference.ask("self_contained"))
        self._stream.reach = GROUP_BATCHES if alone else 1
        return alone

    def take(self, n: int) -> Rows:
        """R gives the draws before an error, and the error when it is asked again."""
        draws = self._drawn(n, self.count)
        if 0 < len(draws) < n and not self.is_plain:
            draws += self._drawn(n - len(draws), self.count + len(draws))
        return Items(draws, np.arange(self.count, self.count + len(draws)))

    def _drawn(self, n: int, count: int) -> list[Any]:
        rows, sizes, others = self.iterator.reference.call("draw", n, count, *self._stream.how).data
        return _cut(rows, sizes) if others is None else list(map(_draw, others.data))


def _cut(rows: Vector, sizes: Vector | None) -> list[Any]:
    flat: list[int] = rows.data.astype(np.int64).tolist()
    if sizes is None:
        return flat
    edges = [0, *np.cumsum(sizes.data).tolist()]
    return [flat[low:high] for low, high in itertools.pairwise(edges)]


def _draw(value: Vector) -> object:
    if value.type == wire.LIST:
        return list(map(_draw, value.data))
    return value.data.tobytes() if value.type == wire.RAW else int(value.data[0])
