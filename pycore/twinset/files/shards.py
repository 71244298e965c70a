"""Random access to local tar shards, which are read where they lie."""

from __future__ import annotations

import array
import os
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.files.file_bytes import FileBytes, FileSource
from twinset.files.paths import File
from twinset.files.webdataset import KEY, arrow_field, as_array, in_order, is_bytes, samples
from twinset.graph.partition import Partition
from twinset.values.arrow import from_arrow, kind_of
from twinset.values.column import duplicate
from twinset.values.tree import Tree


class Shards(FileSource):
    """Opening them reads each header once. Only keys, labels and offsets stay in memory."""

    def __init__(self, files: Sequence[File], columns: Sequence[str] | None) -> None:
        self._files, self._versions = files, [file.version() for file in files]
        extents: dict[str, array.array[int]] = defaultdict(lambda: array.array("q"))
        keys, labels, row = [], [], 0
        for file in files:
            own, classes = [], []
            with file.blamed(), open(file.path, "rb", buffering=2**12) as source:

                def read(size: int, offset: int) -> bytes:
                    source.seek(offset)
                    return source.read(size)

                for key, _, parts in samples(read, 0, columns, "label".__eq__):
                    for name, (member, _) in parts.items():
                        extents[name].extend((row, member.offset, member.size))
                    own.append(key)
                    classes.append(parts["label"][1] if "label" in parts else None)
                    row += 1
                labels.append(as_array("label", classes, own))
            keys.append(pa.array(own, pa.large_string()))
        fields = in_order(extents)
        super().__init__(fields, columns or fields)
        self._rows_by_file = Partition([len(each) for each in keys])
        self._held = {KEY: pa.concat_arrays(keys), "label": pa.concat_arrays(labels)}
        #: For each other field: the offset and the size of each row's file, or -1 if it has none.
        self._extents = {}
        for name in set(self.names) - self._held.keys():
            found = np.frombuffer(extents[name], np.int64).reshape(-1, 3)
            self._extents[name] = np.full((row, 2), -1, np.int64)
            self._extents[name][found[:, 0]] = found[:, 1:]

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

    def _number(self, row: int) -> int:
        return int(self._rows_by_file.edges.searchsorted(row, "right")) - 1

    def read(self, name: str, row: int) -> bytes | None:
        (offset, size), number = self._extents[name][row].tolist(), self._number(row)
        if offset < 0:
            return None
        file = self._files[number]
        with open(file.path, "rb") as source:
            source.seek(offset, os.SEEK_SET)
            data = source.read(size)
        file.check_version(self._versions[number])
        return data

    def name_of(self, name: str, row: int) -> str:
        return f"{self._held[KEY][row].as_py()} of {self._files[self._number(row)]}"

    def row_bytes(self) -> int:
        sizes = [self._extents[name][:1024, 1] for name in self.names if name in self._extents]
        return 64 + sum(int(each.clip(0).sum()) // max(1, len(each)) for each in sizes)

    def __twinset_fingerprint__(self) -> object:
        return self._files, self.names
