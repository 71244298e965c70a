"""The rows that pass a test."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.errors import DataError, Verb, shown
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.node import FieldKey
from twinset.graph.skipped import Failure, collecting
from twinset.graph.stream import Reader, State, Stream, StreamView
from twinset.graph.transform import Transform, as_transform
from twinset.values import exact
from twinset.values.column import Column, as_column, describe, is_array, row_count
from twinset.values.numbers import is_logical
from twinset.values.rows import Rows, join_rows
from twinset.views.skipping import rows_left

#: Says which of some rows to keep.
Test = Callable[[Rows], NDArray[np.bool_]]


def filter_test(function: object, batched: bool) -> Test:
    transform = as_transform(function)
    return functools.partial(_batch_verdicts, transform) if batched else transform.keeps


def _batch_verdicts(transform: Transform, rows: Rows) -> NDArray[np.bool_]:
    answer = transform.on_fields(rows).batch()
    verdicts = as_column(answer) if is_array(answer) else Column(answer)
    if not is_logical(verdicts) or verdicts.values.shape != (len(rows),):
        whole = row_count(answer) is not None
        raise DataError(
            "A batched filter must return one logical value a row. For {n} rows it gave {got}.",
            n=len(rows),
            got=f"{len(answer)} of the type {describe(answer)}" if whole else shown(answer),
        )
    if verdicts.mask().any():
        raise DataError(
            "The filter's answer for row {row} is missing. Use {drop} first, or test for it.",
            row=exact.first_row(verdicts.mask(), rows.index),
            drop=Verb("drop_missing"),
        )
    return np.asarray(verdicts.values)


def passing_rows(node: Indexed, test: Test, fields: Sequence[FieldKey]) -> Indices:
    """`fields` are those that the test looks at, if that is not all."""
    with collecting(failures := list[Failure]()):
        verdicts = [np.empty(0, bool), *map(test, walk.scan(rows_left(node, fields)))]
    passing = np.flatnonzero(np.concatenate(verdicts))
    if failures:
        return np.delete(np.arange(len(node)), [failure.row for failure in failures])[passing]
    return passing


class FilterStream(StreamView):
    label = "filter"
    reorders = True

    def __init__(self, node: Stream, test: Test, fields: Sequence[FieldKey]) -> None:
        self.test, self.fields = test, fields
        self.attach([node])

    def arguments(self) -> Mapping[str, object]:
        return {"fields": self.fields} if self.fields else {}

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        return _FilterReader(self.inputs[0].open(epoch, key, state), self.test)


class _FilterReader(Reader):
    def __init__(self, source: Reader, test: Test) -> None:
        super().__init__(source)
        self._test = test

    def read(self, n: int) -> Rows:
        # No row is read ahead, so the input's state is also this reader's.
        parts: list[Rows] = []
        lacking = n
        while lacking:
            rows = self.inputs[0].read(lacking)
            ended = len(rows) < lacking
            if len(rows):
                rows = rows.take(np.flatnonzero(self._test(rows)))
            if len(rows):
                parts.append(rows)
            lacking = 0 if ended else lacking - len(rows)
        return join_rows(parts) if parts else rows
