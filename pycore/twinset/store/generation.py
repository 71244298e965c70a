"""One published generation of a folder, whose pages are read and checked as they are needed."""

from __future__ import annotations

import functools
import io
import mmap
import os
import weakref
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import StorageError
from twinset.graph.partition import Partition
from twinset.store import folder as folders
from twinset.store import manifest
from twinset.store.alignment import grid
from twinset.store.page_table import PageTable
from twinset.store.remote import pieces
from twinset.store.remote_folder import RemoteFolder
from twinset.store.requests import in_parallel

_MOST_OPEN_FILES = 128
#: The shards that were read last, of all generations, by a generation's token and their name.
_open_files: dict[tuple[object, str], _OpenFile] = {}
#: An Arrow file is its magic number, a stream and a footer.
_MAGIC_BYTES = 8

Data: TypeAlias = "bytes | memoryview | pa.Buffer"
#: Raises if the bytes are not the right ones.
Verify: TypeAlias = Callable[[Data], None]


class Generation(ABC):
    def __init__(self, folder: object, content: dict[str, Any]) -> None:
        self.folder, self.content = folder, content
        #: By checksum, since the shards of a generation start alike.
        self._heads: dict[int, bytes] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.folder, self.content)

    @abstractmethod
    def _read_into(
        self, entry: dict[str, Any], start: int, room: memoryview, verify: Verify
    ) -> None:
        """Fill `room` from one of the generation's files."""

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
        if zlib.crc32(data) != entry["crc"]:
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
        entry, found = self.content["pages"], np.empty((count, 3), "<i8")
        total = sum(shard["pages"] + 2 for shard in self.content["shards"])

        def verify(data: Data) -> None:
            if not is_right(np.frombuffer(data, "<i8").reshape(-1, 3)):
                raise self._damaged(entry, "it contradicts the manifest")

        start = entry["bytes"] - (total - first) * found[0].nbytes
        self._read_into(entry, start, found.data.cast("B"), verify)
        return found

    @property
    def pages(self) -> Partition:
        return self._table.pages

    @property
    def page_bytes(self) -> Indices:
        return self._table.page_bytes

    def _verify(self, shard: int, section: int, data: Data) -> None:
        start, _, crc = self._table.section(shard, section)
        if zlib.crc32(data) != crc:
            where = f"the bytes from {start:,} on do not match their checksum"
            raise self._damaged(self.content["shards"][shard], where)

    def read_page(self, page: int) -> pa.RecordBatch:
        """A page in memory of its own: the head of its shard and the page make an Arrow stream."""
        shard, section = self._table.place(page)
        head = self._table.section(shard, 0)[2]
        if head not in self._heads:
            self._heads[head] = self._read(shard, 0, b"").tobytes()[_MAGIC_BYTES:]
        stream = pa.ipc.open_stream(pa.py_buffer(self._read(shard, section, self._heads[head])))
        stream.read_next_batch()
        return stream.read_next_batch()

    def _read(self, shard: int, section: int, prefix: bytes) -> memoryview:
        start, size, _ = self._table.section(shard, section)
        room = np.empty(len(prefix) + size + self._step, np.uint8)
        # Align the page as in its file, so that the padding of `alignment` still works.
        skipped = (start - len(prefix) - room.ctypes.data) % self._step
        data = room.data[skipped : skipped + len(prefix) + size]
        data[: len(prefix)] = prefix
        verify = functools.partial(self._verify, shard, section)
        self._read_into(self.content["shards"][shard], start, data[len(prefix) :], verify)
        return data


class RemoteGeneration(Generation):
    """Any thread may read its pages."""

    folder: RemoteFolder

    def _read_into(
        self, entry: dict[str, Any], start: int, room: memoryview, verify: Verify
    ) -> None:
        room[:] = self.folder.file(entry).read(start, len(room), verify)

    def _read_file(self, entry: dict[str, Any]) -> bytes:
        file, parts = self.folder.file(entry), pieces(0, entry["bytes"])
        data = b"".join(in_parallel(lambda part: file.read(*part, lambda _: None), parts))
        if zlib.crc32(data) == entry["crc"]:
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
        self._readers: dict[int, tuple[pa.Buffer, pa.ipc.RecordBatchFileReader]] = {}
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

    def map_page(self, page: int, verify: bool) -> pa.RecordBatch:
        shard, section = self._table.place(page)
        if shard not in self._readers:
            entry = self.content["shards"][shard]
            self._check_size(entry)
            with folders.open_file(self.folder, entry["file"]) as file:
                memory = _map(file)
            for edge in (0, -1):
                self._verify(shard, edge, memory.slice(*self._table.section(shard, edge)[:2]))
            self._readers[shard] = (memory, pa.ipc.open_file(memory))
        memory, reader = self._readers[shard]
        if verify:
            self._verify(shard, section, memory.slice(*self._table.section(shard, section)[:2]))
        return reader.get_batch(section)

    def _read_into(
        self, entry: dict[str, Any], start: int, room: memoryview, verify: Verify
    ) -> None:
        opened = self._file(entry)
        file: Any = opened.file
        if hasattr(os, "preadv"):
            # A forked process shares the file's position.
            os.preadv(file.fileno(), [room], start)
        else:
            file.seek(start)
            file.readinto(room)
        verify(room)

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
