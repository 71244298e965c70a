"""Keeps a stacked selection of a table in memory, row by row, once it is read in earnest.

A row of many columns costs one cache miss for each column, and a row of one matrix costs about one.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.errors import DataError
from twinset.protocol.dataset import Dataset
from twinset.values.join import join_batches
from twinset.values.lazy import LazyColumns
from twinset.values.rows import Rows
from twinset.views.filter import in_blocks
from twinset.views.stage import Stage, Staged

_LARGEST = 2**30
#: Packing waits until this share of the rows has been read, so that a glance costs nothing.
_EARNEST = 1 / 64


class Packed(Staged):
    def __init__(self, dataset: Dataset, stage: Stage) -> None:
        self._packed: Any = None
        self._countdown = max(4096.0, len(dataset) * _EARNEST)
        super().__init__(dataset, stage)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_packed": None, "_countdown": np.inf}

    def _gather(self, indices: Indices, single: bool) -> Rows:
        self._countdown -= len(indices)
        if self._countdown < 0:
            self._countdown = np.inf
            self._packed = self._pack()
        if self._packed is None:
            return super()._gather(indices, single)
        return LazyColumns.of(self._packed, indices)

    def _pack(self) -> Any:
        if self._row_bytes() * len(self) > _LARGEST:
            return None
        try:
            return join_batches([rows.batch() for rows in in_blocks(self)])
        except DataError:
            # The bad value may lie in a row that is never read.
            return None
