"""Leaves as Python users see them: numpy arrays, scalars and lists."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import DataError, Field, Verb
from twinset.values import exact
from twinset.values.arrow import is_ragged
from twinset.values.categories import labelled
from twinset.values.collate import arrow_cells, check_rows, uncollate
from twinset.values.column import TORCH, Column, Leaf, as_column, as_leaf, duplicate
from twinset.values.tree import Key, Path, Tree, leaves, map_leaves, unzip

_NUMPY = (np.ndarray, np.generic)
_NUMERIC = (np.ndarray, np.number)
_TENSOR_TYPES = {"f": np.float32, "i": np.int64, "c": np.complex64}


def dense(column: Column, path: Path, index: Indices | None) -> Any:
    """The numbers of a column without their mask: NaN for a missing float, NaT for a time."""
    values = column.values
    if not isinstance(values, _NUMPY):
        return values
    if column.missing is not None and column.missing.any():
        if values.dtype.kind not in "fcmM":
            raise DataError(
                "{field} is missing in row {row}, and an array of {type} has no missing value. "
                "Use {drop} or {fill}.",
                field=Field(path),
                row=exact.first_row(column.missing, index),
                type="codes" if column.kind.codes else values.dtype,
                drop=Verb("drop_missing"),
                fill=Verb("fill_missing"),
            )
        gap = np.array("NaT" if values.dtype.kind in "mM" else np.nan, values.dtype)
        values = np.where(column.missing, gap, values)[()]
    return values.astype(np.int64, copy=False) if column.kind.codes else values


def for_tensor(column: Column, path: Path, index: Indices | None) -> Any:
    """Like `dense`, in the type that the column has as a tensor."""
    values = dense(column, path, index)
    if column.kind.untyped and isinstance(values, _NUMPY):
        target = _TENSOR_TYPES.get(values.dtype.kind)
        if target is np.complex64:
            return values.astype(target)
        if target is not None:
            return exact.cast(np.asarray(values), target, path, index)
    return values


def present_leaf(leaf: Leaf, path: Path, index: Indices | None) -> Any:
    if isinstance(leaf, Column):
        values = leaf.values
        if isinstance(values, np.generic) and leaf.missing and values.dtype.kind not in "fc":
            return None
        leaf = dense(leaf, path, index)
    if isinstance(leaf, pa.Array):
        naive = pa.types.is_timestamp(leaf.type) and leaf.type.tz is None
        if naive or pa.types.is_date(leaf.type) or pa.types.is_duration(leaf.type):
            return leaf.to_numpy(zero_copy_only=False, writable=True)
        return arrow_cells(leaf)
    if isinstance(leaf, list) and any(isinstance(v, Column | tuple | dict) for v in leaf):
        rows = [None] * len(leaf) if index is None or len(index) != len(leaf) else index[:, None]
        return [present(value, row, path) for value, row in zip(leaf, rows, strict=True)]
    return leaf


def present(tree: Tree, index: Indices | None, path: Path = ()) -> Tree:
    """An item or a batch for Python code. What began as a torch tensor is one again."""

    def show(leaf: Leaf, path: Path) -> object:
        shown = present_leaf(leaf, path, index)
        if not isinstance(leaf, Column) or shown is None:
            return shown
        if leaf.kind.levels is not None:
            if isinstance(shown, list):
                # A row with a missing code is a plain list.
                levels = leaf.kind.levels
                return [labelled(r, levels) if isinstance(r, np.ndarray) else r for r in shown]
            return labelled(shown, leaf.kind.levels)
        if leaf.kind == TORCH and "torch" in sys.modules:
            return _as_tensors(shown)
        return shown

    return map_leaves(show, tree, path)


def _as_tensors(shown: Tree) -> Tree:
    """Rows of unequal length are a list of tensors."""
    if isinstance(shown, list):
        return [None if part is None else _as_tensors(part) for part in shown]
    return sys.modules["torch"].as_tensor(shown, device="cpu")


def present_rows(batch: Tree, index: Indices) -> list[Tree]:
    """The items of a batch, as `present` shows each. Most columns need no work for each row."""
    n = len(index)

    def cells(leaf: Leaf, path: Path) -> list[Tree]:
        check_rows(leaf, n, path)
        if isinstance(leaf, pa.Array) and not pa.types.is_nested(leaf.type):
            return arrow_cells(leaf)
        column = as_column(leaf) if isinstance(leaf, np.ndarray | Column) else None
        if column is not None and isinstance(column.values, np.ndarray):
            sort, kind, missing = column.values.dtype.kind, column.kind, column.missing
            if sort in "biuf" and kind != TORCH and not kind.codes:
                if missing is None or sort == "f":
                    return list(dense(column, path, index))
                if missing.ndim == 1:
                    numbers = list(column.values)
                    for position in np.flatnonzero(missing).tolist():
                        numbers[position] = None
                    return numbers
        # A gap in one row's list would make Python lists of all rows that are converted with it.
        apart = [leaf[at : at + 1] for at in range(n)] if _has_gaps_in_lists(leaf) else [leaf]
        items = [item for part in apart for item in uncollate(part, len(part))]
        pairs = zip(items, index[:, None], strict=True)
        return [present(cell, row, path) for cell, row in pairs]

    return list(unzip(cells, batch, n))


def _has_gaps_in_lists(leaf: Leaf) -> bool:
    values = leaf.values if isinstance(leaf, Column) else leaf
    while isinstance(values, pa.Array) and is_ragged(values.type):
        values = values.flatten()
        if values.null_count:
            return True
    return False


#: By the id of a value that a user's function was shown: the value, and the column behind it.
_Originals = dict[int, tuple[object, Column]]


def call_keeping_kinds(function: Callable[[Tree], Tree], tree: Tree, index: Indices) -> Tree:
    """Call a user's function. A field that it passes on keeps its kind and its missing values."""
    shown = present(tree, index)
    originals = _originals(tree, shown)
    return _with_kinds(function(shown), originals)


