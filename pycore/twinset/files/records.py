"""Cuts a text file into records, a bounded amount at a time, knowing the line and byte of each."""

from __future__ import annotations

import codecs
import functools
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.errors import DataError
from twinset.files.format import Options
from twinset.files.paths import File

BLOCK_BYTES = 2**20
#: numpy scans this many bytes at a time, which stay in the processor's cache.
SLICE = 120_000
#: Exchanges CR and LF, which makes lines that end in CR alone ordinary, and keeps every offset.
SWAP_LINE_ENDS = bytes.maketrans(b"\r\n", b"\n\r")


@dataclass
class Records:
    """Whole records, of which some may be left out."""

    file: File
    data: bytes
    #: The byte and the line of the file at which `data` starts.
    offset: int
    line: int
    starts: Indices
    ends: Indices
    #: Whether `data` was made from the file, and so has none of its lines.
    derived: bool = False

    @functools.cached_property
    def breaks(self) -> Indices:
        """The ends of all lines in `data`."""
        return line_ends(b"" if self.derived else self.data)

    def __len__(self) -> int:
        return len(self.starts)

    def without(self, blank: bytes) -> Records:
        """Less the records that have only these bytes."""
        first = np.frombuffer(self.data, np.uint8)[self.starts]
        kept = np.ones(256, bool)
        kept[list(blank)] = False
        if (keep := kept.take(first)).all():
            return self
        for number in np.flatnonzero(~keep).tolist():
            keep[number] = bool(self.record(number).strip(blank))
        return replace(self, starts=self.starts[keep], ends=self.ends[keep])

    def record(self, number: int) -> bytes:
        return self.data[self.starts[number] : self.ends[number]]

    def joined(self) -> bytes:
        whole = int((self.ends - self.starts).sum()) == len(self.data)
        spans = () if whole else zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return self.data if whole else b"".join([self.data[start:end] for start, end in spans])

    def line_of(self, number: int) -> int:
        return self.line + int(self.breaks.searchsorted(self.starts[number], side="right"))

    def fault(self, number: int, problem: str | Exception) -> DataError:
        return self.file.fault(self.line_of(number), problem)

    def place_after(self, count: int) -> list[int]:
        end = int(self.ends[count - 1]) if count else 0
        return [self.offset + end, self.line + int(self.breaks.searchsorted(end, side="right"))]


def positions(data: bytes, byte: bytes) -> Indices:
    found = [part.nonzero()[0] + at for at, part in _matches(data, byte)]
    return np.concatenate(found) if found else np.empty(0, np.int64)


def _matches(data: bytes, byte: bytes) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    text = np.frombuffer(data, np.uint8)
    return ((at, text[at : at + SLICE] == byte[0]) for at in range(0, len(text), SLICE))


def line_ends(data: bytes) -> Indices:
    return positions(data, b"\n") + 1


def read_records(
    file: File,
    options: Options,
    place: list[int] | None,
    find_ends: Callable[[bytes], Indices] = line_ends,
    *,
    fields: int = 0,
    swapped: bool = False,
    unfinished: str = "a quote opens here and never closes. If it is just text, turn `quote` off.",
) -> Generator[Records]:
    offset, line = place or (0, 1)
    limit = options.max_record_bytes
    # Each block has a cost for each of its `fields`, so wide rows come in larger blocks.
    size = BLOCK_BYTES * min(1 + fields // 256, 32)
    try:
        with closing(file.open_at(offset, options.encoding)) as stream:
            data, more, held = b"", True, 0
            room = bytearray(size)
            while more:
                # A long record doubles the block, so that it is not scanned over and over.
                room += bytes(max(0, len(data) - len(room)))
                count = held + stream.readinto(memoryview(room)[held:])
                more = count > held
                # What follows the last line end stays here, which saves copying the block again.
                cut = room.rfind(b"\r" if swapped else b"\n", 0, count) + 1 or count
                fresh = bytes(memoryview(room)[:cut])
                room[: count - cut], held = room[cut:count], count - cut
                data += fresh.translate(SWAP_LINE_ENDS) if swapped else fresh
                data += b"" if more or not data or data.endswith(b"\n") else b"\n"
                if not offset and data.startswith(codecs.BOM_UTF8):
                    data, offset = data[3:], 3
                ends = find_ends(data)
                starts = np.concatenate([[0], ends])
                whole = data[: starts[-1]]
                records = Records(file, whole, offset, line, starts[:-1], ends)
                long = np.flatnonzero(np.diff(starts, append=len(data)) > limit + 1)
                if len(long):
                    raise file.fault(
                        line + data.count(b"\n", 0, starts[long[0]]),
                        f"the record is longer than `max_record_bytes`, which is {limit:,}.",
                    )
                if len(records):
                    _check_text(records)
                    yield records
                data, offset = data[starts[-1] :], offset + int(starts[-1])
                line += sum(int(np.count_nonzero(part)) for _, part in _matches(whole, b"\n"))
            if data.strip():
                raise file.fault(line, unfinished)
    except UnicodeError:
        line = file.first_undecodable_line(options.encoding or "utf-8")
        raise file.fault(line, f"this is not text in the `encoding` {options.encoding}.") from None
    except OSError as error:
        if isinstance(error, FileNotFoundError | PermissionError):
            raise
        raise file.fault(line, f"cannot read on from here: {error}") from error


def _check_text(records: Records) -> None:
    try:
        if not records.data.isascii():
            records.data.decode()
        at = records.data.find(b"\0")
    except UnicodeDecodeError as error:
        at = error.start
    if at >= 0:
        raise records.file.fault(
            records.line + records.data.count(b"\n", 0, at),
            'this is not UTF-8 text. Give its `encoding`, such as "cp1252" or "utf-16".',
        )
