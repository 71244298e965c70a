"""One file, local or remote."""

from __future__ import annotations

import codecs
import json
import os
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TypeAlias

import pyarrow as pa
import pyarrow.fs as arrow_fs

from twinset.errors import ArgumentError, DataError, StorageError, shown
from twinset.files.credentials import conceal, reveal

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Sequence[PathLike]

_COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "lz4": "lz4"}
FORMATS = {
    **dict.fromkeys(("csv", "tsv", "tab"), "csv"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl"),
    **dict.fromkeys(("parquet", "pq"), "parquet"),
    **dict.fromkeys(("arrow", "feather", "ipc", "arrows"), "arrow"),
    **dict.fromkeys(("txt", "text"), "text"),
    "npy": "npy",
    "bin": "bin",
    "tar": "webdataset",
}


class _Address:
    """The file system of a URI. It is pickled as that URI, without its secrets."""

    def __init__(self, uri: str) -> None:
        self._uri = conceal(uri)
        self._opened: tuple[arrow_fs.FileSystem, str] | None = None

    def __reduce__(self) -> tuple[type[_Address], tuple[str]]:
        return _Address, (self._uri,)

    def open(self) -> tuple[arrow_fs.FileSystem, str]:
        try:
            self._opened = self._opened or arrow_fs.FileSystem.from_uri(reveal(self._uri))
        except pa.ArrowException:
            # Arrow's message would repeat the secrets.
            raise ArgumentError(f"Arrow has no file system for {self._uri}.") from None
        return self._opened


@dataclass(frozen=True)
class File:
    home: arrow_fs.FileSystem | _Address
    path: str
    #: The columns that its folders spell out, as in year=2024/part-0.parquet.
    partitions: tuple[tuple[str, str | int | None], ...] = ()

    @property
    def system(self) -> arrow_fs.FileSystem:
        return self.home.open()[0] if isinstance(self.home, _Address) else self.home

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def child(self, name: str) -> File:
        return File(self.home, f"{self.path.rstrip('/')}/{name}")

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
        parts = self.name.lower().split(".")[1:]
        return "".join(parts[-2:-1] if self.compression else parts[-1:])

    def info(self) -> arrow_fs.FileInfo:
        return self.system.get_file_info(self.path)

    def version(self) -> str | None:
        """Changes when the content does. None if the file system gives neither a time nor a tag."""
        if self.is_local:
            status = os.stat(self.path)
            return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
        # Remote times may be whole seconds, so prefer the server's tag of the content.
        with self.open() as file:
            if tag := file.metadata().get("ETag"):
                return f"{file.size()} {tag}"
        info = self.info()
        return f"{info.size} {info.mtime_ns}" if info.mtime_ns else None

    def stamp(self) -> str:
        """The name of this content, for copies of it. Without a version it is never the same."""
        if self.is_local:
            status = os.stat(self.path)
            return f"{self} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return f"{self} {self.version() or uuid.uuid4()}"

    def check_version(self, version: str | None) -> None:
        try:
            changed = self.version() != version
        except FileNotFoundError:
            # What is open or mapped of a deleted file stays as it was.
            return
        if changed:
            raise DataError(f"{self} has changed since it was opened. Read it again.")

    def __twinset_fingerprint__(self) -> str:
        return self.path if self.is_local else f"stamp {self.stamp()}"

    def read_bytes(self) -> bytes:
        with self.open() as source:
            return bytes(source.read())

    def open(self) -> pa.NativeFile:
        """The bytes as they are stored, for random access."""
        return self.system.open_input_file(self.path)

    def open_at(self, offset: int, encoding: str | None = None) -> pa.NativeFile:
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

    def first_undecodable_line(self, encoding: str) -> int:
        decoder, line = codecs.getincrementaldecoder(encoding)("replace"), 1
        with closing(self.open_at(0)) as stream:
            while data := stream.read(2**20):
                good, bad, _ = decoder.decode(data).partition("\N{REPLACEMENT CHARACTER}")
                line += good.count("\n")
                if bad:
                    break
        return line

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Errors about data, Arrow's too, come out with this file's name."""
        try:
            yield
        except (FileNotFoundError, PermissionError, StorageError):
            raise
        except DataError as error:
            if str(error).startswith(str(self)):
                raise
            raise self.fault(None, error) from None
        except (pa.ArrowException, OSError, json.JSONDecodeError, UnicodeError) as error:
            raise self.fault(None, f"cannot read this file: {error}") from error

    def fault(self, line: int | None, problem: str | Exception) -> DataError:
        return DataError(f"{self}{'' if line is None else f', line {line}'}: {problem}")


def locate(path: PathLike, system: arrow_fs.FileSystem | None) -> File:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"A path must be text, not {shown(path)}.")
    text = os.fspath(path)
    if system is not None:
        return File(system, text)
    if not re.match(r"[a-z][a-z0-9+]+://", text):
        return File(
            arrow_fs.LocalFileSystem(),
            os.path.abspath(os.path.expanduser(text)).replace(os.sep, "/"),
        )
    address = _Address(text)
    return File(address, address.open()[1])


def each_path(paths: Paths) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
