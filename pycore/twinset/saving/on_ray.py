"""The Ray engine. Rows go from the actors that compute them to tasks that write them as shards.

The calling process sees only their sizes, and cuts them into spans where any engine has a
checkpoint. So the pages are the same whoever writes them.
"""

from __future__ import annotations

import collections
import importlib
import itertools
import os
import pickle
from collections.abc import Generator, Iterable
from typing import Any, NamedTuple

import numpy as np

from twinset.arguments import Indices
from twinset.errors import ArgumentError
from twinset.fetch import pickling, process
from twinset.fetch.job import Job
from twinset.plan.task import Task
from twinset.store import credentials
from twinset.store.flatten import Flat
from twinset.store.writer import Draft, Extension, Written, most_shards

#: So many spans may be in the writing at once. Ray's object store holds their rows until then.
_MOST_SPANS = 16


class Held(NamedTuple):
    """Rows in Ray's object store."""

    reference: Any
    nbytes: int


def _ray() -> Any:
    try:
        ray = importlib.import_module("ray")
    except ImportError as error:
        raise ArgumentError('The engine "ray" needs Ray: run `pip install ray`.') from error
    if not ray.is_initialized():
        ray.init(include_dashboard=False)
    return ray


class _Actor:
    def __init__(self, job: bytes, secrets: dict[str, str]) -> None:
        process.mark_as_child()
        os.environ.update(secrets)
        self._job: Job = pickle.loads(job)

    def run(self, task: bytes) -> tuple[object, Flat | None]:
        chunk = self._job.run(pickle.loads(task)).prepared
        flat, chunk.flat = chunk.flat, None
        return (chunk, None if flat is None else flat.batch.nbytes), flat


def computed(job: Job, tasks: Iterable[Task], workers: int) -> Generator[tuple[Any, Held | None]]:
    """Each task's chunk without its rows, and those."""
    ray = _ray()
    free, total = (
        int(r.get("CPU", 0)) for r in (ray.available_resources(), ray.cluster_resources())
    )
    # An actor that found no CPU would keep its chunks waiting for ever.
    count = max(1, min(workers or free, free or total))
    actor = ray.remote(num_cpus=min(1, free), max_restarts=2, max_task_retries=2)(_Actor)
    packed = ray.put(pickling.dumps_whole(job))
    actors = [actor.remote(packed, credentials.known()) for _ in range(count)]
    waiting: collections.deque[Any] = collections.deque()

    def first() -> tuple[Any, Held | None]:
        about, rows = waiting.popleft()
        chunk, size = ray.get(about)
        return chunk, None if size is None else Held(rows, size)

    try:
        for task, worker in zip(tasks, itertools.cycle(actors)):
            waiting.append(worker.run.options(num_returns=2).remote(pickling.dumps_whole(task)))
            if len(waiting) == 2 * count:
                yield first()
        while waiting:
            yield first()
    finally:
        for worker in actors:
            ray.kill(worker)


def _write(extension: bytes, secrets: dict[str, str], *flats: Flat) -> Written | None:
    os.environ.update(secrets)
    own: Extension = pickle.loads(extension)
    return own.write(flats)


class _Span(NamedTuple):
    rows: list[Any]
    kept: Indices
    done: int
    #: The task that writes it, if any does.
    task: Any


class SpanWriter:
    """Stands for a draft. This process writes the first span, which shows the types.

    It also writes any that changes the types, and all of them if the tasks cannot reach the folder.
    """

    def __init__(self, draft: Draft) -> None:
        self._draft, self._ray = draft, _ray()
        # They mostly wait for storage, and the actors may hold every CPU.
        self._write = self._ray.remote(num_cpus=0)(_write)
        self._rows: list[Held] = []
        self._kept: list[Indices] = []
        self._spans: collections.deque[_Span] = collections.deque()
        self._is_shared, self._number = True, 0

    def add_flat(self, rows: Held, kept: Indices) -> None:
        self._rows.append(rows)
        self._kept.append(kept)

    def checkpoint(self, done: int) -> None:
        """The draft's own follows once the span is written."""
        rows, task = [each.reference for each in self._rows], None
        if rows and self._is_shared and self._draft.can_extend:
            first = max(self._number, self._draft.next_shard)
            self._number = first + most_shards(sum(each.nbytes for each in self._rows))
            extension = pickle.dumps(self._draft.extension(range(first, self._number)))
            task = self._write.remote(extension, credentials.known(), *rows)
        kept = np.concatenate([np.empty(0, np.int64), *self._kept])
        self._spans.append(_Span(rows, kept, done, task))
        self._rows, self._kept = [], []
        while self._spans and (len(self._spans) > _MOST_SPANS or self._is_ready(self._spans[0])):
            self._finish_first()

    def close(self) -> None:
        """Finish the spans that have begun, also after an error, so that a resume has them."""
        while self._spans:
            self._finish_first()

    def _is_ready(self, span: _Span) -> bool:
        return span.task is None or bool(self._ray.wait([span.task], timeout=0)[0])

    def _finish_first(self) -> None:
        # After an error here, no later span may be added.
        spans, self._spans = self._spans, collections.deque()
        span = spans.popleft()
        written = None if span.task is None else self._ray.get(span.task)
        if written is None or not self._draft.adopt(written, span.kept):
            self._is_shared &= written is None
            if span.task is not None:
                # The later ones assumed the same types, and have taken the next shards' names.
                stale = self._ray.get([each.task for each in spans if each.task is not None])
                self._draft.reject(filter(None, [written, *stale]))
                spans = collections.deque(each._replace(task=None) for each in spans)
            start = 0
            for flat in map(self._ray.get, span.rows):
                self._draft.add_flat(flat, span.kept[start : (start := start + len(flat.batch))])
        self._draft.checkpoint(span.done)
        self._spans = spans
