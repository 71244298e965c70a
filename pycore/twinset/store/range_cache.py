"""Byte ranges of remote files on the local disk, shared by all processes of one user.

Neighbouring ranges share a file, a block, in which each has a numbered slot with its offset and its
CRC-32. Bytes are only ever appended, and their slot is filled in afterwards. So a range that is
half written is simply a miss, and one that is mapped never changes. Whoever holds a block's lock
downloads for it. A journal lists what was added, and the oldest blocks make room for more.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import struct
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np
import pyarrow as pa

from twinset.store import cache_folder
from twinset.store.checksum import Data, crc32
from twinset.store.folder import try_lock, unlock
from twinset.store.requests import stall_seconds

#: An offset and a size.
Range: TypeAlias = tuple[int, int]
#: By slot, the bytes of a range and their CRC-32.
Checked: TypeAlias = dict[int, tuple[Data, int]]

#: A block starts with the room of one slot, since Windows lets nobody read a byte that is locked.
_SLOT = struct.Struct("<qI")
#: Linux allows a process 65,530 maps.
_MOST_MAPS = 2**14
#: The size of each map that is in use.
_maps: dict[object, int] = {}
#: The journal's head has the offset of its first live record, and the bytes of all live ones.
_HEAD, _RECORD = struct.Struct("<qq"), struct.Struct("<16sq")
_DISK_BLOCK = 4096
#: Spares this process's threads from polling for the journal.
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.Lock()))


class Mapper:
    """Has ranges mapped, and not read, until one cannot be.

    A block keeps its place on the disk while it is mapped, so a process maps at most half of what
    the cache may hold. Windows could not even remove such a block. On a shared disk, another
    machine could remove it from under the map or, if locks are for one machine, overwrite it.
    """

    def __init__(self, size: int) -> None:
        """For data of `size` bytes."""
        home, self._room = cache_folder.home("ranges"), 0
        with contextlib.suppress(OSError):
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._room = _room(home, 0) // 2
        is_safe = sys.platform != "win32" and cache_folder.is_on_own_disk(home)
        self.is_on = is_safe and size <= self._room

    def track(self, mapped: pa.Buffer, size: int) -> memoryview:
        """A map, of which `size` bytes will be used."""
        owner, key = np.frombuffer(mapped, np.uint8), object()
        _maps[key] = size
        weakref.finalize(owner, _maps.pop, key)
        sizes = list(_maps.values())
        if len(sizes) >= _MOST_MAPS or sum(sizes) > self._room:
            self.is_on = False
        return owner.data


def cached(
    key: str,
    slots: int,
    ranges: Mapping[int, Range],
    download: Callable[[list[int]], Checked],
    mapper: Mapper | None = None,
) -> list[Data]:
    """The `ranges` in some slots of the block `key`. What the disk cannot hold is not kept."""
    home, name = (
        cache_folder.home("ranges"),
        hashlib.sha256(f"{slots} {key}".encode()).digest()[:16],
    )
    path, deadline = _path(home, name), time.monotonic() + stall_seconds()
    found = _read(path, ranges, mapper, {})

    def lacking() -> dict[int, Range]:
        return {slot: part for slot, part in ranges.items() if slot not in found}

    with contextlib.ExitStack() as stack:
        file: IO[bytes] | None = None
        with contextlib.suppress(OSError):
            if lacking():
                if not path.parent.is_dir():
                    home.mkdir(mode=0o700, parents=True, exist_ok=True)
                    path.parent.mkdir(exist_ok=True)
                file = stack.enter_context(_locked(path, deadline))
                stack.callback(_remove_if_empty, path, file)
                found |= _read(path, lacking(), mapper, {})
        if due := lacking():
            new = download(list(due))
            with contextlib.suppress(OSError):
                if file is not None and _append(file, home, name, slots, due, new):
                    found |= _read(path, due, mapper, new) if mapper and mapper.is_on else {}
            if mapper and lacking():
                mapper.is_on = False
            found = {slot: data for slot, (data, _) in new.items()} | found
    return [found[slot] for slot in ranges]


def _path(home: Path, name: bytes) -> Path:
    return home / name[:1].hex() / name[1:].hex()


def _remove_if_empty(path: Path, file: IO[bytes]) -> None:
    """The journal does not list such a block."""
    with contextlib.suppress(OSError):
        if not file.seek(0, os.SEEK_END):
            path.unlink()


def _read(
    path: Path, ranges: Mapping[int, Range], mapper: Mapper | None, written: Checked
) -> dict[int, Data]:
    """Those of `ranges` that are there and whole. What was just `written` needs no second check."""
    found: dict[int, Data] = {}
    mapper = mapper if mapper and mapper.is_on else None
    opener = pa.memory_map if mapper else pa.OSFile
    with contextlib.suppress(OSError, pa.ArrowException, struct.error), opener(str(path)) as file:
        table, end = file.read_at(_SLOT.size * (max(ranges) + 1), _SLOT.size), file.size()
        wanted = sum(size for _, size in ranges.values())
        memory = mapper.track(file.read_buffer(), wanted) if mapper and end else None
        for slot, (_, size) in ranges.items():
            at, crc = _SLOT.unpack_from(table, _SLOT.size * slot)
            if 0 < at <= end - size:
                data = file.read_at(size, at) if memory is None else memory[at : at + size]
                if crc == (written[slot][1] if written else crc32(data)):
                    found[slot] = data
    return found


def _append(
    file: IO[bytes], home: Path, name: bytes, slots: int, ranges: Mapping[int, Range], new: Checked
) -> bool:
    """Whether there was room."""
    before = file.seek(0, os.SEEK_END)
    parts: list[Data] = [bytes(max(0, _SLOT.size * (slots + 1) - before))]
    end, places = before + len(parts[0]), {}
    for slot, (start, size) in ranges.items():
        # Once mapped, a page lies on the same grid as in its shard.
        padding = (start - end) % (_DISK_BLOCK if size >= 8 * _DISK_BLOCK else 8)
        parts += [bytes(padding), new[slot][0]]
        places[slot], end = end + padding, end + padding + size
    if not _make_room(home, name, end - before):
        return False
    file.writelines(part for part in parts if len(part))
    if file.tell() != end:
        return False
    file.seek(_SLOT.size)
    table = bytearray(file.read(_SLOT.size * slots).ljust(_SLOT.size * slots, b"\0"))
    for slot, at in places.items():
        _SLOT.pack_into(table, _SLOT.size * slot, at, new[slot][1])
    file.seek(_SLOT.size)
    file.write(table)
    return True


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


def _room(home: Path, used: int) -> int:
    """The cache takes at most half of what is free."""
    return min(cache_folder.capacity(), (used + shutil.disk_usage(home).free) // 2)


def _make_room(home: Path, name: bytes, size: int) -> bool:
    """Enter more bytes of a block in the journal, if they can fit."""
    size += _DISK_BLOCK - size % _DISK_BLOCK
    with _lock, _locked(home / "journal", time.monotonic() + stall_seconds()) as journal:
        head, end = journal.read(_HEAD.size), journal.seek(0, os.SEEK_END)
        first, total = _HEAD.unpack(head) if len(head) == _HEAD.size else (0, 0)
        if not _HEAD.size <= first <= end or (end - first) % _RECORD.size:
            for folder in home.glob("??") if end else ():
                shutil.rmtree(folder, ignore_errors=True)
            first, end, total = _HEAD.size, _HEAD.size, 0
        if size > (room := _room(home, total)):
            return False
        journal.seek(first)
        record = b""
        while total + size > room and first < end:
            oldest, freed = _RECORD.unpack(entry := journal.read(_RECORD.size))
            first += _RECORD.size
            try:
                _path(home, oldest).unlink(missing_ok=True)
                total -= freed
            except OSError:
                # Windows keeps a block that is open, so it goes to the back of the queue.
                record += entry
        total = total if first < end or record else 0
        if fits := total + size <= room:
            record, total = record + _RECORD.pack(name, size), total + size
        if first > end // 2:
            record, first, end = journal.read(end - first) + record, _HEAD.size, _HEAD.size
        journal.seek(end)
        journal.write(record)
        journal.truncate()
        journal.seek(0)
        journal.write(_HEAD.pack(first, total))
    return fits
