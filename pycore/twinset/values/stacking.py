"""Copies the arrays and tensors of an iterator's items straight into their batch.

An iterator may refill one buffer for every item, so each must be copied before the next is asked
for. `clone` and then `torch.stack` would take four times as long as `torch.stack` alone.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import sys
from collections import OrderedDict, UserDict, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from twinset.values.addresses import BYTES
from twinset.values.column import duplicate
from twinset.values.plain import DTYPES
from twinset.values.rows import Items
from twinset.values.stacked import StackedItems
from twinset.values.tree import Tree

#: A batch size may be far more than the rows that exist, so no more is allocated ahead.
_MOST_BYTES = 2**30


def snapshot(item: Tree) -> Tree:
    """A copy that stays as it is when the iterator goes on."""
    kind = type(item)
    if kind is int or kind is float or kind is str:
        return item
    tensor: Any = getattr(sys.modules.get("torch"), "Tensor", None)
    if kind is tuple:
        return tuple([part.clone() if type(part) is tensor else snapshot(part) for part in item])
    if kind is np.ndarray:
        return item.copy("K")
    if kind is dict:
        return {name: snapshot(value) for name, value in item.items()}
    if kind is list:
        is_nested = item and type(item[0]) in (list, tuple, dict)
        return list(map(snapshot, item)) if is_nested else duplicate(item)
    if kind is tensor:
        return item.clone()
    if isinstance(item, tuple) and hasattr(item, "_make"):
        return item._make(map(snapshot, item))
    if kind is OrderedDict or kind is defaultdict:
        return item | snapshot(dict(item))
    if isinstance(item, UserDict):
        made = copy.copy(item)
        made.data = snapshot(item.data)
        return made
    # One that equals only itself may be a key.
    if dataclasses.is_dataclass(kind) and kind.__eq__ is not object.__eq__:
        made = copy.copy(item)
        # No deeper, since such objects may refer to each other.
        for name in (field.name for field in dataclasses.fields(item) if hasattr(item, field.name)):
            object.__setattr__(made, name, duplicate(getattr(item, name)))
        return made
    return duplicate(item)


class _Field(NamedTuple):
    key: Any
    #: The class, dtype and shape that its values must have, and the bytes of one. Without bytes,
    #: they are anything but arrays, and are collected in a list.
    cls: Any = None
    dtype: object = None
    shape: tuple[int, ...] = ()
    size: int = 0
    #: Of contiguous tensors, only a single float can have a sign bit, as in `z.conj().imag`.
    signed: bool = False


@functools.cache
def _numpy_types() -> dict[object, np.dtype[Any]]:
    """By torch's dtype, and by numpy's own."""
    torch = sys.modules["torch"]
    return {key: dtype for dtype in DTYPES for key in (getattr(torch, dtype.name), dtype)}


def _field(key: object, value: Any) -> _Field:
    torch, cls = sys.modules["torch"], type(value)
    usual = cls is torch.Tensor and not value.is_nested and value.layout is torch.strided
    usual_array = cls is np.ndarray and value.ndim
    if not ((usual or usual_array) and value.dtype in _numpy_types() and value.nbytes):
        return _Field(key)
    signed = usual and value.numel() == 1 and value.is_floating_point()
    return _Field(key, cls, value.dtype, value.shape, value.nbytes, signed)


class Stacking:
    """For `n` items at a time like `model`: an array, or a tuple or a dict that has some."""

    def __init__(self, model: Tree, n: int) -> None:
        self._kind, self._n = type(model), n
        self._names = list(model) if self._kind is dict else None
        self._is_alone = self._kind not in (tuple, dict)
        model = (model,) if self._is_alone else model
        self.fields = [_field(key, model[key]) for key in self._names or range(len(model))]
        self._tensors = [n for n, f in enumerate(self.fields) if f.cls not in (None, np.ndarray)]
        #: False once an item did not fit, since more of those will follow.
        self.fits = 0 < n * sum(field.size for field in self.fields) <= _MOST_BYTES
        #: How many items the last `read` has got so far.
        self.count = 0

    def read(self, items: Iterator[Tree], first: int) -> Items:
        """All of `items`, which are at most `n`, numbered from `first`."""
        self.count, whole = 0, []
        if self.fits:
            types = _numpy_types()
            columns: list[Any] = [
                np.empty((self._n, *shape), types[dtype]) if size else []
                for _, _, dtype, shape, size, _ in self.fields
            ]
            misfit = self._copy(items, columns)
            if self.count < self._n:
                columns = [column[: self.count].copy() for column in columns]
            stacked = CopiedItems(self, columns, first)
            if not misfit:
                return stacked
            self.fits, whole, items = False, stacked.values, itertools.chain(misfit, items)
        for item in items:
            whole.append(snapshot(item))
            self.count += 1
        return Items(whole, np.arange(first, first + self.count), from_user=True)

    def _copy(self, items: Iterator[Tree], columns: list[Any]) -> list[Tree]:
        """Returns the first item that does not fit."""
        kind, names, is_alone, width = self._kind, self._names, self._is_alone, len(columns)
        array, row = np.ndarray, 0
        fields: list[Any] = [
            (*field, column.data.cast("B") if field.cls not in (None, array) else column)
            for field, column in zip(self.fields, columns, strict=True)
        ]
        for item in items:
            parts = (item,) if is_alone else item
            if type(item) is not kind or len(parts) != width or (names and list(item) != names):
                return [item]
            try:
                for key, cls, dtype, shape, size, signed, column in fields:
                    value = parts[key]
                    if cls is None:
                        column.append(value if type(value) is int else snapshot(value))
                    elif type(value) is not cls or value.dtype is not dtype:
                        return [item]
                    elif cls is array and value.shape == shape:
                        column[row] = value
                    elif (
                        cls is not array
                        and value.is_cpu
                        and (value.shape == shape if shape else not value.ndim)
                        and (not shape or value.is_contiguous())
                        and not (value.requires_grad or (signed and value.is_neg()))
                        and (start := value.data_ptr())
                    ):
                        at = row * size
                        column[at : at + size] = BYTES[start : start + size]
                    else:
                        return [item]
            except RuntimeError:
                # A sparse tensor has no address.
                return [item]
            self.count = row = row + 1
        return []

    def like_model(self, columns: list[Any]) -> Tree:
        """Its tensors share the memory of `columns`."""
        for at in self._tensors:
            columns[at] = sys.modules["torch"].from_numpy(columns[at])
        if self._names:
            return dict(zip(self._names, columns, strict=True))
        return columns[0] if self._is_alone else tuple(columns)


class CopiedItems(StackedItems):
    """Tensors are made only when the batch is due, and so in the autograd mode of that time."""

    def __init__(self, stacking: Stacking, arrays: list[Any], first: int) -> None:
        self._stacking, self._arrays = stacking, arrays
        self.index = np.arange(first, first + stacking.count)

    def columns(self) -> Tree:
        return self._stacking.like_model(self._arrays.copy())

    def values_at(self, row: int) -> Tree:
        """They have the checksum of that item."""
        return tuple([array[row] for array in self._arrays])
