"""Reads streams one after another: the members of a concat, or the rounds of a mix's member."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from twinset.graph.stream import Digest, Reader, State, Stream, add_digests
from twinset.randomness import Scope, active_scope
from twinset.values.rows import Rows


class Relay(Reader):
    """`leg(number)` gives each stream with its key, from which its random numbers follow."""

    def __init__(
        self, leg: Callable[[int], tuple[Stream, int]], epoch: int | None, state: State
    ) -> None:
        self._leg, self._epoch = leg, epoch
        number, inner, finished = state or (0, None, {})
        self.number: int = number
        self._finished: Digest = finished
        self._open(inner)

    def _open(self, state: State) -> None:
        stream, key = self._leg(self.number)
        self._rng = self.own_rng(key)
        with self._rng:
            self.inputs = [stream.open(self._epoch, key, state)]

    def own_rng(self, key: int) -> contextlib.AbstractContextManager[object]:
        return Scope(key, lasting=True) if active_scope() else contextlib.nullcontext()

    def advance(self) -> None:
        """Go on to the next stream."""
        self._finished = self.digest()
        self.put_back()
        self.close()
        self.number += 1
        self._open(None)

    def read(self, n: int) -> Rows:
        """Rows of the current stream."""
        [reader] = self.inputs
        if not reader.continuous:
            return reader.read(n)
        with self._rng:
            return reader.read(n)

    def state(self) -> State:
        inner = super().state()
        return None if inner is None else [self.number, inner, self._finished]

    def digest(self) -> Digest:
        return add_digests([self._finished, self.inputs[0].digest()])
