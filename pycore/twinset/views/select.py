"""Choosing fields, and stacking columns into matrices."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from twinset.arguments import Indices, as_field, as_fields
from twinset.errors import ArgumentError, DataError, Field, Verb, shown
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.node import FieldKey
from twinset.graph.stage import Stage, Staged, StagedView
from twinset.values import exact
from twinset.values.column import Column, Kind, Leaf, as_leaf, describe, is_array, replace_missing
from twinset.values.labels import holds_labels
from twinset.values.numbers import as_numbers
from twinset.values.rows import Columns, Rows
from twinset.values.strides import Array
from twinset.values.tree import Tree, field_of, key_of, rebuild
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
            as_fields(choice)
            if isinstance(choice, Iterable) and not isinstance(choice, str)
            else as_field(choice)
            for choice in fields or named.values()
        ]
        if [] in self.choices:
            raise ArgumentError("Cannot stack an empty list of columns.")
        try:
            self.dtype = np.dtype(np.float32 if dtype is None else dtype)
        except (TypeError, ValueError):
            self.dtype = np.dtype(object)
        if self.dtype.kind not in "biuf":
            raise ArgumentError(
                f'`dtype` must be a numeric type such as "float64", not {shown(dtype)}.'
            )
        self.casts_lone_floats = dtype is not None and self.dtype.kind == "f"
        self._kinds: dict[object, Kind] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_kinds": {}}

    def arguments(self) -> Mapping[str, object]:
        return {"fields": self.choices, "dtype": self.dtype.name}

    def view(self, node: Indexed) -> Indexed:
        return self.view_for(node, None)

    def view_for(self, node: Indexed, rows: Indices | None) -> Indexed:
        groups = [choice if isinstance(choice, list) else [choice] for choice in self.choices]
        # A field that is left out still decides which rows are skipped.
        keys = [key for group in groups for key in group]
        narrow = node if node.traits.skips else walk.project(node, keys)
        traits = narrow.traits
        computes = max(map(len, groups)) > 1 or self.casts_lone_floats
        computes |= any(isinstance(each, Staged) for each in walk.nodes(narrow))
        kept = computes and traits.constant and traits.in_memory
        kept &= not (traits.keyed or traits.costly)
        return Stacked(narrow, self, rows) if kept else StagedView(narrow, self)

    def __call__(self, rows: Rows) -> Rows:
        batch = rows.batch()
        chosen = [
            self._stack(batch, key, rows.index)
            if isinstance(key, list)
            else self._lone(batch, key, rows.index)
            for key in self.choices
        ]
        return Columns(rebuild(self.layout, chosen), rows.index)

    def _lone(self, batch: Tree, key: FieldKey, index: Indices) -> Tree:
        """Integers stay as they are, since they may be class labels."""
        field = field_of(batch, key)
        if not self.casts_lone_floats or not is_array(field):
            return field
        column = as_numbers(field, (key,), index)
        if not isinstance(column.values, np.ndarray) or column.values.dtype.kind != "f":
            return field
        values = self._cast(column, key, index)
        return as_leaf(values, column.missing, replace(column.kind, untyped=False))

    def _stack(self, batch: Tree, keys: Sequence[FieldKey], index: Indices) -> Leaf:
        columns = [as_numbers(field_of(batch, key), (key,), index) for key in keys]
        codes = [column.kind.codes for column in columns]
        if any(codes) and (not all(codes) or self.dtype.kind not in "iu"):
            # R adds 1 to a whole matrix of codes or to none of it, so a mix would differ there.
            raise DataError(
                "{field} holds codes, which count from 0 in Python and from 1 in R. Use {encode} "
                "with `one_hot`, give it a field of its own in {select}, or stack only codes, "
                "with an integer `dtype`.",
                field=Field((keys[codes.index(True)],)),
                encode=Verb("encode"),
                select=Verb("select"),
            )
        blocks = [self._block(c, key, index) for c, key in zip(columns, keys, strict=True)]
        missing = None
        if any(column.missing is not None for column in columns):
            masks = [c.mask().reshape(b.shape) for c, b in zip(columns, blocks, strict=True)]
            missing = np.concatenate(masks, axis=1)
        parts = tuple(
            (key_of(batch, key) if isinstance(key, int) else key, c.kind, c.values.shape[1:])
            for key, c in zip(keys, columns, strict=True)
        )
        if (kind := self._kinds.get(parts)) is None:
            kind = self._kinds[parts] = _stacked_kind(parts)
        return as_leaf(np.concatenate(blocks, axis=1), missing, kind)

    def _block(self, column: Column, key: FieldKey, index: Indices) -> Array:
        values = column.values
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf" or values.ndim > 2:
            raise DataError(
                "Cannot stack {field}: it is {type}, not a column of numbers."
                + (" Use {encode} with `one_hot`." if holds_labels(column) else ""),
                field=Field((key,)),
                type=describe(column),
                encode=Verb("encode"),
            )
        values = self._cast(column, key, index)
        return values[:, None] if values.ndim == 1 else values

    def _cast(self, column: Column, key: FieldKey, index: Indices) -> Array:
        values = replace_missing(column.values, column.missing, column.values.dtype.type(0))
        return exact.cast(values, self.dtype, (key,), index)


def _stacked_kind(parts: Sequence[tuple[FieldKey, Kind, tuple[int, ...]]]) -> Kind:
    """Names the columns, from each field's key, kind and row shape."""
    names: list[str] = []
    for key, kind, shape in parts:
        own = kind.column_names() if shape else None
        if own is None and not isinstance(key, str):
            return Kind(codes=kind.codes)
        numbered = [f"{key}.{n + 1}" for n in range(shape[0])] if shape else [str(key)]
        names += own or numbered
    stacked = Kind(codes=parts[0][1].codes)
    # One-hot columns mean nothing without their names, so those must match wherever rows meet.
    binding = any(kind.axis_names() for _, kind, _ in parts)
    return stacked.with_axis_names([names]) if binding else stacked.with_headings(names)
