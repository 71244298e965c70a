"""Refuses a compressed Arrow message that would not fit in memory, before Arrow decodes it.

Arrow has no call that gives this size, so it is read from the flatbuffers of the IPC format. The
numbers of the fields are those of Arrow's Message.fbs and File.fbs.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Iterable
from typing import NamedTuple

import pyarrow as pa

from twinset import resources
from twinset.errors import DataError
from twinset.store.cache_folder import spell_bytes

_LEVELS, _RECORD_BATCH = 2, 3
#: A file ends with the length of its footer, and "ARROW1".
_TRAILER_BYTES = 10


def _numbers(layout: str, data: bytes, at: int) -> tuple[int, ...]:
    if not 0 <= at <= len(data) - struct.calcsize(layout):
        raise DataError("a header in it is damaged or cut short.")
    return struct.unpack_from(layout, data, at)


class _Table:
    """The flatbuffer table that the offset at `pointer` leads to."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data, self._at = data, pointer + _numbers("<I", data, pointer)[0]
        self._fields = self._at - _numbers("<i", data, self._at)[0]

    def place(self, field: int) -> int:
        """0 if the field is absent."""
        if 4 + 2 * field >= _numbers("<H", self._data, self._fields)[0]:
            return 0
        [offset] = _numbers("<H", self._data, self._fields + 4 + 2 * field)
        return offset and self._at + offset

    def number(self, field: int, layout: str) -> int:
        return (at := self.place(field)) and _numbers(layout, self._data, at)[0]

    def table(self, field: int) -> _Table:
        return _Table(self._data, self.place(field))

    def structs(self, field: int, layout: str) -> list[tuple[int, ...]]:
        if not self.place(field):
            return []
        at, size = self.place(field) + self.number(field, "<I"), struct.calcsize(layout)
        [count] = _numbers("<I", self._data, at)
        return [_numbers(layout, self._data, at + 4 + n * size) for n in range(count)]


class _Message(NamedTuple):
    kind: int
    end: int
    #: The size of its buffers once they are decompressed, or 0 if they are not compressed.
    decoded_bytes: int


def _read(source: pa.NativeFile, at: int, size: int) -> bytes:
    if not 0 <= at <= at + size <= source.size():
        raise DataError("a header in it is damaged or cut short.")
    return bytes(source.read_at(size, at))


def _message(source: pa.NativeFile, at: int) -> _Message:
    size = -1
    # Newer writers put -1 before the length.
    while size == -1:
        [size], at = struct.unpack("<i", _read(source, at, 4)), at + 4
    if not size:
        return _Message(0, at, 0)
    message, at = _Table(_read(source, at, size)), at + size
    kind, length, decoded = message.number(1, "B"), message.number(3, "<q"), 0
    if kind in (_LEVELS, _RECORD_BATCH):
        batch = message.table(2).table(1) if kind == _LEVELS else message.table(2)
        if batch.place(3):
            body = _read(source, at, length)
            starts = [start for start, stored in batch.structs(2, "<qq") if stored]
            decoded = sum(max(0, _numbers("<q", body, start)[0]) for start in starts)
    return _Message(kind, at + max(0, length), decoded)


@functools.cache
def _most_bytes() -> int:
    return resources.memory() // 2


def _check_size(size: int) -> None:
    if size > _most_bytes():
        raise DataError(
            f"a compressed record batch takes {spell_bytes(size)} in memory, and the limit is half "
            f"of the memory, {spell_bytes(_most_bytes())}. Write the file in smaller batches."
        )


def listed_messages(source: pa.NativeFile) -> tuple[list[int], list[int]]:
    """Where the levels and the record batches start, in the file layout."""
    end = source.size() - _TRAILER_BYTES
    [size] = struct.unpack("<i", _read(source, end, 4))
    footer = _Table(_read(source, end - size, size))
    levels, batches = ([block[0] for block in footer.structs(n, "<qqq")] for n in (2, 3))
    return levels, batches


def check(source: pa.NativeFile, starts: Iterable[int]) -> None:
    """These messages must fit in memory together."""
    _check_size(sum(_message(source, at).decoded_bytes for at in starts))


def check_next_batch(source: pa.NativeFile) -> None:
    """In the stream layout: the record batch at the source's position, with any levels first."""
    start = source.tell()
    message, size = _Message(_LEVELS, start, 0), 0
    while message.kind == _LEVELS and message.end < source.size():
        message = _message(source, message.end)
        size += message.decoded_bytes
    source.seek(start)
    _check_size(size)
