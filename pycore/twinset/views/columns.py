"""Fields that are added or replaced: from arrays, or by functions of the batch."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError, Field, Verb
from twinset.graph.indexed import Indexed, Route, RowWise
from twinset.graph.node import FieldKey, Node
from twinset.graph.stage import Stage, Unchanged
from twinset.graph.stream import Stream
from twinset.graph.transform import Transform, as_transform
from twinset.sources.arrays import Arrays, as_array
from twinset.values.collate import check_rows
from twinset.values.column import duplicate
from twinset.values.digest import portable_checksum
from twinset.values.pandas_arrays import from_pandas
from twinset.values.rows import Columns, Rows, owned
from twinset.values.tree import Tree, leaves, map_leaves

_SAMPLED_ROWS = 32


def _named(batch: Tree) -> dict[str, Tree]:
    named = batch._asdict() if hasattr(batch, "_asdict") else batch
    if not isinstance(named, Mapping):
        raise DataError(
            "{verb} needs fields with names. Name them with {select}.",
            verb=Verb("with_columns"),
            select=Verb("select"),
        )
    return dict(named)


def is_function(value: object) -> bool:
    return callable(value) or isinstance(value, Transform)


class ComputedColumns(Stage):
    label = "with_columns"
    pure = False

    def __init__(self, functions: Mapping[str, object]) -> None:
        self.transforms = {name: as_transform(each) for name, each in functions.items()}

    def arguments(self) -> Mapping[str, object]:
        return {"names": list(self.transforms)}

    def narrowed(self, fields: Sequence[FieldKey]) -> Stage | None:
        unused = all(isinstance(key, str) and key not in self.transforms for key in fields)
        return Unchanged(self) if unused else None

    def __call__(self, rows: Rows) -> Rows:
        batch = _named(rows.batch())
        for name, transform in self.transforms.items():
            value = transform.on_fields(rows).batch()
            for path, leaf in leaves(value, (name,)):
                check_rows(leaf, len(rows), path)
            batch = batch | {name: value}
            rows = Columns(batch, rows.index)
        return rows


def as_given(name: str, value: Tree) -> Arrays:
    """A copy of a user's column, so that it cannot change under the dataset."""
    value = from_pandas(value, (name,))
    if isinstance(value, str | bytes | int | float | np.generic | None):
        raise ArgumentError(
            "{field} must be an array with a value for each row, or a function of the batch.",
            field=Field((name,)),
        )
    if isinstance(value, pa.Array) or hasattr(value, "__arrow_c_stream__"):
        return Arrays({name: owned(value, (name,))})
    return Arrays({name: map_leaves(duplicate, as_array(value, (name,)))})


class GivenColumns(RowWise):
    label = "with_columns"
    transparent = False
    numbered = True

    def __init__(self, node: Indexed | Stream, columns: Mapping[str, Arrays]) -> None:
        if not isinstance(node, Indexed):
            raise ArgumentError(
                "An iterable has no row numbers, so {field} must be a function of the batch.",
                field=Field((next(iter(columns)),)),
            )
        self.columns = columns
        self.attach([node])

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        for name, column in self.columns.items():
            if len(column) != len(self):
                raise ArgumentError(
                    "{field} has {m} rows, but the dataset has {n}.",
                    field=Field((name,)),
                    m=len(column),
                    n=len(self),
                )
        # The values belong to the rows as they are now, so a mix must not draw others each epoch.
        self.traits = replace(self.traits, keyed=False, batched=True, executor=None)
        self.specimen()

    def combine(self, parts: Sequence[Rows], routes: Sequence[Route], rows: Indices) -> Rows:
        [below] = parts
        given = {name: column.fetch(rows).batch()[name] for name, column in self.columns.items()}
        return Columns(_named(below.batch()) | given, below.index)

    def narrowed(self, fields: Sequence[FieldKey]) -> Self | None:
        return self if self.needed(fields) and all(isinstance(x, str) for x in fields) else None

    def needed(self, fields: Sequence[FieldKey]) -> Sequence[FieldKey]:
        return [key for key in fields if key not in self.columns]

    def arguments(self) -> Mapping[str, object]:
        return {"names": list(self.columns), "values": self._checksum}

    @functools.cached_property
    def _checksum(self) -> int:
        rows = np.arange(0, len(self), len(self) // _SAMPLED_ROWS or 1)
        return portable_checksum([column.sample(rows) for column in self.columns.values()])
