"""One worker's place in a pool: its requests, its shared memory, and a process that may die."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import pickle
import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from twinset.errors import WorkerError
from twinset.fetch import process
from twinset.fetch.process import Child, ForkedChild, ProcessLostError, python_child
from twinset.fetch.shared_memory import Segment
from twinset.fetch.worker import Setup, Worker, conclude, main_in_fork

_TRIES = 3
#: A worker has this many slots of shared memory, beyond its prefetch, for batches that users hold.
_HELD_SLOTS = 2


@dataclass(eq=False)
class Ticket:
    request: bytes
    slot: int | None = None
    #: Whether it starts a pass, which may take any time.
    begins: bool = False
    wanted: bool = True
    deaths: int = 0
    answer: tuple[bytes, list[Any], bytes] | None = None


class Seat:
    """One worker, and whichever process currently does its work."""

    def __init__(self, number: int, workers: int, prefetch: int, shared: Segment | None) -> None:
        self.number, self._workers, self._shared = number, workers, shared
        self._slots = [Segment() for _ in range(prefetch + _HELD_SLOTS)] if shared else []
        #: The slots that batches still view: the memory, and the count of forks before it was read.
        self._held: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._retired: set[int] = set()
        self._queue: deque[Ticket] = deque()
        #: What a new process needs: the setup if it is a fork, and its first request.
        self.inherited: Setup | None = None
        self.first_request = b""
        self.child: Child | None = None

    def start(self) -> Child:
        if self.inherited is not None:
            worker = Worker(self.number, self._workers, None, self.inherited)
            self.child = ForkedChild(functools.partial(main_in_fork, worker, self._slots))
            return self.child
        descriptors = [each.fileno() for each in (*self._slots, self._shared) if each]
        env = {
            "TWINSET_WORKER": json.dumps([self.number, self._workers, descriptors]),
            "TWINSET_SEAT": f"{self.number} {self._workers}",
            "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", "1"),
        }
        self.child = python_child("twinset.fetch.worker", env, descriptors)
        return self.child

    def submit(self, request: bytes, begins: bool = False) -> Ticket:
        for held, (memory, forks) in list(self._held.items()):
            if memory() is None:
                del self._held[held]
                if forks != process.forks:
                    # A fork of this process may still hold the batch, so write no other over it.
                    self._retired.add(held)
        busy = {*self._held, *self._retired, *(ticket.slot for ticket in self._queue)}
        slot = next((s for s in range(len(self._slots)) if s not in busy), None)
        with self._in_step():
            self._queue.append(ticket := Ticket(request, slot, begins))
            self._send(ticket)
        return ticket

    @contextlib.contextmanager
    def _in_step(self) -> Iterator[None]:
        """After a failure, such as Ctrl-C, an answer could be taken for that of another request."""
        try:
            yield
        except BaseException:
            if self.child is not None:
                self.child.close(grace=0)
            raise

    def _send(self, ticket: Ticket) -> None:
        if self.child is None:
            raise WorkerError("The loader was closed during this pass.")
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
        for ticket in self._queue:
            ticket.wanted = False
        while self._queue:
            self._receive(None)

    def _receive(self, timeout: float | None) -> None:
        ticket, child = self._queue[0], self.child
        assert child is not None
        try:
            if not child.channel.wait(None if ticket.begins else timeout):
                raise TimedOutError
            with self._in_step():
                body, buffers, spans, notices = pickle.loads(child.channel.receive())
                self._queue.popleft()
        except ProcessLostError:
            self._replace(child)
            return
        if not ticket.wanted:
            return
        if spans:
            assert ticket.slot is not None
            whole, buffers = self._slots[ticket.slot].read(spans)
            if sum(memory() is not None for memory, _ in self._held.values()) < _HELD_SLOTS:
                # The batch keeps the slot for as long as any of its arrays lives.
                self._held[ticket.slot] = (weakref.ref(whole), process.forks)
            else:
                buffers = [buffer.copy() for buffer in buffers]
        ticket.answer = (body, buffers, notices)

    def _replace(self, dead: Child) -> None:
        dead.close(grace=0.2)
        # A death while loading counts too, or a dataset that cannot load would be tried forever.
        pending = deque(ticket for ticket in self._queue if ticket.wanted)
        if pending:
            pending[0].deaths += 1
            if pending[0].deaths >= _TRIES:
                when = "on starting" if self._queue[0].begins else "on one batch"
                raise ProcessLostError(
                    f"A worker died {_TRIES} times {when}. The last time it {dead.fate()}. It may "
                    "have crashed or run out of memory. Without workers, the failure shows."
                )
        if not (pending and pending[0].begins):
            pending.appendleft(Ticket(b"", begins=True, wanted=False))
        pending[0].request, self._queue = self.first_request, pending
        self.start()
        for ticket in pending:
            self._send(ticket)

    def stop(self) -> None:
        """End the process. The next one gets new memory in place of any that a fork may hold."""
        if self.child is not None:
            self.child.close()
        self.child = self.inherited = None
        self._queue.clear()
        while self._retired:
            self._slots[self._retired.pop()] = Segment()

    def close(self) -> None:
        self.stop()
        for slot in self._slots:
            slot.close()


class TimedOutError(Exception):
    pass
