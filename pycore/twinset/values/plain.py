"""One pass from ordinary items to their finished batch.

`collate` and the steps after it give the same batch, but each walks the tree again, which costs
more than stacking a small batch. Whatever needs a decision or an error is left to them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from twinset.values.addresses import scalars
from twinset.values.tree import Tree

_dtype = operator.attrgetter("dtype")
_NUMBERS: dict[type, np.dtype[Any]] = {
    cls: np.dtype(cls)
    for cls in (bool, float, np.bool_, np.float16, np.float32, np.float64, np.uint8)
} | {cls: np.dtype(cls) for cls in (np.int8, np.int16, np.int32, np.int64)}
_NUMBERS[int] = np.dtype(np.int64)
#: The types that numpy and torch both have under one name, and that need no conversion.
DTYPES = frozenset(_NUMBERS.values())


class NotPlainError(Exception):
    pass


_NOT_PLAIN = (NotPlainError, ValueError, KeyError, OverflowError, RuntimeError)


class Stacker:
    """With `torch`, it makes tensors."""

    def __init__(self, torch: Any) -> None:
        self._torch, self._tensor = torch, torch and torch.Tensor
        self._finish: Callable[[Any], object] = torch.from_numpy if torch else np.asarray

    def __call__(self, items: Sequence[Tree]) -> tuple[Tree, list[object] | None]:
        """The batch and an outline of its fields and types, or no outline if it is not plain."""
        outline: list[object] = []
        try:
            return self._stack(items, outline), outline
        except _NOT_PLAIN:
            return None, None

    def of_columns(self, columns: Tree) -> tuple[Tree, list[object] | None]:
        """The same, for items whose arrays are stacked already."""
        outline: list[object] = []
        try:
            return self._finished(columns, outline), outline
        except _NOT_PLAIN:
            return None, None

    def _finished(self, node: Any, outline: list[object]) -> Tree:
        cls = type(node)
        if cls is self._tensor or cls is np.ndarray:
            outline.append(node.dtype)
            return self._finish(node) if cls is np.ndarray else node
        if cls is tuple:
            outline.append(len(node))
            return tuple([self._finished(part, outline) for part in node])
        if cls is dict:
            outline.append(list(node))
            return {key: self._finished(part, outline) for key, part in node.items()}
        if cls is not list:
            raise NotPlainError
        return self._stack(node, outline)

    def _stack(self, values: Sequence[Any], outline: list[object]) -> Tree:
        first = values[0]
        cls = type(first)
        if operator.countOf(map(type, values), cls) < len(values):
            raise NotPlainError
        if cls is tuple:
            outline.append(len(first))
            return tuple([self._stack(field, outline) for field in zip(*values, strict=True)])
        if cls is dict and sum(map(len, values)) == len(first) * len(values):
            outline.append(list(first))
            return {key: self._stack([item[key] for item in values], outline) for key in first}
        if cls is self._tensor or (cls is np.ndarray and first.dtype in DTYPES):
            outline.append(dtype := first.dtype)
            if operator.countOf(map(_dtype, values), dtype) < len(values):
                raise NotPlainError
            if cls is np.ndarray:
                return self._finish(np.array(values))
            # `torch.stack` would first make a view of each label.
            if (labels := scalars(values)) is not None:
                return self._finish(labels)
            return self._torch.stack(values)
        outline.append(cls)
        if cls in _NUMBERS:
            return self._finish(np.fromiter(values, _NUMBERS[cls], len(values)))
        if cls is str:
            return list(values)
        raise NotPlainError
