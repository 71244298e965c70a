"""Numbers with their mean taken off, in units of their standard deviation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError, Field
from twinset.graph.node import FieldKey
from twinset.values import exact
from twinset.values.column import Column, Leaf, as_leaf, describe, replace_missing
from twinset.values.numbers import as_numbers, holds_numbers
from twinset.values.statistics import (
    ByPosition,
    Entry,
    checked_statistics,
    numbers_in,
    shaped_like,
    undefined_mean,
)
from twinset.values.tree import Path
from twinset.views.fitted import Fitted

#: The mean, and what to divide by.
_Fit = tuple[ByPosition, ByPosition]


class Standardize(Fitted[_Fit]):
    label = "standardize"
    needs, remedy = "mean", "Only a field of numbers has one, unless they are all missing."

    def __init__(self, fields: Sequence[FieldKey], given: object) -> None:
        # The statistics say what is logical, since the type of a few new rows may not: R's NA is.
        entries = checked_statistics(given).items()
        super().__init__(fields, {k: v for k, v in entries if fields or not v.get("logical")})

    def read(self, entry: Entry, name: str) -> _Fit:
        (mean, columns), sd = ByPosition.of(entry, "mean", name), numbers_in(entry, "sd", name)
        if mean.shape != sd.shape or (sd < 0).any() or np.isinf(sd).any():
            raise ArgumentError(
                "{field} needs a finite `sd` of at least 0 for each `mean`.", field=Field((name,))
            )
        if "min" in entry and "max" in entry:
            spread = numbers_in(entry, "max", name) > numbers_in(entry, "min", name)
            # Squares can leave the range of a float. Such a field must not pass for a constant.
            mean = np.where(spread & ~(sd > 0), np.nan, mean) if spread.shape == sd.shape else mean
        # A constant has no spread, and nor has a single value. Both are only centred.
        return ByPosition(mean, columns), ByPosition(np.where(sd > 0, sd, 1.0), columns)

    def portable(self) -> Mapping[str, object]:
        return {
            name: [f"{x:.7g}" for statistic in fit for x in statistic.numbers]
            for name, fit in self.fits.items()
        }

    def suits(self, column: Column) -> bool:
        return holds_numbers(column)

    def apply(self, column: Column, fit: _Fit, name: str, path: Path, index: Indices) -> Leaf:
        if not holds_numbers(column):
            raise DataError(
                "Cannot standardize {field}: it is {type}, not numbers.",
                field=Field(path),
                type=describe(column),
            )
        column = as_numbers(column, path, index)
        mean, sd = (shaped_like(column, each, path) for each in fit)
        if not np.isfinite(mean).all():
            raise undefined_mean(path)
        if column.values.dtype.kind in "iu" and (abs(mean) > np.maximum(2**53, sd * 2**30)).any():
            # Rounding such integers to floats would show in their scores.
            exact.cast(replace_missing(column.values, column.missing, 0), np.float64, path, index)
        scores = np.subtract(column.values, mean, dtype=np.float64)
        scores /= sd
        narrow = column.values.dtype in (np.float32, np.float16)
        return as_leaf(scores.astype(np.float32) if narrow else scores, column.missing, column.kind)
