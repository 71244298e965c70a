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

#: Padding is written this many values at a time.
_STRETCH = 32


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
        places, ends = _ranges(self.starts, self.lengths)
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

    def pieces(self, n: int) -> Iterator[NDArray[Any]]:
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
        # Each row is copied with whatever follows it, which is then written over in stretches.
        # That is several times faster than assigning through a mask of booleans.
        inner = self.ragged.flat.shape[1:]
        flat, size = self.ragged.flat.ravel(), math.prod(inner)
        starts = self.ragged.starts.reshape(lengths.shape) * size
        limits = self.ragged.limits
        limits = np.full_like(starts, len(flat)) if limits is None else limits.reshape(starts.shape)
        overruns = (starts + widths[:, None] * size > limits).any(axis=1)
        fills = _stretches(np.full(_STRETCH, self.fill), _STRETCH)
        gaps = _gaps(lengths * size, widths[:, None] * size)
        for first, limit, width, overrun, long, short in zip(
            starts, limits, widths.tolist(), overruns.tolist(), *gaps, strict=True
        ):
            if overrun:
                padded = flat[
                    np.minimum(first[:, None] + np.arange(width * size), limit[:, None] - 1)
                ]
            else:
                padded = _rows_from(flat, first, width * size)
            if len(long):
                _stretches(padded, _STRETCH)[long] = fills
            padded.put(short, self.fill)
            yield padded.reshape(len(first), width, *inner) if inner else padded


def _gaps(lengths: Indices, widths: Indices) -> tuple[list[Indices], list[Indices]]:
    """By batch, where stretches of padding start, and the places in gaps too short for one."""
    n, rows = lengths.shape
    begins, gaps = (np.arange(rows) * widths + lengths).ravel(), (widths - lengths).ravel()
    is_long = gaps >= _STRETCH
    long, long_ends = _ranges(begins, -(-gaps // _STRETCH) * is_long, _STRETCH)
    # The last stretch of a gap overlaps the one before it, and not the next row.
    long[long_ends[is_long] - 1] = (begins + gaps - _STRETCH)[is_long]
    short, short_ends = _ranges(begins, gaps * ~is_long)

    def by_batch(places: Indices, ends: Indices) -> list[Indices]:
        edges = np.append(0, ends)[np.arange(n + 1) * rows].tolist()
        return [places[a:b] for a, b in itertools.pairwise(edges)]

    return by_batch(long, long_ends), by_batch(short, short_ends)


def _ranges(firsts: Indices, counts: Indices, step: int = 1) -> tuple[Indices, Indices]:
    """`counts` numbers from each of `firsts` on, in one array, and where each range ends in it."""
    ends = counts.cumsum()
    numbers = (firsts - (ends - counts) * step).repeat(counts)
    numbers += np.arange(0, len(numbers) * step, step)
    return numbers, ends


def _stretches(values: NDArray[Any], width: int) -> NDArray[Any]:
    """A view whose element i is the `width` values from i on, which numpy copies as one."""
    step = values.itemsize
    return np.ndarray(values.size - width + 1, f"V{width * step}", values, 0, (step,))


def _rows_from(flat: NDArray[Any], starts: Indices, width: int) -> NDArray[Any]:
    if not width:
        return np.empty((len(starts), 0), flat.dtype)
    return _stretches(flat, width)[starts].view(flat.dtype).reshape(-1, width)
