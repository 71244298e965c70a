"""Image files as a map-style dataset, in which each row is a file."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from pyarrow.fs import FileSystem, FileType

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError
from twinset.files.file_bytes import FileBytes, FileSource, read_local
from twinset.files.image_listing import IMAGE_SUFFIXES, HoldsTablesError, Lister, Listing, of_files
from twinset.files.listing import find
from twinset.files.paths import FORMATS, File, Paths, each_path, locate
from twinset.graph.partition import Partition
from twinset.values.column import Column, Kind
from twinset.values.tree import Tree

FORMAT = "images"
_SIZED_FILES = 16


def open_images(
    paths: Paths,
    filesystem: FileSystem | None,
    format: str | None,
    columns: Sequence[str] | None,
    options: Mapping[str, object],
) -> ImageFolder | None:
    """The images that `paths` name, or None if they name files of another kind."""
    asked = format is None or (isinstance(format, str) and format == FORMAT)
    if not asked or not (given := each_path(paths)):
        return None
    places, split = [locate(path, filesystem) for path in given], options.get("split")
    split = None if split is None else str(split)
    if all(place.info().type == FileType.Directory for place in places):
        try:
            parts = [Lister(format == FORMAT).in_folder(place, split) for place in places]
        except HoldsTablesError:
            if format is None:
                return None
            raise FileNotFoundError(
                f"There is no image in {' or '.join(map(str, places))}."
            ) from None
    elif format == FORMAT or all(_names_images(path, filesystem) for path in given):
        parts = [of_files(find(given, filesystem, FORMAT, split))]
    else:
        return None
    if others := [name for name, value in options.items() if name != "split" and value is not None]:
        raise ArgumentError(f"`{others[0]}` does not apply to image files.")
    if len({bool(part.classes) for part in parts}) > 1:
        raise ArgumentError("Only some of these folders have their images in folders of classes.")
    folders = [folder for part in parts for folder in part.folders]
    return ImageFolder(Listing(folders, set().union(*(part.classes for part in parts))), columns)


def _names_images(path: Paths, filesystem: object) -> bool:
    """A glob such as `photos/*` shows that only by what it finds."""
    place = locate(each_path(path)[0], filesystem)
    if place.suffix in FORMATS or "*" not in place.name or place.suffix in IMAGE_SUFFIXES:
        return place.suffix in IMAGE_SUFFIXES
    return all(file.suffix in IMAGE_SUFFIXES for file in find(path, filesystem, None))


class ImageFolder(FileSource):
    """It holds only the files' names, in two arrays, which forked workers never copy."""

    def __init__(self, found: Listing, columns: Sequence[str] | None) -> None:
        usual = ["image", "label"] if found.classes else ["image"]
        asked = [columns] if isinstance(columns, str) else columns
        super().__init__([*usual, "path"], asked or usual)
        self._folders = [folder for folder, _, _ in found.folders]
        self._is_local = [folder.is_local for folder in self._folders]
        self._rows_by_folder = Partition([len(names) for _, _, names in found.folders])
        joined = "".join("\0".join(names) + "\0" for _, _, names in found.folders)
        self._names = np.frombuffer(os.fsencode(joined), np.uint8)
        self._starts = np.append(0, np.flatnonzero(self._names == 0) + 1)
        levels = sorted(found.classes)
        self._kind = Kind(codes=True, levels=tuple(map(_as_text, levels)))
        codes = {name: code for code, name in enumerate(levels)}
        self._codes = np.array([codes.get(name or "", 0) for _, name, _ in found.folders], np.int64)

    def __len__(self) -> int:
        return len(self._starts) - 1

    def column(self, name: str, rows: Indices) -> Tree:
        if name == "image":
            return FileBytes(self, name, rows)
        if name == "label":
            return Column(self._codes[self._folder_of(rows)], None, self._kind)
        return pa.array([_as_text(self.name_of(name, row)) for row in rows.tolist()], pa.string())

    def _folder_of(self, rows: Indices | int) -> Indices:
        found: Indices = self._rows_by_folder.edges.searchsorted(rows, "right") - 1
        return found

    def _place(self, row: int) -> tuple[int, str]:
        start, end = self._starts[row : row + 2].tolist()
        return int(self._folder_of(row)), os.fsdecode(self._names[start : end - 1].tobytes())

    def _file(self, row: int) -> File:
        number, name = self._place(row)
        return self._folders[number].child(name)

    def read(self, name: str, row: int) -> bytes:
        number, own = self._place(row)
        if self._is_local[number]:
            return read_local(f"{self._folders[number].path}/{own}")
        return self._folders[number].child(own).read_bytes()

    def name_of(self, name: str, row: int) -> str:
        return str(self._file(row))

    def row_bytes(self) -> int:
        return self._usual_bytes if "image" in self.names else 64

    @functools.cached_property
    def _usual_bytes(self) -> int:
        sizes = []
        for row in np.linspace(0, len(self) - 1, _SIZED_FILES).astype(int).tolist():
            with contextlib.suppress(OSError, UnicodeError):
                sizes.append(self._file(row).info().size or 0)
        return max(1, sum(sizes) // max(1, len(sizes)))

    def __twinset_fingerprint__(self) -> object:
        digest = hashlib.sha256(repr((self.names, self._kind.levels)).encode())
        for row in range(len(self)):
            try:
                digest.update(os.fsencode(self._file(row).stamp()))
            except OSError:
                digest.update(b"unreadable")
        return digest.digest(), self._codes


def _as_text(name: str) -> str:
    try:
        name.encode()
    except UnicodeEncodeError:
        shown = os.fsencode(name).decode(errors="backslashreplace")
        raise DataError(f"The name {shown} is not UTF-8, and so cannot be a value.") from None
    return name
