"""Users' functions, as the views and the loader apply them to rows."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinset.errors import ArgumentError, DataError, Row, Verb, blame_row, shown
from twinset.randomness import seed_globals
from twinset.values.collate import collate
from twinset.values.column import duplicate, is_tensor
from twinset.values.pandas_arrays import from_pandas
from twinset.values.present import LazyFields, call_keeping_kinds, present, present_rows
from twinset.values.rows import Columns, Items, Rows
from twinset.values.tree import Path, Tree, leaves, map_leaves


class Transform(ABC):
    """A user's function. A bridge subclasses this to run a function of another language."""

    #: As in `Traits`.
    executor: Callable[..., Iterator[Any]] | None = None

    @abstractmethod
    def on_items(self, rows: Rows) -> Rows:
        """Call it on each item."""

    @abstractmethod
    def on_batch(self, rows: Rows) -> Rows:
        """Call it once, on the batch."""

    @abstractmethod
    def to_many(self, rows: Rows) -> Rows:
        """Call it on each item, for any number of items. Only `flattened` can use the result."""

    @abstractmethod
    def flattened(self, rows: Rows) -> Rows:
        """A row for each item that `to_many` made."""

    def on_fields(self, rows: Rows) -> Rows:
        """Like `on_batch`, for a function that only looks at some fields and must change none."""
        return self.on_batch(rows)

    @abstractmethod
    def keeps(self, rows: Rows) -> NDArray[np.bool_]:
        """Call it on each item, as a filter."""


class PythonTransform(Transform):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function

    def on_items(self, rows: Rows) -> Rows:
        def call(position: int) -> Any:
            # A getitem often returns views of its source, which the function may write to.
            item = map_leaves(duplicate, items[position])
            return call_keeping_kinds(self.function, item, rows.index[position : position + 1])

        items = rows.items()
        return Items(call_each(call, range(len(items)), rows.index.tolist()), rows.index)

    def to_many(self, rows: Rows) -> Rows:
        return PythonTransform(functools.partial(_all_items, self.function)).on_items(rows)

    def flattened(self, rows: Rows) -> Rows:
        groups = rows.items()
        index = rows.index.repeat([len(group) for group in groups])
        return Items([item for group in groups for item in group], index)

    def on_batch(self, rows: Rows) -> Rows:
        batch = rows.batch()
        seed_globals()
        return Columns.from_user(call_keeping_kinds(self.function, batch, rows.index), rows.index)

    def on_fields(self, rows: Rows) -> Rows:
        batch = rows.batch()
        if not isinstance(batch, Mapping):
            return self.on_batch(Columns(map_leaves(duplicate, batch), rows.index))
        seed_globals()
        fields = LazyFields(batch, rows.index)
        value = fields.with_kinds(from_pandas(self.function(fields), ()))
        if isinstance(value, list):
            value = collate(value, np.resize(rows.index, len(value)), ragged=_is_ragged(value))
        return Columns.from_user(value, rows.index)

    def keeps(self, rows: Rows) -> NDArray[np.bool_]:
        verdicts = call_each(self.function, presented_items(rows), rows.index.tolist())
        plain = set(map(type, verdicts)) <= {bool, np.bool_}
        for row, verdict in () if plain else zip(rows.index, verdicts, strict=True):
            if is_tensor(verdict) and verdict.numel() == 1:
                verdict = verdict.item()
            if not isinstance(verdict, bool | np.bool_):
                raise DataError(
                    "A filter must return True or False, but for row {row} it returned {verdict}.",
                    row=Row(row),
                    verdict=shown(verdict),
                )
        return np.array([bool(verdict) for verdict in verdicts], bool)


def _all_items(function: Callable[[Any], Any], item: Tree) -> tuple[Tree, ...]:
    given = {id(leaf) for _, leaf in leaves(item)}
    made = function(item)
    if isinstance(made, str | bytes | Mapping) or hasattr(made, "_fields") or not np.iterable(made):
        raise DataError(
            "The function of {verb} must return a list of items or yield them, but it returned "
            "{made}. For one item return [item], and for none [].",
            verb=Verb("flat_map"),
            made=shown(made),
        )
    if not isinstance(made, Iterator):
        return tuple(made)

    def kept(leaf: Tree, path: Path) -> Tree:
        """A generator may fill one buffer again and again. A field keeps its kind by its id."""
        if isinstance(leaf, list):
            return leaf.copy()
        return leaf if id(leaf) in given else duplicate(leaf)

    return tuple(map_leaves(kept, each) for each in made)


def _is_ragged(cells: list[object]) -> bool:
    return len({len(cell) for cell in cells if isinstance(cell, list | np.ndarray)}) > 1


def as_transform(function: Any) -> Transform:
    if isinstance(function, Transform):
        return function
    if not callable(function):
        raise ArgumentError(f"Expected a function, not {shown(function)}.")
    return PythonTransform(function)


def presented_items(rows: Rows) -> list[Any]:
    if isinstance(rows, Items) and rows.from_user:
        return rows.values
    if type(rows).items is Columns.items:
        return present_rows(rows.batch(), rows.index)
    return [present(item, row) for item, row in zip(rows.items(), rows.index[:, None], strict=True)]


def call_each(function: Callable[[Any], Any], values: Iterable[Any], rows: list[int]) -> list[Any]:
    """Run a user's function on each value. An exception gains the row that raised it."""
    seed_globals()
    results: list[Any] = []
    try:
        for value in values:
            results.append(function(value))
    except Exception as error:
        blame_row(error, rows[len(results)])
        raise
    return results
