"""Stamps of the files that a text names, which change when the files do."""

from __future__ import annotations

import glob
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from twinset.store.folder import LOCK

#: Files count by their content up to this many bytes in all, and then by their size and times.
_HASHED_BYTES = 2**28
#: Opening a file costs about as much as reading this many bytes.
_OPENING = 2**15
_MOST_FILES = 2 * 10**6


class TooManyFilesError(Exception):
    pass


class FileStamps:
    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._seen: set[str] = set()
        self._allowance, self._walked = _HASHED_BYTES, 0

    @property
    def texts(self) -> int:
        """How many texts have named files."""
        return len(self._seen)

    def named_by(self, text: str, words_are_folders: bool) -> list[str]:
        """The stamps of a file, of all in a folder or of all that match a glob; each text once."""
        if text in self._seen or len(text) > 1024 or "\0" in text or not text.strip("/\\"):
            return []
        path = os.path.expanduser(text) if text.startswith("~/") else text
        has_folder = re.search(r"\w[/\\]|[/\\]\w", text)
        is_glob = "*" in text and " " not in text and (has_folder or re.search(r"\*\.\w+$", text))
        if template := re.match(r"([^{%\s]*\w)[/\\][^/\\]*(\{[^}]*\}|%\d*[sd])", path):
            path, has_folder = template[1], template
        stamps = []
        for found in sorted(glob.glob(path, recursive=True)) if is_glob else [path]:
            if os.path.isfile(found):
                stamps += [os.path.basename(found), self._stamp(found)]
            elif (words_are_folders or has_folder) and os.path.isdir(found):
                for file in self._files_in(found):
                    stamps += [os.path.relpath(file, found), self._stamp(file)]
        if stamps:
            self._seen.add(text)
        return stamps

    def _files_in(self, folder: str) -> Iterator[str]:
        for parent, folders, files in os.walk(folder, followlinks=True):
            # Hidden folders, and caches such as the one being built, are not source data.
            folders[:] = sorted(f for f in folders if not f.startswith(".") and f != "__pycache__")
            if os.path.abspath(parent) == str(self._cache) or (LOCK in files and _is_cache(parent)):
                folders.clear()
                continue
            self._walked += len(files) + 1
            if self._walked > _MOST_FILES:
                raise TooManyFilesError(f"it names more than {_MOST_FILES:,} files")
            yield from (os.path.join(parent, file) for file in sorted(files))

    def _stamp(self, file: str) -> str:
        try:
            status = os.stat(file)
            if not stat.S_ISREG(status.st_mode):
                return "special"
            if status.st_size + _OPENING > self._allowance:
                return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            self._allowance -= status.st_size + _OPENING
            with open(file, "rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()
        except OSError:
            return "unreadable"


def _is_cache(folder: str) -> bool:
    """A saved dataset is source data. A folder that is still being written is not yet."""
    return not any(Path(folder).glob("_pages-*")) or any(Path(folder).glob("_indices-*"))
