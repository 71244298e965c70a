"""What a job needs of an output."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from twinset.errors import ArgumentError
from twinset.graph.skipped import Skips
from twinset.plan.task import Cursor
from twinset.values.arrow import to_record_batch
from twinset.values.column import Kind
from twinset.values.lazy import LazyColumns, LazyTake
from twinset.values.padding import Padding
from twinset.values.rows import Rows
from twinset.values.schema import Schema
from twinset.values.tree import Tree


class Run(NamedTuple):
    """What an output has made of one batch, or of several of equal size."""

    prepared: Any
    #: Where the pass stands after each batch.
    cursors: list[Cursor]
    schema: Schema | None = None
    skips: Skips | None = None
    #: In place of `prepared`: a run for each cursor, which is made only when it is asked for.
    later: Iterator[Run] | None = None


class Output(ABC):
    """Makes what the user receives. `prepare` may run in a worker, and the rest never does."""

    #: The user's `collate_fn`, which replaces both the collation and the conversion.
    collate: Any = None
    #: Whether the loader yields items rather than batches.
    single = False
    #: Whether batches could differ in their fields, so that each run needs its schema.
    checks = False
    #: Whether an iterable's items are best copied straight into columns.
    takes_stacked = False

    padding = Padding()
    #: The number from which the user counts.
    base = 0
    #: Like the executor in `Traits`, for the tasks of a map-style dataset that are left to it.
    executor: Callable[..., Iterator[Run]] | None = None

    def padded(
        self, rows: Rows, lazy: Callable[[LazyTake, Kind], bool], as_tensors: bool, n: int
    ) -> tuple[Tree, Schema | None]:
        """`n` batches as one, with lists padded and with a `LazyTake` where `lazy` wants one."""
        padding = self.padding
        if isinstance(rows, LazyColumns):
            batch = rows.lazily(
                lambda take, kind: not padding.asked and lazy(take, kind),
                as_tensors,
                padding.pad is not False,
            )
        else:
            batch = rows.ragged_batch() if padding.asked else rows.batch()
        return padding.apply(batch, rows.index, as_tensors, n), self._schema(batch, rows)

    def as_arrow(self, rows: Rows, cursors: list[Cursor]) -> Run:
        """Arrow has list columns of its own, so it never pads."""
        if self.padding.mask:
            raise ArgumentError(
                "Arrow output is never padded, so it has no `mask`. Leave that out, or choose "
                "another `output`."
            )
        batch = rows.ragged_batch() if self.padding.asked else rows.batch()
        return Run(to_record_batch(batch), cursors, self._schema(batch, rows))

    def _schema(self, batch: Tree, rows: Rows) -> Schema | None:
        return Schema.of(batch, int(rows.index[0])) if self.checks else None

    @abstractmethod
    def prepare(self, rows: Rows, cursors: list[Cursor]) -> Run:
        """All the work on one batch for each cursor that does not need the user's process."""

    @abstractmethod
    def draw_seed(self) -> int:
        """A seed from the generator that the user of this output would have seeded."""
