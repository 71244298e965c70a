"""Stamps of files, which change when the files do."""

from __future__ import annotations

import glob
import hashlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from twinset.store.folder import LOCK, STRAY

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
        """The stamps of a file, of all in a folder or of all that match a pattern; each text once.

        This covers readers written in C, such as OpenCV's, whose files no audit hook reports.
        """
        if text in self._seen or len(text) > 1024 or "\0" in text or not text.strip("./\\"):
            return []
        path = os.path.expanduser(text) if text.startswith("~/") else text
        has_folder = re.search(r"\w[/\\]|[/\\]\w", text)
        pattern = re.sub(r"\{[^}]*\}|%\d*[sd]", "*", path) if has_folder else path
        is_pattern = re.search(r"^[^*\s]*\w[/\\]\S*\*|^\S*\*\.\w+$", pattern)
        stamps = []
        for found in sorted(glob.glob(pattern, recursive=True)) if is_pattern else [path]:
            if os.path.isfile(found):
                stamps += [os.path.basename(found), self.of_file(found)]
            elif (words_are_folders or has_folder) and os.path.isdir(found):
                for file in self._files_in(found):
                    stamps += [os.path.relpath(file, found), self.of_file(file)]
        if stamps:
            self._seen.add(text)
        return stamps

    def names_in(self, folder: str) -> list[str]:
        """Hidden folders, and caches such as the one being built, are not source data."""

        def is_data(entry: os.DirEntry[str]) -> bool:
            if not entry.is_dir():
                return not STRAY.fullmatch(entry.name)
            hidden = entry.name.startswith(".") or entry.name == "__pycache__"
            return not (hidden or self._is_cache(entry.path))

        with os.scandir(folder) as entries:
            return sorted(entry.name for entry in entries if is_data(entry))

    def _is_cache(self, folder: str) -> bool:
        """A saved dataset is source data. A folder that is still being written is not yet."""
        place = Path(os.path.abspath(folder))
        if place == self._cache or not os.path.exists(place / LOCK):
            return place == self._cache
        return not any(place.glob("_pages-*")) or any(place.glob("_indices-*"))

    def _files_in(self, folder: str) -> Iterator[str]:
        readable = os.access(folder, os.R_OK) and not self._is_cache(folder)
        for name in self.names_in(folder) if readable else ():
            self._walked += 1
            if self._walked > _MOST_FILES:
                raise TooManyFilesError(f"it names more than {_MOST_FILES:,} files")
            path = os.path.join(folder, name)
            yield from self._files_in(path) if os.path.isdir(path) else [path]

    def of_file(self, file: str) -> str:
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
