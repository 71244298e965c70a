"""Checks of the counts, seeds and row indices that users pass in."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinset.errors import ArgumentError, Row, RowError, listed, shown

Indices = NDArray[np.int64]
#: For each row, the number from which its random choices follow.
RowKeys = NDArray[np.uint64]


def whole_number(name: str, value: Any, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ArgumentError(
            f"`{name}` must be a whole number of at least {least}, not {shown(value)}."
        )
    return int(value)


def checked_seed(seed: Any) -> int:
    number = whole_number("seed", seed)
    if number >= 2**64:
        raise ArgumentError(f"`seed` must be below 2^64, not {number}.")
    return number


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentError(f"`{name}` must be true or false, not {shown(value)}.")
    return bool(value)


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ArgumentError(f"`{name}` must be one of {listed(choices)}, not {shown(value)}.")
    return value


def as_field(given: object) -> str | int:
    if isinstance(given, bool) or not isinstance(given, str | int | np.integer):
        raise ArgumentError(f"A field is a name or a position, not {shown(given)}.")
    return str(given) if isinstance(given, str) else int(given)


def as_fields(given: Iterable[object]) -> list[str | int]:
    """Names and positions of fields. A list among them stands for its members."""
    fields: list[str | int] = []
    for each in given:
        fields += as_fields(each) if isinstance(each, list | tuple) else [as_field(each)]
    return fields


def takes_one_argument(member: Any) -> bool:
    """Whether a member can be a hook, and does not just happen to have its name."""
    try:
        inspect.signature(member).bind(None)
    except (TypeError, ValueError):
        return False
    return True


def is_single(key: Any) -> bool:
    """Whether `key` asks for one item rather than for a batch."""
    return not isinstance(key, slice | range | list | tuple) and getattr(key, "ndim", 0) == 0


def one_index(key: Any, length: int) -> int:
    if isinstance(key, bool) or not hasattr(key, "__index__"):
        raise RowError(f"An index must be a whole number, not {shown(key)}.")
    index = operator.index(key)
    if not -length <= index < length:
        raise _out_of_range(index, length)
    return index % length


def many_indices(key: Any, length: int) -> Indices:
    """Turn a slice, a mask or a sequence of positions into a new array of rows."""
    if isinstance(key, slice):
        return np.arange(*key.indices(length), dtype=np.int64)
    given = np.asarray(key)
    if given.ndim != 1:
        raise RowError(f"Indices must have one dimension, but they have {given.ndim}.")
    if given.size == 0:
        return np.empty(0, np.int64)
    if given.dtype == bool:
        if len(given) != length:
            raise RowError(f"The mask has {len(given)} entries, but the length is {length}.")
        return np.flatnonzero(given).astype(np.int64)
    if given.dtype.kind not in "iu":
        raise RowError(f"Indices must be whole numbers, not {given.dtype} such as {given[0]}.")
    check_in_range(given, length)
    rows = given.astype(np.int64)
    return rows % length if rows.min() < 0 else rows


def check_in_range(rows: NDArray[Any], length: int) -> None:
    if len(rows) and (int(rows.min()) < -length or int(rows.max()) >= length):
        raise _out_of_range(int(rows[(rows < -length) | (rows >= length)][0]), length)


def _out_of_range(index: int, length: int) -> RowError:
    return RowError(
        "Index {index} is out of range: the length is {length}.", index=Row(index), length=length
    )
