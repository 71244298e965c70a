"""The work of making a batch, which is the same in the main process and in a worker."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinset.dataset import Dataset
from twinset.errors import TwinsetError
from twinset.iterable import IterableDataset
from twinset.output import Output
from twinset.plan.task import Cursor, Task
from twinset.randomness import Scope
from twinset.values.rows import Rows
from twinset.views.stage import Stage

#: What `Output.prepare` made of one or more batches, and the cursor after each.
Run = tuple[Any, list[Cursor]]

_DEFERRED_BATCHES = 32


@dataclass
class Job:
    source: Dataset | IterableDataset
    #: What follows an iterable's reader.
    stages: Sequence[Stage]
    output: Output

    def run(self, task: Task) -> Run:
        with Scope(task.key):
            return self.output.prepare(self._rows(task), len(task.cursors)), task.cursors

    def _rows(self, task: Task) -> Rows:
        rows = task.rows
        if not isinstance(rows, Rows):
            assert isinstance(self.source, Dataset)
            rows = self.source._fetch(rows, self.output.single)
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
                pieces = np.split(np.asarray(task.rows), len(task.cursors))
                for rows, cursor in zip(pieces, task.cursors, strict=True):
                    yield self.run(Task(rows, task.key, [cursor]))

    def run_deferred(self, tasks: Iterator[Task]) -> Iterator[Run]:
        """For a source that only writes down its work: several batches may share a crossing."""
        while group := list(itertools.islice(tasks, _DEFERRED_BATCHES)):
            queue: list[Rows] = []
            for task in group:
                with Scope(task.key):
                    self._rows(task).enqueue(queue)
            for task in group:
                yield self.output.prepare(queue.pop(0), 1), task.cursors
