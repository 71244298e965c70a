"""Gathers text, missing values and nested values from many chunks at once, by address.

It follows the rules of `scattered`: addresses come only from arrays that are held, rows are
checked, and an array over the gaps between buffers is only ever a temporary.
All results are copies.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.graph.partition import Located
from twinset.values.arrow import from_arrow, is_ragged, is_text
from twinset.values.column import PLAIN, Column, Kind
from twinset.values.layouts import nested_types
from twinset.values.strides import Array, windows
from twinset.values.tree import Tree

_BITS = (1 << np.arange(8)).astype(np.uint8)
#: Stands in for a buffer that is absent or empty, and so has no address.
_NOTHING = pa.py_buffer(bytes(64))


def can_gather(arrow_type: pa.DataType) -> bool:
    types = pa.types
    tests = (_is_bytes, is_ragged, types.is_struct, types.is_fixed_size_list, types.is_primitive)
    others = (types.is_null, types.is_dictionary, types.is_decimal, _is_fixed_bytes)
    return all(any(test(each) for test in (*tests, *others)) for each in nested_types(arrow_type))


def _is_fixed_bytes(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_fixed_size_binary(arrow_type) and arrow_type.byte_width)


def _is_bytes(arrow_type: pa.DataType) -> bool:
    return is_text(arrow_type) or arrow_type in (pa.binary(), pa.large_binary())


class ScatteredCells:
    """The chunks `arrays` of a column, which all have the type and the levels of `empty`."""

    def __init__(
        self, empty: pa.Array, kind: Kind, arrays: Mapping[int, pa.Array], edges: Indices
    ) -> None:
        self._kind, self._arrays, self._edges = kind, arrays, edges
        self._root = _Node(empty, len(edges) - 1)
        self._noted = np.zeros(len(edges) - 1, bool)
        is_number = pa.types.is_integer(empty.type) or pa.types.is_floating(empty.type)
        self._dtype = empty.to_numpy().dtype if is_number else None
        # Noting a chunk moves the addresses. After this, any threads may take from these chunks.
        self._note(list(arrays))

    def __reduce__(self) -> tuple[object, ...]:
        return ScatteredCells, (self._root.empty, self._kind, self._arrays, self._edges)

    def forget(self, chunk: int) -> None:
        """The owner of `arrays` must call this when it changes them, and then needs a lock."""
        self._noted[chunk] = False

    def _note(self, chunks: list[int]) -> None:
        for chunk in chunks:
            array, (first, last) = self._arrays[chunk], self._edges[chunk : chunk + 2].tolist()
            if array.type != self._root.empty.type or len(array) != last - first:
                raise ValueError("A chunk is not of its column.")
            self._root.note(chunk, array, first)
            self._noted[chunk] = True

    def take(self, located: Located) -> Tree:
        rows, chunks = located.rows, located.parts
        if not (located.edges is self._edges or np.array_equal(located.edges, self._edges)):
            raise ValueError("The rows were located in the chunks of another column.")
        # As unsigned numbers, negative rows are too large as well.
        if rows.astype(np.int64, copy=False).view(np.uint64).max() >= int(self._edges[-1]):
            raise IndexError(f"A row is out of range for {self._edges[-1]} rows.")
        if not (noted := self._noted.take(chunks)).all():
            self._note(np.unique(chunks[~noted]).tolist())
        if self._dtype is None:
            return from_arrow(self._root.take(chunks, rows), self._kind)
        values = self._root.values.take(chunks, rows).view(self._dtype)
        missing = self._root.missing(chunks, rows)
        if missing is not None:
            np.putmask(values, missing, np.nan if values.dtype.kind == "f" else 0)
        return (
            values
            if missing is None and self._kind == PLAIN
            else Column(values, missing, self._kind)
        )


class _Elements:
    """One buffer of each chunk, as elements of `width` bytes. A width of 0 stands for bits."""

    def __init__(self, width: int, chunks: int) -> None:
        self._width, self._low, self._high = width, 2**63, 0
        #: For each chunk, the address that element 0 would have, in bits for a width of 0.
        self._origins = np.zeros(chunks, np.int64)

    def note(self, chunk: int, buffer: pa.Buffer | None, shift: int) -> None:
        """Element `n` is the buffer's element `n + shift`."""
        buffer = buffer if buffer is not None and buffer.size else _NOTHING
        start = buffer.address
        self._origins[chunk] = start + shift * self._width if self._width else start * 8 + shift
        if start < self._low or start + buffer.size > self._high:
            self._low, self._high = min(self._low, start), max(self._high, start + buffer.size)
            self.memory = pa.foreign_buffer(self._low, self._high - self._low)

    def places(self, chunks: Indices, elements: Indices) -> Indices:
        """Where they start in `memory`."""
        places = self._origins.take(chunks)
        places += elements * self._width if self._width > 1 else elements
        places -= self._low * (1 if self._width else 8)
        return places

    def take(self, chunks: Indices, elements: Indices, count: int = 1) -> Array:
        """`count` elements from each of these on."""
        return windows(self.memory, self._width * count, 1)[self.places(chunks, elements)]

    def unset(self, chunks: Indices, elements: Indices) -> NDArray[np.bool_]:
        places = self.places(chunks, elements)
        found = np.frombuffer(self.memory, np.uint8).take(places >> 3) & _BITS.take(places & 7)
        return np.logical_not(found)


