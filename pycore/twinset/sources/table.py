"""Tables in memory."""

from __future__ import annotations

import copy
import sys
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.dataset import BuiltIn, Dataset
from twinset.errors import ArgumentError
from twinset.sources.chunks import Chunks
from twinset.values import column
from twinset.values.arrow import from_arrow, is_number, kind_of
from twinset.values.rows import Columns, Rows
from twinset.values.tree import key_of, map_leaves, unknown_field
from twinset.verbs import Key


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

    def _gather(self, indices: Indices, single: bool) -> Rows:
        return Columns({name: self._take(name, indices) for name in self._names}, indices)

    def _take(self, name: str, indices: Indices) -> Any:
        reader = self._readers.get(name)
        if reader is None:
            reader = self._readers[name] = self._reader(name)
        if not isinstance(reader, Chunks):
            return column.take(reader, indices)
        leaf = from_arrow(reader.take(indices), kind_of(self.table.field(name)))
        return map_leaves(_writable, leaf)

    def _reader(self, name: str) -> Any:
        """A numpy view of the column where there is one, since numpy gathers faster than Arrow."""
        data = self.table.column(name)
        if data.num_chunks == 1 and _has_numpy_view(data.chunk(0)):
            return from_arrow(data.chunk(0), kind_of(self.table.field(name)))
        return Chunks(data)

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


def _has_numpy_view(array: pa.Array) -> bool:
    if array.null_count:
        return False
    if pa.types.is_fixed_size_list(array.type):
        return _has_numpy_view(array.values)
    if pa.types.is_dictionary(array.type):
        return not array.dictionary.null_count
    return is_number(array.type) and not pa.types.is_boolean(array.type)


def _writable(leaf: Any, path: Any) -> Any:
    values = column.as_column(leaf).values
    frozen = isinstance(values, np.ndarray) and not values.flags.writeable
    return column.duplicate(leaf) if frozen else leaf
