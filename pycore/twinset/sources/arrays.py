"""Arrays that share their first dimension."""

from __future__ import annotations

import sys

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError, Field
from twinset.graph.indexed import Source
from twinset.graph.node import Traits
from twinset.sources.sparse import SparseRows, from_scipy, is_scipy_sparse
from twinset.values import column
from twinset.values.arrow import is_ragged, to_arrow
from twinset.values.collate import collate
from twinset.values.lazy import LazyColumns, LazyTake
from twinset.values.rows import Rows
from twinset.values.sizes import longest
from twinset.values.tree import Path, Tree, leaves, map_leaves


class Arrays(Source):
    label = "arrays"

    def __init__(self, arrays: Tree) -> None:
        (first_path, first), *others = each = list(
            leaves(converted := map_leaves(as_array, arrays))
        )
        # The user's own dictionary is kept where possible, so that a new entry shows at once.
        same = all(a is b for (_, a), (_, b) in zip(each, leaves(arrays), strict=True))
        self.arrays, self._each = arrays if same else converted, each
        for path, array in others:
            if len(array) != len(first):
                raise ArgumentError(
                    "The arrays must have equally many rows, but {a} has {m} and {b} has {n}.",
                    a=Field(first_path),
                    m=len(first),
                    b=Field(path),
                    n=len(array),
                )
        self._rows = len(first)
        # Batches cut from one gather would share an autograd graph, which backward() frees.
        self.traits = Traits(pure=not any(getattr(a, "requires_grad", False) for _, a in each))

    def __len__(self) -> int:
        return self._rows

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Arrays) and self._outline() == other._outline()

    def _outline(self) -> object:
        return self._rows, self.traits, [(path, id(array)) for path, array in self._each]

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        def take(array: column.Leaf, path: Path) -> object:
            if type(array) is SparseRows:
                return array.take(rows)
            return LazyTake(_fastest(array), rows)

        return LazyColumns(map_leaves(take, self.arrays), rows)

    def sample(self, rows: Indices) -> Tree:
        return self.fetch(rows).batch()

    def sizes(self) -> Indices:
        ragged = [column.as_column(leaf).values for _, leaf in leaves(self.arrays)]
        lists = [values for values in ragged if isinstance(values, pa.Array)]
        widths = [values.shape[1] for values in ragged if len(getattr(values, "shape", ())) > 1]
        if widths and not any(is_ragged(values.type) for values in lists):
            return np.full(len(self), max(widths))
        return longest(lists)


def as_array(value: Tree, path: Path) -> column.Leaf:
    if isinstance(value, SparseRows):
        return value
    if is_scipy_sparse(value):
        return from_scipy(value, path)
    if not column.is_array(value):
        value = _from_sequence(value, path)
    if isinstance(value, np.ma.MaskedArray):
        value = column.as_column(value)
    if column.row_count(value) is None:
        raise ArgumentError("{field} is a scalar, so it has no rows.", field=Field(path))
    return value


def _from_sequence(value: object, path: Path) -> Tree:
    """A list is collated as items are, so that no value changes, and may be ragged."""
    if not isinstance(value, list):
        return np.asarray(value)
    rows = np.arange(len(value))
    try:
        leaf = collate(value, rows, path)
    except DataError:
        leaf = collate(value, rows, path, ragged=True)
    text = isinstance(leaf, list) and all(isinstance(cell, str | None) for cell in leaf)
    lists = isinstance(leaf, list) and all(map(column.is_array, leaf))
    return to_arrow(leaf, "", path)[1] if value and (text or lists) else leaf


def _fastest(array: column.Leaf) -> column.Leaf:
    """numpy gathers several times faster than torch, so use its view of a tensor if it has one."""
    if type(array) is np.ndarray or not column.is_tensor(array):
        return array
    torch = sys.modules["torch"]
    plain = array.is_cpu and array.layout == torch.strided and not array.requires_grad
    narrow = array.is_floating_point() and array.itemsize < 4 and array.dtype != torch.float16
    return column.as_column(array) if plain and not narrow else array
