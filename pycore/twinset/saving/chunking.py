"""Computes a dataset's items as record batches, a chunk at a time, here or in other processes."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from twinset import notices
from twinset.arguments import Indices
from twinset.errors import DataError
from twinset.fetch.job import Job
from twinset.fetch.preparing import Output, Run
from twinset.fetch.tally import Tally
from twinset.fetch.worker import Setup
from twinset.fetch.workers import Workers
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.skipped import Skips, limits_in
from twinset.graph.stream import Stream
from twinset.graph.transform import Transform, as_transform
from twinset.hashing import derive
from twinset.plan.share import Share
from twinset.plan.streamed import StreamedPlan
from twinset.plan.task import Cursor, Task
from twinset.saving import on_ray
from twinset.saving.watching import Touch, Watch
from twinset.store.flatten import Flat, flatten
from twinset.store.forms import Classes
from twinset.values.rows import Rows
from twinset.values.tree import Tree, leaves

Predicate: TypeAlias = Callable[[Tree], object] | Transform | None

_CHUNK_BYTES = 2**22
#: A user's items may be of any size, so few are held at once.
_ITEMS = 64
_STREAMED_ROWS = 1024
MOST_PROBED = 8
#: A stream is read one step ahead, so this computes twice as many rows.
_PROBED_IN_STREAM = MOST_PROBED // 2


@dataclass
class Chunk:
    #: How many rows it covers, and the positions among them of those that were kept.
    covers: int
    kept: Indices
    flat: Flat | None = None
    #: What computing it touched, and the digest of its first rows if those may be probed.
    touched: set[Touch] = field(default_factory=set)
    digest: str | None = None
    skips: Skips | None = None
    #: With Ray, the rows in place of `flat`.
    held: on_ray.Held | None = None

    @property
    def nbytes(self) -> int:
        rows = self.held if self.flat is None else self.flat.batch
        return 0 if rows is None else int(rows.nbytes)


class _ChunkOutput(Output):
    def __init__(self, predicate: Predicate, probed: int) -> None:
        self._predicate = None if predicate is None else as_transform(predicate)
        self._probed = probed
        self.classes: Classes = {}

    def prepare(self, rows: Rows, cursors: list[Cursor]) -> Run:
        rows, covers = rows.evaluated(), len(rows)
        kept = np.arange(covers)
        if self._predicate is not None:
            kept = np.flatnonzero(self._predicate.keeps(rows))
        chunk = Chunk(covers, kept)
        if len(kept):
            chunk.flat = flatten(rows if len(kept) == covers else rows.take(kept))
        if cursors:
            first = rows.take(np.arange(min(covers, self._probed)))
            chunk.digest = self._digest(first, kept[kept < self._probed])
        return Run(chunk, cursors)

    def _digest(self, rows: Rows, kept: Indices) -> str:
        digest = hashlib.sha256(kept.tobytes())
        # A row that the filter drops need not be storable.
        with contextlib.suppress(DataError):
            flat = flatten(rows, self.classes)
            digest.update(ascii((flat.shape, flat.forms)).encode())
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), flat.batch.schema) as writer:
                writer.write_batch(flat.batch)
            digest.update(sink.getvalue())
        return digest.hexdigest()[:24]

    def draw_seed(self) -> int:
        """What is stored is random in the same way on every build."""
        return 0


class _ChunkJob(Job):
    def run(self, task: Task) -> Run:
        """A chunk also covers the rows that were skipped."""
        run = super().run(task)
        if (skips := run.skips) is None:
            return run
        chunk = run.prepared or Chunk(0, np.empty(0, np.int64))
        whole = replace(chunk, covers=skips.total, kept=skips.kept[chunk.kept], skips=skips)
        return run._replace(prepared=whole)


class _WatchedJob(_ChunkJob):
    def run(self, task: Task) -> Run:
        with Watch() as watch:
            run = super().run(task)
        run.prepared.touched = watch.touched
        return run


def no_rows(dataset: Indexed | Stream) -> Flat | None:
    """The fields, where they are known without running a user's code."""
    specimen = dataset.specimen()
    return None if specimen is None else flatten(specimen)