def _originals(tree: Tree, shown: Tree) -> _Originals:
    # Holding the shown values here keeps their ids from being reused. Boolean scalars are left
    # out: numpy has only two, so their ids do not show where they are from.
    return {
        id(value): (value, leaf)
        for (_, leaf), (_, value) in zip(leaves(tree), leaves(shown), strict=True)
        if isinstance(leaf, Column) and leaf.kind != TORCH and isinstance(value, _NUMERIC)
    }


def _with_kinds(result: Tree, originals: _Originals) -> Tree:
    if not originals:
        return result

    def restore(value: Tree, path: Path) -> object:
        if id(value) not in originals:
            return value
        column = originals[id(value)][1]
        value = value if column.kind.levels is None else np.asarray(value)[()]
        # Only floats can be shown with missing values, and the function may have filled them.
        floats = column.missing is not None and value.dtype.kind == "f"
        missing = column.missing & np.isnan(value) if floats else None
        return as_leaf(value, missing, column.kind)

    return map_leaves(restore, result)


class _Cells(list[Tree]):
    """A column that is a list, such as text. Like an array, it compares with a value row by row."""

    def __eq__(self, other: object) -> Any:
        if isinstance(other, np.ndarray):
            return NotImplemented
        others = other if isinstance(other, list) else [other] * len(self)
        return np.array([a == b for a, b in zip(self, others, strict=True)], bool)

    def __ne__(self, other: object) -> Any:
        return ~(self == other)


class LazyFields(Mapping[Key, Tree]):
    """A batch whose fields are copied and presented only when a user's function asks for them.

    So a field that it does not use costs nothing, and may have missing integers.
    """

    def __init__(self, batch: Mapping[Key, Tree], index: Indices) -> None:
        self._batch, self._index = batch, index
        self._shown: dict[Key, Tree] = {}
        self._originals: _Originals = {}

    def __getitem__(self, key: Key) -> Tree:
        if key not in self._shown:
            own = map_leaves(duplicate, self._batch[key])
            shown = present(own, self._index, (key,))
            self._shown[key] = _Cells(shown) if type(shown) is list else shown
            self._originals |= _originals(own, self._shown[key])
        return self._shown[key]

    def __contains__(self, key: object) -> bool:
        return key in self._batch

    def __iter__(self) -> Iterator[Key]:
        return iter(self._batch)

    def __len__(self) -> int:
        return len(self._batch)

    def __repr__(self) -> str:
        return f"<batch of {len(self._index)} rows: {', '.join(map(str, self))}>"

    def with_kinds(self, result: Tree) -> Tree:
        """What the function returned. A field that it passed on has its kind again."""
        return _with_kinds(result, self._originals)
