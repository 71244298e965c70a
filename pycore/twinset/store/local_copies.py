"""A bounded folder of datasets that were converted for random access."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from twinset.errors import StorageError
from twinset.store import cache_folder, manifest
from twinset.store import folder as folders
from twinset.store.cache_folder import place_for, spell_bytes
from twinset.store.stored import StoredDataset


def local_copy(
    identity: str, write: Callable[[Path, Callable[[int], None]], None], limit: int | None
) -> StoredDataset:
    """The copy of `identity`, which `write(folder, make_room)` makes if there is none."""
    folder = place_for("copies", identity)
    home = folder.parent
    with contextlib.suppress(FileNotFoundError, StorageError):
        os.utime(folder / folders.LOCK)
        return StoredDataset.open(folder, limit)
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    with folders.writing(folder):
        with contextlib.suppress(FileNotFoundError, StorageError):
            return StoredDataset.open(folder, limit)
        (folder / manifest.NAME).unlink(missing_ok=True)
        folders.tidy(folder, None)
        write(folder, lambda size: _make_room(home, folder, size))
        return StoredDataset.open(folder, limit)


def _make_room(home: Path, own: Path, size: int) -> None:
    """Remove the least recently opened copies that are not in use, until `size` more bytes fit."""
    capacity = cache_folder.capacity()
    others = []
    for folder in set(home.iterdir()) - {own}:
        with contextlib.suppress(OSError):
            used = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
            others.append(((folder / folders.LOCK).stat().st_mtime, used, folder))
    total = size + sum(used for _, used, _ in others)
    for _, used, folder in sorted(others):
        if total > capacity >= size and _remove(folder):
            total -= used
    if total > capacity:
        raise StorageError(
            f"Random access to these files needs a local copy of at least {spell_bytes(size)}, but "
            f"the copies in {home} may take {spell_bytes(capacity)} in all. Raise "
            "TWINSET_CACHE_BYTES, or stream the files, or save the stream to a folder of your own."
        )


def _remove(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        with (folder / folders.LOCK).open("ab") as lock:
            if not folders.try_lock(lock):
                return False
            with folders.unread(list(folder.iterdir())) as free:
                if not free:
                    return False
                shutil.rmtree(folder, ignore_errors=sys.platform == "win32")
        if sys.platform == "win32":
            # The lock's file could not go while it was open.
            (folder / folders.LOCK).unlink()
            folder.rmdir()
        return True
    return False
