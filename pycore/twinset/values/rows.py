"""Fetched rows, kept in the form they came in until another form is needed."""

from __future__ import annotations

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError, Field, Row
from twinset.values import column
from twinset.values.arrow import from_arrow
from twinset.values.collate import check_rows, collate, uncollate
from twinset.values.join import join_batches
from twinset.values.layouts import usual_layout
from twinset.values.tree import Path, Tree, leaves, map_leaves, map_rows, rebuild


class Rows(ABC):
    """Some rows of a dataset. `index` numbers them as their source does, for messages."""

    index: Indices
    #: For rows that come as a batch: whether their items hold more than it shows, as when a
    #: stored array was a list.
    has_own_items = False

    def __len__(self) -> int:
        return len(self.index)

    @abstractmethod
    def items(self) -> list[Tree]:
        """One tree for each row."""

    @abstractmethod
    def batch(self) -> Tree:
        """One tree of columns, which the caller owns."""

    @abstractmethod
    def take(self, positions: Indices) -> Rows:
        """The rows at `positions`."""

    def between(self, low: int, high: int) -> Rows:
        return self.take(np.arange(low, high))

    def ragged_batch(self) -> Tree:
        """Like `batch`, but a field of unequal lengths is a list of arrays and not an error."""
        return self.batch()

    def foreign_forms(self) -> list[str] | None:
        """For items that R made: what it needs, besides their values, to restore each."""
        return None

    def evaluated(self) -> Rows:
        """The same rows, with any deferred work done, so that it is done only once."""
        return self

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Rows:
        """Rows of this class, one part after another."""
        if all(map(_is_columnar, parts)):
            return Columns.join(list(map(_as_columns, parts)))
        return Items([item for part in parts for item in part.items()], joined_index(parts))

    @classmethod
    def zip(cls, parts: Mapping[str, Self], index: Indices) -> Rows:
        """Rows of this class, side by side."""
        return Zipped(parts, index)


class Items(Rows):
    """Separate items. With `from_user`, they are just what a user's code returned."""

    def __init__(self, values: list[Tree], index: Indices, from_user: bool = False) -> None:
        self.values = values
        self.index = index
        self.from_user = from_user

    def items(self) -> list[Tree]:
        return self.values

    def batch(self) -> Tree:
        return collate(self.values, self.index)

    def ragged_batch(self) -> Tree:
        return collate(self.values, self.index, ragged=True)

    def take(self, positions: Indices) -> Rows:
        values = [self.values[at] for at in positions.tolist()]
        return Items(values, self.index[positions], self.from_user)

    def between(self, low: int, high: int) -> Rows:
        return Items(self.values[low:high], self.index[low:high], self.from_user)


class AsReturned(Rows):
    """What a `__getitems__` gave in place of a list of items. A `collate_fn` gets it as it is."""

    def __init__(self, value: Any, index: Indices) -> None:
        self.value, self.index = value, index

    def items(self) -> list[Tree]:
        if isinstance(self.value, tuple) and len(self.value) == len(self):
            return list(self.value)
        raise ArgumentError(
            "`__getitems__` must return a list with one item for each index, unless a `collate_fn` "
            "gets its result directly. For a finished batch, define `getbatch`."
        )

    def batch(self) -> Tree:
        return collate(self.items(), self.index)

    def take(self, positions: Indices) -> Rows:
        return Items(self.items(), self.index, from_user=True).take(positions)


class Columns(Rows):
    """A batch whose arrays nothing else refers to."""

    def __init__(self, tree: Tree, index: Indices) -> None:
        self.tree = tree
        self.index = index

    @classmethod
    def owning(cls, batch: Tree, index: Indices) -> Columns:
        """Copy what a user's code returned: it may be a view of the source or a reused buffer."""
        if isinstance(batch, list) and batch and holds_fields(batch, len(index)):
            batch = tuple(batch)
        return cls(map_leaves(owned, batch), index)

    @classmethod
    def from_user(cls, batch: Tree, index: Indices) -> Columns:
        """What a `getbatch` or a map of batches returned."""
        rows = cls.owning(batch, index)
        check_aligned(rows.tree, index)
        return rows

    def items(self) -> list[Tree]:
        return uncollate(self.tree, len(self))

    def batch(self) -> Tree:
        return self.tree

    def take(self, positions: Indices) -> Rows:
        def take(leaf: column.Leaf, path: Path) -> column.Leaf:
            check_rows(leaf, len(self), path)
            return column.take(leaf, positions)

        return Columns(map_rows(take, self.tree), self.index[positions])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Rows:
        joined = Columns(join_batches([part.tree for part in parts]), joined_index(parts))
        if any(part.has_own_items for part in parts):
            forms = [form for part in parts for form in part.foreign_forms() or [""] * len(part)]
            return Itemised(joined, lambda: [x for part in parts for x in part.items()], forms)
        return joined