class _Node:
    """The buffers of one level of a type, in all chunks."""

    def __init__(self, empty: pa.Array, chunks: int) -> None:
        self.empty, kind = empty, empty.type
        self._validity = _Elements(0, chunks)
        self._has_nulls, self._with_nulls = np.zeros(chunks, bool), set[int]()
        self._noted = set[int]()
        self._children = [_Node(child, chunks) for child in _whole_children(empty)]
        self._bytes = _Elements(1, chunks) if _is_bytes(kind) else None
        self._has_offsets = is_ragged(kind) or _is_bytes(kind)
        self._is_large = str(kind).startswith("large_")
        if self._has_offsets:
            self.values = _Elements(8 if self._is_large else 4, chunks)
        elif not kind.num_fields and not (pa.types.is_null(kind) or pa.types.is_struct(kind)):
            self.values = _Elements(kind.bit_width // 8, chunks)
        else:
            self.values = _Elements(0, 0)

    def note(self, chunk: int, array: pa.Array, first: int) -> None:
        """The array's elements are counted from `first`."""
        kind, buffers, shift = array.type, array.buffers(), array.offset - first
        if pa.types.is_null(kind):
            return
        self._noted.add(chunk)
        self._has_nulls[chunk] = nulls = bool(array.null_count)
        (self._with_nulls.add if nulls else self._with_nulls.discard)(chunk)
        if nulls:
            self._validity.note(chunk, buffers[0], shift)
        if kind.num_buffers > 1:
            self.values.note(chunk, buffers[1], shift)
        if self._bytes:
            self._bytes.note(chunk, buffers[2], 0)
        if pa.types.is_fixed_size_list(kind):
            first = -shift * kind.list_size
        for node, child in zip(self._children, _whole_children(array), strict=True):
            node.note(chunk, child, 0 if self._has_offsets else first)

    def missing(self, chunks: Indices, elements: Indices) -> NDArray[np.bool_] | None:
        if not self._with_nulls:
            return None
        if len(self._with_nulls) == len(self._noted):
            found = self._validity.unset(chunks, elements)
        else:
            found = self._has_nulls.take(chunks)
            found[found] = self._validity.unset(chunks[found], elements[found])
        return found if found.any() else None

    def take(self, chunks: Indices, elements: Indices) -> pa.Array:
        kind, count = self.empty.type, len(elements)
        if not count or pa.types.is_null(kind):
            return pa.nulls(count) if count else self.empty
        missing = self.missing(chunks, elements)
        validity = None if missing is None else _packed(~missing)
        if self._has_offsets:
            bounds = self.values.take(chunks, elements, 2).view("i8" if self._is_large else "i4")
            return self._sequences(chunks, bounds[::2], bounds[1::2] - bounds[::2], validity)
        if pa.types.is_fixed_size_list(kind):
            size = kind.list_size
            chunks, elements = (
                chunks.repeat(size),
                (elements[:, None] * size + np.arange(size)).ravel(),
            )
        if kind.num_buffers == 1:
            parts = [child.take(chunks, elements) for child in self._children]
            return _nested(kind, count, [validity], parts)
        if pa.types.is_boolean(kind):
            values = _packed(~self.values.unset(chunks, elements))
        else:
            values = pa.py_buffer(self.values.take(chunks, elements).view(np.uint8))
        if pa.types.is_dictionary(kind):
            levels = self.empty.dictionary
            return pa.DictionaryArray.from_buffers(kind, count, [validity, values], levels)
        return pa.Array.from_buffers(kind, count, [validity, values])

    def _sequences(
        self, chunks: Indices, starts: Indices, lengths: Indices, validity: pa.Buffer | None
    ) -> pa.Array:
        """Text or lists. They get 64-bit offsets if they have outgrown their own."""
        kind, offsets = self.empty.type, np.zeros(len(chunks) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        if not self._is_large and offsets[-1] >= 2**31:
            large = pa.large_string() if is_text(kind) else pa.large_binary()
            kind = large if self._bytes else pa.large_list(kind.value_field)
        narrow = not self._is_large and offsets[-1] < 2**31
        own = pa.py_buffer(offsets.astype(np.int32) if narrow else offsets)
        if self._bytes:
            data = _joined(
                self._bytes.memory, self._bytes.places(chunks, starts), lengths, offsets[-1]
            )
            return pa.Array.from_buffers(kind, len(chunks), [validity, own, data])
        inner = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)
        part = self._children[0].take(chunks.repeat(lengths), inner)
        return _nested(kind, len(chunks), [validity, own], [part])


def _joined(memory: pa.Buffer, starts: Indices, lengths: Indices, total: int) -> pa.Buffer:
    """These bytes, end to end.

    They are every other value of a binary array whose offsets are their starts and ends in turn.
    Arrow's `take` reads no other value, and reserves room by the first and the last offset.
    """
    offsets = np.empty(2 * len(starts) + 3, np.int64)
    offsets[0], offsets[-2:] = 0, min(2 * total, memory.size)
    offsets[1:-2:2], offsets[2:-2:2] = starts, starts + lengths
    buffers = [None, pa.py_buffer(offsets), memory]
    wanted = _odd_numbers(len(starts))
    return (
        pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)
        .take(wanted)
        .buffers()[2]
    )


@functools.lru_cache(4)
def _odd_numbers(count: int) -> pa.Array:
    return pa.array(np.arange(1, 2 * count, 2))


def _whole_children(array: pa.Array) -> list[pa.Array]:
    """A list's values whatever its offset, or a struct's fields."""
    if pa.types.is_struct(array.type):
        return [array.field(number) for number in range(array.type.num_fields)]
    return [array.values] if array.type.num_fields else []


def _nested(
    kind: pa.DataType, count: int, buffers: list[pa.Buffer | None], parts: list[pa.Array]
) -> pa.Array:
    fields = [kind.field(number).with_type(part.type) for number, part in enumerate(parts)]
    if pa.types.is_struct(kind):
        kind = pa.struct(fields)
    elif fields[0].type != kind.value_type:
        size = getattr(kind, "list_size", -1)
        kind = (
            pa.large_list(fields[0]) if pa.types.is_large_list(kind) else pa.list_(fields[0], size)
        )
    return pa.Array.from_buffers(kind, count, buffers, children=parts)


def _packed(bits: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(bits, bitorder="little"))
