"""Loads parts of remote data before they are needed, within a budget of memory."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from twinset.store.requests import Request

Part = TypeVar("Part", bound=Hashable)
Made = TypeVar("Made")

AHEAD_BYTES = 2**25
_MOST_PARTS = 1024


def one_by_one(load: Callable[[Part], Made]) -> Callable[[Sequence[Part]], list[Made]]:
    return lambda parts: list(map(load, parts))


class _Loading(Generic[Part, Made]):
    """One request for some parts. It lets go of each when that is taken or dropped."""

    def __init__(
        self, load: Callable[[Sequence[Part]], list[Made]], parts: list[Part], size: int
    ) -> None:
        self._wanted = set(parts)
        self.request = Request(lambda: dict(zip(parts, load(parts), strict=True)), size)

    def take(self, part: Part) -> Made:
        self._wanted.discard(part)
        return self.request.result().pop(part)

    def drop(self, part: Part) -> None:
        self._wanted.discard(part)
        if self.request.has_succeeded:
            self.request.result().pop(part, None)
        elif not self._wanted:
            self.request.cancel()


class ReadAhead(Generic[Part, Made]):
    """Starts to load each part when at most `budget` bytes are due before it.

    One call of `load` also brings the others of the part's `block` that are expected within `reach`
    bytes. So no more than the larger of the two, or one part, is on its way or waits to be taken.
    """

    def __init__(
        self,
        load: Callable[[Sequence[Part]], list[Made]],
        size: Callable[[Part], int],
        budget: int = AHEAD_BYTES,
        block: Callable[[Part], Iterable[Part]] = lambda part: [part],
        reach: int = 0,
    ) -> None:
        self._load, self._size, self._block = load, size, block
        self._budget, self._reach = budget, max(budget, reach)
        self._lock = threading.Lock()
        #: The expected parts that have not been taken, and how many bytes come before each.
        self._before: dict[Part, int] = {}
        #: Those that are not yet within the budget, last first, and those that are.
        self._queued: list[Part] = []
        self._near: set[Part] = set()
        self._near_bytes = self._taken_bytes = 0
        self._started: dict[Part, _Loading[Part, Made]] = {}
        #: How soon each expected part is needed, from 0 to 1, until a part is taken.
        self._turns: dict[Part, float] = {}

    def expect(self, parts: Sequence[Part]) -> None:
        """These come next, in order. Calls with no `take` between them are for the same stretch."""
        with self._lock:
            self._turns = {part: n / len(parts) for n, part in enumerate(parts)} | self._turns
            due = sorted(self._turns, key=self._turns.__getitem__)
            edges = list(itertools.accumulate(map(self._size, due), initial=0))
            self._before, self._queued = dict(zip(due, edges, strict=False)), due[::-1]
            self._near, self._near_bytes, self._taken_bytes = set(), 0, 0
            # What was expected earlier may be again, so the latest stay while there is room.
            spare = self._reach - max(self._budget, edges[-1])
            for part in [part for part in reversed(self._started) if part not in self._before]:
                spare -= self._size(part)
                if spare < 0 or not self._started[part].request.has_succeeded:
                    self._started.pop(part).drop(part)
            self._fill()

    def take(self, parts: Sequence[Part]) -> list[Made]:
        """Loads these in parallel, before any others."""
        with self._lock:
            self._turns = {}
            for part in parts:
                # The store may have come back since.
                if part in self._started and self._started[part].request.has_failed:
                    del self._started[part]
            wanted = set(parts)
            for part in parts:
                self._start(part, wanted)
            loadings = [self._started.pop(part) for part in parts]
            for loading in reversed(dict.fromkeys(loadings)):
                loading.request.hurry()
            for part in parts:
                if self._before.pop(part, None) is not None:
                    self._taken_bytes += (size := self._size(part))
                    self._near_bytes -= size * (part in self._near)
                    self._near.discard(part)
            self._fill()
        try:
            return list(map(_Loading.take, loadings, parts))
        except BaseException:
            for loading, part in zip(loadings, parts, strict=True):
                loading.drop(part)
            raise

    def close(self) -> None:
        with self._lock:
            self._turns, self._before, self._queued = {}, {}, []
            for part in list(self._started):
                self._started.pop(part).drop(part)

    def _start(self, part: Part, wanted: Container[Part] = ()) -> None:
        if part in self._started:
            return
        end = self._taken_bytes + self._reach
        parts = [
            each
            for each in self._block(part)
            if each not in self._started
            and (each == part or each in wanted or self._before.get(each, end) < end)
        ]
        loading = _Loading(self._load, parts, sum(map(self._size, parts)))
        self._started |= dict.fromkeys(parts, loading)

    def _fill(self) -> None:
        while self._queued and self._near_bytes < self._budget and len(self._near) < _MOST_PARTS:
            if (part := self._queued.pop()) in self._before:
                self._start(part)
                self._near.add(part)
                self._near_bytes += self._size(part)
