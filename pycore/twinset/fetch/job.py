"""The work of making a batch, which is the same in the main process and in a worker."""

from __future__ import annotations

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


@dataclass
class Job:
    source: Dataset | IterableDataset
    #: What follows an iterable's reader.
    stages: Sequence[Stage]
    output: Output

    def run(self, task: Task) -> Run:
        with Scope(task.key):
            rows = task.rows
            if not isinstance(rows, Rows):
                assert isinstance(self.source, Dataset)
                rows = self.source._fetch(rows, self.output.single)
            for stage in self.stages:
                rows = stage(rows)
            return self.output.prepare(rows, len(task.cursors)), task.cursors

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
