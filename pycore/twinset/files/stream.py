"""Files as an iterable dataset."""

from __future__ import annotations

import functools
import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.errors import StateError
from twinset.files.fileset import FileSet
from twinset.files.format import Block, Format, Inferred
from twinset.files.paths import File
from twinset.files.stream_types import infer_types
from twinset.graph.stream import Reader, State, Stream
from twinset.hashing import checksum
from twinset.orders.order import permutation
from twinset.store.path_columns import NamedFiles
from twinset.store.shape import nest
from twinset.values.arrow import from_arrow, kind_of
from twinset.values.column import Leaf, duplicate
from twinset.values.rows import Columns, Rows, join_rows, no_rows
from twinset.values.tree import Path, map_rows

#: A file is recognised by its size, and by so many bytes at its start, middle and end.
_SAMPLED_BYTES = 2**12


class FileStream(Stream):
    label = "stream"

    def __init__(self, files: Sequence[File], format: Format, lanes: int = 0) -> None:
        self.files, self._format, self._lanes = files, format, lanes

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        found = FileSet(self.files, self._format)
        if self._lanes:
            return _InterleavedReader(found, self._lanes, key, state)
        return _FileReader(found, state)

    def interleaved(self, files: int, buffer: int) -> Stream:
        # A row's number over all files is known only if they are read in order.
        numbers_rows = type(self._format).with_row_numbers is not Format.with_row_numbers
        if numbers_rows or len(self.files) < 2:
            return self
        return FileStream(self.files, self._format, files)

    def checksum(self) -> str:
        infos = [(file.path, (info := file.info()).size, info.mtime_ns) for file in self.files]
        for file, info in zip(self.files, infos, strict=True):
            if info not in self._checksums:
                self._checksums[info] = _sampled_checksum(file, info[1])
        return checksum(np.array([(info[1], self._checksums[info]) for info in infos], np.int64))

    @functools.cached_property
    def _checksums(self) -> dict[object, int]:
        """By path, size and time, since a state may be asked for at every batch."""
        return {}

    def specimen(self) -> Rows | None:
        with closing(_FileReader(FileSet(self.files, self._format), None)) as reader:
            rows = reader.read(1)
        return rows.take(np.empty(0, np.int64)) if len(rows) else None

    def __twinset_fingerprint__(self) -> object:
        return self.files, self._format, NamedFiles(self)


def _sampled_checksum(file: File, size: int) -> int:
    with closing(file.open()) as source:
        starts = sorted({0, size // 2, max(0, size - _SAMPLED_BYTES)})
        parts = [source.read_at(min(_SAMPLED_BYTES, size - start), start) for start in starts]
    return zlib.crc32(b"".join([repr(file.partitions).encode(), *parts]))


class _Lane:
    """Reads the files `numbers` one after another, from a place in the first."""

    def __init__(
        self, found: FileSet, numbers: Iterable[int], inferred: Inferred, at: Sequence[Any]
    ) -> None:
        self._format, self._blocks = found.format, found.blocks(numbers, inferred, at[1])
        #: The file and the place before the first row of the block.
        self._start = list(at)
        self._block: Block | None = None
        self._used = self._size = 0

    def available(self, first: int) -> int:
        """How many rows can be read at once, or 0 at the end. `first` numbers the next row."""
        if self._used == self._size:
            self._start = self.place()
            number, block = next(self._blocks, (None, None))
            if number is None or block is None:
                return 0
            if number != self._start[0]:
                self._start = [number, None]
            self._block, self._used, self._size = block, 0, len(block.batch)
            batch = self._format.with_row_numbers(block.batch, first)
            pairs = zip(batch.schema, batch.columns, strict=True)
            columns = {field.name: from_arrow(column, kind_of(field)) for field, column in pairs}
            shape = self._format.shape(list(columns))
            self._leaves = columns if shape is None else nest(shape, columns)
        return self._size - self._used

    def read(self, index: Indices) -> Rows:
        rows = range(self._used, self._used + len(index))
        self._used = rows.stop
        return Columns(map_rows(functools.partial(_cut, rows), self._leaves), index)

    def place(self) -> list[Any]:
        """The file's number and the place in it, after the last row read."""
        if self._block is None or not self._used:
            return self._start
        return [self._start[0], self._block.place_after(self._used)]

    def close(self) -> None:
        self._blocks.close()


def _check_number(number: int, files: Sequence[File]) -> None:
    if number >= len(files):
        raise StateError(f"The state is in file {number + 1}, but there are {len(files)}.")


class _FileReader(Reader):
    def __init__(self, found: FileSet, state: State) -> None:
        saved: State = state or (0, None, 0, infer_types(found))
        number, place, count, self._inferred = saved
        self._count: int = count
        if state is not None:
            _check_number(number, found.files)
        self._lane = _Lane(found, range(number, len(found.files)), self._inferred, (number, place))

    def read(self, n: int) -> Rows:
        parts: list[Rows] = []
        while n and (size := min(n, self._lane.available(self._count))):
            parts.append(self._lane.read(self._count + np.arange(size)))
            self._count, n = self._count + size, n - size
        return join_rows(parts) if parts else no_rows()

    def state(self) -> State:
        return [*self._lane.place(), self._count, self._inferred]

    def close(self) -> None:
        self._lane.close()


class _InterleavedReader(Reader):
    """Lanes give one row each in turn. One whose file ends takes the next in a random order."""

    def __init__(self, found: FileSet, most: int, key: int, state: State) -> None:
        total = len(found.files)
        self._order: list[int] = permutation(total, key)(np.arange(total)).tolist()
        if state is None:
            # 17 files get 9 lanes. With 16, the last file would be read alone.
            lanes = math.ceil(total / math.ceil(total / most))
            state = lanes, [(n, None) for n in self._order[:lanes]], 0, infer_types(found)
        begun, places, count, self._inferred = state
        self._begun: int = begun
        self._count: int = count
        for number, _ in places:
            _check_number(number, found.files)
        #: The one whose turn is next comes first.
        self._lanes = [_Lane(found, self._files_from(at[0]), self._inferred, at) for at in places]

    def _files_from(self, first: int) -> Iterator[int]:
        yield first
        while self._begun < len(self._order):
            self._begun += 1
            yield self._order[self._begun - 1]

    def read(self, n: int) -> Rows:
        parts: list[Rows] = []
        while n:
            self._lanes = lanes = [lane for lane in self._lanes if lane.available(0)]
            if not lanes:
                break
            width = min(n, len(lanes))
            turns = min(n // width, *(lane.available(0) for lane in lanes))
            index = self._count + np.arange(turns * width)
            parts += [lane.read(index[at::width]) for at, lane in enumerate(lanes[:width])]
            self._lanes = lanes[width:] + lanes[:width]
            self._count, n = self._count + len(index), n - len(index)
        if not parts:
            return no_rows()
        rows = join_rows(parts)
        return rows.take(np.argsort(rows.index))

    def state(self) -> State:
        return [self._begun, [lane.place() for lane in self._lanes], self._count, self._inferred]

    def close(self) -> None:
        for lane in self._lanes:
            lane.close()


def _cut(rows: range, leaf: Leaf, path: Path) -> Leaf:
    """Arrow's arrays cannot be written to, so only numpy's need copying."""
    return duplicate(leaf[rows.start : rows.stop])
