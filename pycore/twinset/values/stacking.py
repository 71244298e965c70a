"""Copies the arrays and tensors of an iterator's items straight into their batch.

An iterator may refill one buffer for every item, so each must be copied before the next is asked
for. `clone` and then `torch.stack` would take four times as long as `torch.stack` alone.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from twinset.arguments import Indices
from twinset.values.addresses import BYTES
from twinset.values.column import duplicate
from twinset.values.plain import Stacker
from twinset.values.rows import Columns
from twinset.values.tree import Tree, branches, map_leaves

ItemAt = Callable[[int], Tree]

_TYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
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
        return duplicate(item)
    if kind is tensor:
        return item.clone()
    return map_leaves(duplicate, item) if hasattr(item, "_make") or branches(item) is None else item


class Stacked(Columns):
    """A batch as torch's output gives it. Batches of one `outline` have the same schema."""

    def __init__(self, tree: Tree, index: Indices, outline: object) -> None:
        self.tree, self.index, self.outline = tree, index, outline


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
def _numpy_types(torch: Any) -> dict[object, np.dtype[Any]]:
    """By torch's dtype, and by numpy's own."""
    return {
        key: np.dtype(name) for name in _TYPES for key in (getattr(torch, name), np.dtype(name))
    }


def _field(torch: Any, key: object, value: Any) -> _Field:
    cls = type(value)
    usual = cls is torch.Tensor and not value.is_nested and value.layout is torch.strided
    if not ((usual or cls is np.ndarray) and value.dtype in _numpy_types(torch) and value.nbytes):
        return _Field(key)
    signed = usual and value.numel() == 1 and value.is_floating_point()
    return _Field(key, cls, value.dtype, value.shape, value.nbytes, signed)


class Stacking:
    """For `n` items at a time like `model`: an array, or a tuple or a dict that has some."""

    def __init__(self, torch: Any, model: Tree, n: int) -> None:
        self._torch, self._stacker, self._kind, self._n = torch, Stacker(torch), type(model), n
        self._names = list(model) if self._kind is dict else None
        self._is_alone = self._kind not in (tuple, dict)
        model = (model,) if self._is_alone else model
        self._fields = [_field(torch, key, model[key]) for key in self._names or range(len(model))]
        #: False once an item did not fit, since more of those will follow.
        self.fits = 0 < n * sum(field.size for field in self._fields) <= _MOST_BYTES
        #: How many items the last `read` has got so far.
        self.count = 0

    def read(self, items: Iterator[Tree], first: int) -> tuple[Stacked | list[Tree], ItemAt]:
        """The batch, or else the items; and what gives the values of an item, for a checksum."""
        types, n = _numpy_types(self._torch), self._n * self.fits
        columns: list[Any] = [
            np.empty((n, *shape), types[dtype]) if size else []
            for _, _, dtype, shape, size, _ in self._fields
        ]
        self.count = 0
        misfit = self._copy(items, columns) if self.fits else []
        count = self.count
        if count < n:
            columns = [column[:count].copy() for column in columns]
        if (
            self.fits
            and count
            and not misfit
            and (batch := self._batch(columns, first)) is not None
        ):
            return batch, lambda row: tuple([column[row] for column in columns])
        whole = list(
            map(self._like_model, zip(*map(self._cells, self._fields, columns), strict=True))
        )
        # An iterator that has ended must not be asked again, since it might start anew.
        for item in itertools.chain(misfit, items) if misfit or not self.fits else ():
            whole.append(snapshot(item))
            self.count += 1
        self.fits = False
        return whole, whole.__getitem__

    def _copy(self, items: Iterator[Tree], columns: list[Any]) -> list[Tree]:
        """Returns the first item that does not fit."""
        kind, names, is_alone, width = self._kind, self._names, self._is_alone, len(columns)
        array, memory, row = np.ndarray, BYTES, 0
        fields: list[Any] = [
            (*field, column.data.cast("B") if field.cls not in (None, array) else column)
            for field, column in zip(self._fields, columns, strict=True)
        ]
        for item in items:
            parts = (item,) if is_alone else item
            if type(item) is not kind or len(parts) != width or (names and list(item) != names):
                return [item]
            for key, cls, dtype, shape, size, signed, column in fields:
                value = parts[key]
                if cls is None:
                    column.append(snapshot(value))
                elif type(value) is not cls or value.dtype is not dtype:
                    return [item]
                elif cls is array and value.shape == shape:
                    column[row] = value
                elif (
                    cls is not array
                    and value.is_cpu
                    and (
                        value.shape == shape and value.is_contiguous() if shape else not value.ndim
                    )
                    and not (value.requires_grad or (signed and value.is_neg()))
                    and (start := value.data_ptr())
                ):
                    at = row * size
                    column[at : at + size] = memory[start : start + size]
                else:
                    return [item]
            self.count = row = row + 1
        return []

    def _batch(self, columns: list[Any], first: int) -> Stacked | None:
        parts: list[Tree] = []
        outline: list[object] = [self._names]
        for column in columns:
            if type(column) is list:
                column, types = self._stacker(column)
                if types is None:
                    return None
            else:
                column, types = self._torch.from_numpy(column), column.dtype.char
            parts.append(column)
            outline.append(types)
        return Stacked(
            self._like_model(tuple(parts)), np.arange(first, first + self.count), outline
        )

    def _cells(self, field: _Field, column: Any) -> list[Tree]:
        copies = map(np.array, column) if field.size else column
        return list(
            map(self._torch.from_numpy, copies) if field.cls is self._torch.Tensor else copies
        )

    def _like_model(self, values: tuple[Tree, ...]) -> Tree:
        if self._names:
            return dict(zip(self._names, values, strict=True))
        return values[0] if self._is_alone else values
