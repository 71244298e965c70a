"""The leaves of a batch.

A leaf is a numpy array, a torch tensor, an Arrow array (text, dates, lists), a list with one object
for each row, or a `Column`, which adds missing values and a kind to an array.
"""

from __future__ import annotations

import copy
import functools
import json
import re
import sys
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard

import numpy as np
import pyarrow as pa

# numpy would import this at its first use, and so again in each forked worker.
from numpy import ma
from numpy.typing import ArrayLike, NDArray

from twinset.arguments import Indices
from twinset.errors import listed
from twinset.values.tree import Path

if TYPE_CHECKING:
    from torch import Tensor

Leaf: TypeAlias = "NDArray[Any] | Tensor | pa.Array | list[Any] | Column"
#: The names along each of an array's last axes, or None for an axis without names.
AxisNames = list[list[str] | None]


@dataclass(frozen=True)
class Kind:
    """What the values of a column mean."""

    #: They are codes, stored from 0. R shows them from 1.
    codes: bool = False
    #: The labels of the codes, if they are categories.
    levels: tuple[Any, ...] | None = None
    ordered: bool = False
    #: They are R's doubles or integers, which as tensors are float32 and int64.
    untyped: bool = False
    #: The container they came in: "torch", or a JSON object of R attributes such as `dimnames`.
    origin: str | None = None

    def attributes(self) -> dict[str, Any]:
        return json.loads(self.origin) if self.origin and self.origin.startswith("{") else {}

    def axis_names(self) -> AxisNames:
        return list(self.attributes().get("dimnames", ()))

    def with_axis_names(self, names: AxisNames) -> Kind:
        attributes = self.attributes() | {"dimnames": names}
        if not any(names):
            del attributes["dimnames"]
        return replace(self, origin=json.dumps(attributes) if attributes else None)

    def with_headings(self, names: list[str] | None) -> Kind:
        """With names for the last axis that are only shown. No columns are matched by them."""
        attributes = {k: v for k, v in (self.attributes() | {"headings": names}).items() if v}
        return replace(self, origin=json.dumps(attributes) if attributes else None)

    def column_names(self) -> list[str] | None:
        """The names to show along the last axis."""
        attributes = self.attributes()
        names: list[str] | None = attributes.get("dimnames", [None])[-1]
        return names or attributes.get("headings")

    def for_sequences(self, ndim: int) -> Kind:
        """For rows of `ndim` axes, the first of which varies in length and so has no names."""
        names = self.axis_names()
        return self.with_axis_names(names[1:]) if len(names) >= ndim else self


PLAIN = Kind()
TORCH = Kind(origin="torch")


@dataclass(slots=True, weakref_slot=True, eq=False)
class Column:
    """Values with a kind, and a mask of the same shape where some are missing."""

    values: Any
    missing: NDArray[np.bool_] | None = None
    kind: Kind = PLAIN

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, key: Any) -> Column:
        missing = None if self.missing is None else self.missing[key]
        return Column(self.values[key], missing, self.kind)

    def mask(self) -> NDArray[np.bool_]:
        return np.zeros(self.values.shape, bool) if self.missing is None else self.missing


def is_tensor(value: object) -> TypeGuard[Tensor]:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_off_cpu(value: object) -> bool:
    return is_tensor(value) and not value.is_cpu


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | Column | pa.Array) or is_tensor(value)


def tensor_values(tensor: Tensor) -> NDArray[Any]:
    """Shared, where numpy can do that."""
    # numpy has no bfloat16 and no float8, and float32 holds both.
    known = tensor.float() if _lacks_in_numpy(tensor.dtype) else tensor
    values: NDArray[Any] = known.numpy(force=True)
    return values


@functools.cache
def _lacks_in_numpy(dtype: object) -> bool:
    return str(dtype).startswith(("torch.bfloat16", "torch.float8"))


