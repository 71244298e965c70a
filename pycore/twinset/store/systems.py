"""The few operations that twinset needs of a file system, for Arrow's and for fsspec's."""

from __future__ import annotations

import contextlib
import datetime
import errno
import importlib
import os
import re
import shutil
import urllib.parse
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.fs as arrow_fs

from twinset.errors import ArgumentError, shown
from twinset.store.checksum import Data

_ARROW_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs", "file")
#: A `?` starts a query only before `name=`. Any other is a glob's.
_URI = re.compile(r"(?s)([^:]+)://([^/?]*)(.*?)(\?[\w.-]+=.*)?")
#: The entries of fsspec's `info` that change with a file's content, best first.
_TAGS = ("etag", "generation", "md5hash", "content-md5", "sha", "blob_id", "crc", "digest")
_TIMES = ("mtime", "lastmodified", "last_modified", "last-modified", "updated", "modify", "created")
_MOST_OPEN_FILES = 128
#: The number of an error on Windows.
_INVALID_NAME = 123


class Stat(NamedTuple):
    size: int
    #: Changes when the content does. None if the file system gives neither a tag nor a time.
    version: str | None


class ArrowSystem:
    def __init__(self, system: arrow_fs.FileSystem) -> None:
        self.system, self.scheme = system, str(system.type_name)
        self.identity = f"{self.scheme} {getattr(system, 'base_path', '')}"
        #: Opening a file is a request of its own.
        self._files: dict[tuple[str, Stat], pa.NativeFile] = {}

    def own_path(self, path: str) -> str:
        return path

    def info(self, path: str) -> arrow_fs.FileInfo:
        return self.system.get_file_info(path)

    def entries(self, path: str) -> list[arrow_fs.FileInfo]:
        return list(self.system.get_file_info(arrow_fs.FileSelector(path, allow_not_found=True)))

    def stat(self, path: str) -> Stat:
        file = self.system.open_input_file(path)
        # Times may be whole seconds, so prefer the server's tag of the content.
        tag = file.metadata().get("ETag") or self.info(path).mtime_ns
        found = Stat(file.size(), f"{file.size()} {tag}" if tag else None)
        self._keep((path, found), file)
        return found

    def read(self, path: str, stat: Stat, start: int, size: int) -> Data:
        file = self._files.get((path, stat)) if stat.version else None
        file = self.system.open_input_file(path) if file is None else file
        self._keep((path, stat), file)
        try:
            # Arrow's pool reuses its memory, where Python's bytes would be mapped anew each time.
            return file.get_stream(start, size).read_buffer(size)
        except Exception:
            self._files.pop((path, stat), None)
            raise

    def _keep(self, key: tuple[str, Stat], file: pa.NativeFile) -> None:
        self._files.pop(key, None)
        self._files[key] = file
        for oldest in list(self._files)[:-_MOST_OPEN_FILES]:
            self._files.pop(oldest, None)

    def read_whole(self, path: str, most: int) -> bytes | None:
        with self.system.open_input_file(path) as file:
            return None if file.size() > most else bytes(file.read())

    def make_folder(self, path: str) -> None:
        if self.scheme not in ("s3", "gcs"):
            self.system.create_dir(path)

    def write(self, path: str, file: Path) -> None:
        with file.open("rb") as source, self.system.open_output_stream(path, None) as target:
            shutil.copyfileobj(source, target, 2**23)

    def remove(self, path: str) -> None:
        self.system.delete_file(path)


