"""Files as a map-style dataset."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.fs import FileSystem, FileType

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError
from twinset.files.fileset import FileSet
from twinset.files.format import Format
from twinset.files.loading import copied, in_memory
from twinset.files.npy import Npy
from twinset.files.parquet import Parquet
from twinset.files.paths import FORMATS, File, Paths, each_path, locate
from twinset.files.remote_arrays import open_arrays
from twinset.files.row_groups import open_parquet
from twinset.files.shards import Shards
from twinset.files.webdataset import WebDataset
from twinset.graph.indexed import Indexed, Source
from twinset.graph.layout import Layout
from twinset.graph.node import FieldKey, Traits
from twinset.graph.partition import Partition
from twinset.sources.in_turn import InTurn
from twinset.sources.table import Table
from twinset.store import folder as folders
from twinset.store import manifest
from twinset.store.generation import RemoteGeneration
from twinset.store.path_columns import NamedFiles
from twinset.store.remote_folder import RemoteFolder
from twinset.store.shape import nest
from twinset.store.stored import StoredDataset
from twinset.store.writer import page_rows_for
from twinset.values.arrow import logical_bytes
from twinset.values.lazy import LazyColumns
from twinset.values.rows import Columns, Rows
from twinset.values.tree import Tree
from twinset.views.concat import Concat


def open_saved(
    paths: Paths,
    filesystem: FileSystem | None,
    columns: Sequence[str] | None,
    split: str | None,
    limit: int | None,
) -> Indexed | None:
    """The dataset in one or more of twinset's own folders, or None if `paths` name other files."""
    given = [locate(path, filesystem) for path in each_path(paths)]
    found = []
    for place in given:
        # A web server has no folders, so a name without a suffix may be one.
        may_be_file = place.is_local or place.suffix in FORMATS
        if may_be_file and place.info().type != FileType.Directory:
            return None
        if split is not None and place.child(manifest.NAME).info().is_file:
            raise ArgumentError(f"{place} is one saved dataset, which has no `split`.")
        if (saved := _saved(place if split is None else place.child(split), limit)) is None:
            return None
        found.append(saved)
    if not found:
        return None
    if columns:
        found = [saved.with_fields(np.atleast_1d(columns).tolist()) for saved in found]
    return found[0] if len(found) == 1 else Concat(*found)


def _saved(place: File, limit: int | None) -> StoredDataset | None:
    if place.child(manifest.NAME).info().is_file:
        if place.home is None:
            return StoredDataset.open(Path(place.path), limit)
        folder = RemoteFolder(place.home, place.path)
        return StoredDataset.of(RemoteGeneration(folder, folder.manifest()), limit)
    if place.child(folders.LOCK).info().is_file:
        raise DataError(f"{place} holds no finished dataset: its writer is running or has failed.")
    return None


def open_files(files: Sequence[File], format: Format, limit: int | None) -> Indexed:
    is_alike = len({file.is_local for file in files}) == 1
    if isinstance(format, WebDataset) and is_alike and not any(file.compression for file in files):
        return Shards(files, format.options)
    found = FileSet(files, format)
    if isinstance(format, Parquet) and is_alike and not found.is_local:
        return open_parquet(found, limit)
    is_remote_array = isinstance(format, Npy) and is_alike and not found.is_local
    if is_remote_array and (arrays := open_arrays(found, limit)) is not None:
        return arrays
    if limit is None:
        if (mapped := found.mapped()) is not None:
            return MappedTable(found, *mapped)
        if (table := in_memory(found)) is not None:
            return FileTable(found, table)
    return copied(found, limit)


class FileTable(Table):
    """Files that were parsed into memory."""

    label = "file"

    def __init__(self, files: FileSet, table: pa.Table) -> None:
        super().__init__(table)
        self._files, self._format = files, files.format

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        flat = super().fetch(rows, single)
        shape = self._format.shape(self._names)
        assert isinstance(flat, LazyColumns)
        return flat if shape is None else LazyColumns(nest(shape, flat.pending), rows)

    def gives_its_columns(self) -> bool:
        return type(self).fetch is FileTable.fetch and self._format.shape(self._names) is None

    def project(self, fields: Sequence[FieldKey]) -> Source:
        return super().project(fields) if self._format.shape(self._names) is None else self

    def layout(self) -> Layout:
        """The pages that a local copy would have, so that both cache modes give one order."""
        size = page_rows_for(self.table)
        probe = self.table.slice(0, size).combine_chunks().columns
        row_bytes = sum(logical_bytes(column.combine_chunks()) for column in probe) // max(
            1, min(size, len(self))
        )
        return Layout.even(len(self), row_bytes, size)

    def __twinset_fingerprint__(self) -> object:
        return self.table.select(self._names), self._format, self._files.files


class MappedTable(FileTable):
    """Files that are mapped where they lie.

    If one is rewritten, its map shows the new bytes, and reading past its new end kills the
    process. So the files are held for every read of the table, and no row is left to copy later.
    """

    traits = Traits(constant=True, in_memory=False)

    def __init__(self, files: FileSet, table: pa.Table, lengths: Sequence[int]) -> None:
        super().__init__(files, table)
        self._rows_by_file = Partition(lengths)

    def __getstate__(self) -> dict[str, object]:
        return super().__getstate__() | {"table": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        mapped = self._files.mapped()
        assert mapped is not None
        self.table = mapped[0]

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        many = len(self._rows_by_file) > 1 and all(name in self._readers for name in self._names)
        with self._files.held(set(self._rows_by_file.of(rows).tolist()) if many else None):
            return Columns(super().fetch(rows, single).batch(), rows)

    def item(self, row: int) -> Tree:
        if self._format.shape(self._names) is not None or len(self._readers) < len(self._names):
            return super().item(row)
        known = "_presenters" in vars(self)
        with self._files.held([self._rows_by_file.of_row(row)] if known else None):
            return self._cells(row)

    def sizes(self) -> Indices:
        with self._files.held():
            return super().sizes()

    def layout(self) -> Layout:
        with self._files.held():
            return super().layout()

    def __twinset_fingerprint__(self) -> object:
        with self._files.held():
            return self._files.files, self._format, self._names, NamedFiles(InTurn(self))
