"""Cuts a text file into records, a bounded amount at a time, knowing the line and byte of each."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from twinset.arguments import Indices
from twinset.files.format import Options
from twinset.files.paths import File

BLOCK_BYTES = 2**20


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
    #: The ends of all lines in `data`.
    breaks: Indices

    def __len__(self) -> int:
        return len(self.starts)

    def without(self, blank: bytes) -> Records:
        """Less the records that have only these bytes."""
        first = np.frombuffer(self.data, np.uint8)[self.starts]
        keep = ~np.isin(first, list(blank))
        for number in np.flatnonzero(~keep).tolist():
            keep[number] = bool(self.record(number).strip(blank))
        return replace(self, starts=self.starts[keep], ends=self.ends[keep])

    def record(self, number: int) -> bytes:
        return self.data[self.starts[number] : self.ends[number]]

    def joined(self) -> bytes:
        whole = int((self.ends - self.starts).sum()) == len(self.data)
        return self.data if whole else b"".join(map(self.record, range(len(self))))

    def line_of(self, number: int) -> int:
        return self.line + int(self.breaks.searchsorted(self.starts[number], side="right"))

    def place_after(self, count: int) -> list[int]:
        end = int(self.ends[count - 1]) if count else 0
        return [self.offset + end, self.line + int(self.breaks.searchsorted(end, side="right"))]


def line_ends(data: bytes) -> Indices:
    return np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1


def read_records(
    file: File,
    options: Options,
    place: list[int] | None,
    find_ends: Callable[[bytes], Indices] = line_ends,
) -> Generator[Records]:
    offset, line = place or (0, 1)
    limit = options.max_record_bytes
    try:
        with closing(file.open_at(offset, options.encoding)) as stream:
            data, more = b"", True
            while more:
                # A long record doubles the block, so that it is not scanned over and over.
                fresh = stream.read(max(BLOCK_BYTES, len(data)))
                more = bool(fresh)
                data += fresh if more or not data or data.endswith(b"\n") else b"\n"
                if not offset and data.startswith(codecs.BOM_UTF8):
                    data, offset = data[3:], 3
                ends = find_ends(data)
                starts = np.concatenate([[0], ends])
                whole = data[: starts[-1]]
                breaks = ends if find_ends is line_ends else line_ends(whole)
                records = Records(file, whole, offset, line, starts[:-1], ends, breaks)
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
                line += len(breaks)
            if data:
                raise file.fault(
                    line,
                    "a quote opens here and never closes. If it is just text, turn `quote` off.",
                )
    except (OSError, UnicodeError, LookupError) as error:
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
