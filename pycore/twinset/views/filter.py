"""The rows that pass a test."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.node import FieldKey
from twinset.graph.stream import Reader, State, Stream, StreamView
from twinset.values.rows import Rows, join_rows

#: Says which of some rows to keep.
Test = Callable[[Rows], NDArray[np.bool_]]


def passing_rows(node: Indexed, test: Test, fields: Sequence[FieldKey]) -> Indices:
    """`fields` are those that the test looks at, if that is not all."""
    verdicts = map(test, walk.scan(walk.project(node, fields) if fields else node))
    return np.flatnonzero(np.concatenate([np.empty(0, bool), *verdicts]))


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
