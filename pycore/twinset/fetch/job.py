"""The work of making a batch, which is the same in the main process and in a worker."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np

from twinset.arguments import Indices
from twinset.errors import DataError
from twinset.fetch.preparing import Output, Run
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.skipped import Skips, without_failures
from twinset.graph.stage import Stage
from twinset.graph.stream import Stream
from twinset.graph.varying import varying_axes
from twinset.hashing import derive
from twinset.plan.budgeted import Budget
from twinset.plan.task import Task
from twinset.randomness import Scope
from twinset.sources.user import by_keys
from twinset.values.rows import Rows, no_rows

Made = TypeVar("Made")

#: A rank that must make a batch tries so many other rows.
_MOST_STAND_INS = 1000


@dataclass(eq=False)
class Job:
    source: Indexed | Stream
    #: What follows the source, if that must be read in one process.
    stages: Sequence[Stage]
    output: Output
    #: For the worker that reads a stream and cuts it into batches by tokens.
    budget: Budget | None = None
    #: The source as the current epoch sees it.
    _arranged: tuple[int | None, Indexed] | None = None
    _sampled: bool = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_arranged": None}

    def sample_shapes(self) -> None:
        """Find the fields that get a mask. That may run a user's code, so it waits for a worker."""
        self._sampled, output, source = True, self.output, self.source
        if output.padding.mask and isinstance(source, Indexed) and not output.collate:
            varying = varying_axes(len(source), lambda rows: self.rows(Task(rows, 0, [])))
            output.padding = replace(output.padding, varying=varying)

    def run(self, task: Task) -> Run:
        """If all of its rows were skipped, nothing is `prepared`."""
        if not self.source.traits.skips:
            return self._run(task)
        run, rest = self._skipping(task, self._run, len(self.stages))
        if run is None and task.must_give_batch:
            run = self._stand_in(rest)
        return (run or Run(None, task.cursors))._replace(skips=rest.skips)

    def _run(self, task: Task) -> Run:
        try:
            with Scope(task.key):
                return self.output.prepare(self.rows(task), task.cursors)
        except StopIteration as error:
            # It would pass for the end of the epoch.
            raise RuntimeError("The code that loads a batch raised StopIteration.") from error

    @property
    def can_wait(self) -> bool:
        """Whether a batch needs only its rows and its key, as in `when_due`."""
        traits = self.source.traits
        more = self.stages or traits.skips or traits.draws or traits.prefetches or traits.limited
        return isinstance(self.source, Indexed) and not more

    def when_due(self, task: Task) -> Run:
        """A run whose batches are loaded one by one, since users' code must not run early."""
        if len(task.cursors) == 1:
            return self._run(task)
        return Run(None, task.cursors, later=self._one_by_one(task))

    def _one_by_one(self, task: Task) -> Iterator[Run]:
        if not self._sampled:
            self.sample_shapes()
        fetch, prepare, single = self._source(task).fetch, self.output.prepare, self.output.single
        batches = cast(Indices, task.rows).reshape(len(task.cursors), -1)
        for rows, key, cursor in zip(batches, task.batch_keys, task.cursors, strict=True):
            with Scope(key):
                run = prepare(fetch(rows, single), [cursor])
            yield run

    def begun(self, task: Task, with_stages: bool) -> Task:
        """The task with its rows read. `with_stages` adds the stages before any user's code."""
        pure = itertools.takewhile(lambda stage: stage.pure, self.stages if with_stages else ())
        done = sum(1 for _ in pure)

        def load(part: Task) -> Rows:
            with Scope(task.key):
                return self.rows(part, done)

        if not self.source.traits.skips:
            return replace(task, rows=load(task), upcoming=None, done=done)
        rows, task = self._skipping(task, load, done)
        return replace(task, rows=rows or no_rows(), upcoming=None, done=done)

    def rows(self, task: Task, stages: int | None = None) -> Rows:
        """The rows after the first `stages`, or after all."""
        if not self._sampled and stages is None:
            self.sample_shapes()
        rows = self.fetch(task)
        for stage in self.stages[task.done : stages]:
            rows = stage.with_keys(rows, task.row_keys()) if stage.draws else stage(rows)
        return rows

    def fetch(self, task: Task) -> Rows:
        if not isinstance(task.rows, np.ndarray):
            if not isinstance(task.rows, list):
                return task.rows
            return by_keys(cast(Indexed, self.source), task.rows, self.output.single)
        source = self._source(task)
        if task.upcoming is not None and (source.traits.prefetches or source.traits.limited):
            # Outside the batch's random stream, since how often this runs depends on the workers.
            with Scope(task.key ^ 1):
                walk.prefetch(source, task.upcoming)
        if source.traits.draws:
            return source.fetch_with_keys(task.rows, task.row_keys(), self.output.single)
        return source.fetch(task.rows, self.output.single)

    def _source(self, task: Task) -> Indexed:
        if self._arranged is None or self._arranged[0] != task.arrangement:
            assert isinstance(self.source, Indexed)
            self._arranged = (task.arrangement, self.source.arranged(task.arrangement))
        return self._arranged[1]

    def _skipping(
        self, task: Task, load: Callable[[Task], Made], stages: int
    ) -> tuple[Made | None, Task]:
        """What `load` makes of the task without its bad rows, and that task."""

        def probe(positions: Indices) -> None:
            with Scope(task.key):
                self.rows(replace(task.part(positions), upcoming=None), stages)

        rows = task.rows.index if isinstance(task.rows, Rows) else task.rows
        numbers = task.first + np.arange(len(rows)) if isinstance(rows, list) else rows
        made, kept, failures = without_failures(lambda at: load(task.part(at)), numbers, probe)
        count = len(numbers)
        before = task.skips or Skips(task.failures, count, np.arange(count), task.first + count)
        skips = before._replace(failures=[*before.failures, *failures], kept=before.kept[kept])
        return made, replace(task.part(kept), skips=skips)

    def _stand_in(self, task: Task) -> Run | None:
        """A batch of one other row, since the other ranks would wait for this one for ever."""
        assert task.skips is not None
        for rows in itertools.islice(self._other_rows(task), _MOST_STAND_INS):
            other = Task(rows, task.key, task.cursors, task.arrangement)
            if run := self._skipping(other, self._run, len(self.stages))[0]:
                return run
        if task.step is not None and len(task.step) <= _MOST_STAND_INS:
            # No rank can load any row of this step, so all of them leave it out.
            return None
        raise DataError(
            "No row of a batch could be loaded, and this rank has none to put in their place, "
            "so the other ranks would wait for it. The last error was: {cause}",
            cause=task.skips.failures[-1].cause,
        )

    def _other_rows(self, task: Task) -> Iterator[Indices | Rows]:
        if isinstance(self.source, Indexed):
            length = len(self.source)
            yield from (np.array([derive(task.key, n) % length]) for n in itertools.count())
        elif task.step is not None:
            yield from map(task.step.take, np.arange(len(task.step))[:, None])
