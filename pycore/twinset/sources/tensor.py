"""Arrays that share their first dimension."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError, Field, StateError
from twinset.protocol.dataset import BuiltIn
from twinset.values import column
from twinset.values.arrow import is_ragged, to_arrow
from twinset.values.collate import collate
from twinset.values.lazy import LazyColumns
from twinset.values.rows import Rows
from twinset.values.sizes import longest
from twinset.values.tree import Path, branches, leaves, map_leaves, rebuild


class TensorDataset(BuiltIn):
    """Rows of numpy arrays or torch tensors, which are shared and not copied.

    Positional arrays give tuples, and named arrays give dictionaries.

    >>> ts.TensorDataset(x=np.eye(3), y=np.arange(3))[1]["x"]
    array([0., 1., 0.])
    """

    def __init__(self, *arrays: Any, **named: Any) -> None:
        if bool(arrays) == bool(named):
            raise ArgumentError("Give at least one array, and name either all of them or none.")
        self.tensors = arrays or named

    @property
    def tensors(self) -> Any:
        """The arrays, as a tuple or a dictionary."""
        return self._tensors

    @tensors.setter
    def tensors(self, given: Any) -> None:
        tensors = map_leaves(_as_array, given)
        (first_path, first), *others = leaves(tensors)
        for path, array in others:
            if len(array) != len(first):
                raise ArgumentError(
                    "The arrays must have equally many rows, but {a} has {m} and {b} has {n}.",
                    a=Field(first_path),
                    m=len(first),
                    b=Field(path),
                    n=len(array),
                )
        self._tensors, self._rows = tensors, len(first)

    def __len__(self) -> int:
        return self._rows

    def state_dict(self) -> dict[str, Any]:
        return {str(key): array for key, array in (branches(self.tensors) or {}).items()}

    def load_state_dict(self, state: Mapping[str, Any], refer_to_state_dict: bool = False) -> None:
        names = list(self.state_dict())
        if set(state) != set(names):
            raise StateError(f"The state has the fields {list(state)}, and the dataset {names}.")
        arrays = rebuild(self.tensors, [state[name] for name in names])
        self.tensors = arrays if refer_to_state_dict else map_leaves(column.duplicate, arrays)

    def _gather(self, indices: Indices, single: bool) -> Rows:
        return LazyColumns.of(map_leaves(_fastest, self._tensors), indices)

    @property
    def _gathers_purely(self) -> bool:
        # Batches cut from one gather would share an autograd graph, which backward() frees.
        return not any(getattr(a, "requires_grad", False) for _, a in leaves(self._tensors))

    def sizes(self) -> Any:
        ragged = [column.as_column(leaf).values for _, leaf in leaves(self._tensors)]
        lists = [values for values in ragged if isinstance(values, pa.Array)]
        widths = [values.shape[1] for values in ragged if getattr(values, "ndim", 1) > 1]
        if widths and not any(is_ragged(values.type) for values in lists):
            return np.full(len(self), max(widths))
        return longest(lists)

    def _label(self) -> str:
        return "arrays"

    def _sample(self, indices: Indices) -> tuple[Any, Indices]:
        return self._gather(indices, False).batch(), indices


def _as_array(value: Any, path: Path) -> Any:
    if not column.is_array(value):
        value = _from_sequence(value, path)
    if isinstance(value, np.ma.MaskedArray):
        value = column.as_column(value)
    if column.row_count(value) is None:
        raise ArgumentError("{field} is a scalar, so it has no rows.", field=Field(path))
    return value


def _from_sequence(value: Any, path: Path) -> Any:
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


def _fastest(array: Any, path: Path) -> Any:
    """numpy gathers several times faster than torch, so use its view of a tensor if it has one."""
    if type(array) is np.ndarray or not column.is_tensor(array):
        return array
    torch = sys.modules["torch"]
    plain = array.is_cpu and array.layout == torch.strided and not array.requires_grad
    return column.as_column(array) if plain and array.dtype != torch.bfloat16 else array
