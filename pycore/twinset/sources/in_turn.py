"""A map-style dataset as an iterable."""

from __future__ import annotations

from typing import Any

import numpy as np

from twinset.protocol.dataset import Dataset
from twinset.protocol.identity import identify
from twinset.protocol.iterable import BuiltInIterable, Reader
from twinset.values.rows import Rows, no_rows


class InTurn(BuiltInIterable):
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def _open(self, epoch: int | None, state: str | None) -> Reader:
        return _RowReader(self.dataset, int(state or 0))

    def _length(self) -> int:
        return len(self.dataset)

    def _identity(self) -> str:
        return identify(self.dataset)

    def _splits_by_rank(self) -> bool:
        return False

    def _specimen(self) -> Rows | None:
        return self.dataset._specimen()

    def _inputs(self) -> list[Any]:
        return [self.dataset]

    def _label(self) -> str:
        return "stream"


class _RowReader(Reader):
    stateful = True

    def __init__(self, dataset: Dataset, first: int) -> None:
        self._dataset, self._next = dataset, first

    def read(self, n: int) -> Rows:
        rows = np.arange(self._next, min(self._next + n, len(self._dataset)))
        self._next += len(rows)
        return self._dataset._fetch(rows) if len(rows) else no_rows()

    def state(self) -> str:
        return str(self._next)
