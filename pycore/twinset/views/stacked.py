"""Keeps a selection of a table in memory as ready arrays, once enough of it has been read.

A row of many columns costs one cache miss for each column, and a row of one matrix costs about one.
The stages below it, such as `standardize`, then also run only once.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.errors import DataError
from twinset.graph.indexed import Indexed
from twinset.graph.node import Node
from twinset.graph.stage import Stage, StagedView
from twinset.values.column import Column, Leaf, as_column, as_leaf
from twinset.values.lazy import LazyColumns
from twinset.values.rows import Rows
from twinset.values.tree import Path, Tree, leaves, map_leaves

_LARGEST = 2**30
#: Stacking waits until this share of the rows has been read, so that `peek` stays cheap.
_SHARE_READ = 1 / 64
#: The rows are stacked in blocks that stay in the processor's cache.
_BLOCK_BYTES = 2**21
_LEAST_BLOCK_ROWS = 2**12


class Stacked(StagedView):
    """With `rows` it keeps only those. The others may hold gaps, or values that would fail."""

    #: The arrays, and each row's place in them, or -1. None if every row is in its own place.
    _kept: tuple[Tree, NDArray[np.int32] | None] | None = None
    _countdown = np.inf

    def __init__(self, node: Indexed, stage: Stage, rows: Indices | None) -> None:
        self._rows = rows
        super().__init__(node, stage)

    def attach(self, inputs: Sequence[Node]) -> None:
        self._kept, self._countdown = None, np.inf
        super().attach(inputs)
        wanted = len(self if self._rows is None else self._rows)
        self._countdown = max(4096.0, wanted * _SHARE_READ)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"_kept": None, "_rows": None, "_countdown": np.inf}

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        self._countdown -= len(rows)
        if self._countdown < 0:
            self._countdown = np.inf
            self._keep()
        if self._kept is None:
            return super().fetch(rows, single)
        arrays, place_of = self._kept
        places = rows if place_of is None else place_of.take(rows).astype(np.int64)
        if not len(rows) or places.min() < 0:
            return super().fetch(rows, single)
        kept = LazyColumns.of(arrays, places)
        kept.index = rows
        return kept

    def _keep(self) -> None:
        wanted = np.full(len(self), self._rows is None)
        if self._rows is not None:
            wanted[self._rows] = True
        rows, place_of = np.flatnonzero(wanted), None
        try:
            arrays = self._stacked(rows) if 0 < len(rows) < 2**31 else None
        except DataError:
            # The bad value may lie in a row that is never read.
            return
        if len(rows) < len(self):
            place_of = np.where(wanted, np.cumsum(wanted, dtype=np.int32) - 1, np.int32(-1))
        self._kept = None if arrays is None else (arrays, place_of)

    def _stacked(self, rows: Indices) -> Tree:
        """None unless they are all numbers, and fit in memory."""
        model = super().fetch(rows[:1]).batch()
        columns = {path: as_column(leaf) for path, leaf in leaves(model)}
        if not all(isinstance(column.values, np.ndarray) for column in columns.values()):
            return None
        row_bytes = max(1, sum(column.values.nbytes for column in columns.values()))
        if row_bytes * len(rows) > _LARGEST:
            return None
        whole = {
            path: Column(np.empty_like(c.values, shape=(len(rows), *c.values.shape[1:]), order="C"))
            for path, c in columns.items()
        }
        size = max(_LEAST_BLOCK_ROWS, _BLOCK_BYTES // row_bytes)
        for start in range(0, len(rows), size):
            for path, leaf in leaves(super().fetch(rows[start : start + size]).batch()):
                block, target = as_column(leaf), whole[path]
                target.values[start : start + size] = block.values
                if block.missing is not None and block.missing.any():
                    target.missing = target.mask()
                    target.missing[start : start + size] = block.missing

        def finished(leaf: Leaf, path: Path) -> Leaf:
            whole[path].values.flags.writeable = False
            return as_leaf(whole[path].values, whole[path].missing, columns[path].kind)

        return map_leaves(finished, model)
