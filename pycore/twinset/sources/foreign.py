"""Datasets that know nothing of twinset, such as torch's."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from twinset.arguments import Indices, takes_one_argument
from twinset.errors import ArgumentError
from twinset.protocol.dataset import BuiltIn, Dataset
from twinset.protocol.iterable import BuiltInIterable, IterableDataset, IteratorReader, Reader
from twinset.protocol.transform import call_each, own_collation
from twinset.randomness import seed_globals
from twinset.sources.table import TableDataset
from twinset.sources.tensor import TensorDataset
from twinset.values.rows import Items, Rows
from twinset.values.sizes import checked_sizes, no_sizes


class ForeignDataset(BuiltIn):
    def __init__(self, source: Any) -> None:
        self.source = source

    def __len__(self) -> int:
        return len(self.source)

    def _gather(self, indices: Indices, single: bool) -> Rows:
        rows = indices.tolist()
        if single or not _reads_many(type(self.source)):
            return Items(call_each(self.source.__getitem__, rows, rows), indices, from_user=True)
        seed_globals()
        items = self.source.__getitems__(rows)
        if not isinstance(items, list | tuple) or len(items) != len(rows):
            raise ArgumentError("`__getitems__` must return a list with one item for each index.")
        return Items(list(items), indices, from_user=True)

    def sizes(self) -> Any:
        if not hasattr(self.source, "sizes"):
            raise no_sizes()
        return checked_sizes(self.source.sizes, len(self))

    def prefetch(self, indices: Any) -> None:
        if self._prefetches:
            self.source.prefetch(indices)

    @property
    def _prefetches(self) -> bool:
        return takes_one_argument(getattr(self.source, "prefetch", None))

    def _collater(self) -> Any:
        return own_collation(self.source)

    def _label(self) -> str:
        return type(self.source).__name__

    _gathers_purely = False
    _gathers_batches = False


def _reads_many(cls: type) -> bool:
    """Whether `__getitems__` exists and no more derived `__getitem__` would be bypassed."""
    for level in cls.__mro__:
        if "__getitems__" in vars(level) or "__getitem__" in vars(level):
            return vars(level).get("__getitems__") is not None
    return False


class ForeignIterable(BuiltInIterable):
    def __init__(self, source: Any) -> None:
        self.source = source

    def _open(self, epoch: int | None, state: str | None) -> Reader:
        return IteratorReader(self.source, epoch, state)

    def _length(self) -> int | None:
        try:
            return len(self.source)
        except (TypeError, NotImplementedError):
            return None

    def _splits_by_rank(self) -> bool | None:
        return getattr(self.source, "splits_by_rank", None)

    def _label(self) -> str:
        return type(self.source).__name__

    def _is_whole_in_torch_workers(self) -> bool:
        return False


def as_dataset(source: Any) -> Dataset | IterableDataset:
    """Give twinset's verbs to anything with `__len__` and `__getitem__`, or to an iterable.

    >>> ts.as_dataset(["a", "b", "c"]).subset([2, 0])[:]
    ['c', 'a']
    """
    if isinstance(source, Dataset | IterableDataset):
        return source
    data = sys.modules.get("torch.utils.data")
    if data is not None and type(source) is data.TensorDataset:
        return TensorDataset(*source.tensors)
    if data is not None and isinstance(source, data.IterableDataset):
        return ForeignIterable(source)
    # `table[0]` would be a column, not a row.
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
        return TableDataset(source)
    by_name = isinstance(source, Mapping) and source and 0 not in source
    if by_name or isinstance(source, str | bytes | np.generic):
        raise ArgumentError(
            f"A {type(source).__name__} is not a dataset. For columns, use TableDataset."
        )
    if hasattr(source, "__getitem__") and hasattr(source, "__len__"):
        return ForeignDataset(source)
    if isinstance(source, Iterable):
        return ForeignIterable(source)
    raise ArgumentError(
        f"A {type(source).__name__} is not a dataset: it needs `__len__` and `__getitem__`, "
        "or `__iter__`."
    )
