"""Orders that depend on a value for each row. Pass one as a loader's `sampler`."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices, whole_number
from twinset.errors import ArgumentError, Row
from twinset.hashing import checksum, derive, hash_each, uniform_each
from twinset.orders.order import Order, RowsAt
from twinset.values.column import as_column


class WeightedSampler(Order):
    """Draws `num_samples` rows an epoch, with replacement, in proportion to `weights`.

    >>> ds = ts.TensorDataset(np.arange(3))
    >>> ts.DataLoader(ds, 3, sampler=ts.WeightedSampler([0, 0, 1]), output="numpy").peek()
    (array([2, 2, 2]),)
    """

    def __init__(self, weights: Any, num_samples: int | None = None) -> None:
        column = as_column(weights)
        values = np.atleast_1d(np.asarray(column.values, np.float64))
        if column.missing is not None:
            values = np.where(column.missing, np.nan, values)
        invalid = np.flatnonzero(~(np.isfinite(values) & (values >= 0)))
        if len(invalid):
            raise ArgumentError(
                "A weight must be finite and not negative, but that of row {row} is {weight}.",
                row=Row(invalid[0]),
                weight=values.flat[invalid[0]],
            )
        if values.ndim != 1 or not values.any():
            raise ArgumentError("`weights` must be a vector with at least one positive number.")
        total = np.cumsum(values / values.max())
        self._edges = total / total[-1]
        self.num_samples = len(values)
        if num_samples is not None:
            self.num_samples = whole_number("num_samples", num_samples, 1)
        self.name = f"weighted ({self.num_samples} draws, weights {checksum(values)})"

    def length(self, rows: int) -> int:
        _check_length("weights", len(self._edges), rows)
        return self.num_samples

    def epoch(self, rows: int, key: int) -> RowsAt:
        def rows_at(positions: Indices) -> Indices:
            return np.searchsorted(self._edges, uniform_each(key, positions), side="right")

        return rows_at


class StratifiedSampler(Order):
    """Visits every row once, so that each batch has the classes in their overall proportions.

    >>> labels = np.array([0] * 2 + [1] * 6)
    >>> sampler = ts.StratifiedSampler(labels)
    >>> [int(y.sum()) for (y,) in ts.DataLoader(ts.TensorDataset(labels), 4, sampler=sampler)]
    [3, 3]
    """

    def __init__(self, labels: Any) -> None:
        column = as_column(labels)
        try:
            if isinstance(column.values, np.ndarray):
                array = pa.array(column.values, mask=column.missing)
            else:
                array = pa.array(column.values)
            if pa.types.is_dictionary(array.type):
                array = array.indices
            # Classes are numbered by first appearance, which no language's base or locale affects.
            self.classes = np.asarray(array.dictionary_encode("encode").indices, np.int64)
        except (pa.ArrowException, TypeError) as error:
            raise ArgumentError("`labels` must have one label for each row.") from error
        self.name = f"stratified (labels {checksum(self.classes)})"

    def length(self, rows: int) -> int:
        _check_length("labels", len(self.classes), rows)
        return rows

    def epoch(self, rows: int, key: int) -> RowsAt:
        # Each class is shuffled and spread evenly over [0, 1), from a random phase.
        counts = np.bincount(self.classes)
        by_class = np.lexsort((hash_each(key, np.arange(rows)), self.classes))
        classes = self.classes[by_class]
        rank_in_class = np.arange(rows) - (np.cumsum(counts) - counts)[classes]
        times = (rank_in_class + uniform_each(derive(key, 1), classes)) / counts[classes]
        table = by_class[np.argsort(times, kind="stable")].astype(np.int64)
        return lambda positions: table[positions]


def _check_length(name: str, given: int, rows: int) -> None:
    if given != rows:
        raise ArgumentError(f"There are {given} {name}, but the dataset has {rows} rows.")
