"""Files as an iterable dataset."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from twinset.errors import StateError
from twinset.files.fileset import FileSet
from twinset.files.format import Block, Format
from twinset.files.paths import File
from twinset.files.stream_types import infer_types
from twinset.graph.stream import Reader, State, Stream
from twinset.hashing import checksum
from twinset.store.path_columns import paths_in
from twinset.store.shape import nest
from twinset.values.arrow import from_arrow, kind_of
from twinset.values.column import Leaf, duplicate
from twinset.values.rows import Columns, Rows, join_rows, no_rows
from twinset.values.tree import Path, map_rows

#: A file is recognised by its size, and by so many bytes at its start, middle and end.
_SAMPLED_BYTES = 2**12


class FileStream(Stream):
    label = "stream"

    def __init__(self, files: Sequence[File], format: Format) -> None:
        self.files, self._format = files, format

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        return _FileReader(self.files, self._format, state)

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
        with closing(self.open_outside_loader()) as reader:
            rows = reader.read(1)
        return rows.take(np.empty(0, np.int64)) if len(rows) else None

    def __twinset_fingerprint__(self) -> object:
        return self.files, self._format, paths_in(self)


def _sampled_checksum(file: File, size: int) -> int:
    with closing(file.open()) as source:
        starts = sorted({0, size // 2, max(0, size - _SAMPLED_BYTES)})
        parts = [source.read_at(min(_SAMPLED_BYTES, size - start), start) for start in starts]
    return zlib.crc32(b"".join([repr(file.partitions).encode(), *parts]))


class _FileReader(Reader):
    def __init__(self, files: Sequence[File], format: Format, state: State) -> None:
        self._files, self._format = files, format
        saved: State = state or (0, None, 0, None)
        number, self._place, count, self._inferred = saved
        self._number: int = number
        self._count: int = count
        found = FileSet(files, format)
        if state is None:
            self._inferred = infer_types(found)
        elif number >= len(files):
            raise StateError(f"The state is in file {number + 1}, but there are {len(files)}.")
        self._blocks = found.blocks(number, self._inferred, self._place)
        self._block: Block | None = None
        self._used = 0

    def read(self, n: int) -> Rows:
        parts: list[Rows] = []
        while n and self._has_rows():
            assert self._block is not None
            rows = range(self._used, min(self._used + n, len(self._block.batch)))
            batch = map_rows(functools.partial(_cut, rows), self._leaves)
            parts.append(Columns(batch, self._count + np.arange(len(rows))))
            self._used, self._count, n = (
                self._used + len(rows),
                self._count + len(rows),
                n - len(rows),
            )
        return join_rows(parts) if parts else no_rows()

    def _has_rows(self) -> bool:
        if self._block is not None and self._used < len(self._block.batch):
            return True
        number, block = next(self._blocks, (None, None))
        if number is None or block is None:
            return False
        self._number, self._block, self._used = number, block, 0
        batch = self._format.numbered(block.batch, self._count)
        pairs = zip(batch.schema, batch.columns, strict=True)
        columns = {field.name: from_arrow(column, kind_of(field)) for field, column in pairs}
        shape = self._format.shape(list(columns))
        self._leaves = columns if shape is None else nest(shape, columns)
        return True

    def state(self) -> State:
        place = self._place if self._block is None else self._block.place_after(self._used)
        return [self._number, place, self._count, self._inferred]

    def close(self) -> None:
        self._blocks.close()


def _cut(rows: range, leaf: Leaf, path: Path) -> Leaf:
    """Arrow's arrays cannot be written to, so only numpy's need copying."""
    return duplicate(leaf[rows.start : rows.stop])
