"""Where twinset keeps what it has downloaded or derived from files, and how much of it."""

from __future__ import annotations

import hashlib
import os
import re
from pathlib import Path

from twinset.errors import ArgumentError, shown
from twinset.resources import variable
from twinset.store.folder import local_path

#: Raise this when a file would be read differently, so that older copies are not used.
_READERS_VERSION = 3
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
_MOUNTS = Path("/proc/self/mounts")
_OWN_DISKS = {"btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


def home(kind: str) -> Path:
    shared = variable("XDG_CACHE_HOME") or variable("LOCALAPPDATA") or "~/.cache"
    # A host in another language may have a place of its own for a package's files.
    chosen = variable("TWINSET_CACHE_DIR") or variable("TWINSET_HOST_CACHE_DIR")
    return local_path(chosen or Path(shared, "twinset")) / kind


def is_on_own_disk(folder: Path) -> bool:
    """False if other machines may write to it too, as to a home folder on NFS. Only Linux tells."""
    try:
        mounts = [line.split() for line in _MOUNTS.read_text(errors="replace").splitlines()]
    except OSError:
        return True
    # A later mount hides an earlier one.
    kinds = {point.replace(r"\040", " "): kind for _, point, kind, *_ in mounts}
    real = Path(os.path.realpath(folder))
    return next(filter(None, map(kinds.get, map(str, (real, *real.parents)))), "") in _OWN_DISKS


def place_for(kind: str, identity: str) -> Path:
    return home(kind) / hashlib.sha256(f"{_READERS_VERSION} {identity}".encode()).hexdigest()[:32]


def capacity() -> int:
    return as_bytes("TWINSET_CACHE_BYTES", variable("TWINSET_CACHE_BYTES") or "50 GB")


def as_bytes(name: str, amount: float | str) -> int:
    match = re.fullmatch(
        r"(\d+(?:\.\d*)?(?:e\+?\d+)?) *([kmgt]?)(i?)b?", str(amount).strip().lower()
    )
    if match is None or not float(match[1]):
        raise ArgumentError(
            f'`{name}` must be a number of bytes, or like "2 GB", not {shown(amount)}.'
        )
    return int(float(match[1]) * (1024 if match[3] else 1000) ** _UNITS[match[2]])


def spell_bytes(size: int) -> str:
    return f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.2f} MB"
