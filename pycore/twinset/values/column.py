"""The leaves of a batch.

A leaf is a numpy array, a torch tensor, an Arrow array (text, dates, lists), a list with one object
for each row, or a `Column`, which adds what a bare array cannot say.
"""

from __future__ import annotations

import copy
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.errors import DataError, Field
from twinset.values.tree import Path


@dataclass(frozen=True)
class Kind:
    """What the values of a column mean."""

    #: They are codes, stored from 0. Each front end shows them in its own base.
    codes: bool = False
    #: The labels of the codes, if they are categories.
    levels: tuple[Any, ...] | None = None
    ordered: bool = False
    #: They come from a language with one float and one integer type: as tensors, they are float32
    #: and int64.
    untyped: bool = False
    #: The container they came in, so that the front end that made them can give it back.
    origin: str | None = None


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


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray | Column | pa.Array) or is_tensor(value)


def as_column(leaf: Any) -> Column:
    """Any leaf as a `Column`, with numbers in a numpy array. The data are shared."""
    if isinstance(leaf, Column):
        return leaf
    if is_tensor(leaf):
        tensor = leaf.detach().cpu()
        if tensor.dtype == sys.modules["torch"].bfloat16:
            tensor = tensor.float()
        return Column(tensor.numpy(), None, TORCH)
    if isinstance(leaf, np.ma.MaskedArray):
        return Column(leaf.data, np.ma.getmaskarray(leaf))
    return Column(leaf)


def row_count(leaf: Any) -> int | None:
    """The length of a leaf's batch dimension, or None if it has none."""
    values = leaf.values if isinstance(leaf, Column) else leaf
    if isinstance(values, list | pa.Array) or (is_array(values) and values.ndim > 0):
        return len(values)
    return None


def byte_count(leaf: Any) -> int:
    values = leaf.values if isinstance(leaf, Column) else leaf
    return int(values.nbytes) if is_array(values) else 64 * (row_count(values) or 1)


def takes_in_place(array: NDArray[Any]) -> bool:
    """`ndarray.take` is faster than indexing, but it first copies all of any other array."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned


def take(leaf: Any, rows: Indices) -> Any:
    """A copy of some rows of a leaf."""
    if type(leaf) is np.ndarray:
        return leaf.take(rows, axis=0) if takes_in_place(leaf) else leaf[rows]
    if isinstance(leaf, Column):
        missing = None if leaf.missing is None else take(leaf.missing, rows)
        return Column(take(leaf.values, rows), missing, leaf.kind)
    if isinstance(leaf, pa.Array):
        return leaf.take(rows)
    if isinstance(leaf, list):
        return [leaf[row] for row in rows.tolist()]
    if is_tensor(leaf):
        return leaf[sys.modules["torch"].tensor(rows, device="cpu")]
    return take(np.asarray(leaf), rows)


def duplicate(leaf: Any, path: Path = ()) -> Any:
    """A leaf that can be written to without changing the original."""
    if isinstance(leaf, np.ndarray):
        return as_column(leaf.copy()) if isinstance(leaf, np.ma.MaskedArray) else np.array(leaf)
    if isinstance(leaf, Column):
        return Column(duplicate(leaf.values), leaf.missing, leaf.kind)
    if isinstance(leaf, list):
        return [duplicate(value) if is_array(value) else copy.copy(value) for value in leaf]
    return leaf.clone() if is_tensor(leaf) else leaf


def describe(leaf: Any) -> str:
    """The type of a leaf's rows, as messages and summaries show it."""
    column = as_column(leaf)
    values = column.values
    if isinstance(values, list):
        return "object"
    if isinstance(values, pa.Array):
        return re.sub(r"large_|(?<=list<)\w+: | not null", "", str(values.type))
    if column.kind.levels is not None:
        return f"categories {list(column.kind.levels)}"
    name = "codes" if column.kind.codes else str(values.dtype)
    return f"{name} {list(values.shape[1:])}" if values.ndim > 1 else name


def join(parts: Sequence[Any], path: Path) -> Any:
    """Leaves of one type, one after another."""
    types = list(dict.fromkeys(describe(part) for part in parts))
    if len(types) > 1:
        raise DataError(
            "{field} is {a} in one part and {b} in another. Give the parts the same type.",
            field=Field(path),
            a=types[0],
            b=types[1],
        )
    first = parts[0]
    if isinstance(first, list):
        return [value for part in parts for value in part]
    if isinstance(first, pa.Array):
        return pa.concat_arrays([as_column(part).values.cast(first.type) for part in parts])
    if all(type(part) is np.ndarray for part in parts):
        return np.concatenate(parts)
    if all(is_tensor(part) for part in parts):
        return sys.modules["torch"].cat(list(parts))
    columns = [as_column(part) for part in parts]
    masked = any(column.missing is not None for column in columns)
    return Column(
        join([column.values for column in columns], path),
        np.concatenate([column.mask() for column in columns]) if masked else None,
        columns[0].kind,
    )
