"""A remote store, and its files as ranges of bytes. Every request to one is made here."""

from __future__ import annotations

import errno
import math
import os
import pickle
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyarrow.fs as arrow_fs

from twinset.errors import RemoteError
from twinset.store import range_cache
from twinset.store.checksum import Data, crc32
from twinset.store.credentials import conceal, reveal
from twinset.store.range_cache import Checked, Mapper, Range
from twinset.store.requests import alone, in_parallel, retried
from twinset.store.systems import Stat, System, as_system, from_uri

Made = TypeVar("Made")
#: Gets a slot, its bytes and their CRC-32, and raises if they are wrong.
Verify = Callable[[int, Data, int], None]

#: About the most bytes of one request.
PIECE_BYTES = 2**22
#: Ranges with fewer bytes between them come in one request.
GAP_BYTES = 2**15
#: A store that has never answered is more likely misspelled than busy.
_FIRST_ATTEMPTS = 3


def is_uri(text: str) -> bool:
    return re.match(r"([a-z]+::)*[a-z][a-z0-9+]+://", text) is not None


class Store:
    """A file system, or the URI of one. It is pickled as that URI, without its secrets."""

    def __init__(self, given: object) -> None:
        self._given = conceal(given) if isinstance(given, str) else given
        #: By process, since a fork must neither use nor close its parent's connections.
        self._opened: dict[int, tuple[System, str]] = {}
        self._has_answered = False

    def __reduce__(self) -> tuple[object, ...]:
        return Store, (self._given,)

    def open(self) -> tuple[System, str]:
        """The file system, and the path that the URI names."""
        if (process := os.getpid()) not in self._opened:
            with alone():
                self._opened[process] = self._opened.get(process) or self._connect()
        return self._opened[process]

    def _connect(self) -> tuple[System, str]:
        given = self._given
        if isinstance(given, str):
            return from_uri(reveal(given), given)
        return as_system(pickle.loads(pickle.dumps(given)) if self._opened else given), ""

    def name(self, path: str) -> str:
        """Never the URI, which may hold a password."""
        return f"{self.open()[0].scheme}://{path}"

    def identity(self, path: str) -> str:
        """Tells a path from the same one on another server."""
        given = self._given if isinstance(self._given, str) else ""
        server = re.sub(r"(://[^/?]*).*?(\?[\w.-]+=|$)", r"\1\2", given, count=1)
        return f"{self.open()[0].identity} {server} {path}"

    def ask(
        self,
        verb: str,
        path: str,
        action: Callable[[System], Made],
        size: int = 0,
        most: int = 1000,
    ) -> Made:
        system, what = self.open()[0], f"{verb} {self.name(path)}"
        most = most if self._has_answered else min(most, _FIRST_ATTEMPTS)
        found = retried(what, lambda: action(system), size, most)
        self._has_answered = True
        return found

    def info(self, path: str) -> arrow_fs.FileInfo:
        return self.ask("look for", path, lambda system: system.info(path))

    def entries(self, path: str) -> list[arrow_fs.FileInfo]:
        # A long listing is many requests.
        return self.ask("list", path, lambda system: system.entries(path), 2**27)

    def stat(self, path: str) -> Stat:
        return self.ask("open", path, lambda system: system.stat(path))

    def read_whole(self, path: str, most: int = 2**30) -> bytes:
        """A small file as it is now, past the cache."""

        def read(system: System) -> bytes | None:
            return system.read_whole(path, most)

        if (data := self.ask("read", path, read, PIECE_BYTES)) is None:
            raise OSError(errno.EINVAL, f"it is larger than {most / 2**30:g} GiB")
        return data

    def write(self, path: str, file: Path) -> None:
        size = file.stat().st_size

        def write(system: System) -> None:
            system.write(path, file)
            if system.info(path).size != size:
                raise OSError("it did not arrive whole")

        self.ask("write", path, write, size)


