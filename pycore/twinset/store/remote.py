"""A remote store, and its files as ranges of bytes. Every request to one is made here."""

from __future__ import annotations

import errno
import os
import pickle
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyarrow.fs as arrow_fs

from twinset.errors import RemoteError
from twinset.store import range_cache
from twinset.store.credentials import conceal, reveal
from twinset.store.requests import alone, retried
from twinset.store.systems import Stat, System, as_system, from_uri

Made = TypeVar("Made")

#: The most bytes of one request.
PIECE_BYTES = 2**22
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

    def read(self, start: int, size: int, verify: Callable[[bytes], None] | None = None) -> bytes:
        """A range. Without `verify`, which raises if the bytes are wrong, the store is asked."""
        if not size:
            return b""

        def attempt(system: System) -> bytes:
            try:
                data = system.read(self.path, self.stat, start, size)
                if len(data) != size:
                    raise OSError(f"{len(data):,} of {size:,} bytes arrived")
            except Exception:
                self._check(system, only_size=verify is not None)
                raise
            if verify is None:
                self._check(system, only_size=False)
            else:
                verify(data)
            return data

        def download() -> bytes:
            return self.store.ask("read", self.path, attempt, size)

        if self.stat.version is None:
            return download()
        key = f"{self.store.identity(self.path)} {self.stat.version} {start} {size}"
        return range_cache.cached(key, size, download)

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


def pieces(start: int, size: int) -> list[tuple[int, int]]:
    end = start + size
    return [(at, min(PIECE_BYTES, end - at)) for at in range(start, end, PIECE_BYTES)]
