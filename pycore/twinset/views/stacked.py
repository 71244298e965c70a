"""Keeps a stacked selection of a table in memory as one matrix, once enough of it has been read.

A row of many columns costs one cache miss for each column, and a row of one matrix costs about one.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from twinset.arguments import Indices
from twinset.errors import DataError
from twinset.graph import walk
from twinset.graph.node import Node
from twinset.graph.stage import StagedView
from twinset.values.join import join_batches
from twinset.values.lazy import LazyColumns
from twinset.values.rows import Rows
from twinset.values.tree import Tree

_LARGEST = 2**30
#: Stacking waits until this share of the rows has been read, so that `peek` stays cheap.
_SHARE_READ = 1 / 64


class Stacked(StagedView):
    _whole: Tree = None
    _countdown = np.inf

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        self._countdown = max(4096.0, len(self) * _SHARE_READ)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_whole": None, "_countdown": np.inf}

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        self._countdown -= len(rows)
        if self._countdown < 0:
            self._countdown = np.inf
            self._whole = self._stack_all()
        if self._whole is None:
            return super().fetch(rows, single)
        return LazyColumns.of(self._whole, rows)

    def _stack_all(self) -> Tree:
        if self.row_bytes() * len(self) > _LARGEST:
            return None
        try:
            return join_batches([rows.batch() for rows in walk.scan(self)])
        except DataError:
            # The bad value may lie in a row that is never read.
            return None
