"""Random access to tar shards, which are read where they lie."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.files.ahead import map_ahead
from twinset.files.file_bytes import FileBytes, FileSource
from twinset.files.fileset import partition_columns
from twinset.files.format import Options
from twinset.files.paths import File
from twinset.files.tar_index import extents, index_of
from twinset.files.tar_spans import Spans
from twinset.files.webdataset import KEY, arrow_field, as_array, in_order, is_bytes
from twinset.graph.node import FieldKey, Traits
from twinset.graph.partition import Partition
from twinset.store.requests import in_parallel
from twinset.values.arrow import from_arrow, kind_of
from twinset.values.column import duplicate
from twinset.values.rows import Rows
from twinset.values.tree import Tree

#: So many remote shards are indexed at once.
_SCANS = 8


class Shards(FileSource):
    """Opening them reads each header once. Only keys, labels and offsets stay in memory."""

    def __init__(self, files: Sequence[File], options: Options) -> None:
        columns, is_remote = options.columns, not all(file.is_local for file in files)
        self._files = in_parallel(File.pinned, files) if is_remote else files
        self._versions = [file.version() for file in self._files]
        self.traits = Traits(constant=True, limited=is_remote)
        index = functools.partial(index_of, columns=columns)
        indexes = list(
            map_ahead(index, iter(self._files), _SCANS) if is_remote else map(index, files)
        )
        found = list(map(extents, indexes))
        fields = in_order(name for each in found for name in each)
        lengths = list(map(len, indexes))
        self._rows_by_file = Partition(lengths)
        self._held = {n: pa.concat_arrays([each[n] for each in indexes]) for n in (KEY, "label")}
        for name, values in partition_columns(files, options).items():
            if name not in fields:
                fields.append(name)
                self._held[name] = values.take(np.arange(len(files)).repeat(lengths))
        super().__init__(fields, columns or fields)
        #: For each other field: the offset and the size of each row's file, or -1 if it has none.
        self._extents = {}
        for name in set(self.names) - self._held.keys():
            self._extents[name] = np.full((len(self), 2), -1, np.int64)
            for first, own in zip(self._rows_by_file.edges, found, strict=False):
                if name in own:
                    self._extents[name][first : first + len(own[name])] = own[name]

    def __len__(self) -> int:
        return len(self._held[KEY])

    def column(self, name: str, rows: Indices) -> Tree:
        if name in self._held:
            values = self._held[name].take(rows)
            return duplicate(from_arrow(values, kind_of(arrow_field(name, values))))
        if is_bytes(name):
            return FileBytes(self, name, rows)
        numbers = rows.tolist()
        cells = [self.read(name, row) for row in numbers]
        return as_array(name, cells, (self.name_of(name, row) for row in numbers))

    def read(self, name: str, row: int) -> bytes | None:
        (offset, size), number = self._extents[name][row].tolist(), self._rows_by_file.of_row(row)
        if offset < 0:
            return None
        file = self._files[number]
        if not file.is_local:
            return self._spans.read(row, offset, size)
        with open(file.path, "rb") as source:
            source.seek(offset, os.SEEK_SET)
            data = source.read(size)
        file.check_version(self._versions[number])
        return data

    @functools.cached_property
    def _spans(self) -> Spans:
        wanted = [self._extents[name] for name in self.names if name in self._extents]
        return Spans(self._files, self._rows_by_file, wanted)

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        self.read_ahead(rows)
        return super().fetch(rows, single)

    def read_ahead(self, rows: Indices) -> None:
        if self.traits.limited and len(rows) and self._extents.keys() & self.names:
            self._spans.expect(rows)

    def sample(self, rows: Indices) -> Tree:
        if "_sampled" not in vars(self):
            self.read_ahead(rows)
        return super().sample(rows)

    def project(self, fields: Sequence[FieldKey]) -> Self:
        narrow = super().project(fields)
        vars(narrow).pop("_spans", None)
        return narrow

    def name_of(self, name: str, row: int) -> str:
        return f"{self._held[KEY][row].as_py()} of {self._files[self._rows_by_file.of_row(row)]}"

    def row_bytes(self) -> int:
        sizes = [self._extents[name][:1024, 1] for name in self.names if name in self._extents]
        return 64 + sum(int(each.clip(0).sum()) // max(1, len(each)) for each in sizes)

    def __twinset_fingerprint__(self) -> object:
        return self._files, self.names
