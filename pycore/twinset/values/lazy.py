"""Rows of arrays that have yet to be copied, so that an output can copy them where it wants."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import DataError
from twinset.values import column
from twinset.values.arrow import from_arrow
from twinset.values.column import Column, Kind
from twinset.values.present import for_tensor
from twinset.values.ragged import Ragged, is_number_lists, of_arrow
from twinset.values.rows import Columns
from twinset.values.strides import Array
from twinset.values.tree import Path, Tree, map_leaves, map_rows

_LARGEST_COPY = 2**30
#: A buffer of this size stays in the processor's cache.
_BUFFER_BYTES = 2**18


@dataclass(slots=True, repr=False, eq=False)
class LazyTake:
    """The rows `rows` of the leaf `source`. An output gets only those of numeric arrays.

    Read them through the methods: in a subclass, `source` may give only their type.
    """

    source: Any
    rows: Indices

    @property
    def dtype(self) -> np.dtype[np.generic]:
        dtype: np.dtype[np.generic] = self.source.dtype
        return dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.source.shape[1:])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, part: slice) -> LazyTake:
        return LazyTake(self.source, self.rows[part])

    def bare(self) -> LazyTake:
        """The same rows of the values in a `Column`."""
        return LazyTake(self.source.values, self.rows)

    def gather(self) -> object:
        return column.take(self.source, self.rows)

    def row(self, position: int) -> Array:
        """One row of an array, which may be a view of the source."""
        found: Array = self.source[self.rows[position]]
        return found

    def batches(self, n: int) -> Iterator[Array]:
        """`n` batches of equally many rows."""
        rows = self.rows.reshape(n, -1)
        if column.takes_in_place(self.source):
            return map(self.source.take, rows, itertools.repeat(0))
        return map(self.source.__getitem__, rows)

    def into(self, target: Array) -> None:
        if column.takes_in_place(self.source):
            # The rows are in range. With the default mode, numpy would gather into a buffer first.
            self.source.take(self.rows, axis=0, out=target, mode="clip")
        else:
            copy_in_blocks(self.source.__getitem__, self.rows, target)


def copy_in_blocks(copy: Callable[[Indices], Array], rows: Indices, target: Array) -> None:
    step = max(1, _BUFFER_BYTES * len(target) // max(1, target.nbytes))
    for at in range(0, len(target), step):
        target[at : at + step] = copy(rows[at : at + step])


@dataclass(slots=True)
class LazyLists:
    """Rows of a list column of the Arrow type `type`, not yet copied."""

    ragged: Ragged
    type: pa.DataType

    def gather(self) -> object:
        make = pa.ListArray if pa.types.is_list(self.type) else pa.LargeListArray
        offsets = np.append(0, self.ragged.lengths.cumsum())
        lists = make.from_arrays(offsets, self.ragged.values(), self.type)
        return from_arrow(lists, self.ragged.kind)


def gathered(leaf: Tree, path: Path = ()) -> Tree:
    return leaf.gather() if isinstance(leaf, (LazyTake, LazyLists)) else leaf


class LazyColumns(Columns):
    """A batch in which any leaf may still be a `LazyTake` or `LazyLists`."""

    def __init__(self, pending: Tree, index: Indices) -> None:
        self.pending, self.index = pending, index
        self._tree: Any = None

    @classmethod
    def of(cls, sources: object, index: Indices) -> LazyColumns:
        """The rows `index` of a tree of whole columns."""
        return cls(map_leaves(lambda leaf, _: LazyTake(leaf, index), sources), index)

    @property
    def tree(self) -> Any:
        if self._tree is None:
            self._tree = map_rows(gathered, self.pending)
        return self._tree

    def lazily(
        self, accepts: Callable[[LazyTake, Kind], bool], as_tensors: bool, pads: bool
    ) -> Tree:
        """The batch, with a `LazyTake` for each column of plain numbers that `accepts` agrees to.

        If the caller `pads`, a list column is a `Ragged` over the source.
        """

        def kept(leaf: object, path: Path) -> object:
            if not isinstance(leaf, LazyTake):
                return leaf.ragged if pads and type(leaf) is LazyLists else gathered(leaf)
            source = leaf.source if isinstance(leaf.source, Column) else Column(leaf.source)
            values, kind = source.values, source.kind
            if pads and is_number_lists(source) and (ragged := of_arrow(source, leaf.rows)):
                return ragged
            numbers = isinstance(values, np.ndarray) and values.dtype.kind in "biufc"
            plain = numbers and values.dtype.isnative and source.missing is None and not kind.codes
            # Indexing keeps the order of the axes in memory, and a batch is row-major.
            if plain and values[:1].flags.c_contiguous:
                bare = leaf.bare() if source is leaf.source else leaf
                if accepts(bare, kind):
                    if not (as_tensors and kind.untyped):
                        return bare
                    if type(leaf) is LazyTake and (typed := _typed(source)) is not None:
                        return LazyTake(typed, leaf.rows)
            return gathered(leaf)

        return map_leaves(kept, self.pending)

    def __reduce__(self) -> tuple[object, ...]:
        return Columns, (self.tree, self.index)


_typed_copies: WeakKeyDictionary[Column, Array | None] = WeakKeyDictionary()


def _typed(whole: Column) -> Array | None:
    """An untyped column in its tensor type, converted once, or None if each batch must be."""
    if whole not in _typed_copies:
        _typed_copies[whole] = None
        flags = whole.values.flags
        # A strided array may be a view of overlapping windows, which is far larger as a copy.
        if not flags.writeable and flags.c_contiguous and whole.values.nbytes <= _LARGEST_COPY:
            with contextlib.suppress(DataError):
                _typed_copies[whole] = for_tensor(whole, (), None)
    return _typed_copies[whole]
