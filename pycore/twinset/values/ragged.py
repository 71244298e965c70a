"""Rows of unequal length, and their copy into a block as wide as the longest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.values.arrow import is_number, is_ragged
from twinset.values.column import PLAIN, Column, Kind
from twinset.values.strides import ranges, stretches

#: Unless there are few values, padding is written this many at a time.
_FEW_VALUES, _STRETCH = 2**15, 32


@dataclass(slots=True, repr=False)
class Ragged:
    """Rows of unequal length, as stretches of one array that is only read."""

    flat: NDArray[Any]
    starts: Indices
    lengths: Indices
    kind: Kind = PLAIN
    #: For each row, the place up to which `flat` may be read. By default, its end.
    limits: Indices | None = None

    def compact(self) -> Ragged:
        """A copy of the rows alone."""
        places, ends = ranges(self.starts, self.lengths)
        return Ragged(self.flat[places], ends - self.lengths, self.lengths, self.kind)

    def __reduce__(self) -> Any:
        own = self.compact()
        return Ragged, (own.flat, own.starts, own.lengths, own.kind)


def of_arrow(column: Column, rows: Indices | None) -> Ragged | None:
    """Some or all rows of a list array of numbers, or None if anything in it is missing."""
    array = column.values
    if array.null_count or array.values.null_count:
        return None
    offsets = array.offsets.to_numpy()
    starts, ends = (
        (offsets[:-1], offsets[1:]) if rows is None else (offsets[rows], offsets[rows + 1])
    )
    flat = array.values.to_numpy(zero_copy_only=False)
    return Ragged(flat, starts.astype(np.int64), (ends - starts).astype(np.int64), column.kind)


def is_number_lists(leaf: Any) -> bool:
    values = leaf.values if isinstance(leaf, Column) else leaf
    lists = isinstance(values, pa.Array) and is_ragged(values.type)
    return lists and is_number(values.type.value_type)


@dataclass(slots=True)
class Padded:
    """A leaf that is padded only when its batches are cut. Without `fill`, it is the mask."""

    ragged: Ragged
    fill: Any = None

    @property
    def kind(self) -> Kind:
        return PLAIN if self.fill is None else self.ragged.kind

    def batches(self, n: int) -> Iterator[NDArray[Any]]:
        """`n` batches of equally many rows."""
        lengths = self.ragged.lengths.reshape(n, -1)
        widths = lengths.max(axis=1, initial=0)
        return self._masks(lengths, widths) if self.fill is None else self._filled(lengths, widths)

    def _masks(self, lengths: Indices, widths: Indices) -> Iterator[NDArray[Any]]:
        # Each row's mask is a stretch of one array of ones followed by zeros.
        widest = int(widths.max())
        ones = np.arange(2 * widest) < widest
        for own, width in zip(widest - lengths, widths.tolist(), strict=True):
            yield _rows_from(ones, own, width)

    def _filled(self, lengths: Indices, widths: Indices) -> Iterator[NDArray[Any]]:
        """Each row is copied with whatever follows it, which is then written over."""
        inner = self.ragged.flat.shape[1:]
        flat, size = self.ragged.flat.ravel(), math.prod(inner)
        starts, spans = self.ragged.starts.reshape(lengths.shape) * size, widths * size
        limits = self.ragged.limits
        limits = np.full_like(starts, len(flat)) if limits is None else limits.reshape(starts.shape)
        overruns = (starts + spans[:, None] > limits).any(axis=1).tolist()
        many = lengths.shape[1] * int(spans.sum()) > _FEW_VALUES
        gaps = (_Stretches if many else _Masks)(lengths * size, spans, self.fill)
        for batch, (width, span) in enumerate(zip(widths.tolist(), spans.tolist(), strict=True)):
            if overruns[batch]:
                places = starts[batch, :, None] + np.arange(span)
                padded = flat[np.minimum(places, limits[batch, :, None] - 1)]
            else:
                padded = _rows_from(flat, starts[batch], span)
            gaps.fill(batch, padded)
            yield padded.reshape(len(padded), width, *inner) if inner else padded


class _Masks:
    """Fills the gaps of each batch through a mask of booleans."""

    def __init__(self, lengths: Indices, widths: Indices, value: Any) -> None:
        self._lengths, self._value = lengths, value

    def fill(self, batch: int, padded: NDArray[Any]) -> None:
        gaps = np.arange(padded.shape[1]) >= self._lengths[batch, :, None]
        np.copyto(padded, self._value, where=gaps)


class _Stretches:
    """Fills gaps many values at a time. That is several times faster, once it has been set up."""

    def __init__(self, lengths: Indices, widths: Indices, value: Any) -> None:
        n, rows = lengths.shape
        begins = (np.arange(rows) * widths[:, None] + lengths).ravel()
        gaps = (widths[:, None] - lengths).ravel()
        is_long = gaps >= _STRETCH
        long, long_ends = ranges(begins, -(-gaps // _STRETCH) * is_long, _STRETCH)
        # The last stretch of a gap overlaps the one before it, and not the next row.
        long[long_ends[is_long] - 1] = (begins + gaps - _STRETCH)[is_long]

        def by_batch(places: Indices, ends: Indices) -> list[Indices]:
            edges = np.append(0, ends)[np.arange(n + 1) * rows].tolist()
            return [places[a:b] for a, b in itertools.pairwise(edges)]

        self._long = by_batch(long, long_ends)
        self._short = by_batch(*ranges(begins, gaps * ~is_long))
        self._value, self._stretch = value, stretches(np.full(_STRETCH, value), _STRETCH)

    def fill(self, batch: int, padded: NDArray[Any]) -> None:
        if len(self._long[batch]):
            stretches(padded, _STRETCH)[self._long[batch]] = self._stretch
        padded.put(self._short[batch], self._value)


def _rows_from(flat: NDArray[Any], starts: Indices, width: int) -> NDArray[Any]:
    if not width:
        return np.empty((len(starts), 0), flat.dtype)
    return stretches(flat, width)[starts].view(flat.dtype).reshape(-1, width)
