"""Rows of arrays that have yet to be copied, so that an output can copy them where it wants."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.errors import DataError
from twinset.values import column
from twinset.values.column import Column
from twinset.values.padding import is_number_lists, of_arrow
from twinset.values.present import for_tensor
from twinset.values.rows import Columns
from twinset.values.tree import map_leaves

_LARGEST_COPY = 2**30


@dataclass(slots=True)
class Pick:
    """The rows `rows` of the contiguous numeric array `source`."""

    source: NDArray[Any]
    rows: Indices

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.source.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.source.shape[1:])

    def into(self, target: NDArray[Any]) -> None:
        # The rows are in range. With the default mode, numpy would gather into a buffer first.
        self.source.take(self.rows, axis=0, out=target, mode="clip")


class Picks(Columns):
    """The rows `index` of a tree of whole columns."""

    def __init__(self, sources: Any, index: Indices) -> None:
        self.sources, self.index = sources, index
        self._tree: Any = None

    @property
    def tree(self) -> Any:
        if self._tree is None:
            self._tree = map_leaves(lambda leaf, _: column.take(leaf, self.index), self.sources)
        return self._tree

    def lazily(self, accepts: Callable[[Column], bool], as_tensors: bool, pads: bool) -> Any:
        """The batch, with a `Pick` for each column of plain numbers that `accepts` agrees to.

        If the caller `pads`, a list column is a `Ragged` over the source.
        """

        def pick(leaf: Any, path: Any) -> Any:
            whole = leaf if isinstance(leaf, Column) else Column(leaf)
            values = whole.values
            if pads and is_number_lists(leaf) and (ragged := of_arrow(whole, self.index)):
                return ragged
            plain = isinstance(values, np.ndarray) and values.flags.c_contiguous
            numbers = plain and values.dtype.kind in "biufc" and values.dtype.isnative
            if numbers and whole.missing is None and not whole.kind.codes and accepts(whole):
                values = _typed(whole) if as_tensors and whole.kind.untyped else values
                if values is not None:
                    return Pick(values, self.index)
            return column.take(leaf, self.index)

        return map_leaves(pick, self.sources)

    def __reduce__(self) -> Any:
        return Columns, (self.tree, self.index)


_typed_copies: WeakKeyDictionary[Column, Any] = WeakKeyDictionary()


def _typed(whole: Column) -> Any:
    """An untyped column in its tensor type, converted once, or None if each batch must be."""
    if whole not in _typed_copies:
        _typed_copies[whole] = None
        if not whole.values.flags.writeable and whole.values.nbytes <= _LARGEST_COPY:
            with contextlib.suppress(DataError):
                _typed_copies[whole] = for_tensor(whole, (), None)
    return _typed_copies[whole]
