"""A page as it lies in a shard: one Arrow message, with a header and then each column in turn."""

from __future__ import annotations

import io
import itertools
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from twinset.store.checksum import Data, crc32

#: With more columns than this, neighbours are checked together.
_MOST_GROUPS = 16
#: The mark that ends an Arrow stream.
_END_BYTES = 8


class PageParser:
    """Makes record batches that share the memory of their pages."""

    def __init__(self, model: pa.RecordBatch, columns: Sequence[int] = ()) -> None:
        """If `columns` are given, the bytes of the others are never looked at."""
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), model.schema) as writer:
            writer.write_batch(model)
        # What a stream needs before its pages: the types, and the levels of categories.
        self._head = sink.getvalue()[:-_END_BYTES]
        self._options = pa.ipc.IpcReadOptions(included_fields=list(columns) or None)

    def parse(self, pages: Iterable[Data]) -> list[pa.RecordBatch]:
        stream = pa.ipc.open_stream(_Joined([self._head, *pages]), options=self._options)
        return list(stream)[1:]


class _Joined(io.RawIOBase):
    """Buffers as one file, without a copy. No read may span two of them."""

    def __init__(self, parts: Sequence[Data]) -> None:
        self._parts, self._rest = iter(parts), memoryview(b"")

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> memoryview:
        rest = self._rest if self._rest or not size else memoryview(next(self._parts, b""))
        self._rest = rest[size:]
        return rest[:size]


def column_groups(columns: int) -> range:
    """The first column of each group that has a checksum of its own."""
    return range(0, columns, max(1, -(-columns // _MOST_GROUPS)))


def segments(page: Data, parser: PageParser) -> list[tuple[int, int]]:
    """(bytes, CRC-32) of the page's header, and of each group of columns."""
    [batch], data = parser.parse([page]), memoryview(page)
    address, groups = pa.py_buffer(page).address, column_groups(batch.num_columns)
    edges = [len(data)]
    for first in reversed(groups):
        columns = map(batch.column, range(first, batch.num_columns))
        starts = (b.address - address for each in columns for b in each.buffers() if b and b.size)
        edges.append(next((at for at in starts if 0 <= at < len(data)), len(data)))
    return [(b - a, crc32(data[a:b])) for a, b in itertools.pairwise([0, *reversed(edges)])]


def aligned(size: int, start: int, step: int) -> memoryview:
    """Memory for a page that lies at `start` in its file, on the same grid of `step` bytes."""
    room = np.empty(size + step, np.uint8)
    skipped = (start - room.ctypes.data) % step
    return room.data[skipped : skipped + size]
