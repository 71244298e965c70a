"""Gathers rows from many Arrow buffers in one numpy call. This module owns an unsafe trick.

A numpy call for each buffer would cost more than the copying. So all the addresses from the lowest
buffer to the highest are treated as one read-only array. The gaps in it may not be mapped, and
reading one ends the process. These rules prevent that:

- Addresses come only from the arrays given to `ScatteredChunks.admit`, and rows are checked.
- What `take` returns keeps those arrays alive, and copies or pickles as its own rows.
- A numpy array over the gaps is only ever a temporary. No variable, argument or attribute holds
  one, because a debugger or a traceback would print it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.graph.partition import Located, Partition
from twinset.values.arrow import from_arrow, is_number, is_ragged
from twinset.values.column import PLAIN, Column, Kind, as_column
from twinset.values.lazy import LazyLists, LazyTake, copy_in_blocks
from twinset.values.ragged import Ragged
from twinset.values.strides import Array, windows

#: Rows of up to `_SHORT_BYTES` are brought into the processor's cache, so many at a time.
_CACHE_LINE, _SHORT_BYTES, _PREFETCHED_ROWS = 64, 512, 1024


class ScatteredChunks:
    """Those chunks of a column that hold only numbers or lists of numbers, with none missing."""

    def __init__(self, empty: pa.Array, kind: Kind, chunks: Partition) -> None:
        self._empty, self._kind, self._chunks = empty, kind, chunks
        self._arrays: dict[int, pa.Array] = {}
        self._held = np.zeros(len(chunks), bool)
        #: Whether a result of `take` may refer to `_arrays`, so that it must lose no entry.
        self._lent = False
        self._lists = is_ragged(empty.type) and is_number(empty.type.value_type)
        numbers = empty.values.slice(0, 0) if self._lists else empty
        self._values = _Addresses(row_width(numbers.type), len(chunks))
        if self._values.width:
            self._model = as_column(from_arrow(numbers, kind))
        if self._lists:
            self._offsets = _Addresses(4 if pa.types.is_list(empty.type) else 8, len(chunks))
            self._readable_ends = np.zeros(len(chunks), np.int64)

    def __len__(self) -> int:
        return len(self._arrays)

    def __reduce__(self) -> tuple[object, ...]:
        return ScatteredChunks, (self._empty, self._kind, self._chunks), self._arrays

    def __setstate__(self, arrays: dict[int, pa.Array]) -> None:
        for chunk, array in arrays.items():
            self.admit(chunk, array)

    def admit(self, chunk: int, array: pa.Array) -> None:
        """Hold a chunk, if its rows can be found by address."""
        self.evict(chunk)
        first, last = self._chunks.bounds(chunk)
        if not self._values.width or array.type != self._empty.type or len(array) != last - first:
            return
        start = address(array.values if self._lists else array)
        if start is None or array.null_count:
            return
        if self._lists:
            width, (_, offsets, _, data) = self._offsets.width, array.buffers()
            if offsets.address % width or start % self._values.width:
                return
            at = offsets.address + array.offset * width
            self._offsets.note(chunk, at, at + (len(array) + 1) * width, first)
            self._readable_ends[chunk] = end = _readable_end(data)
            self._values.note(chunk, start, end, 0)
        else:
            self._values.note(chunk, start, start + len(array) * self._values.width, first)
        self._arrays[chunk], self._held[chunk] = array, True

    def evict(self, chunk: int) -> None:
        if chunk in self._arrays:
            if self._lent:
                self._arrays, self._lent = dict(self._arrays), False
            del self._arrays[chunk]
            self._held[chunk] = False

    def take(self, located: Located) -> LazyTake | LazyLists | Column | Array:
        """One or more rows of the chunks that are held."""
        rows, chunks, own = located.rows, located.parts, self._chunks
        if not (located.partition is own or np.array_equal(located.edges, own.edges)):
            raise ValueError("The rows were located in the chunks of another column.")
        # As unsigned numbers, negative rows are too large as well.
        if rows.astype(np.int64, copy=False).view(np.uint64).max() >= own.total:
            raise IndexError(f"A row is out of range for {own.total} rows.")
        if len(self) < len(self._held) and not self._held.take(chunks).all():
            raise IndexError("A row is in a chunk that is not held.")
        self._lent = True
        values, model, kind = self._values, self._model.values, self._model.kind
        memory = values.memory(self._arrays)
        if self._lists:
            width = self._offsets.width
            at, offsets = self._offsets.of(chunks, rows, width), self._offsets.memory(self._arrays)
            firsts = np.frombuffer(offsets, f"i{width}").take(at).astype(np.int64)
            lengths = np.frombuffer(offsets, f"i{width}").take(at + 1) - firsts
            starts = values.of(chunks, firsts, values.width)
            limits = (self._readable_ends.take(chunks) - values.low) // values.width
            return LazyLists(
                Ragged(model, starts, lengths, kind, (memory, limits)), self._empty.type
            )
        step = values.width if values.on_grid else 1
        source = model if kind == PLAIN else self._model
        lazy = _Rows(source, rows, memory, values.of(chunks, rows, step), step)
        return lazy if values.on_grid or values.width > _SHORT_BYTES else lazy.gather()


class _Addresses:
    """Where the elements of each chunk lie, if each has `width` bytes."""

    def __init__(self, width: int, chunks: int) -> None:
        self.width, self.low, self._high = width, 2**63, 0
        #: For each chunk, the address that element 0 would have.
        self._origins = np.zeros(chunks, np.int64)
        #: Whether all chunks are a whole number of elements apart.
        self.on_grid = True

    def note(self, chunk: int, start: int, end: int, first: int) -> None:
        """`start` is the address of the element `first`, and the memory up to `end` is mapped."""
        self._origins[chunk] = start - first * self.width
        self.on_grid &= not self._high or (start - self.low) % self.width == 0
        self.low, self._high = min(self.low, start), max(self._high, end)

    def of(self, chunks: Indices, elements: Indices, step: int) -> Indices:
        """Where each element starts in `memory`, in units of `step` bytes."""
        if len(self._origins) < len(chunks):
            places = ((self._origins - self.low) // step).take(chunks)
        else:
            places = (self._origins.take(chunks) - self.low) // step
        places += elements if step == self.width else elements * np.int64(self.width)
        return places

    def memory(self, owner: object) -> pa.Buffer:
        """The chunks and the gaps. It is read-only, prints no content, and keeps `owner` alive."""
        return pa.foreign_buffer(self.low, self._high - self.low, owner)


class _Rows(LazyTake):
    """Rows at `places` in `memory`. Its `source` has no rows, and gives only their type."""

    __slots__ = ("_dense", "_memory", "_model", "_places", "_step", "_width")

    def __init__(
        self, source: Column | Array, rows: Indices, memory: pa.Buffer, places: Indices, step: int
    ) -> None:
        self.source, self.rows = source, rows
        self._memory, self._places, self._step = memory, places, step
        self._model: Array = source.values if isinstance(source, Column) else source
        self._width = math.prod(self._model.shape[1:]) * self._model.itemsize
        # Otherwise `ndarray.take` would first copy the whole array, gaps included.
        self._dense = step == self._width and not memory.address % self._model.dtype.alignment

    def __reduce__(self) -> tuple[object, ...]:
        return LazyTake, (self.gather(), np.arange(len(self._places)))

    def __getitem__(self, part: slice) -> LazyTake:
        return _Rows(self.source, self.rows[part], self._memory, self._places[part], self._step)

    def bare(self) -> LazyTake:
        return _Rows(self._model, self.rows, self._memory, self._places, self._step)

    def gather(self) -> Column | Array:
        values, source = self._copy(self._places), self.source
        return Column(values, None, source.kind) if isinstance(source, Column) else values

    def row(self, position: int) -> Array:
        cell = self._memory.slice(int(self._places[position]) * self._step, self._width)
        return np.frombuffer(cell, self._model.dtype).reshape(self._model.shape[1:])

    def batches(self, n: int) -> Iterator[Array]:
        copy = self._as_array().take if self._dense else None
        for places in self._places.reshape(n, -1):
            yield copy(places, 0) if copy else self._copy(places)

    def into(self, target: Array) -> None:
        if self._dense:
            self._as_array().take(self._places, axis=0, out=target, mode="clip")
        else:
            copy_in_blocks(self._copy, self._places, target)

    def _as_array(self) -> Array:
        shape = (self._memory.size // self._width, *self._model.shape[1:])
        return np.ndarray(shape, self._model.dtype, self._memory)

    def _copy(self, places: Indices) -> Array:
        if self._dense:
            return self._as_array().take(places, 0)
        memory, width, step = self._memory, self._width, self._step
        if step > 1 or width > _SHORT_BYTES:
            rows = windows(memory, width, step)[places]
        else:
            # Indexing waits for each short row in turn. `take` has many reads under way at once,
            # so let it bring the rows into the processor's cache first.
            lines = (*range(0, width - 1, _CACHE_LINE), width - 1)
            prefetches = [np.frombuffer(memory, np.uint8, offset=at).take for at in lines]
            rows, copy = np.empty(len(places), f"V{width}"), windows(memory, width, 1).__getitem__
            for start in range(0, len(places), _PREFETCHED_ROWS):
                block = places[start : start + _PREFETCHED_ROWS]
                for prefetch in prefetches:
                    prefetch(block)
                rows[start : start + _PREFETCHED_ROWS] = copy(block)
        return rows.view(self._model.dtype).reshape(len(places), *self._model.shape[1:])


def row_width(arrow_type: pa.DataType) -> int:
    """The bytes of a row, if each has equally many. Otherwise 0."""
    count = 1
    if pa.types.is_dictionary(arrow_type):
        arrow_type = arrow_type.index_type
    while pa.types.is_fixed_size_list(arrow_type):
        count, arrow_type = count * arrow_type.list_size, arrow_type.value_type
    return int(count * (arrow_type.bit_width // 8)) if is_number(arrow_type) else 0


def address(array: pa.Array) -> int | None:
    """Where the values of a flat array start, or None if some are missing."""
    start = 0
    while True:
        if array.null_count or not len(array):
            return None
        start += array.offset
        if not pa.types.is_fixed_size_list(array.type):
            break
        start, array = start * array.type.list_size, array.values
    if pa.types.is_dictionary(array.type) and array.dictionary.null_count:
        return None
    return int(array.buffers()[1].address + start * array.type.bit_width // 8)


def _readable_end(buffer: pa.Buffer) -> int:
    """The address after the file or allocation that a buffer is a part of."""
    while buffer.parent is not None:
        buffer = buffer.parent
    return int(buffer.address + buffer.size)
