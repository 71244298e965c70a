"""From what the user typed to files, local or remote."""

from __future__ import annotations

import fnmatch
import os
import re
import urllib.parse
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.fs as arrow_fs

from twinset.errors import ArgumentError, DataError

_COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_INTEGER = re.compile(rf"0|-?[1-9][0-9]{{0,17}}|{_NO_PARTITION}")
FORMATS = {
    **dict.fromkeys(("csv", "tsv", "tab"), "csv"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl"),
    **dict.fromkeys(("parquet", "pq"), "parquet"),
    **dict.fromkeys(("arrow", "feather", "ipc", "arrows"), "arrow"),
    **dict.fromkeys(("txt", "text"), "text"),
    "npy": "npy",
}


@dataclass(frozen=True)
class File:
    system: Any
    path: str
    #: The columns that its folders spell out, as in year=2024/part-0.parquet.
    partitions: tuple[tuple[str, Any], ...] = ()

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, arrow_fs.LocalFileSystem)

    def __str__(self) -> str:
        """Never the URI, which may hold a password."""
        return self.path if self.is_local else f"{self.system.type_name}://{self.path}"

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(self.path.lower().rpartition(".")[2])

    @property
    def suffix(self) -> str:
        parts = self.path.lower().rpartition("/")[2].split(".")[1:]
        return "".join(parts[-2:-1] if self.compression else parts[-1:])

    def info(self) -> Any:
        return self.system.get_file_info(self.path)

    def stamp(self) -> str:
        """Changes when the file does."""
        if self.is_local:
            status = os.stat(self.path)
            return f"{self} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        info = self.info()
        # Remote times may be whole seconds, so ask for the server's tag of the content too.
        with self.system.open_input_file(self.path) as file:
            return f"{self} {info.size} {info.mtime_ns} {file.metadata().get('ETag')}"

    def __twinset_fingerprint__(self) -> str:
        return self.path if self.is_local else f"stamp {self.stamp()}"

    def open(self) -> Any:
        """The bytes as they are stored, for random access."""
        return self.system.open_input_file(self.path)

    def open_at(self, offset: int, encoding: str | None = None) -> Any:
        """The content from `offset` on. Compressed or recoded text can only be read up to there."""
        if not (self.compression or encoding):
            stream = self.open()
            stream.seek(offset)
            return stream
        stream = self.system.open_input_stream(self.path, compression=self.compression)
        if encoding:
            stream = pa.transcoding_input_stream(stream, encoding, "utf-8")
        while offset and (skipped := len(stream.read(min(offset, 2**20)))):
            offset -= skipped
        return stream

    def fault(self, line: int | None, problem: Any) -> DataError:
        return DataError(f"{self}{'' if line is None else f', line {line}'}: {problem}")


def locate(path: Any, system: Any) -> File:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"A path must be text, not {type(path).__name__}.")
    text = os.fspath(path)
    if system is not None:
        return File(system, text)
    if not re.match(r"[a-z][a-z0-9+]+://", text):
        return File(
            arrow_fs.LocalFileSystem(),
            os.path.abspath(os.path.expanduser(text)).replace(os.sep, "/"),
        )
    try:
        return File(*arrow_fs.FileSystem.from_uri(text))
    except pa.ArrowInvalid:
        raise ArgumentError(
            f"Arrow has no file system for this {text.split(':')[0]}:// address."
        ) from None


def find(paths: Any, system: Any, any_suffix: bool) -> list[File]:
    """The files that a path, a folder, a glob or a list of these names, in natural order."""
    given = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not given:
        raise ArgumentError("Give at least one path.")
    return [file for path in given for file in _expand(locate(path, system), any_suffix)]


def _expand(place: File, any_suffix: bool) -> list[File]:
    kind = place.info().type
    if kind == arrow_fs.FileType.File:
        return [place]
    if kind == arrow_fs.FileType.Directory:
        found = _glob(place.system, place.path.rstrip("/"), ["**", "*"])
        found = [path for path in found if any_suffix or File(None, path).suffix in FORMATS]
        # Notes and metadata often lie beside data.
        found = [
            path for path in found if any_suffix or File(None, path).suffix not in ("txt", "json")
        ] or found
    else:
        parts = place.path.split("/")
        first = next((i for i, part in enumerate(parts) if re.search(r"[*?[]", part)), None)
        found = [] if first is None else _glob(place.system, "/".join(parts[:first]), parts[first:])
    if not found:
        raise FileNotFoundError(f"There is no data file at {place}.")
    found = sorted(set(found), key=_natural)
    root = (
        re.split(r"[^/]*[*?[]", place.path)[0]
        if kind != arrow_fs.FileType.Directory
        else place.path
    )
    spelled = [re.findall(r"([^/=]+)=([^/]*)(?=/)", path[len(root) :]) for path in found]
    texts = {key for pairs in spelled for key, value in pairs if not _INTEGER.fullmatch(value)}
    values = [
        tuple((key, _partition(value, key in texts)) for key, value in pairs) for pairs in spelled
    ]
    return [File(place.system, *entry) for entry in zip(found, values, strict=True)]


def _partition(value: str, is_text: bool) -> Any:
    if value == _NO_PARTITION:
        return None
    return urllib.parse.unquote(value) if is_text else int(value)


def _glob(system: Any, folder: str, parts: list[str]) -> list[str]:
    found = _glob(system, folder, parts[1:] or ["*"]) if parts[0] == "**" else []
    for entry in system.get_file_info(arrow_fs.FileSelector(folder or "/", allow_not_found=True)):
        hidden = entry.base_name.startswith((".", "_")) and entry.base_name[0] != parts[0][0]
        if hidden or not fnmatch.fnmatchcase(entry.base_name, parts[0]):
            continue
        rest = parts if parts[0] == "**" else parts[1:]
        if entry.is_file:
            found += [] if rest else [entry.path]
        elif rest:
            found += _glob(system, entry.path, rest)
    return found


def _natural(path: str) -> tuple[list[Any], str]:
    """Puts part-2 before part-10."""
    return [
        int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", path))
    ], path