class FsspecSystem:
    """`around` is the text before and after each path, where that may hold a secret."""

    def __init__(self, system: Any, around: tuple[str, str] = ("", "")) -> None:
        self.system, self._around = system, around
        self.scheme = str(
            system.protocol if isinstance(system.protocol, str) else system.protocol[0]
        )
        self.identity = f"{self.scheme} {system.storage_args} {system.storage_options}"

    def own_path(self, path: str) -> str:
        """As its listings spell it."""
        return str(self.system._strip_protocol(path))

    def _full(self, path: str) -> str:
        return path.join(self._around)

    def _details(self, path: str) -> dict[str, Any]:
        self.system.invalidate_cache(self._full(path))
        try:
            details = self.system.info(self._full(path))
        except FileNotFoundError as error:
            # Over HTTP, fsspec reports any failure as a missing file.
            cause = error.__cause__
            status = getattr(cause, "status", 404 if cause is None else 500)
            if self.scheme.startswith("http") and status >= 429:
                raise OSError(f"the server failed with {type(cause).__name__}") from None
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
        return {key.lower(): value for key, value in details.items()}

    def info(self, path: str) -> arrow_fs.FileInfo:
        try:
            return _as_info(path, self._details(path))
        except OSError as error:
            # Windows refuses even to look for a name with a wildcard.
            is_pattern = getattr(error, "winerror", None) == _INVALID_NAME
            if not (is_pattern or isinstance(error, FileNotFoundError | NotADirectoryError)):
                raise
            return arrow_fs.FileInfo(path, arrow_fs.FileType.NotFound)

    def entries(self, path: str) -> list[arrow_fs.FileInfo]:
        self.system.invalidate_cache(self._full(path))
        try:
            listed = self.system.ls(self._full(path), detail=True)
        except (FileNotFoundError, NotADirectoryError):
            return []
        own = self.own_path(self._full(path)).strip("/")
        named = {each["name"].rstrip("/"): each for each in listed}
        return [_as_info(name, each) for name, each in named.items() if name.strip("/") != own]

    def stat(self, path: str) -> Stat:
        details = self._details(path)
        if (size := details.get("size")) is None:
            raise ArgumentError(f"The size of {path} is not known, so it cannot be read in parts.")
        tag = next(filter(None, map(details.get, (*_TAGS, *_TIMES))), None)
        return Stat(int(size), f"{size} {tag}" if tag else None)

    def read(self, path: str, stat: Stat, start: int, size: int) -> bytes:
        data = self.system.cat_file(self._full(path), start=start, end=start + size)
        # A server without ranges sends all of the file.
        return bytes(data[start : start + size] if len(data) == stat.size else data)

    def read_whole(self, path: str, most: int) -> bytes | None:
        return bytes(self.system.cat_file(self._full(path)))

    def make_folder(self, path: str) -> None:
        with contextlib.suppress(OSError, NotImplementedError):
            self.system.makedirs(self._full(path), exist_ok=True)

    def write(self, path: str, file: Path) -> None:
        self.system.put_file(str(file), self._full(path))

    def remove(self, path: str) -> None:
        self.system.rm_file(self._full(path))


System = ArrowSystem | FsspecSystem


def _as_info(path: str, details: dict[str, Any]) -> arrow_fs.FileInfo:
    if details["type"] == "directory":
        return arrow_fs.FileInfo(path, arrow_fs.FileType.Directory)
    time = next(filter(None, map(details.get, _TIMES)), None)
    time = time.timestamp() if isinstance(time, datetime.datetime) else time
    known = int(time * 1e9) if isinstance(time, int | float) and time < 2**33 else None
    return arrow_fs.FileInfo(path, arrow_fs.FileType.File, mtime_ns=known, size=details.get("size"))


def as_system(given: object) -> System:
    if isinstance(given, arrow_fs.FileSystem):
        return ArrowSystem(given)
    if not hasattr(given, "cat_file"):
        raise ArgumentError(f"`filesystem` must be pyarrow's or fsspec's, not {shown(given)}.")
    return FsspecSystem(given)


def from_uri(uri: str, masked: str) -> tuple[System, str]:
    """The file system and the path. Messages show only `masked`, and never a library's words."""
    parts = _URI.fullmatch(uri)
    scheme, host, path, query = parts.groups("") if parts else ("",) * 4
    if scheme in _ARROW_SCHEMES:
        quoted = urllib.parse.quote(urllib.parse.unquote_to_bytes(path), safe="/:")
        try:
            system, path = arrow_fs.FileSystem.from_uri(f"{scheme}://{host}{quoted}{query}")
        except pa.ArrowException:
            raise ArgumentError(f"Arrow has no file system for {masked}.") from None
        return ArrowSystem(system), path
    try:
        fsspec = importlib.import_module("fsspec")
        if scheme in ("http", "https"):
            user, at, host = host.rpartition("@")
            found = FsspecSystem(fsspec.filesystem(scheme), (f"{scheme}://{user}{at}", query))
            found.scheme = scheme
            return found, host + path
        system, path = fsspec.core.url_to_fs(uri.removeprefix("fsspec+"))
    except ImportError as error:
        raise ArgumentError(f"{masked} needs a Python package that is missing: {error}") from None
    except ValueError:
        raise ArgumentError(f"Neither Arrow nor fsspec has a file system for {masked}.") from None
    return FsspecSystem(system), path
