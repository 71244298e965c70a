"""One published generation of a folder, whose pages are read and checked as they are needed."""

from __future__ import annotations

import functools
import io
import mmap
import os
import weakref
import zlib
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

_MOST_OPEN_FILES = 128
#: The shards that were read last, of all generations, by a generation's token and their number.
_open_files: dict[tuple[object, int], _OpenFile] = {}
#: An Arrow file is its magic number, a stream and a footer.
_MAGIC_BYTES = 8


class Generation:
    def __init__(self, folder: Path, content: dict[str, Any]) -> None:
        self.folder, self.content = folder, content
        self._lease = folders.Lease(folder, content["pages"]["file"])
        self._token = object()
        weakref.finalize(self, _forget_files, self._token)
        self._readers: dict[int, tuple[pa.Buffer, pa.ipc.RecordBatchFileReader]] = {}
        self._heads: dict[int, bytes] = {}
        for entry in manifest.files(content):
            self._check_size(entry)

    @classmethod
    def current(cls, folder: Path) -> Generation:
        content = manifest.read(folder)
        try:
            return cls(folder, content)
        except StorageError:
            # A writer may have published another generation in between.
            if manifest.read(folder)["generation"] == content["generation"]:
                raise
        return cls.current(folder)

    def __reduce__(self) -> tuple[object, ...]:
        return Generation, (self.folder, self.content)

    def _check_size(self, entry: dict[str, Any]) -> None:
        with folders.open_file(self.folder, entry["file"]) as file:
            size = os.fstat(file.fileno()).st_size
        if size != entry["bytes"]:
            raise self._damaged(entry, f"it has {size:,} bytes and not {entry['bytes']:,}")

    def _damaged(self, entry: dict[str, Any], why: str) -> StorageError:
        advice = " Delete the folder to build the cache again." if "key" in self.content else ""
        return StorageError(
            f"{self.folder / entry['file']} was truncated or altered: {why}.{advice}"
        )

    def array(self, name: str) -> Indices:
        """The table of pages, or the source rows of a cache."""
        entry = self.content[name]
        with folders.open_file(self.folder, entry["file"]) as file:
            data = file.read()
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
    def _sections(self) -> tuple[Indices, Indices, Indices]:
        """A section is a shard's head, one of its pages or its foot.

        Gives (rows, bytes, CRC-32) of each, its offset in its file, and each shard's first section.
        """
        table = self.array("pages")
        counts = [shard["pages"] + 2 for shard in self.content["shards"]]
        firsts = Partition(counts).edges
        starts = Partition(table[:, 1]).edges[:-1]
        return table, starts - np.repeat(starts[firsts[:-1]], counts), firsts

    @functools.cached_property
    def _page_sections(self) -> Indices:
        return np.flatnonzero(self._sections[0][:, 0])

    @functools.cached_property
    def pages(self) -> Partition:
        return Partition(self._sections[0][self._page_sections, 0])

    @functools.cached_property
    def page_bytes(self) -> Indices:
        return self._sections[0][:, 1].take(self._page_sections)

    def _place(self, page: int) -> tuple[int, int]:
        section = int(self._page_sections[page])
        return int(self._sections[2].searchsorted(section, side="right")) - 1, section

    def _byte_range(self, section: int) -> tuple[int, int]:
        return int(self._sections[1][section]), int(self._sections[0][section, 1])

    def _verify(self, shard: int, section: int, data: pa.Buffer | memoryview) -> None:
        if zlib.crc32(data) != self._sections[0][section, 2]:
            where = (
                f"the bytes from {self._byte_range(section)[0]:,} on do not match their checksum"
            )
            raise self._damaged(self.content["shards"][shard], where)

    def map_page(self, page: int, verify: bool) -> pa.RecordBatch:
        shard, section = self._place(page)
        head, foot = (int(at) for at in self._sections[2][shard : shard + 2])
        if shard not in self._readers:
            entry = self.content["shards"][shard]
            self._check_size(entry)
            with folders.open_file(self.folder, entry["file"]) as file:
                memory = _map(file)
            for edge in (head, foot - 1):
                self._verify(shard, edge, memory.slice(*self._byte_range(edge)))
            self._readers[shard] = (memory, pa.ipc.open_file(memory))
        memory, reader = self._readers[shard]
        if verify:
            self._verify(shard, section, memory.slice(*self._byte_range(section)))
        return reader.get_batch(section - head)

    def read_page(self, page: int) -> pa.RecordBatch:
        """A page in memory of its own: the head of its shard and the page make an Arrow stream."""
        shard, section = self._place(page)
        if shard not in self._heads:
            self._heads[shard] = self._read(shard, int(self._sections[2][shard]), b"").tobytes()
        stream = pa.ipc.open_stream(
            pa.py_buffer(self._read(shard, section, self._heads[shard][_MAGIC_BYTES:]))
        )
        stream.read_next_batch()
        return stream.read_next_batch()

    def _read(self, shard: int, section: int, prefix: bytes) -> memoryview:
        start, size = self._byte_range(section)
        room = np.empty(len(prefix) + size + self._step, np.uint8)
        # Align the page as in its file, so that the padding of `alignment` still works.
        skipped = (start - len(prefix) - room.ctypes.data) % self._step
        data = room.data[skipped : skipped + len(prefix) + size]
        data[: len(prefix)] = prefix
        opened = self._file(shard)
        file: Any = opened.file
        if hasattr(os, "preadv"):
            # A forked process shares the file's position.
            os.preadv(file.fileno(), [data[len(prefix) :]], start)
        else:
            file.seek(start)
            file.readinto(data[len(prefix) :])
        self._verify(shard, section, data[len(prefix) :])
        return data

    def _file(self, shard: int) -> _OpenFile:
        key, name = (self._token, shard), self.content["shards"][shard]["file"]
        opened = _open_files.pop(key, None) or _OpenFile(folders.open_file(self.folder, name))
        for oldest in list(_open_files)[: 1 - _MOST_OPEN_FILES]:
            _open_files.pop(oldest, None)
        _open_files[key] = opened
        return opened

    def read_ahead(self, page: int) -> None:
        """Have the system start reading a page, without waiting for it."""
        shard, section = self._place(page)
        self._file(shard).advise(*self._byte_range(section), "POSIX_FADV_WILLNEED")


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
