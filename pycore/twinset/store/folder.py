"""A dataset's folder: who may write to it, and how one generation of files replaces another.

Every file has its generation in its name, and replacing the manifest publishes them all at once. A
reader holds a shared lock on its generation's table of pages. While one does, that generation's
files are moved aside and not deleted.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import sys
import time
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from twinset.errors import StorageError, shown
from twinset.store import manifest
from twinset.store.atomic import write_json

LOCK, RETIRED, DRAFT = ".twinset-lock", ".twinset-retired", ".twinset-draft-"
_GENERATION = re.compile(
    r"(?:part-\d{5,}|_pages|_sizes|_columns|_indices|_inputs)-([0-9a-f]{12})\.(?:arrow|npy)"
)
_BOOKKEEPING = re.compile(r"\.twinset-.*|\.?_manifest\.json(\.[0-9a-f]{8})?")
#: What desktops, notebooks and file systems leave in any folder.
STRAY = re.compile(
    r"(?i)\.DS_Store|\._.*|Icon\r|desktop\.ini|(eh)?thumbs\.db|\.directory|\.ipynb_checkpoints"
    r"|@eaDir|\.nfs\w+|\.fuse_hidden\w+"
)

if sys.platform == "win32":
    import msvcrt

    def try_lock(file: IO[bytes], shared: bool = False) -> bool:
        """Having the file open counts as a shared lock: see `_claim`."""
        try:
            if not shared:
                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except OSError:
            return False
        return True

    def unlock(file: IO[bytes]) -> None:
        """Closing the file does it."""

    def _claim(lease: Path, stack: contextlib.ExitStack) -> bool:
        """Windows does not delete a file that is open, and nobody can open one that is deleted."""
        try:
            lease.unlink()
        except PermissionError:
            return False
        return True

else:
    import fcntl

    def try_lock(file: IO[bytes], shared: bool = False) -> bool:
        """The lock ends when the file is closed, also if the process is killed.

        A reader goes without on a mount that has no locks, where nothing can be written either.
        """
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            if not shared:
                raise StorageError(
                    f"Cannot lock {file.name}: {error.strerror}. Write the dataset on another "
                    "disk, and copy the folder afterwards."
                ) from error
        return True

    def unlock(file: IO[bytes]) -> None:
        """Closing the file is not enough if this process has forked since."""
        fcntl.flock(file, fcntl.LOCK_UN)

    def _claim(lease: Path, stack: contextlib.ExitStack) -> bool:
        return try_lock(stack.enter_context(lease.open("r+b")))


class Lease:
    """A shared lock on a generation's table of pages, for as long as this object lives."""

    def __init__(self, folder: Path, name: str) -> None:
        file: Any = open_file(folder, name)
        if sys.platform == "linux":
            # Here a memory map keeps the lock, so thousands of leases need no descriptors.
            with file, pa.memory_map(f"/proc/self/fd/{file.fileno()}") as mapped:
                self._memory, locked = mapped.read_buffer(), try_lock(mapped, shared=True)
        else:
            weakref.finalize(self, file.close)
            locked = try_lock(file, shared=True)
        if not locked:
            raise StorageError(f"{folder} is being replaced.")


def local_path(path: Any) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def check_ours(folder: Path) -> dict[str, Any] | None:
    """Refuse a folder that holds anything else. Returns its manifest, if it has one."""
    if not folder.exists():
        return None
    if not folder.is_dir():
        raise StorageError(f"{folder} is a file, and a dataset needs a folder.")
    check_names(str(folder), names := os.listdir(folder))
    return manifest.read(folder) if manifest.NAME in names else None


def check_names(folder: str, names: list[str]) -> None:
    claimed = LOCK in names or manifest.NAME in names
    foreign = [
        n
        for n in sorted(names)
        if not (
            _BOOKKEEPING.fullmatch(n)
            or STRAY.fullmatch(n)
            or (claimed and _GENERATION.fullmatch(n))
        )
    ]
    if foreign:
        raise StorageError(
            f"{folder} holds {shown(foreign[0])}, which is not twinset's. "
            "Choose a new or empty folder."
        )


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Wait until this is the folder's only writer."""
    check_ours(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / LOCK).open("ab")
    except OSError as error:
        raise cannot_write(folder, error) from error
    with file:
        while not try_lock(file):
            time.sleep(0.05)
        try:
            yield
        finally:
            unlock(file)


def cannot_write(folder: object, error: OSError) -> StorageError:
    cause = os.strerror(error.errno) if error.errno else error
    return StorageError(f"Cannot write to {folder}: {cause}. What it held before is unchanged.")


def publish(folder: Path, draft: Path, content: dict[str, Any]) -> None:
    for entry in manifest.files(content):
        os.replace(draft / entry["file"], folder / entry["file"])
    write_json(manifest.sealed(content), folder / manifest.NAME)
    tidy(folder, content["generation"])


def tidy(folder: Path, current: str | None, keep_draft: Path | None = None) -> None:
    """Remove drafts and other generations, or move those that are being read aside."""
    for draft in folder.glob(f"{DRAFT}*"):
        if draft != keep_draft:
            shutil.rmtree(draft)
    aside = folder / RETIRED
    generations: dict[str, list[Path]] = {}
    for file in [*folder.iterdir(), *aside.glob("*")]:
        if (match := _GENERATION.fullmatch(file.name)) and match[1] != current:
            generations.setdefault(match[1], []).append(file)
    for files in generations.values():
        with contextlib.suppress(PermissionError), unread(files) as free:
            for file in files:
                if free:
                    file.unlink(missing_ok=True)
                else:
                    aside.mkdir(exist_ok=True)
                    os.replace(file, aside / file.name)
    with contextlib.suppress(OSError):
        aside.rmdir()


@contextlib.contextmanager
def unread(files: list[Path]) -> Iterator[bool]:
    """Whether nobody reads these files. If so, nobody can start to, and the block deletes them."""
    with contextlib.ExitStack() as stack:
        yield all(_claim(file, stack) for file in files if file.name.startswith("_pages-"))


def open_file(folder: Path, name: str) -> IO[bytes]:
    """A file of a generation, which may have been moved aside."""
    try:
        return (folder / name).open("rb", buffering=0)
    except FileNotFoundError:
        try:
            return (folder / RETIRED / name).open("rb", buffering=0)
        except FileNotFoundError:
            raise StorageError(f"{folder / name} is missing.") from None
