"""Worker processes that take tasks in turn."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from twinset.errors import ArgumentError, TwinsetError, WorkerError
from twinset.fetch import pickling, shared_memory
from twinset.fetch.job import Job
from twinset.fetch.preparing import Run
from twinset.fetch.process import ProcessLostError
from twinset.fetch.seat import Seat, Ticket, TimedOutError
from twinset.fetch.settings import Settings
from twinset.fetch.shared_memory import Segment
from twinset.fetch.worker import Setup
from twinset.plan.share import Share
from twinset.plan.task import Cursor, Task


class Pool:
    def __init__(self, workers: int, prefetch: int, timeout: float | None) -> None:
        self._workers, self._prefetch, self._timeout = workers, prefetch, timeout
        self._seats: list[Seat] = []
        self._shared: list[Segment] = []
        self._process, self._forks = os.getpid(), False
        #: What the workers have, if they may stay: its revision, and the request that sends it.
        self._loaded: tuple[pickling.Revision, object] | None = None
        self._sent: tuple[object, object] = ([], [])
        weakref.finalize(self, _close, self._seats, self._shared)

    def stop(self) -> None:
        self._loaded = None
        _stop(self._seats)

    def close(self) -> None:
        self._loaded = None
        _close(self._seats, self._shared)

    def begin(self, setup: Setup, seed: int, epoch: int, forks: bool, lasting: bool) -> bool:
        """Have workers that see `setup` as it is now. Says whether a later change would show."""
        if (self._process, self._forks) != (os.getpid(), forks):
            self.close()
            self._process, self._forks, self._sent = os.getpid(), forks, ([], [])
        try:
            return self._begin(setup, seed, epoch, lasting)
        except BaseException:
            self.close()
            raise

    def _begin(self, setup: Setup, seed: int, epoch: int, lasting: bool) -> bool:
        if not self._seats:
            self._shared += [Segment()] if shared_memory.AVAILABLE else []
            shared = next(iter(self._shared), None)
            self._seats += [
                Seat(n, self._workers, self._prefetch, shared) for n in range(self._workers)
            ]
        if not self._forks:
            # They start while the job is being pickled.
            for seat in (seat for seat in self._seats if seat.child is None):
                seat.start()
        loaded = None
        if lasting or not self._forks:
            with contextlib.suppress(ArgumentError) if self._forks else contextlib.nullcontext():
                revision = _revision(setup)
                settings = Settings.here(revision.modules)
                loaded = revision, (revision.checksum, settings.revision())
        changed = loaded is None or self._loaded is None or loaded[1] != self._loaded[1]
        if changed and self._forks:
            self.stop()
            for seat in self._seats:
                seat.inherited = setup
                seat.start()
        for seat in self._seats:
            seat.drain()
        if changed and not self._forks:
            self._sent = self._packed(setup, settings)
        first = pickle.dumps(("begin", *self._sent, seed, epoch), 5)
        request = first if changed else pickle.dumps(("begin", [], [], seed, epoch))
        tickets = []
        for seat in self._seats:
            seat.first_request = first
            tickets.append(seat.submit(request, begins=True))
        for seat, ticket in zip(self._seats, tickets, strict=True):
            seat.result(ticket, None)
        self._loaded = loaded
        return loaded is not None

    def _packed(self, setup: Setup, settings: Settings) -> tuple[object, object]:
        inner, buffers = pickling.dumps(setup)
        body, buffers = pickling.dumps((settings, inner, list(map(pickle.PickleBuffer, buffers))))
        if self._shared:
            return [], self._shared[0].write([memoryview(body), *buffers])
        return [body, *map(bytearray, buffers)], []

    def run_tasks(self, tasks: Iterable[Task]) -> Iterator[Run]:
        """Each worker is told only of the rows that it will read itself."""
        own = (replace(t, upcoming=t.rows) if isinstance(t.rows, np.ndarray) else t for t in tasks)
        return self._map(("run", task) for task in own)

    def inspect(self, look: Callable[[Job], object]) -> Iterator[Run]:
        return self._map([("inspect", look)])

    def run_stream(self, start: Cursor, seed: int, share: Share, spread: bool) -> Iterator[Run]:
        """The first worker reads the stream. With `spread`, all run what comes after it."""
        requests = (("read", start, seed, share, step, not spread) for step in itertools.count())
        answers: Iterator[Any] = itertools.takewhile(bool, self._map(requests, first_only=True))
        return self.run_tasks(answers) if spread else answers

    def _map(self, requests: Iterable[tuple[Any, ...]], first_only: bool = False) -> Iterator[Any]:
        """The answer to each request, in order, with a bounded number under way.

        An error in making a later request waits for the answers before it.
        """
        seats = self._seats[:1] if first_only else list(self._seats)
        waiting: deque[tuple[Seat, Ticket]] = deque()
        source = enumerate(requests)
        failure: Exception | None = None
        pickler = pickling.ForkPickler if self._forks else None

        def top_up() -> None:
            nonlocal failure
            try:
                while len(waiting) < len(seats) * self._prefetch and failure is None:
                    number, request = next(source)
                    seat = seats[number % len(seats)]
                    waiting.append((seat, seat.submit(pickling.dumps_whole(request, pickler))))
            except Exception as error:
                failure = error

        try:
            top_up()
            while waiting:
                answers = [self._result(*waiting[0])]
                waiting.popleft()
                top_up()
                # Popped, so that this frame does not keep the batch and its slot.
                yield answers.pop()
            if failure is not None and not isinstance(failure, StopIteration):
                raise failure
        finally:
            for _, ticket in waiting:
                ticket.wanted, ticket.answer = False, None

    def _result(self, seat: Seat, ticket: Ticket) -> Any:
        try:
            return seat.result(ticket, self._timeout)
        except ProcessLostError:
            self.close()
            raise
        except TimedOutError:
            self.close()
            raise WorkerError(f"A worker timed out after {self._timeout:g} seconds.") from None


def _revision(setup: Setup) -> pickling.Revision:
    try:
        return pickling.Revision(setup)
    except TwinsetError:
        raise
    except Exception as error:
        names = pickling.culprit(setup, set())
        raise ArgumentError(
            f"Cannot send `{names[-1] if names else 'the dataset'}` to the workers: {error}. "
            "Create it when it is first used, or load without workers."
        ) from error


def _stop(seats: list[Seat]) -> None:
    for seat in seats:
        if seat.child is not None:
            seat.child.hang_up()
    for seat in seats:
        seat.stop()


def _close(seats: list[Seat], segments: list[Segment]) -> None:
    _stop(seats)
    while seats:
        seats.pop().close()
    while segments:
        segments.pop().close()
