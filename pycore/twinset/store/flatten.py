"""Rows as flat Arrow columns, with their shape and the forms of their values."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import itertools
import json
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import DataError, Field, Row, shown
from twinset.store import forms
from twinset.store.forms import AS_STORED, Classes, Form
from twinset.store.from_forms import restore
from twinset.store.shape import LENGTH, OWN_FORMS, R_FORMS, VALID, Shape, column_name
from twinset.values.arrow import from_arrow, is_ragged, is_text, to_arrow
from twinset.values.collate import check_rows, collate, uncollate
from twinset.values.column import Column, Kind, Leaf, as_column, is_tensor
from twinset.values.int_lists import int_lists
from twinset.values.rows import Columns, Items, Rows, Zipped
from twinset.values.tree import Key, Path, StructWithGaps, Tree, leaves, named_branches

_R_SCALARS = (str, datetime.date, datetime.timedelta)
_DEEPEST = 32


@dataclasses.dataclass
class Flat:
    shape: Shape
    batch: pa.RecordBatch
    #: By column, the form of each row's value, or one for all rows.
    forms: dict[str, list[Form]]
    #: The columns in which some row's named values were put in another row's order.
    reordered: set[str]


def flatten(rows: Rows, classes: Classes | None = None) -> Flat:
    """The users' classes that the items hold are added to `classes`."""
    flattener = _Flattener(rows.index, {} if classes is None else classes)
    rows = rows.evaluated()
    flattener.forms[R_FORMS] = list((len(rows) and rows.foreign_forms()) or [""])
    shape = flattener.of_rows(rows, ())
    if not flattener.columns:
        raise DataError("Items without any value cannot be stored.")
    fields, arrays = zip(*flattener.columns.values(), strict=True)
    return Flat(
        shape,
        pa.record_batch(list(arrays), schema=pa.schema(fields)),
        flattener.forms,
        flattener.reordered,
    )


