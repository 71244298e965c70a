"""The rows that pass a test."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.protocol.dataset import Dataset
from twinset.protocol.iterable import IterableDataset, Reader
from twinset.protocol.transform import as_transform
from twinset.values.rows import Rows, join_rows
from twinset.views.stage import IterableView, ReaderView

_SCAN_BYTES = 2**24


class Test(ABC):
    @abstractmethod
    def __call__(self, rows: Rows) -> NDArray[np.bool_]:
        """Which of `rows` to keep."""

    def over(self, dataset: Dataset) -> Dataset:
        """What to read from `dataset`, which may be less than all its fields."""
        return dataset


class Predicate(Test):
    def __init__(self, function: Any) -> None:
        self.transform = as_transform(function)

    def __call__(self, rows: Rows) -> NDArray[np.bool_]:
        return self.transform.keeps(rows)


def in_blocks(dataset: Dataset) -> Iterator[Rows]:
    """All rows in order, a bounded amount at a time."""
    length = len(dataset)
    size = min(2**16, max(1, _SCAN_BYTES // dataset._row_bytes())) if dataset._pure else 256
    for start in range(0, length, size):
        yield dataset._fetch(np.arange(start, min(start + size, length)))


def passing_rows(dataset: Dataset, test: Test) -> Indices:
    verdicts = [test(rows) for rows in in_blocks(test.over(dataset))]
    return np.flatnonzero(np.concatenate([np.empty(0, bool), *verdicts]))


class FilteredIterable(IterableView):
    label = "filter"

    def __init__(self, dataset: IterableDataset, test: Test) -> None:
        self.dataset = dataset
        self._test = test

    def _open(self, epoch: int | None, state: str | None) -> Reader:
        return _FilteredReader(self.dataset._open(epoch, state), self._test)


class _FilteredReader(ReaderView):
    def __init__(self, source: Reader, test: Test) -> None:
        super().__init__(source)
        self._test = test

    def read(self, n: int) -> Rows:
        # Never reading more than is lacking keeps the source's position exact.
        parts: list[Rows] = []
        lacking = n
        while lacking:
            rows = self.source.read(lacking)
            ended = len(rows) < lacking
            if len(rows):
                rows = rows.take(np.flatnonzero(self._test(rows)))
            if len(rows):
                parts.append(rows)
            lacking = 0 if ended else lacking - len(rows)
        return join_rows(parts) if parts else rows