def located(path: str, filesystem: object) -> tuple[Store | None, str]:
    """The store of a path or a URI, or None if that is local, and the path there."""
    if filesystem is None and not is_uri(path):
        return None, os.path.abspath(os.path.expanduser(path)).replace(os.sep, "/")
    store = Store(path if filesystem is None else as_system(filesystem).system)
    system, own = store.open()
    if filesystem is not None:
        own = system.own_path(path)
    is_local = type(system.system).__name__ == "LocalFileSystem"
    return None if is_local else store, own


@dataclass(frozen=True)
class RemoteFile:
    """One version of a file. Reading what is not in the cache fails once there is another."""

    store: Store
    path: str
    stat: Stat

    def __str__(self) -> str:
        return self.store.name(self.path)

    def read(self, start: int, size: int, verify: Verify | None = None) -> bytes:
        return bytes(self.read_block(f"{start} {size}", 1, {0: (start, size)}, verify)[0])

    def read_all(self, verify: Verify | None = None) -> bytes:
        parts = in_parallel(lambda part: self.read(*part, verify), pieces(0, self.stat.size))
        return b"".join(parts)

    def read_block(
        self,
        name: str,
        slots: int,
        ranges: Mapping[int, Range],
        verify: Verify | None = None,
        mapper: Mapper | None = None,
    ) -> list[Data]:
        """Rising `ranges`, by their slot in a block of the cache. Neighbours share a request.

        Without `verify`, the store is asked whether the file has changed.
        """

        def download(due: list[int]) -> Checked:
            requests: list[dict[int, Range]] = []
            for slot, before in zip(due, [None, *due], strict=False):
                if before is None or ranges[slot][0] - sum(ranges[before]) >= GAP_BYTES:
                    requests.append({})
                requests[-1][slot] = ranges[slot]
            parts = in_parallel(lambda request: self._download(request, verify), requests)
            return {slot: found for part in parts for slot, found in part.items()}

        if self.stat.version is None:
            if mapper:
                mapper.is_on = False
            return [data for data, _ in download(list(ranges)).values()]
        key = f"{self.store.identity(self.path)} {self.stat.version} {name}"
        return range_cache.cached(key, slots, ranges, download, mapper)

    def _download(self, ranges: Mapping[int, Range], verify: Verify | None) -> Checked:
        start = min(ranges.values())[0]
        size = sum(max(ranges.values())) - start

        def attempt(system: System) -> Checked:
            try:
                data = system.read(self.path, self.stat, start, size) if size else b""
                if len(data) != size:
                    raise OSError(f"{len(data):,} of {size:,} bytes arrived")
            except Exception:
                self._check(system, only_size=verify is not None)
                raise
            if verify is None:
                self._check(system, only_size=False)
            found, whole = {}, memoryview(data)
            for slot, (at, count) in ranges.items():
                part: Data = data if count == size else whole[at - start : at - start + count]
                found[slot] = part, crc32(part)
                if verify is not None:
                    verify(slot, *found[slot])
            return found

        return self.store.ask("read", self.path, attempt, size)

    def _check(self, system: System, only_size: bool) -> None:
        try:
            now = system.stat(self.path)
        except FileNotFoundError:
            raise RemoteError(
                f"{self} is missing. If it was replaced since it was opened, read it again."
            ) from None
        if only_size and now.size != self.stat.size:
            raise RemoteError(
                f"{self} was truncated or altered: it has {now.size:,} bytes and not "
                f"{self.stat.size:,}."
            )
        if not only_size and now != self.stat:
            raise RemoteError(f"{self} has changed since it was opened. Read it again.")


def block_pages(page_bytes: int) -> int:
    """How many pages share a block of the cache, and so may share a request."""
    return 1 << max(0, round(math.log2(PIECE_BYTES / max(page_bytes, GAP_BYTES))))


def pieces(start: int, size: int) -> list[Range]:
    end = start + size
    return [(at, min(PIECE_BYTES, end - at)) for at in range(start, end, PIECE_BYTES)]
