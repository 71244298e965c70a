"""The work of making a batch, which is the same in the main process and in a worker."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from twinset.errors import TwinsetError
from twinset.fetch.preparing import Output
from twinset.plan.task import Cursor, Task
from twinset.protocol.dataset import Dataset
from twinset.protocol.iterable import IterableDataset
from twinset.randomness import Scope
from twinset.values.rows import Rows
from twinset.views.stage import Stage

#: What `Output.prepare` made of one or more batches, and the cursor after each.
Run = tuple[Any, list[Cursor]]

#: Batches that share a crossing take about so long together, and are at most so many.
_GROUP_SECONDS, _GROUP_BATCHES = 0.003, 32


@dataclass
class Job:
    source: Dataset | IterableDataset
    #: What follows the source, if that must be read in one process.
    stages: Sequence[Stage]
    output: Output
    #: The source as the current epoch sees it.
    _arranged: tuple[int | None, Dataset] | None = None

    def run(self, task: Task) -> Run:
        with Scope(task.key):
            return self.output.prepare(self._rows(task), len(task.cursors)), task.cursors

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arranged": None}

    def fetch(self, task: Task) -> Rows:
        if isinstance(task.rows, Rows):
            return task.rows
        assert isinstance(self.source, Dataset)
        if self._arranged is None or self._arranged[0] != task.arrangement:
            self._arranged = (task.arrangement, self.source._for_epoch(task.arrangement))
        source = self._arranged[1]
        if task.upcoming is not None and source._prefetches:
            # Outside the batch's random stream, since how often this runs depends on the workers.
            with Scope(task.key ^ 1):
                source.prefetch(task.upcoming)
        return source._fetch(task.rows, self.output.single)

    def _rows(self, task: Task) -> Rows:
        rows = self.fetch(task)
        for stage in self.stages:
            rows = stage(rows)
        return rows

    def run_all(self, tasks: Iterable[Task]) -> Iterator[Run]:
        for task in tasks:
            try:
                yield self.run(task)
            except TwinsetError:
                if len(task.cursors) == 1:
                    raise
                # The batches before a bad value are still due.
                yield from map(self.run, task.apart())

    def run_deferred(self, tasks: Iterator[Task]) -> Iterator[Run]:
        """For a source that only writes down its work: several batches may share a crossing."""
        size = 1
        while group := list(itertools.islice(tasks, size)):
            queue: list[Rows] = []
            for task in group:
                with Scope(task.key):
                    self._rows(task).enqueue(queue)
            runs, spent = self._run_queue(queue, group), 1e-9
            while True:
                start = time.perf_counter()
                run = next(runs, None)
                spent += time.perf_counter() - start
                if run is None:
                    break
                yield run
            size = max(1, min(2 * size, _GROUP_BATCHES, int(size * _GROUP_SECONDS / spent)))

    def _run_queue(self, queue: list[Rows], group: list[Task]) -> Iterator[Run]:
        whole = queue[0].with_followers() if self.output.cuts_batches and queue[1:] else None
        if whole is not None:
            # After a bad value, the batches are prepared one by one, up to that one.
            with contextlib.suppress(TwinsetError):
                yield self.output.prepare(whole, len(group)), [task.cursors[0] for task in group]
                return
        for task in group:
            yield self.output.prepare(queue.pop(0), 1), task.cursors
