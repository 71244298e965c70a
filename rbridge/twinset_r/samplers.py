"""The sampler of an R loader, whose draws cross for many batches at once.

That is safe only for an iterator that the training loop cannot reach. Any other is read no further
ahead than any stream. `R/sampler-draws.R` is the other half.
"""

from __future__ import annotations

import numpy as np

from twinset.graph.stream import Reader, State
from twinset.plan.sampled import RowDraws
from twinset.values.rows import Items, Rows, join_rows
from twinset_r import from_r, wire
from twinset_r.datasets import RIterable, RReader, RStream
from twinset_r.wire import Vector


class Draws(RStream):
    """A draw is a row from 0, a list of draws or, for a `keyed` dataset, any serialised R value."""

    def __init__(self, sampler: RIterable, of_batches: bool, keyed: bool) -> None:
        vars(self).update(vars(sampler.__twinset__))
        self.how = (of_batches, keyed)
        #: Whether a crossing draws for many batches, in the pass that began last.
        self.reads_ahead = False

    @property
    def __twinset__(self) -> Draws:
        return self

    @property
    def sampler(self) -> object:
        """Where the core looks for `num_replicas`."""
        return getattr(self.owner, "sampler", self.owner)

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        self.reads_ahead = False
        return _DrawReader(self, self._iterable, epoch, state)


class _DrawReader(RReader):
    _stream: Draws

    def is_self_contained(self) -> bool:
        self._stream.reads_ahead = bool(self.iterator.reference.ask("self_contained"))
        return self._stream.reads_ahead

    def take(self, n: int) -> Rows:
        """R gives the draws before an error, and the error when it is asked again."""
        draws = self._drawn(n, self.count)
        if 0 < len(draws) < n and not self.is_plain:
            return join_rows([draws, self._drawn(n - len(draws), self.count + len(draws))])
        if len(draws) == n and self.continuous and not self.is_plain:
            self._expect(n, "draw", *self._stream.how)
        return draws

    def _drawn(self, n: int, count: int) -> Rows:
        rows, sizes, others = self._call("draw", n, count, *self._stream.how)
        if others is None:
            flat = from_r.numbers(rows).astype(np.int64)
            return RowDraws.cut(flat, sizes and from_r.numbers(sizes).tolist())
        return Items(list(map(_draw, others.data)), count + np.arange(len(others.data)))


def _draw(value: Vector) -> object:
    if value.type == wire.LIST:
        return list(map(_draw, value.data))
    return value.data.tobytes() if value.type == wire.RAW else int(value.data[0])
