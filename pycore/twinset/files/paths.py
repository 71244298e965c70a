"""One file, local or remote."""

from __future__ import annotations

import codecs
import json
import os
import re
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

import pyarrow as pa
import pyarrow.fs as arrow_fs

from twinset.errors import ArgumentError, DataError, StorageError, shown
from twinset.files.ranged import RangedFile
from twinset.store.remote import RemoteFile, Store, located
from twinset.store.systems import Stat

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


_WILDCARD = re.compile(r"[*?]")
_LOCAL = arrow_fs.LocalFileSystem()


@dataclass(frozen=True)
class File:
    #: None for a local file.
    home: Store | None
    path: str
    #: The columns that its folders spell out, as in year=2024/part-0.parquet.
    partitions: tuple[tuple[str, str | int | None], ...] = ()
    #: The version of a remote file that is read. None for the one that it has when it is opened.
    stat: Stat | None = None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    def child(self, name: str) -> File:
        return File(self.home, f"{self.path.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return self.home is None

    def __str__(self) -> str:
        return self.path if self.home is None else self.home.name(self.path)

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(self.path.lower().rpartition(".")[2])

    @property
    def suffix(self) -> str:
        parts = self.name.lower().split(".")[1:]
        return "".join(parts[-2:-1] if self.compression else parts[-1:])

    def info(self) -> arrow_fs.FileInfo:
        if self.home is not None:
            return self.home.info(self.path)
        if sys.platform == "win32" and _WILDCARD.search(self.path.removeprefix("//?/")):
            # Windows refuses even to look for such a name.
            return arrow_fs.FileInfo(self.path, arrow_fs.FileType.NotFound)
        return _LOCAL.get_file_info(self.path)

    def size(self) -> int:
        return int(self.info().size if self.stat is None else self.stat.size)

    def entries(self) -> list[arrow_fs.FileInfo]:
        """What this folder holds."""
        if self.home is not None:
            return self.home.entries(self.path or "/")
        # Without a slash after it, "D:" is the working folder on that drive.
        selector = arrow_fs.FileSelector(self.child("").path, allow_not_found=True)
        return list(_LOCAL.get_file_info(selector))

    def remote(self) -> RemoteFile:
        assert self.home is not None
        return RemoteFile(self.home, self.path, self.stat or self.home.stat(self.path))

    def pinned(self) -> File:
        """This file, of which only the present version is read if it is remote."""
        return self if self.is_local else replace(self, stat=self.remote().stat)

    def version(self) -> str | None:
        """Changes when the content does. None if the file system gives neither a time nor a tag."""
        if not self.is_local:
            return self.remote().stat.version
        status = os.stat(self.path)
        return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"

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
        if self.home is not None:
            return self.home.read_whole(self.path)
        with self.open() as source:
            return bytes(source.read())

    def open(self) -> pa.NativeFile:
        """The bytes as they are stored, for random access."""
        return _LOCAL.open_input_file(self.path) if self.is_local else RangedFile.of(self.remote())

    def open_at(self, offset: int, encoding: str | None = None) -> pa.NativeFile:
        """The content from `offset` on. Compressed or recoded text can only be read up to there."""
        stream = self.open()
        if not (self.compression or encoding):
            stream.seek(offset)
            return stream
        if self.compression:
            stream = pa.CompressedInputStream(stream, self.compression)
        if encoding:
            stream = pa.transcoding_input_stream(stream, encoding, "utf-8")
        while offset and (skipped := len(stream.read(min(offset, 2**20)))):
            offset -= skipped
        return stream

    def head(self, size: int, encoding: str | None) -> bytes:
        """The first bytes, or none on an error, which `read_records` reports with its line."""
        with suppress(UnicodeError, OSError), closing(self.open_at(0, encoding)) as stream:
            return bytes(stream.read(size))
        return b""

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
    return File(*located(os.fspath(path), system))


def each_path(paths: Paths) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
