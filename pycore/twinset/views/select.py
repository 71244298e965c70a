"""Choosing fields, and stacking columns into matrices."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError, Field, Verb
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.node import FieldKey
from twinset.graph.stage import Stage
from twinset.values import exact
from twinset.values.column import Column, Kind, Leaf, as_column, as_leaf, describe, replace_missing
from twinset.values.rows import Columns, Rows
from twinset.values.strides import Array
from twinset.values.tree import Tree, field_of, rebuild
from twinset.views.stacked import Stacked

#: One field, or several columns to stack.
Choice = FieldKey | Iterable[FieldKey]


class Select(Stage):
    label = "select"

    def __init__(
        self, fields: tuple[Choice, ...], named: Mapping[str, Choice], dtype: DTypeLike | None
    ) -> None:
        if bool(fields) == bool(named):
            raise ArgumentError("Select at least one field, and name either all of them or none.")
        self.layout = fields or dict(named)
        self.choices = [
            choice if isinstance(choice, str | int) else list(choice)
            for choice in fields or named.values()
        ]
        if [] in self.choices:
            raise ArgumentError("Cannot stack an empty list of columns.")
        try:
            self.dtype = np.dtype(np.float32 if dtype is None else dtype)
        except TypeError:
            self.dtype = np.dtype(object)
        if self.dtype.kind not in "biuf":
            raise ArgumentError(f'`dtype` must be a numeric type such as "float64", not {dtype!r}.')

    def arguments(self) -> Mapping[str, object]:
        return {"fields": self.choices, "dtype": self.dtype.name}

    def view(self, node: Indexed) -> Indexed:
        groups = [choice if isinstance(choice, list) else [choice] for choice in self.choices]
        narrow, traits = walk.project(node, [key for group in groups for key in group]), node.traits
        kept = traits.constant and traits.in_memory and not traits.keyed
        return Stacked(narrow, self) if kept and max(map(len, groups)) > 1 else super().view(narrow)

    def __call__(self, rows: Rows) -> Rows:
        batch = rows.batch()
        chosen = [
            self._stack(batch, key, rows.index) if isinstance(key, list) else field_of(batch, key)
            for key in self.choices
        ]
        return Columns(rebuild(self.layout, chosen), rows.index)

    def _stack(self, batch: Tree, keys: Sequence[FieldKey], index: Indices) -> Leaf:
        columns = [as_column(field_of(batch, key)) for key in keys]
        codes = [column.kind.codes for column in columns]
        if any(codes) and (not all(codes) or self.dtype.kind not in "iu"):
            # R adds 1 to a whole matrix of codes or to none of it, so a mix would differ there.
            raise DataError(
                "{field} holds codes, which count from 0 in Python and from 1 in R. Give it a "
                "field of its own in {select}, or stack only codes, with an integer `dtype`.",
                field=Field((keys[codes.index(True)],)),
                select=Verb("select"),
            )
        blocks = [self._block(c, key, index) for c, key in zip(columns, keys, strict=True)]
        missing = None
        if any(column.missing is not None for column in columns):
            masks = [c.mask().reshape(b.shape) for c, b in zip(columns, blocks, strict=True)]
            missing = np.concatenate(masks, axis=1)
        return as_leaf(np.concatenate(blocks, axis=1), missing, Kind(codes=any(codes)))

    def _block(self, column: Column, key: FieldKey, index: Indices) -> Array:
        values = column.values
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf" or values.ndim > 2:
            raise DataError(
                "Cannot stack {field}: it is {type}, not a column of numbers.",
                field=Field((key,)),
                type=describe(column),
            )
        values = replace_missing(values, column.missing, values.dtype.type(0))
        values = exact.cast(values, self.dtype, (key,), index)
        return values[:, None] if values.ndim == 1 else values
