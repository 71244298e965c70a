"""Columns whose cells are files, or parts of files, and are read only when they are needed."""

from __future__ import annotations

import errno
import os
import stat
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import DataError
from twinset.graph.indexed import Source
from twinset.graph.node import FieldKey, Traits
from twinset.values.digest import portable_checksum
from twinset.values.lazy import LazyColumns, LazyTake
from twinset.values.rows import Rows
from twinset.values.tree import Tree, chosen_names, unknown_field

#: The most bytes of one cell.
LARGEST = 2**30
#: Without `O_NONBLOCK`, opening a named pipe would wait for a writer.
_READING = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


def read_local(path: str | bytes) -> bytes:
    """A whole file, in as few system calls as may be, since each one frees the interpreter."""
    if "\0" in os.fsdecode(path):
        raise OSError(errno.EINVAL, "its name has a NUL character")
    descriptor = os.open(path, _READING)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > LARGEST:
            raise OSError(errno.EINVAL, "it is not a regular file of at most 1 GiB", path)
        data = os.read(descriptor, status.st_size)
        while len(data) < status.st_size and (more := os.read(descriptor, status.st_size)):
            data += more
        return data
    finally:
        os.close(descriptor)


class FileSource(Source):
    """A source with such columns. `fields` are all of its columns."""

    label = "file"
    traits = Traits(constant=True)

    def __init__(self, fields: Sequence[str], columns: Sequence[str]) -> None:
        for name in columns:
            if name not in fields:
                raise unknown_field(name, fields)
        self.names = list(columns)

    @abstractmethod
    def column(self, name: str, rows: Indices) -> Tree:
        """A leaf of `LazyColumns`."""

    @abstractmethod
    def read(self, name: str, row: int) -> bytes | None:
        """A cell of a `FileBytes` column. Any thread may call this."""

    @abstractmethod
    def name_of(self, name: str, row: int) -> str:
        """Where that cell lies, for messages."""

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        return LazyColumns({name: self.column(name, rows) for name in self.names}, rows)

    def project(self, fields: Sequence[FieldKey]) -> Self:
        if (names := chosen_names(self.names, fields)) is None:
            return self
        narrow = object.__new__(type(self))
        vars(narrow).update(vars(self), names=names)
        return narrow

    def sample(self, rows: Indices) -> Tree:
        # A loader's state asks for the same few rows each time.
        wanted = (self.names, rows.tolist())
        if vars(self).get("_sampled", [None])[0] != wanted:
            self._sampled = (wanted, self._readable(rows))
        return self._sampled[1]

    def first_row(self) -> str:
        return f"{len(self)} {portable_checksum(self._readable(np.arange(min(1, len(self)))))}"

    def _readable(self, rows: Indices) -> Tree:
        """A file that cannot be read must not keep a loader's state from being saved."""
        leaves = {name: self.column(name, rows) for name in self.names}
        return {
            name: leaf.gather(lenient=True) if isinstance(leaf, FileBytes) else leaf
            for name, leaf in leaves.items()
        }

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in super().__getstate__().items() if name != "_sampled"}

    def file_with(self, row: int, data: object) -> str | None:
        """The name of the cell in `row` that holds `data`, if any does."""
        for name in self.names:
            leaf = self.column(name, np.array([row]))
            with suppress(OSError):
                if isinstance(leaf, FileBytes) and leaf.read(0) == data:
                    return leaf.name(0)
        return None


class FileBytes(LazyTake):
    """Rows of such a column. Its `source` has no rows, and gives only their type."""

    __slots__ = ("_name", "_owner")

    def __init__(self, owner: FileSource, name: str, rows: Indices) -> None:
        # Not made by `pa.array`, which would import pandas.
        self.source = pa.nulls(0, pa.large_binary())
        self.rows, self._owner, self._name = rows, owner, name

    def __getitem__(self, part: slice) -> LazyTake:
        return FileBytes(self._owner, self._name, self.rows[part])

    def read(self, position: int) -> memoryview | None:
        data = self._owner.read(self._name, int(self.rows[position]))
        return None if data is None else memoryview(data)

    def name(self, position: int) -> str:
        return self._owner.name_of(self._name, int(self.rows[position]))

    def gather(self, lenient: bool = False) -> pa.Array:
        """With `lenient`, a file that cannot be read is a missing value."""
        cells: list[bytes | None] = []
        for position, row in enumerate(self.rows.tolist()):
            try:
                cells.append(self._owner.read(self._name, row))
            except OSError as error:
                if not lenient:
                    raise DataError(
                        "{name} cannot be read: {cause}.",
                        name=self.name(position),
                        cause=error.strerror or str(error).rstrip("."),
                    ) from None
                cells.append(None)
        return pa.array(cells, pa.large_binary())
