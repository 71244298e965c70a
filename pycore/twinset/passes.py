"""One pass over a loader. Both languages' iterators hand out the batches of its runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, Generic, TypeVar, cast

from twinset.errors import StateError, TwinsetError
from twinset.fetch.preparing import Run
from twinset.plan.progress import Progress
from twinset.values.schema import Schema

Batches = TypeVar("Batches")
#: Gives the runs from a position on, and whether any may hold several batches, if that is allowed.
RunsFrom = Callable[[Progress, bool], tuple[Iterator[Run], bool]]


def mark_as_due(error: Exception) -> None:
    """Say that all batches before it are through, so that a `Pass` need not try them singly."""
    vars(error)["_is_due"] = True


class Pass(Generic[Batches]):
    """After an error or an interrupt, it goes on with the batch that was due.

    Whoever hands a batch to the user moves a place from `progress.coming` to `progress.cursor`.
    """

    def __init__(
        self, progress: Progress, runs_from: RunsFrom, convert: Callable[[Run], Batches]
    ) -> None:
        self.progress, self._runs_from, self._convert = progress, runs_from, convert
        self._epoch = progress.cursor[0]
        self._runs: Iterator[Run] | None = None
        self._merges = True
        self._schema: Schema | None = None

    @property
    def is_over(self) -> bool:
        return self.progress.cursor[0] > self._epoch and not self.progress.cursor[1]

    def end_after(self, batches: int) -> None:
        """End the epoch early: now, or with the next batch."""
        end, self._runs = (self.progress.cursor[0] + 1, 0, None), None
        self.progress.coming = [end] * batches
        if not batches:
            self.progress.cursor = end

    def check(self, schema: Schema) -> None:
        self._schema = (self._schema or schema).extended(schema)

    def _checked(self, run: Run) -> Batches:
        if run.schema is not None:
            self.check(run.schema)
        return self._convert(run)

    def drop_run(self) -> None:
        """The rest of the current run is lost, and must be made again."""
        self._runs = None
        self.progress.coming.clear()

    def next_run(self) -> Batches | None:
        """The batches that follow the cursor, or None once the epoch is over."""
        progress = self.progress
        epoch = progress.cursor[0]
        runs, self._runs = self._runs, None
        if self.is_over:
            return None
        if runs is None:
            runs, self._merges = self._runs_from(progress, self._merges)
        try:
            run = next(runs, None)
            if run is None:
                progress.cursor = (epoch + 1, 0, None)
                return None
            if run.later is None:
                batches = self._checked(run)
            else:
                each: Iterator[Any] = map(self._checked, run.later)
                batches = cast(Batches, chain.from_iterable(each))
        except TwinsetError as error:
            if vars(error).pop("_is_due", False) or not self._merges:
                raise
            cause = error
        else:
            # After the last run, files and workers are let go at once.
            progress.coming, self._runs = run.cursors[::-1], runs if run.cursors[-1][1] else None
            return batches
        # The batches before a bad value are still due, so go on one batch at a time.
        self._merges = False
        try:
            return self.next_run()
        except StateError:
            # A sampler that cannot repeat its draws must not hide what went wrong.
            raise cause from None
