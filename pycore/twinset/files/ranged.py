"""A remote file for Arrow's readers, which is fetched in ranges and ahead of them."""

from __future__ import annotations

import bisect
import io
from collections.abc import Iterable

import pyarrow as pa

from twinset.store.range_cache import Range
from twinset.store.read_ahead import ReadAhead, one_by_one
from twinset.store.remote import PIECE_BYTES, RemoteFile, pieces

#: A file that is read in turn comes in blocks of this size, up to so many ahead.
_BLOCK, _BLOCKS_AHEAD = 2**20, 16


class RangedFile(pa.PythonFile):  # type: ignore[misc]
    reader: RangeReader

    @classmethod
    def of(cls, file: RemoteFile) -> RangedFile:
        opened = cls(reader := RangeReader(file), mode="r")
        opened.reader = reader
        return opened


class RangeReader(io.RawIOBase):
    """A read gets a range that was announced, or else blocks if it follows the last read.

    Any other read, and any once ranges have been announced, gets only its own bytes.
    """

    def __init__(self, file: RemoteFile) -> None:
        self._size, self._position = file.stat.size, 0
        self._ahead = ReadAhead[Range, bytes](
            one_by_one(lambda part: file.read(*part)), lambda part: part[1]
        )
        self._announced: list[Range] = []
        self._in_blocks = True
        #: The announced ranges that have been read, less full pieces that were read to their end.
        self._begun: dict[Range, bytes] = {}
        self._block: tuple[int, bytes] = (0, b"")
        #: Where the last read ended, and where the reads in turn up to there began.
        self._end = self._start = -1

    def announce(self, ranges: Iterable[Range]) -> None:
        """These will be read next, each from its start on. They do not overlap."""
        due = [piece for each in ranges for piece in pieces(*each) if sum(piece) <= self._size]
        self._announced, self._in_blocks = sorted(due), False
        self._begun = {part: self._begun[part] for part in due if part in self._begun}
        self._ahead.expect([part for part in due if part not in self._begun])

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        at = self._position
        end = self._size if size is None or size < 0 else min(at + size, self._size)
        if not 0 <= at - self._end < _BLOCK or self._end < 0:
            self._start = at
        parts = []
        while at < end:
            start, data = self._around(at, end)
            parts.append(data[at - start : end - start])
            at += len(parts[-1])
        self._position = self._end = at
        return b"".join(parts)

    def _around(self, at: int, end: int) -> tuple[int, bytes]:
        """Bytes that include the one at `at`, and their offset."""
        number = bisect.bisect(self._announced, (at, self._size + 1)) - 1
        if number >= 0 and at < sum(part := self._announced[number]):
            data = self._begun.pop(part, None) or self._ahead.take([part])[0]
            if end < sum(part) or part[1] < PIECE_BYTES:
                self._begun[part] = data
            return part[0], data
        if not 0 <= at - self._block[0] < len(self._block[1]):
            if not self._in_blocks or (at == self._start and end - at < _BLOCK):
                return at, self._ahead.take([(at, end - at)])[0]
            first = at - at % _BLOCK
            reach = min(end + 2 * (at - self._start), first + _BLOCKS_AHEAD * _BLOCK, self._size)
            blocks = [(n, min(_BLOCK, self._size - n)) for n in range(first, reach, _BLOCK)]
            self._ahead.expect(blocks)
            self._block = first, self._ahead.take(blocks[:1])[0]
        return self._block

    def close(self) -> None:
        self._ahead.close()
        super().close()
