"""A user's items that came, or were put, in columns."""

from __future__ import annotations

import functools
import sys

import numpy as np

from twinset.arguments import Indices
from twinset.values.collate import collate
from twinset.values.column import is_tensor
from twinset.values.rows import Items
from twinset.values.tree import Path, Tree, map_leaves, unzip


class StackedItems(Items):
    """The items are rebuilt only if they are asked for, in the memory of the columns."""

    from_user = True

    def __init__(self, columns: Tree, index: Indices) -> None:
        self._columns, self.index = columns, index

    def columns(self) -> Tree:
        """Tuples and dicts like the items', with an array, a tensor or a list for each field."""
        return self._columns

    @functools.cached_property
    def values(self) -> list[Tree]:  # type: ignore[override]
        return items_of(self.columns(), len(self))

    def batch(self) -> Tree:
        def stacked(leaf: Tree, path: Path) -> Tree:
            return collate(leaf, self.index, path) if type(leaf) is list else leaf

        return super().batch() if "values" in vars(self) else map_leaves(stacked, self.columns())

    def __reduce__(self) -> tuple[object, ...]:
        return StackedItems, (self.columns(), self.index)


def items_of(columns: Tree, n: int, as_views: bool = False) -> list[Tree]:
    """`as_views` is quicker, and right if the real items would be views of one tensor too."""
    cut = _views if as_views else _tensor_rows
    return list(unzip(lambda leaf, _: cut(leaf) if is_tensor(leaf) else leaf, columns, n))


def _views(tensor: Tree) -> list[Tree]:
    if tensor.ndim == 1 or not tensor.shape[1]:
        return list(tensor.unbind())
    # Autograd does not follow these, so each may be changed in place.
    return list(tensor.flatten(0, 1).unsafe_split(tensor.shape[1]))


def _tensor_rows(tensor: Tree) -> list[Tree]:
    """Unlike those of `unbind`, they share no autograd version, and none can grow into the next."""
    torch = sys.modules["torch"]
    if not tensor.is_cpu or tensor.dtype is torch.bfloat16:
        return list(torch.unbind_copy(tensor))
    array = tensor.numpy()
    rows = array if array.ndim > 1 else np.nditer(array, ["zerosize_ok"], [["readwrite"]])
    return list(map(torch.from_numpy, rows))