class Chunks:
    """A dataset's rows that pass `predicate`, in chunks of at most `most` rows.

    With `watched`, each chunk says what it touched, and a few have the digest that a probe needs.
    """

    def __init__(
        self, dataset: Indexed | Stream, predicate: Predicate, most: int, watched: bool
    ) -> None:
        self._indexed = isinstance(dataset, Indexed)
        self.watched = watched and not (dataset.traits.pure and predicate is None)
        #: How many rows a probe computes, from the start of a chunk.
        self.probed = 1 if self._indexed else _PROBED_IN_STREAM
        self._output = _ChunkOutput(predicate, self.probed)
        source, stages = (dataset, []) if self._indexed else walk.peel_stages(dataset)
        self._job = (_WatchedJob if self.watched else _ChunkJob)(source, stages, self._output)
        self._dataset, self._most = dataset, most
        #: What reading a stream, which happens here, has touched since the last chunk.
        self.unclaimed: set[Touch] = set()

    @property
    def classes(self) -> Classes:
        """The users' classes in the rows that were probed."""
        return self._output.classes

    @functools.cached_property
    def size(self) -> int:
        dataset = self._dataset
        if not isinstance(dataset, Indexed):
            return _ITEMS if dataset.specimen() is None else _STREAMED_ROWS
        return min(
            self._most,
            _pure_rows(dataset)
            if dataset.traits.pure
            else _ITEMS * (4 if dataset.traits.batched else 1),
        )

    def each(self, start: int = 0, workers: int = 0, engine: str = "processes") -> Generator[Chunk]:
        """The chunks from row `start` on, in order."""
        with contextlib.ExitStack() as stack:
            tasks = stack.enter_context(closing(self._tasks(start, self.size, probing=False)))
            if engine == "ray":
                pairs = stack.enter_context(closing(on_ray.computed(self._job, tasks, workers)))
                computed: Iterable[Chunk] = (replace(chunk, held=held) for chunk, held in pairs)
            elif workers:
                pools = stack.enter_context(closing(Workers(workers)))
                runs = pools.runs(
                    Setup(self._job), 0, (0, 0, None), lambda pool, _: pool.run_tasks(tasks)
                )
                computed = (run.prepared for run in stack.enter_context(closing(runs)))
            else:
                computed = (self._job.run(task).prepared for task in tasks)
            yield from self._counted(map(self._with_reads, computed))

    def _counted(self, chunks: Iterable[Chunk]) -> Generator[Chunk]:
        tally, limits, last = Tally(), limits_in(self._dataset), None
        for chunk in chunks:
            if last := chunk.skips:
                tally.add(last, limits, ended=False)
            yield chunk
        if last and tally.failures:
            tally.add(last, limits, ended=True)
            notices.say(tally.summary())

    def again(self, start: int, rows: int) -> Chunk:
        """The first `rows` of the chunk at `start`, computed here with the same random numbers."""
        with closing(self._tasks(start, rows, probing=True)) as tasks:
            return self._with_reads(self._job.run(next(tasks)).prepared)

    def _with_reads(self, chunk: Chunk) -> Chunk:
        chunk.touched |= self.unclaimed
        self.unclaimed = set()
        return chunk

    def _tasks(self, start: int, size: int, probing: bool) -> Generator[Task]:
        """A task has a cursor if its chunk needs a digest."""
        source, cursor = self._job.source, (0, 0, None)
        if isinstance(source, Indexed):
            length = len(source)
            apart = size * -(-length // (size * MOST_PROBED))
            for at in range(start, length, size):
                rows = np.arange(at, min(at + size, length))
                wanted = probing or (self.watched and at % apart == 0)
                yield Task(rows, derive(at), [cursor] * wanted, None, rows)
            return
        with closing(StreamedPlan(source).tasks(cursor, 0, Share(size))) as tasks:
            for at in itertools.count(0, size):
                with Watch() if self.watched else contextlib.nullcontext(Watch()) as watch:
                    task = next(tasks, None)
                self.unclaimed |= watch.touched
                if task is None:
                    return
                if at >= start:
                    yield replace(task, cursors=[cursor] * (self.watched and not at))


def _pure_rows(dataset: Indexed) -> int:
    """Each chunk has a cost for each of its fields, so wide rows come in larger chunks."""
    specimen = dataset.specimen()
    fields = 0 if specimen is None else sum(1 for _ in leaves(specimen.batch()))
    return max(1, _CHUNK_BYTES * min(1 + fields // 512, 16) // dataset.row_bytes())