class _Flattener:
    def __init__(self, index: Indices, classes: Classes) -> None:
        self._index, self._classes = index, classes
        self.columns: dict[str, tuple[pa.Field, pa.Array]] = {}
        self.forms: dict[str, list[Form]] = {}
        self.reordered: set[str] = set()

    def of_rows(self, rows: Rows, path: Path) -> Shape:
        if isinstance(rows, Zipped):
            parts = [self.of_rows(part, (*path, key)) for key, part in rows.parts.items()]
            return {"keys": list(rows.parts), "parts": parts}
        if isinstance(rows, Items) or (len(rows) and rows.has_own_items):
            return self._of_items(rows.items(), path)
        try:
            batch = rows.batch()
        except DataError:
            if isinstance(rows, Columns):
                raise
            return self._of_items(rows.items(), path)
        # A raw vector in an R item is bytes, whether or not the other rows are as long.
        kinds = [leaf.kind for _, leaf in leaves(batch) if isinstance(leaf, Column)]
        raw = any(kind.attributes().get("as") == "raw" for kind in kinds)
        renamed = len(set(self.forms[R_FORMS])) > 1 and any(kind.axis_names() for kind in kinds)
        if (raw or renamed) and not isinstance(rows, Columns):
            return self._of_items(rows.items(), path)
        return self._of_batch(batch, path)

    def _of_batch(self, node: Tree, path: Path) -> Shape:
        if (children := named_branches(node)) is not None:
            if not children and any(self.forms[R_FORMS]):
                return self._of_cells([[]] * len(self._index), path)
            parts = [self._of_batch(child, (*path, key)) for key, child in children.items()]
            branch = self._branch(node, list(children), path) | {"parts": parts}
            if isinstance(node, StructWithGaps):
                branch["valid"] = self._flag((*path, VALID), pa.array(~node.missing))
            return branch
        check_rows(node, len(self._index), path)
        if not len(self._index) or _fits_arrow(node):
            field, array = to_arrow(node, column_name(path), path)
            if not pa.types.is_null(array.type):
                self.forms[field.name] = ["str" if is_text(array.type) else AS_STORED]
            return self._add(path, field, array)
        if isinstance(node, list) and path:
            return self._of_items(node, path)
        return self._of_cells(node if isinstance(node, list) else uncollate(node, len(node)), path)

    def _of_items(self, values: list[Tree], path: Path) -> Shape:
        if (lists := int_lists(values)) is not None:
            self.forms[column_name(path)] = [("list", "int" if cell else None) for cell in values]
            lists = _with_fixed_sizes(lists)
            return self._add(path, pa.field(column_name(path), lists.type), lists)
        first = next((row for row, value in enumerate(values) if value is not None), 0)
        model = forms.fields_of(values[first]) if len(path) < _DEEPEST else None
        if model is None:
            return self._of_cells(values, path)
        if any(self.forms[R_FORMS]) and not any(map(forms.fields_of, values)):
            return self._of_cells([[]] * len(values), path)
        branch = self._branch(values[first], list(model), path)
        each = [None if value is None else forms.fields_of(value) for value in values]
        if "keys" not in branch:
            alike = (type(value) is type(values[first]) for value in values)
            triples = zip(values, each, alike, strict=True)
            each = [dict(enumerate(value)) if same else own for value, own, same in triples]
            lengths = [len(fields or ()) for fields in each]
            if len({len(fields) for fields in each if fields is not None}) > 1:
                branch["length"] = self._flag((*path, LENGTH), pa.array(lengths, pa.int32()))
                model = dict.fromkeys(range(max(lengths)))
                each = [None if fields is None else model | dict(fields) for fields in each]
        for row, (value, fields) in enumerate(zip(values, each, strict=True)):
            if (value is not None or not path) and (
                fields is None or fields.keys() != model.keys()
            ):
                raise DataError(
                    "Items must all have the same fields, but {field} has {a} in row {first} "
                    "and {b} in row {second}.",
                    field=Field(path),
                    a=shown(list(model)),
                    first=Row(self._index[first]),
                    b=f"type {type(value).__name__}" if fields is None else shown(list(fields)),
                    second=Row(self._index[row]),
                )
        if path and (None in each or not model):
            present = pa.array([None if fields is None else True for fields in each], pa.bool_())
            branch["present"] = self._flag(path, present)
        columns = ([None if fields is None else fields[key] for fields in each] for key in model)
        parts = [self._of_items(c, (*path, key)) for key, c in zip(model, columns, strict=True)]
        return branch | {"parts": parts}

    def _flag(self, path: Path, array: pa.Array) -> str:
        return self._add(path, pa.field(column_name(path), array.type), array)

    def _branch(self, node: Tree, keys: list[Key], path: Path) -> dict[str, object]:
        if not all(type(key) in (str, int) for key in keys):
            raise DataError("{field} has keys that are not text or integers.", field=Field(path))
        about = forms.container_of(node, self._classes)
        positional = isinstance(node, tuple | list) and "record" not in about
        return about if positional else about | {"keys": keys}

    def _of_cells(self, cells: list[Tree], path: Path) -> Shape:
        if any(self.forms[R_FORMS]) and any(isinstance(cell, list) for cell in cells):
            # In R, one text or date is a vector too.
            cells = [[cell] if isinstance(cell, _R_SCALARS) else cell for cell in cells]
        data, found = [], []
        for row, cell in enumerate(cells):
            try:
                value, form = forms.reduce(cell, self._classes)
            except forms.UnstorableError as error:
                raise self._refusal((*path, *error.args[:-1]), error.args[-1], row) from None
            data.append(value)
            found.append(form)
        self.forms[column_name(path)] = found
        try:
            if any(isinstance(form, tuple) and form[0] in ("list", "objects") for form in found):
                return self._add(path, *self._lists(data, found, path))
            return self._add(path, *to_arrow(self._stacked(data, path), column_name(path), path))
        except (pa.ArrowException, OverflowError, UnicodeError, TypeError) as error:
            raise DataError(
                "{field} has no Arrow form: {cause}", field=Field(path), cause=error
            ) from error

    def _stacked(self, data: list[Tree], path: Path) -> Leaf:
        if any(isinstance(value, dict) for value in data):
            raise DataError("{field} has fields in only some rows.", field=Field(path))
        arrays = [
            as_column(value).values for value in data if isinstance(value, np.ndarray | Column)
        ]
        if len({np.ndim(values) for values in arrays} - {0}) > 1:
            raise DataError("{field} has arrays with unequally many axes.", field=Field(path))
        if all(value is None or isinstance(value, list | bytes | str) for value in data):
            return pa.array(data)
        try:
            leaf: Leaf = collate(data, self._index, path)
        except DataError:
            leaf = collate(data, self._index, path, ragged=True)
        if is_reordering(each.kind for each in data if isinstance(each, Column)):
            self.reordered.add(column_name(path))
        return leaf

    def _lists(self, data: list[Tree], found: list[Form], path: Path) -> tuple[pa.Field, pa.Array]:
        if all(isinstance(value, list | None) for value in data):
            array = _with_fixed_sizes(pa.array(data))
            field = pa.field(column_name(path), array.type)
        else:
            field, array = to_arrow(self._stacked(data, path), column_name(path), path)
        # Arrow converts some unlike values without a word, such as a time among dates.
        if len(rows := dict(zip(found, range(len(found)), strict=True))) > 1:
            for form, row in rows.items():
                [cell] = uncollate(from_arrow(array[row : row + 1]), 1)
                with contextlib.suppress(AttributeError, TypeError, ValueError):
                    if forms.reduce(restore(cell, form, self._classes), {})[1] == form:
                        continue
                raise self._refusal(path, "value unlike those of the other rows", row)
        return field, array

    def _refusal(self, path: Path, what: str, row: int) -> DataError:
        return DataError(
            "{field} holds a {type} in row {row}, which cannot be stored.",
            field=Field(path[:8]),
            type=what,
            row=Row(self._index[row]),
        )

    def _add(self, path: Path, field: pa.Field, array: pa.Array) -> str:
        if (name := column_name(path)) in self.columns or name in (OWN_FORMS, R_FORMS):
            raise DataError("Fields are stored by name, and `{name}` is taken.", name=name)
        if pa.types.is_boolean(array.type) and 0 < len(array) == array.null_count:
            # R's bare NA is logical, whatever type the other rows have.
            field, array = pa.field(name, pa.null()), pa.nulls(len(array))
        self.columns[name] = field, array
        return name


