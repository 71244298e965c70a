"""One published generation of a folder, whose pages are read and checked as they are needed."""

from __future__ import annotations

import functools
import io
import math
import mmap
import os
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import StorageError
from twinset.graph.partition import Partition
from twinset.store import folder as folders
from twinset.store import manifest
from twinset.store.alignment import grid
from twinset.store.checksum import Data, crc32
from twinset.store.page_messages import PageParser, aligned, column_groups
from twinset.store.page_table import PageTable, Section
from twinset.store.range_cache import Mapper
from twinset.store.remote import GAP_BYTES
from twinset.store.remote_folder import RemoteFolder

_MOST_OPEN_FILES = 128
#: The shards that were read last, of all generations, by a generation's token and their name.
_open_files: dict[tuple[object, str], _OpenFile] = {}


class Generation(ABC):
    def __init__(self, folder: object, content: dict[str, Any]) -> None:
        self.folder, self.content = folder, content

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.folder, self.content)

    @abstractmethod
    def _read_part(
        self, entry: dict[str, Any], start: int, size: int, verify: Callable[[Data], None]
    ) -> Data:
        """Bytes of one of the generation's files. `verify` raises if they are wrong."""

    @abstractmethod
    def _read_file(self, entry: dict[str, Any]) -> bytes: ...

    def _damaged(self, entry: dict[str, Any], why: str) -> StorageError:
        advice = " Delete the folder to build the cache again." if "key" in self.content else ""
        return StorageError(
            f"{self.folder}/{entry['file']} was truncated or altered: {why}.{advice}"
        )

    def array(self, name: str) -> Indices:
        """The table of pages, the sizes of rows, or the source rows of a cache."""
        entry = self.content[name]
        data = self._read_file(entry)
        if crc32(data) != entry["crc"]:
            raise self._damaged(entry, "it does not match its checksum")
        return np.asarray(np.load(io.BytesIO(data), allow_pickle=False))

    @functools.cached_property
    def model(self) -> pa.RecordBatch:
        return manifest.decode_model(self.content["model"])

    @functools.cached_property
    def _step(self) -> int:
        return grid(self.model)[1]

    @functools.cached_property
    def _table(self) -> PageTable:
        # A circle of references would keep this generation's files until the next collection.
        own = weakref.proxy(self)
        return PageTable(
            self.content["shards"], lambda: own.array("pages"), lambda *a: own._table_part(*a)
        )

    def _table_part(self, first: int, count: int, is_right: Callable[[Indices], bool]) -> Indices:
        total = self._table.section_count
        return self._array_part("pages", (total, 3), range(first, first + count), is_right)

    def _array_part(
        self, name: str, shape: tuple[int, ...], rows: range, is_right: Callable[[Indices], bool]
    ) -> Indices:
        """Some rows of a file of int64, whose checksum covers only all of it."""
        entry, width = self.content[name], 8 * math.prod(shape[1:])

        def as_array(data: Data) -> Indices:
            return np.frombuffer(data, "<i8").reshape(-1, *shape[1:])

        def verify(data: Data) -> None:
            if not is_right(as_array(data)):
                raise self._damaged(entry, "it contradicts the manifest")

        start = entry["bytes"] - (shape[0] - rows.start) * width
        return as_array(self._read_part(entry, start, len(rows) * width, verify))

    @property
    def pages(self) -> Partition:
        return self._table.pages

    @property
    def page_bytes(self) -> Indices:
        return self._table.page_bytes

    def _mismatch(self, shard: int, start: int) -> StorageError:
        where = f"the bytes from {start:,} on do not match their checksum"
        return self._damaged(self.content["shards"][shard], where)


