"""Byte ranges of remote files on the local disk, shared by all processes of one user.

Each is a file that ends with its CRC-32, so one that is half written is simply a miss. Whoever
holds its lock downloads it. A journal lists the files, and the oldest make room for new ones.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import struct
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from twinset.store import cache_folder
from twinset.store.atomic import once_closed
from twinset.store.folder import try_lock, unlock
from twinset.store.requests import stall_seconds

#: The journal's head has the offset of its first live record, and the bytes of all live ones.
_HEAD, _RECORD = struct.Struct("<qq"), struct.Struct("<16sq")
_DISK_BLOCK = 4096
#: Spares this process's threads from polling for the journal.
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.Lock()))


def cached(key: str, size: int, download: Callable[[], bytes]) -> bytes:
    """The `size` bytes that `key` names. Where the disk cannot hold them, they are not kept."""
    home, name = cache_folder.home("ranges"), hashlib.sha256(key.encode()).digest()[:16]
    path, deadline = _path(home, name), time.monotonic() + stall_seconds()
    with contextlib.ExitStack() as stack:
        file: IO[bytes] | None = None
        try:
            while (data := _read(path, size)) is None and file is None:
                if not path.parent.is_dir():
                    home.mkdir(mode=0o700, parents=True, exist_ok=True)
                    path.parent.mkdir(exist_ok=True)
                file = stack.enter_context(_locked(path, deadline))
            if data is not None:
                return data
            if not _make_room(home, name, size):
                path.unlink(missing_ok=True)
                file = None
        except OSError:
            file = None
        data = download()
        if file is not None:
            with contextlib.suppress(OSError):
                file.write(data + zlib.crc32(data).to_bytes(4))
                file.truncate()
        return data


def _path(home: Path, name: bytes) -> Path:
    return home / name[:1].hex() / name[1:].hex()


def _read(path: Path, size: int) -> bytes | None:
    with contextlib.suppress(OSError), path.open("rb", buffering=0) as file:
        data: bytes = file.read(size)
        if len(data) == size and file.read(5) == zlib.crc32(data).to_bytes(4):
            return data
    return None


@contextlib.contextmanager
def _locked(path: Path, deadline: float) -> Iterator[IO[bytes]]:
    flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
    with open(os.open(path, flags, 0o600), "r+b", buffering=0) as file:
        pause = 0.0005
        while not try_lock(file):
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(pause := min(2 * pause, 0.02))
        try:
            yield file
        finally:
            unlock(file)


def _make_room(home: Path, name: bytes, size: int) -> bool:
    """Enter a file in the journal, if it can fit. The cache takes at most half of what is free."""
    size += _DISK_BLOCK - size % _DISK_BLOCK
    with _lock, _locked(home / "journal", time.monotonic() + stall_seconds()) as journal:
        head, end = journal.read(_HEAD.size), journal.seek(0, os.SEEK_END)
        first, total = _HEAD.unpack(head) if len(head) == _HEAD.size else (0, 0)
        if not _HEAD.size <= first <= end or (end - first) % _RECORD.size:
            for folder in home.glob("??") if end else ():
                shutil.rmtree(folder, ignore_errors=True)
            first, end, total = _HEAD.size, _HEAD.size, 0
        room = min(cache_folder.capacity(), (total + shutil.disk_usage(home).free) // 2)
        if size > room:
            return False
        journal.seek(first)
        while total + size > room and first < end:
            oldest, freed = _RECORD.unpack(journal.read(_RECORD.size))
            with contextlib.suppress(OSError):
                once_closed(_path(home, oldest).unlink)
            first, total = first + _RECORD.size, total - freed
        record = _RECORD.pack(name, size)
        total = size + (total if first < end else 0)
        if first > end // 2:
            record, first, end = journal.read(end - first) + record, _HEAD.size, _HEAD.size
        journal.seek(end)
        journal.write(record)
        journal.truncate()
        journal.seek(0)
        journal.write(_HEAD.pack(first, total))
    return True