def as_column(leaf: Leaf) -> Column:
    """Any leaf as a `Column`, with numbers in a numpy array. The data are shared."""
    if isinstance(leaf, Column):
        return leaf
    if is_tensor(leaf):
        return Column(tensor_values(leaf), None, TORCH)
    if isinstance(leaf, ma.MaskedArray):
        return Column(leaf.data, ma.getmaskarray(leaf))
    return Column(leaf)


def as_leaf(values: Leaf, missing: NDArray[np.bool_] | None, kind: Kind) -> Leaf:
    """The values themselves, or a `Column` if they have a mask or a kind."""
    return values if missing is None and kind == PLAIN else Column(values, missing, kind)


def replace_missing(
    values: NDArray[Any], missing: NDArray[np.bool_] | None, stand_in: ArrayLike
) -> NDArray[Any]:
    return values if missing is None else np.where(missing, stand_in, values)


def row_count(leaf: Leaf) -> int | None:
    """The length of a leaf's batch dimension, or None if it has none."""
    values: Any = leaf.values if isinstance(leaf, Column) else leaf
    if isinstance(values, list | pa.Array) or (is_array(values) and values.ndim > 0):
        return len(values)
    return None


def byte_count(leaf: Leaf) -> int:
    values: Any = leaf.values if isinstance(leaf, Column) else leaf
    return int(values.nbytes) if is_array(values) else 64 * (row_count(values) or 1)


def takes_in_place(array: NDArray[Any]) -> bool:
    """`ndarray.take` beats indexing, but first copies an array that is strided or unaligned."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned


def take(leaf: Leaf, rows: Indices) -> Leaf:
    """A copy of some rows of a leaf."""
    if type(leaf) is np.ndarray:
        return leaf.take(rows, axis=0) if takes_in_place(leaf) else leaf[rows]
    if isinstance(leaf, Column):
        missing = None if leaf.missing is None else np.asarray(take(leaf.missing, rows))
        return Column(take(leaf.values, rows), missing, leaf.kind)
    if isinstance(leaf, pa.Array):
        return leaf.take(rows)
    if isinstance(leaf, list):
        return [leaf[row] for row in rows.tolist()]
    if is_tensor(leaf):
        return leaf[sys.modules["torch"].tensor(rows, device="cpu")]
    return take(np.asarray(leaf), rows)


_IMMUTABLE = {int, float, bool, str, bytes, type(None)}


def duplicate(leaf: Leaf, path: Path = ()) -> Leaf:
    """A leaf that can be written to without changing the original."""
    if isinstance(leaf, np.ndarray):
        return as_column(leaf.copy()) if isinstance(leaf, ma.MaskedArray) else np.array(leaf)
    if isinstance(leaf, Column):
        return Column(duplicate(leaf.values), leaf.missing, leaf.kind)
    if isinstance(leaf, list):
        types = set(map(type, leaf))
        if types <= _IMMUTABLE:
            return list(leaf)
        if types == {list}:
            return list(map(list.copy, leaf))
        return [duplicate(value) if is_array(value) else copy.copy(value) for value in leaf]
    return leaf.clone() if is_tensor(leaf) else leaf


def describe(leaf: Leaf) -> str:
    """The type of a leaf's rows, as messages and summaries show it."""
    column = as_column(leaf)
    values = column.values
    if isinstance(values, list):
        return "object"
    if isinstance(values, pa.Array):
        return re.sub(r"large_|(?<=list<)\w+: | not null", "", str(values.type))
    if column.kind.levels is not None:
        return f"categories ({listed(column.kind.levels, None)})"
    name = "codes" if column.kind.codes else str(values.dtype)
    return f"{name} {list(values.shape[1:])}" if values.ndim > 1 else name


def is_untyped_gap(value: object) -> bool:
    """Whether it is None or R's bare NA, which is logical whatever type the other rows have."""
    if not isinstance(value, Column) or value.missing is None:
        return value is None
    return bool(value.values.dtype == bool and value.missing.size and value.missing.all())
