"""A field that is added or replaced: from an array, or by a function of the batch."""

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
from twinset.graph.transform import as_transform
from twinset.sources.arrays import Arrays, as_array
from twinset.values.collate import check_rows
from twinset.values.column import duplicate
from twinset.values.digest import portable_checksum
from twinset.values.rows import Columns, Rows, owned
from twinset.values.tree import Tree, leaves, map_leaves

_SAMPLED_ROWS = 32


def _with_field(batch: Tree, name: str, value: Tree) -> Tree:
    named = batch._asdict() if hasattr(batch, "_asdict") else batch
    if not isinstance(named, Mapping):
        raise DataError(
            "{verb} needs fields with names. Name them with {select}.",
            verb=Verb("with_columns"),
            select=Verb("select"),
        )
    return {**named, name: value}


class ComputedColumn(Stage):
    label = "with_columns"
    pure = False

    def __init__(self, name: str, function: object) -> None:
        self.name, self.transform = name, as_transform(function)

    def arguments(self) -> Mapping[str, object]:
        return {"name": self.name}

    def narrowed(self, fields: Sequence[FieldKey]) -> Stage | None:
        unused = self.name not in fields and all(isinstance(key, str) for key in fields)
        return Unchanged(self) if unused else None

    def __call__(self, rows: Rows) -> Rows:
        batch = rows.batch()
        value = self.transform.on_fields(rows).batch()
        for path, leaf in leaves(value, (self.name,)):
            check_rows(leaf, len(rows), path)
        return Columns(_with_field(batch, self.name, value), rows.index)


def as_given(name: str, value: object) -> Arrays:
    """A copy of a user's column, so that it cannot change under the dataset."""
    if isinstance(value, str | bytes | int | float | np.generic | None):
        raise ArgumentError(
            "{field} must be an array with a value for each row, or a function of the batch.",
            field=Field((name,)),
        )
    if isinstance(value, pa.Array) or hasattr(value, "__arrow_c_stream__"):
        return Arrays({name: owned(value, (name,))})
    return Arrays({name: map_leaves(duplicate, as_array(value, (name,)))})


class GivenColumn(RowWise):
    label = "with_columns"
    transparent = False
    numbered = True

    def __init__(self, node: Indexed | Stream, name: str, column: Arrays) -> None:
        if not isinstance(node, Indexed):
            raise ArgumentError(
                "An iterable has no row numbers, so {field} must be a function of the batch.",
                field=Field((name,)),
            )
        self.name, self.column = name, column
        self.attach([node])

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        if len(self.column) != len(self):
            raise ArgumentError(
                "{field} has {m} rows, but the dataset has {n}.",
                field=Field((self.name,)),
                m=len(self.column),
                n=len(self),
            )
        # The values belong to the rows as they are now, so a mix must not draw others each epoch.
        self.traits = replace(self.traits, keyed=False, batched=True, executor=None)
        self.specimen()

    def combine(self, parts: Sequence[Rows], routes: Sequence[Route], rows: Indices) -> Rows:
        [below], value = parts, self.column.fetch(rows).batch()[self.name]
        return Columns(_with_field(below.batch(), self.name, value), below.index)

    def narrowed(self, fields: Sequence[FieldKey]) -> Self | None:
        return self if self.needed(fields) and all(isinstance(x, str) for x in fields) else None

    def needed(self, fields: Sequence[FieldKey]) -> Sequence[FieldKey]:
        return [key for key in fields if key != self.name]

    def arguments(self) -> Mapping[str, object]:
        return {"name": self.name, "values": self._checksum}

    @functools.cached_property
    def _checksum(self) -> int:
        rows = np.arange(0, len(self), len(self) // _SAMPLED_ROWS or 1)
        return portable_checksum(self.column.sample(rows))
