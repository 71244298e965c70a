"""Tables in memory."""

from __future__ import annotations

import functools
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import ArgumentError, listed
from twinset.graph.indexed import Source
from twinset.graph.node import FieldKey, Traits
from twinset.graph.partition import Located, Partition
from twinset.graph.transform import presented_items
from twinset.sources.cells import Presenter, presenter
from twinset.sources.chunks import ChunkedColumn, numpy_view
from twinset.values.arrow import is_number, is_ragged, is_text, kind_of
from twinset.values.column import PLAIN, Column
from twinset.values.layouts import usual_layout
from twinset.values.lazy import LazyColumns, LazyTake
from twinset.values.rows import Rows
from twinset.values.sizes import longest
from twinset.values.tree import Tree, chosen_names


class Table(Source):
    label = "table"
    traits = Traits(constant=True, in_memory=True)

    def __init__(self, table: Any) -> None:
        self.table = as_table(_unshared(table))
        repeated = [name for name, n in Counter(self.table.column_names).items() if n > 1]
        if repeated:
            raise ArgumentError(
                f"Column names must be unique, but these repeat: {listed(repeated)}."
            )
        self._readers: dict[str, Callable[[Indices], Any]] = {}
        self._names: list[str] = self.table.column_names

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"table": self.table.select(self._names), "_readers": {}}

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        return LazyColumns({name: self._take(name, rows) for name in self._names}, rows)

    def _take(self, name: str, rows: Indices) -> object:
        if name not in self._readers:
            self._readers[name] = _reader(self.table.field(name), self.table.column(name))
        return self._readers[name](rows)

    def item(self, row: int) -> Tree:
        return self._cells(row) if self.gives_its_columns() else super().item(row)

    def gives_its_columns(self) -> bool:
        """Whether `fetch` does no more than take rows of `table`."""
        return type(self).fetch is Table.fetch

    def _cells(self, row: int) -> Tree:
        return {
            name: self._by_batch(name, row) if show is None else show(data[row])
            for name, data, show in self._presenters
        }

    def _by_batch(self, name: str, row: int) -> object:
        rows = np.array([row], np.int64)
        return presented_items(LazyColumns({name: self._take(name, rows)}, rows))[0][name]

    @functools.cached_property
    def _presenters(self) -> list[tuple[str, pa.ChunkedArray, Presenter | None]]:
        columns = [(self.table.field(name), self.table.column(name)) for name in self._names]
        return [(field.name, data, presenter(field, data.chunk(0))) for field, data in columns]

    def sizes(self) -> Indices:
        return longest([self.table.column(name) for name in self._names])

    def project(self, fields: Sequence[FieldKey]) -> Source:
        if (names := chosen_names(self._names, fields)) is None:
            return self
        narrow = object.__new__(type(self))
        vars(narrow).update(vars(self), _names=names)
        vars(narrow).pop("_presenters", None)
        return narrow


def _unshared(value: Any) -> Any:
    """Arrow shares the memory of numpy and pandas, in which a user could still change the rows."""
    if isinstance(value, dict):
        return {name: _unshared(column) for name, column in value.items()}
    pandas = sys.modules.get("pandas")
    in_pandas = pandas is not None and isinstance(value, pandas.DataFrame | pandas.Series)
    in_numpy = isinstance(value, np.ndarray) and not isinstance(value, np.memmap)
    return value.copy() if in_pandas or in_numpy else value


def as_table(table: Any) -> pa.Table:
    pandas = sys.modules.get("pandas")
    try:
        if pandas is not None and isinstance(table, pandas.DataFrame):
            # A filtered frame's row labels are not data, but a named index is.
            named = any(name is not None for name in table.index.names)
            table = pa.Table.from_pandas(table, preserve_index=named)
        elif not isinstance(table, pa.Table):
            table = pa.table(table)
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as error:
        raise ArgumentError(
            f"Cannot read this {type(table).__name__} as a table: {error}"
        ) from error
    if all(is_number(kind) or is_text(kind) for kind in table.schema.types):
        return table
    columns = [
        pa.chunked_array(
            [usual_layout(chunk) for chunk in column.chunks or [pa.nulls(0, column.type)]]
        )
        for column in table.columns
    ]
    fields = [field.with_type(c.type) for field, c in zip(table.schema, columns, strict=True)]
    return pa.table(columns, schema=pa.schema(fields, table.schema.metadata)).unify_dictionaries()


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
    partition = Partition([len(array) for array in arrays])
    empty = data.chunk(0).slice(0, 0) if data.num_chunks else pa.array([], data.type)
    chunks = ChunkedColumn(field, empty, partition)
    for number, array in enumerate(arrays):
        chunks.admit(number, array)
    return lambda rows: chunks.take(Located(partition, rows))
