"""Stored rows whose items are not simply the rows of their columns."""

from __future__ import annotations

import contextlib
import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import DataError
from twinset.store import forms
from twinset.store.forms import Classes, Form
from twinset.store.from_forms import restore
from twinset.store.shape import OWN_FORMS, R_FORMS, Shape, column_names, has_entry, nest, nest_items
from twinset.values.arrow import is_ragged
from twinset.values.collate import collate, uncollate
from twinset.values.lazy import LazyColumns, gathered
from twinset.values.rows import Columns, Rows
from twinset.values.tree import Tree, map_leaves


@dataclass
class Restorer:
    """What makes items of a stored dataset's columns."""

    shape: Shape
    forms: dict[str, Form]
    schema: pa.Schema
    classes: Classes

    @functools.cached_property
    def names(self) -> list[str]:
        """The columns to read."""
        own = [OWN_FORMS] if OWN_FORMS in self.schema.names else []
        return column_names(self.shape, with_flags=True) + own

    @functools.cached_property
    def is_uneven(self) -> bool:
        """Whether tuples differ in length, so that a batch's fields depend on its rows."""
        return has_entry(self.shape, "length")

    @functools.cached_property
    def collated(self) -> list[str]:
        """The columns whose batch is collated from restored values."""
        return [
            name
            for name in column_names(self.shape)
            if not forms.is_batched_as_stored(self.forms.get(name), self.schema.field(name).type)
        ]


class RestoredRows(LazyColumns):
    """A batch costs what it does for any columns, and items are restored only when asked for."""

    has_own_items = True

    def __init__(self, restorer: Restorer, columns: Mapping[str, object], index: Indices) -> None:
        self._restorer, self._columns, self.index = restorer, columns, index
        self._tree = None

    @functools.cached_property
    def pending(self) -> Tree:
        if self._restorer.is_uneven and len(self):
            return collate(self.items(), self.index, ragged=True)
        collated = {name: self._collated(name) for name in self._restorer.collated}
        return nest(self._restorer.shape, {**self._columns, **collated}, self._restorer.classes)

    def items(self) -> list[Tree]:
        restorer = self._restorer
        cells = {name: self._cells(name) for name in restorer.names if name != OWN_FORMS}
        return nest_items(restorer.shape, cells, len(self), restorer.classes)

    def foreign_forms(self) -> list[str] | None:
        usual = self._restorer.forms.get(R_FORMS, "")
        found = [str(own.get(R_FORMS, usual)) for own in self._own_forms]
        return found if any(found) else None

    def take(self, positions: Indices) -> Rows:
        taken = Columns(map_leaves(gathered, self._columns), self.index).take(positions)
        return RestoredRows(self._restorer, taken.batch(), taken.index)

    def __reduce__(self) -> tuple[object, ...]:
        return RestoredRows, (self._restorer, map_leaves(gathered, self._columns), self.index)

    def _collated(self, name: str) -> Tree:
        cells = self._cells(name)
        if cells and all(isinstance(cell, np.void) for cell in cells):
            return np.array(cells)
        if not is_ragged(self._restorer.schema.field(name).type) or self._are_empty(name):
            with contextlib.suppress(DataError):
                return collate(cells, self.index)
        return cells

    def _are_empty(self, name: str) -> bool:
        return bool(self._restorer.schema.field(name).type.value_type == pa.null())

    @functools.cached_property
    def _own_forms(self) -> list[dict[str, object]]:
        if OWN_FORMS not in self._columns:
            return [{}] * len(self)
        return [json.loads(text or "{}") for text in gathered(self._columns[OWN_FORMS]).to_pylist()]

    def _cells(self, name: str) -> list[Tree]:
        cells = uncollate(gathered(self._columns[name]), len(self))
        if name not in self._restorer.forms:
            return cells
        usual, classes = self._restorer.forms[name], self._restorer.classes
        return [
            restore(cell, forms.from_json(own[name]) if name in own else usual, classes)
            for cell, own in zip(cells, self._own_forms, strict=True)
        ]
