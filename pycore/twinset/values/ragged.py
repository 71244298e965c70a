"""Rows of unequal length, and their copy into a block as wide as the longest."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.values.arrow import is_number, is_ragged
from twinset.values.column import PLAIN, Column, Kind
from twinset.values.strides import Array, ranges, windows

#: Unless there are few values, padding is written `_WINDOW` values at a time.
_FEW_VALUES, _WINDOW = 2**15, 32


class Ragged:
    """Rows of unequal length, as ranges of the array `flat`, which is only read.

    With `scattered`, the values lie in that buffer, where each row may be read only up to its own
    limit, and `flat` gives just their type. See `twinset.sources.scattered` for the rules.
    """

    __slots__ = ("_flat", "_lengths", "_scattered", "_starts", "kind")

    def __init__(
        self,
        flat: Array,
        starts: Indices,
        lengths: Indices,
        kind: Kind = PLAIN,
        scattered: tuple[pa.Buffer, Indices] | None = None,
    ) -> None:
        self._flat, self.kind = flat, kind
        self._starts, self._lengths, self._scattered = starts, lengths, scattered

    def __reduce__(self) -> tuple[object, ...]:
        return end_to_end, (self.values(), self._lengths, self.kind)

    @property
    def flat(self) -> Array:
        return self._flat

    @property
    def lengths(self) -> Indices:
        return self._lengths.copy()

    def values(self) -> Array:
        """A copy of the rows, one after another."""
        places = ranges(self._starts, self._lengths)[0]
        if self._scattered is None:
            return self.flat[places]
        memory = self._scattered[0]
        return np.frombuffer(memory, self.flat.dtype, memory.size // self.flat.itemsize)[places]

    def parts(
        self, firsts: Indices, counts: Indices, after: bytes = b"", ended: Array | None = None
    ) -> Array:
        """A copy of a part of each row, with the bytes `after` behind those that are `ended`."""
        if ((firsts < 0) | (counts < 0) | (firsts + counts > self._lengths)).any():
            raise IndexError("A part is not within its row.")
        memory = memoryview(self._scattered[0] if self._scattered else self.flat).cast("B")
        lows = (self._starts + firsts) * self.flat.itemsize
        highs = lows + counts * self.flat.itemsize
        pieces: list[memoryview | bytes] = [b""] * (2 * len(lows))
        pieces[::2] = map(memory.__getitem__, map(slice, lows.tolist(), highs.tolist()))
        if after and ended is not None:
            pieces[1::2] = map((b"", after).__getitem__, ended.tolist())
        return np.frombuffer(bytearray().join(pieces), self.flat.dtype)

    def blocks(self, widths: Indices) -> Iterator[Array]:
        """A matrix for each batch, with `width` numbers a row: its own, and then arbitrary ones."""
        dtype, size = self.flat.dtype, math.prod(self.flat.shape[1:])
        memory, limits = self._scattered or (self.flat.ravel(), np.array(self.flat.size))
        starts = self._starts.reshape(len(widths), -1) * size
        limits = limits.reshape(starts.shape) if limits.ndim else np.full_like(starts, limits)
        overruns = (starts + widths[:, None] > limits).any(axis=1).tolist()
        for batch, width in enumerate(widths.tolist()):
            if overruns[batch]:
                places = starts[batch, :, None] + np.arange(width)
                places = np.minimum(places, limits[batch, :, None] - 1).ravel()
                yield _rows_from(memory, dtype, places, 1).reshape(-1, width)
            else:
                yield _rows_from(memory, dtype, starts[batch], width)


def end_to_end(flat: Array, lengths: Indices, kind: Kind) -> Ragged:
    """Rows that follow each other in `flat`."""
    return Ragged(flat, lengths.cumsum() - lengths, lengths, kind)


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


def is_number_lists(leaf: object) -> bool:
    values = leaf.values if isinstance(leaf, Column) else leaf
    return (
        isinstance(values, pa.Array)
        and is_ragged(values.type)
        and is_number(values.type.value_type)
    )


@dataclass(slots=True)
class Padded:
    """A leaf that is padded only when its batches are cut. Without `fill`, it is the mask."""

    ragged: Ragged
    fill: Array | None = None
    #: Whether the padding comes before each row's values.
    left: bool = False

    @property
    def kind(self) -> Kind:
        return PLAIN if self.fill is None else self.ragged.kind

    def batches(self, n: int) -> Iterator[Array]:
        """`n` batches of equally many rows."""
        lengths = self.ragged.lengths.reshape(n, -1)
        widths = lengths.max(axis=1, initial=0)
        if self.fill is None:
            # Each row's mask is a window on one array of ones followed by zeros.
            widest = int(widths.max())
            ones = np.arange(2 * widest) < widest
            firsts = widest - lengths
            if self.left:
                ones, firsts = ~ones, widest - widths[:, None] + lengths
            for starts, width in zip(firsts, widths.tolist(), strict=True):
                yield _rows_from(ones, ones.dtype, starts, width)
            return
        inner = self.ragged.flat.shape[1:]
        lengths, sizes = lengths * math.prod(inner), widths * math.prod(inner)
        many = lengths.shape[1] * int(sizes.sum()) > _FEW_VALUES
        gaps = _Gaps(lengths, sizes, self.fill) if many and not self.left else None
        for batch, block in enumerate(self.ragged.blocks(sizes)):
            if self.left:
                block = _aligned_right(block, lengths[batch], self.fill)
            elif gaps:
                gaps.fill(batch, block)
            else:
                beyond = np.arange(block.shape[1]) >= lengths[batch, :, None]
                np.copyto(block, self.fill, where=beyond)
            yield block.reshape(len(block), widths[batch], *inner) if inner else block


def _aligned_right(block: Array, lengths: Indices, fill: Array) -> Array:
    """Each row is a window on a full row of padding followed by its values."""
    rows, width = block.shape
    wide = np.empty((rows, 2 * width), block.dtype)
    wide[:, :width], wide[:, width:] = fill, block
    return _rows_from(wide.ravel(), block.dtype, np.arange(rows) * 2 * width + lengths, width)


class _Gaps:
    """Writes padding many values at a time. Once set up, it is several times faster than a mask."""

    def __init__(self, lengths: Indices, widths: Indices, value: Array) -> None:
        n, rows = lengths.shape
        begins = (np.arange(rows) * widths[:, None] + lengths).ravel()
        gaps = (widths[:, None] - lengths).ravel()
        is_long = gaps >= _WINDOW
        long, long_ends = ranges(begins, -(-gaps // _WINDOW) * is_long, _WINDOW)
        # The last window of a gap overlaps the one before it, and not the next row.
        long[long_ends[is_long] - 1] = (begins + gaps - _WINDOW)[is_long]

        def by_batch(places: Indices, ends: Indices) -> list[Indices]:
            edges = np.append(0, ends)[np.arange(n + 1) * rows].tolist()
            return [places[a:b] for a, b in itertools.pairwise(edges)]

        self._long = by_batch(long, long_ends)
        self._short = by_batch(*ranges(begins, gaps * ~is_long))
        self._value = value
        self._window = np.full(_WINDOW, value).view(f"V{_WINDOW * value.itemsize}")

    def fill(self, batch: int, block: Array) -> None:
        if len(self._long[batch]):
            windows(block, self._window.itemsize, block.itemsize)[self._long[batch]] = self._window
        block.put(self._short[batch], self._value)


def _rows_from(
    memory: Array | pa.Buffer, dtype: np.dtype[np.generic], starts: Indices, width: int
) -> Array:
    if not width:
        return np.empty((len(starts), 0), dtype)
    step = dtype.itemsize
    return windows(memory, width * step, step)[starts].view(dtype).reshape(-1, width)
