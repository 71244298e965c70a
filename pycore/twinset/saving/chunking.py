"""Computes a dataset's items as record batches, a chunk at a time, here or in other processes."""

from __future__ import annotations

import collections
import importlib
import itertools
import pickle
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import ArgumentError
from twinset.fetch import pickling, process
from twinset.fetch.job import Job
from twinset.fetch.pool import Pool
from twinset.fetch.preparing import Output, Run
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.stream import Stream
from twinset.graph.transform import as_transform
from twinset.hashing import derive
from twinset.plan.share import Share
from twinset.plan.streamed import StreamedPlan
from twinset.plan.task import Cursor, Task
from twinset.store.shape import flatten
from twinset.values.rows import Rows
from twinset.values.tree import leaves

_CHUNK_BYTES = 2**22
#: A user's items may be of any size, so few are held at once.
_ITEMS = 64
_STREAMED_ROWS = 1024


@dataclass
class Chunk:
    #: How many rows it covers, and the positions among them of those that were kept.
    covers: int
    kept: Indices
    shape: Any = None
    batch: pa.RecordBatch | None = None


class _ChunkOutput(Output):
    def __init__(self, predicate: Any) -> None:
        self._predicate = None if predicate is None else as_transform(predicate)

    def prepare(self, rows: Rows, cursors: list[Cursor]) -> Run:
        rows, covers = rows.evaluated(), len(rows)
        kept = np.arange(covers)
        if self._predicate is not None:
            kept = np.flatnonzero(self._predicate.keeps(rows))
            rows = rows.take(kept)
        return Run(Chunk(covers, kept, *(flatten(rows) if len(kept) else ())), cursors)

    def draw_seed(self) -> int:
        """What is stored is random in the same way on every build."""
        return 0


def empty_chunk(dataset: Indexed | Stream) -> Chunk | None:
    """No rows, but the fields, where they are known without running a user's code."""
    specimen = dataset.specimen()
    return None if specimen is None else Chunk(0, specimen.index, *flatten(specimen))


def chunks(
    dataset: Indexed | Stream,
    predicate: Any,
    start: int,
    most: int,
    workers: int,
    engine: str,
) -> Generator[Chunk]:
    """The chunks from row `start` on, in order. None has more than `most` rows."""
    output = _ChunkOutput(predicate)
    tasks: Iterable[Task]
    if isinstance(dataset, Indexed):
        size = min(
            most,
            _pure_rows(dataset)
            if dataset.traits.pure
            else _ITEMS * (4 if dataset.traits.batched else 1),
        )
        job, length = Job(dataset, [], output), len(dataset)
        spans = (np.arange(at, min(at + size, length)) for at in range(start, length, size))
        tasks = (Task(rows, derive(int(rows[0])), [(0, 0, None)], None, rows) for rows in spans)
    else:
        source, stages = walk.peel_stages(dataset)
        job = Job(source, stages, output)
        size = _ITEMS if dataset.specimen() is None else _STREAMED_ROWS
        streamed = StreamedPlan(source).tasks((0, 0, None), output.draw_seed(), Share(size))
        tasks = itertools.islice(streamed, -(-start // size), None)
    if engine == "ray":
        yield from _on_ray(job, tasks, workers)
    elif workers:
        with closing(Pool(workers, 2, None)) as pool:
            pool.load(job, None, 0)
            yield from (run.prepared for run in pool.run_tasks(tasks))
    else:
        yield from (job.run(task).prepared for task in tasks)


def _pure_rows(dataset: Indexed) -> int:
    """Each chunk has a cost for each of its fields, so wide rows come in larger chunks."""
    specimen = dataset.specimen()
    fields = 0 if specimen is None else sum(1 for _ in leaves(specimen.batch()))
    return max(1, _CHUNK_BYTES * min(1 + fields // 512, 16) // dataset.row_bytes())


class _RayWorker:
    def __init__(self, job: bytes) -> None:
        process.mark_as_child()
        self._job: Job = pickle.loads(job)

    def run(self, task: bytes) -> Any:
        return self._job.run(pickle.loads(task)).prepared


def _on_ray(job: Job, tasks: Iterable[Task], workers: int) -> Iterator[Chunk]:
    """Actors compute the chunks and this process writes them, so no shared disk is needed."""
    try:
        ray = importlib.import_module("ray")
    except ImportError as error:
        raise ArgumentError('The engine "ray" needs Ray: run `pip install ray`.') from error
    if not ray.is_initialized():
        ray.init(include_dashboard=False)
    count = workers or max(1, int(ray.available_resources().get("CPU", 1)))
    actor = ray.remote(max_restarts=2, max_task_retries=2)(_RayWorker)
    packed = ray.put(pickling.dumps_whole(job))
    actors = [actor.remote(packed) for _ in range(count)]
    waiting: collections.deque[Any] = collections.deque()
    try:
        for task, worker in zip(tasks, itertools.cycle(actors)):
            waiting.append(worker.run.remote(pickling.dumps_whole(task)))
            if len(waiting) == 2 * count:
                yield ray.get(waiting.popleft())
        while waiting:
            yield ray.get(waiting.popleft())
    finally:
        for worker in actors:
            ray.kill(worker)