class RemoteGeneration(Generation):
    """Any thread may read its pages. With `columns`, they may lack the others."""

    folder: RemoteFolder

    def __init__(
        self, folder: RemoteFolder, content: dict[str, Any], columns: Sequence[int] = ()
    ) -> None:
        super().__init__(folder, content)
        self._columns = columns

    def __reduce__(self) -> tuple[object, ...]:
        return RemoteGeneration, (self.folder, self.content, self._columns)

    def narrowed(self, names: Sequence[str]) -> RemoteGeneration:
        """One that fetches only these columns, unless that would spare too little."""
        if "columns" not in self.content or not names:
            return self
        groups, sizes = column_groups(self.model.num_columns), self.content["columns"]["sizes"]
        columns = sorted(map(self.model.schema.get_field_index, names))
        spared = sum(sizes) - sum(sizes[n] for n in {column // groups.step for column in columns})
        if spared < GAP_BYTES * self._page_count or columns == self._columns:
            return self
        return RemoteGeneration(self.folder, self.content, columns)

    @functools.cached_property
    def _page_count(self) -> int:
        return sum(shard["pages"] for shard in self.content["shards"])

    @functools.cached_property
    def _parser(self) -> PageParser:
        return PageParser(self.model, self._columns)

    @property
    def mappable_bytes(self) -> int | None:
        return None if self._columns else sum(shard["bytes"] for shard in self.content["shards"])

    def block(self, page: int) -> range:
        return self._table.block(page)

    def read_pages(self, pages: Sequence[int], mapper: Mapper | None) -> list[pa.RecordBatch]:
        block, (shard, _) = self.block(pages[0]), self._table.place(pages[0])
        placed = zip(pages, self._table.sections(pages), strict=True)
        sections = {page - block.start: section for page, (_, _, section) in placed}
        if self._columns:
            slots, wanted = self._segments(block, sections)
        else:
            slots, wanted = len(block), sections

        def verify(slot: int, data: Data, crc: int) -> None:
            if crc != wanted[slot][2]:
                raise self._mismatch(shard, wanted[slot][0])

        file = self.folder.file(self.content["shards"][shard])
        ranges = {slot: (start, size) for slot, (start, size, _) in wanted.items()}
        found = file.read_block(f"pages from {block.start}", slots, ranges, verify, mapper)
        if mapper and mapper.is_on:
            return self._parser.parse(found)
        # Each page gets memory of its own, so that it can be dropped alone.
        rooms = {n: aligned(size, start, self._step) for n, (start, size, _) in sections.items()}
        for (slot, (start, size)), data in zip(ranges.items(), found, strict=True):
            at = start - sections[number := slot * len(block) // slots][0]
            rooms[number][at : at + size] = memoryview(data).cast("B")
        return self._parser.parse(rooms.values())

    def _segments(
        self, block: range, sections: dict[int, Section]
    ) -> tuple[int, dict[int, Section]]:
        """How many segments a block has, and those with its pages' headers and wanted columns."""
        groups = column_groups(self.model.num_columns)
        sizes = [size for _, _, (_, size, _) in self._table.sections(block)]

        def is_right(found: Indices) -> bool:
            return bool(found.min() >= 0 and found[..., 0].sum(axis=1).tolist() == sizes)

        count = len(groups) + 1
        table = self._array_part("columns", (self._page_count, count, 2), block, is_right)
        starts, rows = (table[..., 0].cumsum(axis=1) - table[..., 0]).tolist(), table.tolist()
        wanted = sorted({0, *(1 + column // groups.step for column in self._columns)})
        return len(block) * count, {
            n * count + part: (start + starts[n][part], *rows[n][part])
            for n, (start, _, _) in sections.items()
            for part in wanted
        }

    def _read_part(
        self, entry: dict[str, Any], start: int, size: int, verify: Callable[[Data], None]
    ) -> Data:
        return self.folder.file(entry).read(start, size, lambda slot, data, crc: verify(data))

    def _read_file(self, entry: dict[str, Any]) -> bytes:
        file = self.folder.file(entry)
        if crc32(data := file.read_all(lambda *_: None)) == entry["crc"]:
            return data
        # The cache may hold pieces from before the file was repaired.
        return file.store.read_whole(file.path, entry["bytes"])


class LocalGeneration(Generation):
    folder: Path

    def __init__(self, folder: Path, content: dict[str, Any]) -> None:
        super().__init__(folder, content)
        self._lease = folders.Lease(folder, content["pages"]["file"])
        self._token = object()
        weakref.finalize(self, _forget_files, self._token)
        self._readers: dict[int, tuple[memoryview, pa.ipc.RecordBatchFileReader]] = {}
        self._whole_heads: set[int] = set()
        for entry in manifest.files(content):
            self._check_size(entry)

    @classmethod
    def current(cls, folder: Path) -> LocalGeneration:
        content = manifest.read(folder)
        try:
            return cls(folder, content)
        except StorageError:
            # A writer may have published another generation in between.
            if manifest.read(folder)["generation"] == content["generation"]:
                raise
        return cls.current(folder)

    def _check_size(self, entry: dict[str, Any]) -> None:
        with folders.open_file(self.folder, entry["file"]) as file:
            size = os.fstat(file.fileno()).st_size
        if size != entry["bytes"]:
            raise self._damaged(entry, f"it has {size:,} bytes and not {entry['bytes']:,}")

    def _read_file(self, entry: dict[str, Any]) -> bytes:
        with folders.open_file(self.folder, entry["file"]) as file:
            return file.read()

    def map_pages(self, pages: Sequence[int], checked: Iterable[bool]) -> Iterator[pa.RecordBatch]:
        """Rising pages. Each is verified, unless it was `checked` before."""
        sections = self._table.sections(pages)
        for (shard, number, (start, size, crc)), skip in zip(sections, checked, strict=True):
            memory, reader = self._readers.get(shard) or self._map_shard(shard)
            if not skip and crc32(memory[start : start + size]) != crc:
                raise self._mismatch(shard, start)
            yield reader.get_batch(number)

    def _map_shard(self, shard: int) -> tuple[memoryview, pa.ipc.RecordBatchFileReader]:
        entry = self.content["shards"][shard]
        self._check_size(entry)
        with folders.open_file(self.folder, entry["file"]) as file:
            mapped = _map(file)
        for start, size, crc in (self._table.section(shard, edge) for edge in (0, -1)):
            if crc32(mapped[start : start + size]) != crc:
                raise self._mismatch(shard, start)
        self._readers[shard] = (memoryview(mapped), pa.ipc.open_file(mapped))
        return self._readers[shard]

    @functools.cached_property
    def _parser(self) -> PageParser:
        return PageParser(self.model)

    def read_page(self, page: int) -> pa.RecordBatch:
        """A page in memory of its own."""
        shard, section = self._table.place(page)
        if shard not in self._whole_heads:
            self._read_section(shard, 0)
            self._whole_heads.add(shard)
        return self._parser.parse([self._read_section(shard, section)])[0]

    def _read_section(self, shard: int, section: int) -> memoryview:
        start, size, crc = self._table.section(shard, section)
        room = aligned(size, start, self._step)
        self._read_into(self.content["shards"][shard], start, room)
        if crc32(room) != crc:
            raise self._mismatch(shard, start)
        return room

    def _read_part(
        self, entry: dict[str, Any], start: int, size: int, verify: Callable[[Data], None]
    ) -> Data:
        self._read_into(entry, start, room := memoryview(bytearray(size)))
        verify(room)
        return room

    def _read_into(self, entry: dict[str, Any], start: int, room: memoryview) -> None:
        opened = self._file(entry)
        file: Any = opened.file
        if hasattr(os, "preadv"):
            # A forked process shares the file's position.
            os.preadv(file.fileno(), [room], start)
        else:
            file.seek(start)
            file.readinto(room)

    def _file(self, entry: dict[str, Any]) -> _OpenFile:
        key = (self._token, name := entry["file"])
        opened = _open_files.pop(key, None) or _OpenFile(folders.open_file(self.folder, name))
        for oldest in list(_open_files)[: 1 - _MOST_OPEN_FILES]:
            _open_files.pop(oldest, None)
        _open_files[key] = opened
        return opened

    def read_ahead(self, page: int) -> None:
        """Have the system start reading a page, without waiting for it."""
        shard, section = self._table.place(page)
        start, size, _ = self._table.section(shard, section)
        self._file(self.content["shards"][shard]).advise(start, size, "POSIX_FADV_WILLNEED")


class _OpenFile:
    """Closes when its last user lets go, so that no thread loses it in the middle of a read."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        weakref.finalize(self, file.close)
        # The system's own read-ahead would fetch pages that are not due.
        self.advise(0, 0, "POSIX_FADV_RANDOM")

    def advise(self, start: int, size: int, advice: str) -> None:
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.file.fileno(), start, size, getattr(os, advice))


def _map(file: IO[bytes]) -> pa.Buffer:
    """Unlike Python's maps, Arrow's keep no file descriptor."""
    try:
        with pa.memory_map(str(file.name)) as mapped:
            return mapped.read_buffer()
    except FileNotFoundError:
        return pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _forget_files(token: object) -> None:
    for key in list(_open_files):
        if key[0] is token:
            _open_files.pop(key, None)