def _fits_arrow(leaf: Leaf) -> bool:
    """Whether a batch's leaf gives the same items after it has been an Arrow column."""
    if isinstance(leaf, list):
        return False
    if is_tensor(leaf):
        return forms.is_batched_as_stored(forms.reduce(leaf[:1], {})[1], pa.int8())
    values = as_column(leaf).values
    return not isinstance(values, np.ndarray) or forms.is_native(values)


def _with_fixed_sizes(array: pa.Array) -> pa.Array:
    """Lists that are all equally long become one block, as in a batch. Those of text stay lists."""
    if not is_ragged(array.type) or array.null_count or pa.types.is_string(array.type.value_type):
        return array
    inner = _with_fixed_sizes(array.flatten())
    sizes = array.value_lengths().unique().to_pylist()
    if len(sizes) == 1 and sizes[0] and not is_ragged(inner.type):
        return pa.FixedSizeListArray.from_arrays(inner, sizes[0])
    return array


def with_own_forms(flat: Flat, known: dict[str, Form]) -> pa.RecordBatch:
    """Merges the rows' forms into `known`. Those that conflict with it go in a column."""
    own: dict[int, dict[str, Form]] = {}
    for name, found in flat.forms.items():
        apart = set()
        for form in dict.fromkeys(found):
            try:
                known[name] = forms.merge(forms.from_json(known.get(name)), form)
            except forms.ConflictError:
                known.setdefault(name, None)
                apart.add(form)
        for row, form in zip(range(len(flat.batch) if apart else 0), itertools.cycle(found)):
            if form in apart:
                own.setdefault(row, {})[name] = form
    if not own:
        return flat.batch
    texts = [json.dumps(own[row]) if row in own else None for row in range(len(flat.batch))]
    return flat.batch.append_column(OWN_FORMS, pa.array(texts, pa.string()))


def is_reordering(kinds: Iterable[Kind]) -> bool:
    """Whether values of these kinds have the same names in different orders."""
    orders = {tuple(kind.axis_names()[-1] or ()) for kind in set(kinds) if kind.axis_names()}
    return len(orders) > 1 and len(set(map(frozenset, orders))) == 1
