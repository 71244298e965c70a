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
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.errors import DataError
from twinset.values import column
from twinset.values.arrow import from_arrow
from twinset.values.column import Column, Kind
from twinset.values.present import for_tensor
from twinset.values.ragged import Ragged, is_number_lists, of_arrow
from twinset.values.rows import Columns
from twinset.values.tree import Path, map_leaves

_LARGEST_COPY = 2**30
#: A buffer of this size stays in the processor's cache.
_BUFFER_BYTES = 2**18


@dataclass(slots=True, repr=False, eq=False)
class LazyTake:
    """The rows `rows` of the leaf `source`. An output gets only those of numeric arrays."""

    source: Any
    rows: Indices
    #: Whether the other rows of `source` may be read. If not, they may not even be mapped.
    whole: bool = True

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.source.dtype
        return dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.source.shape[1:])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __getitem__(self, part: slice) -> LazyTake:
        return LazyTake(self.source, self.rows[part], self.whole)

    def batches(self, n: int) -> Iterator[NDArray[Any]]:
        """`n` batches of equally many rows."""
        rows = self.rows.reshape(n, -1)
        if column.takes_in_place(self.source):
            return map(self.source.take, rows, itertools.repeat(0))
        return map(self.source.__getitem__, rows)

    def into(self, target: NDArray[Any]) -> None:
        if column.takes_in_place(self.source):
            # The rows are in range. With the default mode, numpy would gather into a buffer first.
            self.source.take(self.rows, axis=0, out=target, mode="clip")
            return
        step = max(1, _BUFFER_BYTES * len(target) // max(1, target.nbytes))
        for at in range(0, len(target), step):
            target[at : at + step] = self.source[self.rows[at : at + step]]


@dataclass(slots=True)
class LazyLists:
    """Rows of a list column of the Arrow type `type`, where they lie."""

    ragged: Ragged
    type: pa.DataType


def gathered(leaf: Any, path: Path = ()) -> Any:
    if type(leaf) is LazyLists:
        own = leaf.ragged.compact()
        make = pa.ListArray if pa.types.is_list(leaf.type) else pa.LargeListArray
        lists = make.from_arrays(np.append(own.starts, len(own.flat)), own.flat, leaf.type)
        return from_arrow(lists, own.kind)
    return column.take(leaf.source, leaf.rows) if type(leaf) is LazyTake else leaf


class LazyColumns(Columns):
    """A batch in which any leaf may still be a `LazyTake` or `LazyLists`."""

    def __init__(self, pending: Any, index: Indices) -> None:
        self.pending, self.index = pending, index
        self._tree: Any = None

    @classmethod
    def of(cls, sources: Any, index: Indices) -> LazyColumns:
        """The rows `index` of a tree of whole columns."""
        return cls(map_leaves(lambda leaf, _: LazyTake(leaf, index), sources), index)

    @property
    def tree(self) -> Any:
        if self._tree is None:
            self._tree = map_leaves(gathered, self.pending)
        return self._tree

    def lazily(
        self, accepts: Callable[[LazyTake, Kind], bool], as_tensors: bool, pads: bool
    ) -> Any:
        """The batch, with a `LazyTake` for each column of plain numbers that `accepts` agrees to.

        If the caller `pads`, a list column is a `Ragged` over the source.
        """

        def kept(leaf: Any, path: Path) -> Any:
            if type(leaf) is not LazyTake:
                return leaf.ragged if pads and type(leaf) is LazyLists else gathered(leaf)
            source = leaf.source if isinstance(leaf.source, Column) else Column(leaf.source)
            values, kind = source.values, source.kind
            if pads and is_number_lists(source) and (ragged := of_arrow(source, leaf.rows)):
                return ragged
            numbers = isinstance(values, np.ndarray) and values.dtype.kind in "biufc"
            plain = numbers and values.dtype.isnative and source.missing is None and not kind.codes
            # Indexing keeps the order of the axes in memory, and a batch is row-major.
            if (
                plain
                and values[:1].flags.c_contiguous
                and accepts(LazyTake(values, leaf.rows), kind)
            ):
                if as_tensors and kind.untyped:
                    values = _typed(source) if leaf.whole else None
                if values is not None:
                    return LazyTake(values, leaf.rows, leaf.whole)
            return gathered(leaf)

        return map_leaves(kept, self.pending)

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
