"""Tables in memory."""

from __future__ import annotations

import copy
import functools
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import ArgumentError
from twinset.protocol.dataset import BuiltIn, Dataset
from twinset.protocol.verbs import Key
from twinset.sources.chunks import ChunkedColumn, numpy_view
from twinset.sources.pieces import Located, Pieces
from twinset.values.arrow import is_ragged, kind_of
from twinset.values.column import PLAIN, Column
from twinset.values.lazy import LazyColumns, LazyTake
from twinset.values.rows import Rows
from twinset.values.sizes import longest
from twinset.values.tree import key_of, unknown_field


class TableDataset(BuiltIn):
    """Rows of an Arrow, pandas or polars table, or of a dictionary of columns.

    Items and batches are dictionaries. An Arrow table is shared and not copied.

    >>> ts.TableDataset({"name": ["a", "b"], "size": [1.5, 2.5]})[[1]]
    {'name': ['b'], 'size': array([2.5])}
    """

    def __init__(self, table: Any) -> None:
        self.table = as_table(table)
        repeated = [name for name, n in Counter(self.table.column_names).items() if n > 1]
        if repeated:
            raise ArgumentError(f"Column names must be unique, but {repeated} repeat.")
        self._readers: dict[str, Any] = {}
        self._names: list[str] = self.table.column_names

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "table": self.table.select(self._names), "_readers": {}}

    def _label(self) -> str:
        return "table"

    def _gather(self, indices: Indices, single: bool) -> Rows:
        for name in self._names:
            if name not in self._readers:
                self._readers[name] = _reader(self.table.field(name), self.table.column(name))
        return LazyColumns({name: self._readers[name](indices) for name in self._names}, indices)

    def sizes(self) -> Any:
        return longest([self.table.column(name) for name in self._names])

    @property
    def _resident(self) -> bool:
        return self._pure

    def _project(self, fields: Sequence[Key]) -> Dataset:
        if self._defines:
            return self
        names = dict.fromkeys(self._names)
        for field in fields:
            if key_of(names, field) not in names:
                raise unknown_field(field, names)
        if not all(isinstance(field, str) for field in fields):
            return self
        narrow = copy.copy(self)
        narrow._names = [name for name in names if name in fields]
        return narrow

    def _sample(self, indices: Indices) -> tuple[Any, Indices]:
        return self._gather(indices, False).batch(), indices


def as_table(table: Any) -> pa.Table:
    pandas = sys.modules.get("pandas")
    try:
        if pandas is not None and isinstance(table, pandas.DataFrame):
            # A filtered frame's row labels are not data, but a named index is.
            named = any(name is not None for name in table.index.names)
            table = pa.Table.from_pandas(table, preserve_index=named)
        elif not isinstance(table, pa.Table):
            table = pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise ArgumentError(
            f"Cannot read this {type(table).__name__} as a table: {error}"
        ) from error
    schema = pa.schema([field.with_type(_gatherable(field.type)) for field in table.schema])
    return (table if schema == table.schema else table.cast(schema)).unify_dictionaries()


def _gatherable(arrow_type: pa.DataType) -> pa.DataType:
    """Arrow has no `take` for the view types that polars exports."""
    if pa.types.is_string_view(arrow_type):
        return pa.large_string()
    if pa.types.is_binary_view(arrow_type):
        return pa.large_binary()
    if pa.types.is_dictionary(arrow_type):
        values = _gatherable(arrow_type.value_type)
        return pa.dictionary(arrow_type.index_type, values, arrow_type.ordered)
    if pa.types.is_large_list(arrow_type):
        return pa.large_list(arrow_type.value_field.with_type(_gatherable(arrow_type.value_type)))
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(_gatherable(field.type)) for field in arrow_type])
    return arrow_type


def _reader(field: pa.Field, data: pa.ChunkedArray) -> Callable[[Indices], Any]:
    """A function from rows to their `LazyTake` or their values."""
    if data.num_chunks == 1:
        array, kind = data.chunk(0), kind_of(field)
        if is_ragged(array.type):
            return functools.partial(
                LazyTake, array if kind == PLAIN else Column(array, None, kind)
            )
        if (view := numpy_view(array, field)) is not None:
            return functools.partial(LazyTake, view)
    arrays = [chunk for chunk in data.chunks if len(chunk)]
    pieces = Pieces([len(array) for array in arrays])
    empty = data.chunk(0).slice(0, 0) if data.num_chunks else pa.array([], data.type)
    chunks = ChunkedColumn(field, empty, pieces)
    for piece, array in enumerate(arrays):
        chunks.admit(piece, array)
    return lambda rows: chunks.take(Located(pieces, rows))