class Itemised(Columns):
    """A batch whose items come from `make_items`."""

    has_own_items = True

    def __init__(
        self, rows: Columns, make_items: Callable[[], list[Tree]], forms: list[str]
    ) -> None:
        super().__init__(rows.tree, rows.index)
        self._make_items, self._forms = make_items, forms

    def foreign_forms(self) -> list[str] | None:
        return self._forms if any(self._forms) else None

    def items(self) -> list[Tree]:
        return self._make_items()

    def take(self, positions: Indices) -> Rows:
        taken: Any = Columns(self.tree, self.index).take(positions)
        places = positions.tolist()
        forms = [self._forms[at] for at in places]
        return Itemised(taken, lambda: copy.deepcopy([self._all[at] for at in places]), forms)

    @functools.cached_property
    def _all(self) -> list[Tree]:
        """Streams take a few rows at a time from one buffer."""
        return self._make_items()

    def __reduce__(self) -> tuple[object, ...]:
        return Itemised, (Columns(self.tree, self.index), self.items().copy, self._forms)


class Zipped(Rows):
    """Named rows side by side, each collated in its own way."""

    def __init__(self, parts: Mapping[str, Rows], index: Indices) -> None:
        self.parts, self.index = parts, index

    def items(self) -> list[Tree]:
        each = zip(*(part.items() for part in self.parts.values()), strict=True)
        return [rebuild(self.parts, items) for items in each]

    def batch(self) -> Tree:
        return {name: part.batch() for name, part in self.parts.items()}

    def ragged_batch(self) -> Tree:
        return {name: part.ragged_batch() for name, part in self.parts.items()}

    def take(self, positions: Indices) -> Rows:
        taken = {name: part.take(positions) for name, part in self.parts.items()}
        return Zipped(taken, self.index[positions])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Rows:
        names = parts[0].parts.keys()
        if any(part.parts.keys() != names for part in parts):
            return Rows.join(parts)
        joined = {name: join_rows([part.parts[name] for part in parts]) for name in names}
        return Zipped(joined, joined_index(parts))


def batch_or_ragged(rows: Rows) -> Tree:
    """The batch, in which only a field of unequal lengths is a list of arrays."""

    def stacked(leaf: Tree, path: Path) -> Tree:
        if not isinstance(leaf, list) or not any(map(column.is_array, leaf)):
            return leaf
        try:
            return collate(leaf, rows.index, path)
        except DataError:
            return leaf

    try:
        return rows.batch()
    except DataError:
        return map_leaves(stacked, rows.ragged_batch())


def _is_columnar(rows: Rows) -> bool:
    zipped = isinstance(rows, Zipped) and all(map(_is_columnar, rows.parts.values()))
    return zipped or isinstance(rows, Columns)


def _as_columns(rows: Rows) -> Columns:
    """A zip as one batch, in which a list column stays one, as it would not in its items."""
    if isinstance(rows, Columns):
        return rows
    return Itemised(Columns(rows.batch(), rows.index), rows.items, [""] * len(rows))


def check_aligned(batch: Tree, index: Indices) -> None:
    """All fields that have rows must have equally many, or their rows no longer belong together."""
    counts = {column.row_count(leaf): path for path, leaf in leaves(batch)}
    counts.pop(None, None)
    if len(counts) > 1:
        (m, a), (n, b), *_ = counts.items()
        raise DataError(
            "In the batch of row {row}, {field} has {m} rows and {other} has {n}. "
            "Every field needs one value for each row.",
            row=Row(index[0] if len(index) else 0),
            field=Field(a),
            m=m,
            other=Field(b),
            n=n,
        )


def no_rows() -> Rows:
    return Items([], np.empty(0, np.int64))


def holds_fields(values: Sequence[column.Leaf], n: int) -> bool:
    """Whether a sequence in a batch of `n` rows holds fields, rather than one value a row."""
    return len(values) != n or all(column.row_count(value) == n for value in values)


def owned(leaf: Tree, path: Path) -> Tree:
    """A copy of a user's array or table, as a leaf or a branch."""
    if isinstance(leaf, pa.Table | pa.RecordBatch):
        leaf = leaf.to_struct_array()
    elif hasattr(leaf, "__arrow_c_stream__") and not isinstance(leaf, pa.ChunkedArray):
        leaf = pa.chunked_array(leaf)
    if isinstance(leaf, pa.ChunkedArray):
        leaf = leaf.combine_chunks()
    if isinstance(leaf, pa.Array):
        return map_leaves(column.duplicate, from_arrow(usual_layout(leaf)))
    return column.duplicate(leaf)


def joined_index(parts: Sequence[Rows]) -> Indices:
    return np.concatenate([part.index for part in parts])


def join_rows(parts: Sequence[Rows]) -> Rows:
    """Join parts of any classes, by the `join` of their closest common class."""
    return parts[0] if len(parts) == 1 else _shared_class(parts).join(parts)


def zip_rows(parts: Mapping[str, Rows], index: Indices) -> Rows:
    """Zip parts of any classes, by the `zip` of their closest common class."""
    return _shared_class(list(parts.values())).zip(parts, index)


def _shared_class(parts: Sequence[Rows]) -> type[Rows]:
    return next(cls for cls in type(parts[0]).__mro__ if all(isinstance(p, cls) for p in parts))
