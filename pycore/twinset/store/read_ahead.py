"""Loads parts of remote data before they are needed, within a budget of memory."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from twinset.store.requests import Request

Part = TypeVar("Part", bound=Hashable)
Made = TypeVar("Made")

AHEAD_BYTES = 2**25
_MOST_PARTS = 1024


class ReadAhead(Generic[Part, Made]):
    """At most `budget` bytes, or one part, are on their way or wait to be taken."""

    def __init__(
        self, load: Callable[[Part], Made], size: Callable[[Part], int], budget: int = AHEAD_BYTES
    ) -> None:
        self._load, self._size, self._budget = load, size, budget
        self._lock = threading.Lock()
        #: The parts to start, last first.
        self._queued: dict[Part, None] = {}
        self._started: dict[Part, Request[Made]] = {}
        self._bytes = 0
        #: How soon each expected part is needed, from 0 to 1, until a part is taken.
        self._turns: dict[Part, float] = {}

    def expect(self, parts: Sequence[Part]) -> None:
        """These come next, in order. Calls with no `take` between them are for the same stretch."""
        with self._lock:
            self._turns = {part: n / len(parts) for n, part in enumerate(parts)} | self._turns
            for part in self._started.keys() - self._turns.keys():
                self._remove(part).cancel()
            due = sorted(self._turns, key=self._turns.__getitem__)
            self._queued = {part: None for part in reversed(due) if part not in self._started}
            self._fill()

    def take(self, parts: Iterable[Part]) -> list[Made]:
        """Loads these in parallel, before any others."""
        with self._lock:
            self._turns, requests = {}, []
            for part in parts:
                self._queued.pop(part, None)
                early = self._remove(part) if part in self._started else None
                # The store may have come back since.
                requests.append(self._start(part) if early is None or early.has_failed else early)
            for request in reversed(requests):
                request.hurry()
            self._fill()
        try:
            return [request.result() for request in requests]
        finally:
            for request in requests:
                request.cancel()

    def close(self) -> None:
        self._turns = {}
        self.expect([])

    def _start(self, part: Part) -> Request[Made]:
        return Request(functools.partial(self._load, part))

    def _remove(self, part: Part) -> Request[Made]:
        self._bytes -= self._size(part)
        return self._started.pop(part)

    def _fill(self) -> None:
        while self._queued and self._bytes < self._budget and len(self._started) < _MOST_PARTS:
            part, _ = self._queued.popitem()
            self._started[part] = self._start(part)
            self._bytes += self._size(part)
