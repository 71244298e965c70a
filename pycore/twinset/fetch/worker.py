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
from dataclasses import dataclass, field
from typing import Any

from twinset.fetch import pickling, process
from twinset.fetch.job import Job
from twinset.fetch.preparing import Run
from twinset.fetch.shared_memory import Segment, Spans
from twinset.graph.node import Node
from twinset.graph.stream import Stream
from twinset.hashing import derive
from twinset.plan.share import Share
from twinset.plan.streamed import StreamedPlan
from twinset.plan.task import Cursor, Task
from twinset.randomness import Scope


@dataclass
class Setup:
    """All that a worker needs before its first task."""

    job: Job
    #: Called with the worker's number, from 0.
    init: Callable[[int], Any] | None
    workers: int
    #: Gives the dataset that torch's `get_worker_info()` shows for a node.
    dataset_of: Callable[[Node], object] | None
    #: What a dataset's code may depend on without holding it.
    folder: str = field(default_factory=os.getcwd)
    environment: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    torch_dtype: Any = field(default_factory=lambda: _default_dtype())


def _default_dtype() -> Any:
    """None if the process does not use torch."""
    torch = sys.modules.get("torch")
    return torch and torch.get_default_dtype()


class Worker:
    """Its public methods are the requests that a pool may send."""

    def __init__(self, number: int, shared_setup: Segment | None) -> None:
        self._number = number
        self._shared_setup = shared_setup
        self._stream: Generator[Task] | None = None
        self._next_read: Any = None

    def load(self, body: bytes, buffers: list[Any], spans: Spans, seed: int) -> None:
        if self._shared_setup and spans:
            body, *buffers = self._shared_setup.read(spans, private=True)[1]
        setup: Setup = pickle.loads(body, buffers=buffers)
        self._job, self._stream, self._next_read = setup.job, None, None
        key = derive(seed, self._number)
        os.chdir(setup.folder)
        os.environ.update(setup.environment)
        if "torch" in sys.modules:
            self._introduce_to_torch(setup, key)
        with Scope(key) as scope:
            scope.seed_globals()
            if setup.init is not None:
                setup.init(self._number)

    def run(self, task: Task) -> Run:
        return self._job.run(task)

    def read(self, start: Cursor, seed: int, share: Share, step: int, finish: bool) -> Any:
        """A stream's task `step` after `start`, or with `finish` its run. None at the end."""
        if self._stream is None or self._next_read != (start, seed, share, step):
            assert isinstance(self._job.source, Stream)
            self._stream = StreamedPlan(self._job.source).tasks(start, seed, share)
            self._next_read = None
            for _ in itertools.islice(self._stream, step):
                pass
        self._next_read = (start, seed, share, step + 1)
        task = next(self._stream, None)
        return self.run(task) if task and finish else task

    def _introduce_to_torch(self, setup: Setup, key: int) -> None:
        """Make `get_worker_info()` work. An iterable is told that it has the only worker."""
        import torch
        from torch.utils.data._utils import worker

        torch.set_num_threads(1)
        torch.set_default_dtype(setup.torch_dtype or torch.float32)
        source = setup.job.source
        alone = isinstance(source, Stream)
        worker._worker_info = worker.WorkerInfo(
            id=0 if alone else self._number,
            num_workers=1 if alone else setup.workers,
            seed=key >> 1,
            dataset=setup.dataset_of and setup.dataset_of(source),
        )


def main() -> None:
    number, descriptors = json.loads(os.environ.pop("TWINSET_WORKER"))
    segments = [Segment(descriptor) for descriptor in descriptors]
    worker = Worker(number, segments.pop() if segments else None)
    channel = process.connect_to_parent()
    for message in listen(channel):
        slot, request = pickle.loads(message)
        outcome, notices = attempt(worker, request)
        body, buffers = outcome
        spans = segments[slot].write(buffers) if buffers and slot is not None else []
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
            while True:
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
