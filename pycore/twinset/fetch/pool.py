"""Worker processes that last across epochs, and replace themselves when they die."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import pickle
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from twinset.errors import ArgumentError, TwinsetError, WorkerError
from twinset.fetch import pickling, shared_memory
from twinset.fetch.job import Job
from twinset.fetch.preparing import Run
from twinset.fetch.process import Child, ProcessLostError, python_child
from twinset.fetch.shared_memory import Segment
from twinset.fetch.worker import Setup, conclude
from twinset.graph.node import Node
from twinset.plan.share import Share
from twinset.plan.task import Cursor, Task
from twinset.values.rows import Rows

_TRIES = 3
#: A worker has this many slots of shared memory, beyond its prefetch, for batches that users hold.
_HELD_SLOTS = 2


@dataclass(eq=False)
class Ticket:
    request: bytes
    slot: int | None = None
    wanted: bool = True
    deaths: int = 0
    answer: tuple[bytes, list[Any], bytes] | None = None


class _Seat:
    """One worker, and whichever process currently does its work."""

    def __init__(
        self, number: int, workers: int, prefetch: int, shared_setup: Segment | None
    ) -> None:
        self.number, self._workers = number, workers
        self._shared_setup = shared_setup
        self._slots = [Segment() for _ in range(prefetch + _HELD_SLOTS)] if shared_setup else []
        self._held: dict[int, weakref.ref[Any]] = {}
        self._queue: deque[Ticket] = deque()
        self.load_request = b""
        self.child = self._start()

    def _start(self) -> Child:
        segments = [*self._slots, self._shared_setup] if self._shared_setup else []
        descriptors = [segment.fileno() for segment in segments]
        env = {
            "TWINSET_WORKER": json.dumps([self.number, descriptors]),
            "TWINSET_SEAT": f"{self.number} {self._workers}",
            "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1"),
        }
        return python_child("twinset.fetch.worker", env, descriptors)

    def submit(self, request: bytes) -> Ticket:
        self._held = {slot: ref for slot, ref in self._held.items() if ref() is not None}
        busy = {*self._held, *(ticket.slot for ticket in self._queue)}
        ticket = Ticket(request, next((s for s in range(len(self._slots)) if s not in busy), None))
        self._queue.append(ticket)
        self._send(ticket)
        return ticket

    def _send(self, ticket: Ticket) -> None:
        # If the process is gone, waiting for the answer finds that too, and replaces it.
        with contextlib.suppress(ProcessLostError):
            self.child.channel.send(pickle.dumps((ticket.slot, ticket.request), 5))

    def result(self, ticket: Ticket, timeout: float | None) -> Any:
        while ticket.answer is None:
            if ticket not in self._queue:
                raise WorkerError("The loader was closed during this pass.")
            self._receive(timeout)
        answer, ticket.answer = ticket.answer, None
        return conclude(*answer)

    def drain(self) -> None:
        while self._queue:
            self._receive(None)

    def _receive(self, timeout: float | None) -> None:
        ticket = self._queue[0]
        try:
            if not self.child.channel.wait(
                None if ticket.request is self.load_request else timeout
            ):
                raise _TimedOutError
            body, buffers, spans, notices = pickle.loads(self.child.channel.receive())
        except ProcessLostError:
            self._replace()
            return
        self._queue.popleft()
        if not ticket.wanted:
            return
        if spans:
            assert ticket.slot is not None
            whole, buffers = self._slots[ticket.slot].read(spans)
            if sum(ref() is not None for ref in self._held.values()) < _HELD_SLOTS:
                # The batch keeps the slot for as long as any of its arrays lives.
                self._held[ticket.slot] = weakref.ref(whole)
            else:
                buffers = [buffer.copy() for buffer in buffers]
        ticket.answer = (body, buffers, notices)

    def _replace(self) -> None:
        self.child.close(grace=0.2)
        loading = self._queue[0].request is self.load_request
        # A death while loading counts too, or a dataset that cannot load would be tried forever.
        pending = deque(ticket for ticket in self._queue if ticket.wanted)
        if pending:
            pending[0].deaths += 1
            if pending[0].deaths >= _TRIES:
                raise ProcessLostError(
                    f"A worker died {_TRIES} times {'on starting' if loading else 'on one batch'}. "
                    f"The last time it {self.child.fate()}. It may have crashed or run out of "
                    "memory; without workers, the failure shows directly."
                )
        if not (pending and pending[0].request is self.load_request):
            pending.appendleft(Ticket(self.load_request, wanted=False))
        self.child, self._queue = self._start(), pending
        for ticket in pending:
            self._send(ticket)

    def close(self) -> None:
        self.child.close()
        self._queue.clear()
        for slot in self._slots:
            slot.close()


class Pool:
    def __init__(self, workers: int, prefetch: int, timeout: float | None) -> None:
        self._workers, self._prefetch, self._timeout = workers, prefetch, timeout
        self._seats: list[_Seat] = []
        self._shared_setup: list[Segment] = []
        self._revision: Any = None
        weakref.finalize(self, _close, self._seats, self._shared_setup)

    def close(self) -> None:
        self._revision = None
        _close(self._seats, self._shared_setup)

    def load(
        self,
        job: Job,
        init: Callable[[int], object] | None,
        seed: int,
        dataset_of: Callable[[Node], object] | None = None,
    ) -> None:
        """Start the workers, and give them the job unless they have it just as it is now."""
        if not self._seats:
            self._shared_setup.extend([Segment()] if shared_memory.AVAILABLE else [])
            shared = next(iter(self._shared_setup), None)
            self._seats.extend(
                _Seat(n, self._workers, self._prefetch, shared) for n in range(self._workers)
            )
        try:
            setup = Setup(job, init, self._workers, dataset_of)
            revision = _revision(setup)
            if self._revision is None or revision[0] != self._revision[0]:
                self._send_setup(*pickling.dumps(setup), seed)
            self._revision = revision
        except BaseException:
            self.close()
            raise

    def _send_setup(self, body: bytes, buffers: list[memoryview], seed: int) -> None:
        for seat in self._seats:
            seat.drain()
        if self._shared_setup:
            spans = self._shared_setup[0].write([memoryview(body), *buffers])
            request = pickle.dumps(("load", b"", [], spans, seed))
        else:
            request = pickle.dumps(("load", body, [bytearray(b) for b in buffers], [], seed), 5)
        tickets = []
        for seat in self._seats:
            seat.load_request = request
            tickets.append(seat.submit(request))
        for seat, ticket in zip(self._seats, tickets, strict=True):
            seat.result(ticket, None)

    def run_tasks(self, tasks: Iterable[Task]) -> Iterator[Run]:
        """Each worker is told only of the rows that it will read itself."""
        own = (t if isinstance(t.rows, Rows) else replace(t, upcoming=t.rows) for t in tasks)
        return self._map(("run", task) for task in own)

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
        waiting: deque[tuple[_Seat, Ticket]] = deque()
        source = enumerate(requests)
        failure: Exception | None = None

        def top_up() -> None:
            nonlocal failure
            try:
                while len(waiting) < len(seats) * self._prefetch and failure is None:
                    number, request = next(source)
                    seat = seats[number % len(seats)]
                    waiting.append((seat, seat.submit(pickling.dumps_whole(request))))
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

    def _result(self, seat: _Seat, ticket: Ticket) -> Any:
        try:
            return seat.result(ticket, self._timeout)
        except ProcessLostError:
            self.close()
            raise
        except _TimedOutError:
            self.close()
            raise WorkerError(f"A worker timed out after {self._timeout:g} seconds.") from None


class _TimedOutError(Exception):
    pass


def _revision(setup: Setup) -> tuple[Any, list[memoryview]]:
    try:
        return pickling.revision(setup)
    except TwinsetError:
        raise
    except Exception as error:
        names = pickling.culprit(setup, set())
        raise ArgumentError(
            f"Cannot send `{names[-1] if names else 'the dataset'}` to the workers: {error}. "
            "Create it when it is first used, or load without workers."
        ) from error


def _close(seats: list[_Seat], segments: list[Segment]) -> None:
    for seat in seats:
        seat.child.hang_up()
    while seats:
        seats.pop().close()
    while segments:
        segments.pop().close()
