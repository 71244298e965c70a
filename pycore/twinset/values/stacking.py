"""Copies the tensors of an iterator's items straight into their batch.

An iterator may refill one tensor for every item, so each must be copied before the next is asked
for. `clone` and then `torch.stack` would take four times as long as `torch.stack` alone.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.values.addresses import BYTES
from twinset.values.column import duplicate
from twinset.values.plain import Stacker
from twinset.values.rows import Columns
from twinset.values.tree import Tree, branches, map_leaves

_TYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
#: Where a field is in an item; the dtype, shape and bytes of its tensors, if those are copied by
#: address; whether they could carry a sign bit; and its values so far, as bytes or in a list.
_Field = tuple[Any, Any, Any, int, bool, Any]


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
    if kind is tensor:
        return item.clone()
    return map_leaves(duplicate, item) if hasattr(item, "_make") or branches(item) is None else item


class Stacked(Columns):
    """A batch as torch's output gives it. Batches of one `outline` have the same schema."""

    def __init__(self, tree: Tree, index: Indices, outline: object) -> None:
        self.tree, self.index, self.outline = tree, index, outline


@functools.cache
def _numpy_types(torch: Any) -> dict[object, np.dtype[Any]]:
    return {getattr(torch, name): np.dtype(name) for name in _TYPES}


def _field(torch: Any, key: object, value: Any) -> _Field:
    usual = type(value) is torch.Tensor and not value.is_nested and value.layout is torch.strided
    if not (usual and value.dtype in _numpy_types(torch) and value.numel()):
        return key, None, None, 0, False, []
    # Of contiguous tensors, only a single number can have that bit, as in `z.conj().imag`.
    signed = value.numel() == 1 and value.is_floating_point()
    return key, value.dtype, value.shape, value.nbytes, signed, bytearray()


class Stacking:
    """For items like `model`: a tensor, or a tuple or a dict that has one among its values."""

    def __init__(self, torch: Any, model: Tree) -> None:
        self._torch, self._stacker, self._kind = torch, Stacker(torch), type(model)
        self._names = list(model) if self._kind is dict else None
        self._is_alone = self._kind not in (tuple, dict)
        model = (model,) if self._is_alone else model
        self._fields = [_field(torch, key, model[key]) for key in self._names or range(len(model))]
        #: False once an item did not fit, since more of those will follow.
        self.fits = any(dtype for _, dtype, *_ in self._fields)
        #: How many items have been read since the last `take`, and those after the first misfit.
        self.count = 0
        self._others: list[Tree] = []

    def read(self, items: Iterator[Tree]) -> None:
        misfit = self._copy(items) if self.fits else []
        # An iterator that has ended must not be asked again, since it might start anew.
        for item in itertools.chain(misfit, items) if misfit or not self.fits else ():
            self._others.append(snapshot(item))
            self.count += 1

    def _copy(self, items: Iterator[Tree]) -> list[Tree]:
        """Returns the first item that does not fit."""
        kind, names, fields, is_alone = self._kind, self._names, self._fields, self._is_alone
        tensor, width, memory = self._torch.Tensor, len(fields), BYTES
        for item in items:
            parts = (item,) if is_alone else item
            if type(item) is not kind or len(parts) != width or (names and list(item) != names):
                return [item]
            for key, dtype, shape, size, signed, values in fields:
                value = parts[key]
                if not size:
                    values.append(snapshot(value))
                elif (
                    type(value) is tensor
                    and value.dtype is dtype
                    and value.is_cpu
                    and (
                        value.shape == shape and value.is_contiguous() if shape else not value.ndim
                    )
                    and not (value.requires_grad or (signed and value.is_neg()))
                    and (start := value.data_ptr())
                ):
                    values += memory[start : start + size]
                else:
                    return [item]
            self.count += 1
        return []

    def take(self, first: int) -> tuple[Stacked | list[Tree], Callable[[int], Tree]]:
        """The batch, or else the items; and what gives the values of an item, for a checksum."""
        count, others, self.count, self._others = self.count, self._others, 0, []
        types, from_numpy = _numpy_types(self._torch), self._torch.from_numpy
        columns: list[Any] = []
        for at, (key, dtype, shape, size, signed, values) in enumerate(self._fields):
            self._fields[at] = key, dtype, shape, size, signed, type(values)()
            rows = size and len(values) // size
            columns.append(np.ndarray((rows, *shape), types[dtype], values) if size else values)
        if count and not others:
            stacked = [
                self._stacker(each) if type(each) is list else (from_numpy(each), each.dtype.char)
                for each in columns
            ]
            parts, outline = zip(*stacked, strict=True)
            if None not in outline:
                index = np.arange(first, first + count)
                batch = Stacked(self._like_model(parts), index, (self._names, outline))
                return batch, lambda row: tuple([column[row] for column in columns])
        self.fits = False
        cells = [c if type(c) is list else [from_numpy(np.array(v)) for v in c] for c in columns]
        whole = itertools.islice(zip(*cells, strict=False), count - len(others))
        items = [*map(self._like_model, whole), *others]
        return items, items.__getitem__

    def _like_model(self, values: tuple[Tree, ...]) -> Tree:
        if self._names:
            return dict(zip(self._names, values, strict=True))
        return values[0] if self._is_alone else values
