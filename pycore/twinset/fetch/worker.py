"""What runs in a worker process."""

from __future__ import annotations

import itertools
import json
import os
import pickle
import queue
import sys
import threading
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from twinset import resources
from twinset.errors import WorkerError
from twinset.fetch import pickling, process
from twinset.fetch.contents import Contents, Reseeder
from twinset.fetch.job import Job
from twinset.fetch.preparing import Run
from twinset.fetch.shared_memory import Segment, Spans
from twinset.graph.node import Node
from twinset.graph.stream import Stream
from twinset.hashing import derive
from twinset.plan.budgeted_stream import BudgetedStreamPlan
from twinset.plan.share import Share
from twinset.plan.streamed import StreamedPlan
from twinset.plan.task import Cursor, Task
from twinset.randomness import Scope, seeding


@dataclass
class Setup:
    """All that a worker needs before its first task."""

    job: Job
    #: Called with the worker's number, from 0.
    init: Callable[[int], object] | None = None
    #: What torch's `get_worker_info()` shows. Only a fork has the user's own object. Any other
    #: worker gets one from the job's source, by `dataset_of`.
    dataset: object = None
    dataset_of: Callable[[Node], object] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"dataset": None}


class Worker:
    """Its public methods are the requests that a pool may send."""

    def __init__(self, number: int, count: int, shared: Segment | None, setup: Setup | None):
        self._number, self._count, self._shared, self._new = number, count, shared, setup

    def begin(self, parts: list[Any], spans: Spans, seed: int, epoch: int) -> None:
        """Start a pass. A new setup comes as the `parts` of a pickle, or at `spans`."""
        parts = self._shared.read(spans)[1] if self._shared and spans else parts
        if parts:
            # The settings come first, since importing a module may depend on them.
            settings, body, buffers = pickle.loads(parts[0], buffers=parts[1:])
            settings.apply()
            self._new = pickle.loads(body, buffers=buffers)
        setup, self._new = self._new, None
        self._stream: Generator[Task] | None = None
        self._next_read: object = None
        if setup is not None:
            self._job, self._dataset = setup.job, setup.dataset
            if setup.dataset is None and setup.dataset_of is not None:
                self._dataset = setup.dataset_of(setup.job.source)
        resources.share_processors(self._count)
        key = derive(seed, epoch, self._number)
        if "torch" in sys.modules:
            self._introduce_to_torch(key)
        if setup is not None:
            self._find_generators(derive(seed, epoch) if epoch else None)
            with Scope(key) as scope:
                scope.seed_globals()
                if setup.init is not None:
                    setup.init(self._number)

    def _find_generators(self, later_epoch: int | None) -> None:
        """Every worker has a copy of each, so they would all draw the same numbers."""
        held = Contents.of(self._job).generators
        if isinstance(self._job.source, Stream) and not self._number:
            # These may set the stream's order, so they are not reseeded for each batch. A worker
            # that starts in a later epoch reseeds them once, or it would repeat the first epoch.
            own = Contents.of(self._job.source).generators
            held = [generator for generator in held if generator not in own]
            if later_epoch is not None:
                Reseeder(own)(later_epoch)
        self._reseed = Reseeder(held)

    def run(self, task: Task) -> Run:
        self._reseed(task.key)
        return self._job.run(task)

    def inspect(self, look: Callable[[Job], object]) -> Run:
        return Run(look(self._job), [])

    def read(self, start: Cursor, seed: int, share: Share, step: int, finish: bool) -> Any:
        """A stream's task `step` after `start`, or with `finish` its run. None at the end."""
        if self._stream is None or self._next_read != (start, seed, share, step):
            source, budget = self._job.source, self._job.budget
            assert isinstance(source, Stream)
            plan = StreamedPlan(source) if budget is None else BudgetedStreamPlan(source, budget)
            self._stream = plan.tasks(start, seed, share)
            self._next_read = None
            for _ in itertools.islice(self._stream, step):
                pass
        self._next_read = (start, seed, share, step + 1)
        task = next(self._stream, None)
        return self.run(task) if task and finish else task

    def _introduce_to_torch(self, key: int) -> None:
        """Make `get_worker_info()` work. An iterable is told that it has the only worker."""
        import torch
        from torch.utils.data._utils import worker

        torch.set_num_threads(1)
        number, count = (
            (0, 1) if isinstance(self._job.source, Stream) else (self._number, self._count)
        )
        info = worker.WorkerInfo(id=number, num_workers=count, seed=key >> 1, dataset=self._dataset)
        worker._worker_info = info
        if torch.utils.data.get_worker_info() is not info:
            raise WorkerError(f"twinset's workers do not work with torch {torch.__version__}.")


def main() -> None:
    number, count, descriptors = json.loads(os.environ.pop("TWINSET_WORKER"))
    slots = [Segment(descriptor) for descriptor in descriptors]
    worker = Worker(number, count, slots.pop() if slots else None, None)
    _serve(worker, slots, process.connect_to_parent())


def main_in_fork(worker: Worker, slots: list[Segment], channel: process.Channel) -> None:
    pickling.default = pickling.ForkPickler
    seeding.set(True)
    _serve(worker, slots, channel)


def _serve(worker: Worker, slots: list[Segment], channel: process.Channel) -> None:
    for message in listen(channel):
        slot, request = pickle.loads(message)
        (body, buffers), notices = attempt(worker, request)
        spans = slots[slot].write(buffers) if buffers and slot is not None else []
        inline = [] if spans else [bytearray(buffer) for buffer in buffers]
        try:
            channel.send(pickle.dumps((body, inline, spans, notices), 5))
        except process.ProcessLostError:
            process.leave()


def listen(channel: process.Channel) -> Generator[bytearray]:
    """The parent's messages. A thread reads them, so it sees the parent go whatever runs here."""
    messages: queue.SimpleQueue[bytearray] = queue.SimpleQueue()

    def read() -> None:
        try:
            # A fork of the parent may keep the socket open.
            while process.parent_is_alive():
                if channel.wait(0.5):
                    messages.put(channel.receive())
        finally:
            process.leave()

    threading.Thread(target=read, daemon=True).start()
    while True:
        yield messages.get()


def attempt(target: Any, request: bytes) -> tuple[tuple[bytes, list[memoryview]], bytes]:
    """Call a method of `target`. Gives the pickled (value, error), and the pickled warnings."""
    with warnings.catch_warnings(record=True) as caught:
        try:
            method, *arguments = pickle.loads(request)
            outcome = pickling.dumps((getattr(target, method)(*arguments), None))
        except process.ProcessLostError:
            # This process cannot work without its own child, so let the parent replace both.
            process.leave()
        except Exception as error:
            outcome = pickling.dumps((None, pickling.pack_error(error)))
    notices = [(str(each.message), each.category, each.filename, each.lineno) for each in caught]
    return outcome, pickling.dumps_whole(notices) if notices else b""


def conclude(body: bytes, buffers: list[Any], notices: bytes) -> Any:
    """The parent's half of `attempt`: repeat the warnings, and return or raise."""
    for message, category, file, line in pickle.loads(notices) if notices else ():
        warnings.warn_explicit(message, category, file, line, registry=_warned)
    value, error = pickle.loads(body, buffers=buffers)
    if error is not None:
        raise pickling.unpack_error(*error)
    return value


_warned: dict[Any, Any] = {}
