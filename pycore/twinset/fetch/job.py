"""The work of making a batch, which is the same in the main process and in a worker."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from twinset.fetch.preparing import Output, Run
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.stage import Stage
from twinset.graph.stream import Stream
from twinset.graph.varying import varying_axes
from twinset.plan.task import Task
from twinset.randomness import Scope
from twinset.sources.user import by_keys
from twinset.values.rows import Rows


@dataclass(eq=False)
class Job:
    source: Indexed | Stream
    #: What follows the source, if that must be read in one process.
    stages: Sequence[Stage]
    output: Output
    #: The source as the current epoch sees it.
    _arranged: tuple[int | None, Indexed] | None = None
    _sampled: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arranged": None}

    def sample_shapes(self) -> None:
        """Find the fields that get a mask. That runs a user's code, so it waits for a worker."""
        self._sampled, output, source = True, self.output, self.source
        pure = source.traits.pure and all(stage.pure for stage in self.stages)
        if output.padding.mask and isinstance(source, Indexed) and not (pure or output.collate):
            varying = varying_axes(len(source), lambda rows: self.rows(Task(rows, 0, [])))
            output.padding = replace(output.padding, varying=varying)

    def run(self, task: Task) -> Run:
        with Scope(task.key):
            return self.output.prepare(self.rows(task), task.cursors)

    def rows(self, task: Task) -> Rows:
        if not self._sampled:
            self.sample_shapes()
        rows = self.fetch(task)
        for stage in self.stages:
            rows = stage(rows)
        return rows

    def fetch(self, task: Task) -> Rows:
        if not isinstance(task.rows, np.ndarray):
            if not isinstance(task.rows, list):
                return task.rows
            return by_keys(cast(Indexed, self.source), task.rows, self.output.single)
        if self._arranged is None or self._arranged[0] != task.arrangement:
            assert isinstance(self.source, Indexed)
            self._arranged = (task.arrangement, self.source.arranged(task.arrangement))
        source = self._arranged[1]
        if task.upcoming is not None and (source.traits.prefetches or source.traits.limited):
            # Outside the batch's random stream, since how often this runs depends on the workers.
            with Scope(task.key ^ 1):
                walk.prefetch(source, task.upcoming)
        return source.fetch(task.rows, self.output.single)
