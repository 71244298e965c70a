"""Checksums of values: one that holds across languages, and a quick one for Python's own items."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import decimal
import os
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.values.column import as_column, is_tensor, tensor_values
from twinset.values.tree import Tree, branches, leaves

#: A larger array in an item counts by about so many evenly spaced values.
_MOST_VALUES = 1024
_NUMPY = (np.ndarray, np.generic)


def portable_checksum(tree: Tree, total: int = 0) -> int:
    """Ignores names and numeric types, in which the same data often differ between languages."""
    for _, leaf in leaves(tree):
        column = as_column(leaf)
        values, missing, levels = column.values, column.missing, column.kind.levels
        if levels is not None and not isinstance(values, pa.Array):
            codes = zip(np.ravel(values), np.ravel(column.mask()), strict=True)
            values = [None if gap else levels[code] for code, gap in codes]
        if isinstance(values, datetime.date | datetime.timedelta):
            values = pa.array([values])
        if isinstance(values, pa.Array):
            timed = pa.types.is_temporal(values.type) and not pa.types.is_time(values.type)
            values = values.to_numpy(zero_copy_only=False) if timed else values.to_pylist()
        if isinstance(values, np.ndarray | np.generic | int | float):
            array = np.asarray(values)
            if array.dtype.kind in "biufmM":
                total = zlib.crc32(_canonical(array, missing), total)
                continue
            values = array.ravel().tolist() if array.ndim else str(array).encode()
        if isinstance(values, list):
            total = zlib.crc32(b"\0", portable_checksum(tuple(values), total))
        elif isinstance(values, str | bytes | decimal.Decimal | datetime.time | os.PathLike):
            text = values if isinstance(values, bytes) else str(values).encode(errors="replace")
            total = zlib.crc32(text + b"\0", total)
    return total


def _canonical(numbers: NDArray[Any], missing: NDArray[np.bool_] | None) -> bytes:
    """Each number as a float32 and, where that would lose whole digits, as an integer too."""
    if numbers.dtype.kind in "mM":
        missing, numbers = np.isnat(numbers), numbers.astype(f"{numbers.dtype.kind}8[us]")
        numbers = numbers.astype(np.int64)
    with np.errstate(over="ignore", invalid="ignore"):
        floats = numbers.astype("<f4")
    gaps = np.isnan(floats) if missing is None else np.isnan(floats) | missing
    large = (
        ~gaps & (np.abs(floats) >= 2**24) & ((np.abs(floats) < 2**63) | (numbers.dtype != float))
    )
    rounded = np.where(gaps, np.float32("inf"), floats).astype("<f4")
    return rounded.tobytes() + numbers[large & np.isfinite(floats)].astype("<i8").tobytes()


def items_checksum(values: Iterable[Any], total: int) -> int:
    """Equal for equal items. An object of an unknown class counts for nothing."""
    for value in values:
        kind = type(value)
        if kind is int or kind is float or kind is str:
            total = zlib.crc32(repr(value).encode(errors="replace"), total)
        elif kind is tuple or kind is dict:
            total = items_checksum(value.values() if kind is dict else value, total)
        elif kind is list:
            total = items_checksum(value[:: len(value) // 16 or 1], total + len(value))
        elif isinstance(value, _NUMPY) and not value.dtype.hasobject:
            total = _array_checksum(value, total)
        elif is_tensor(value):
            # numpy cannot show a sparse, quantised or nested one, or one without data.
            with contextlib.suppress(TypeError, RuntimeError):
                total = _array_checksum(tensor_values(value), total)
        elif dataclasses.is_dataclass(value):
            total = items_checksum(getattr(value, "__dict__", {}).values(), total)
        elif (children := branches(value)) is not None:
            total = items_checksum(children.values(), total)
        else:
            total = portable_checksum(value, total)
    return total


def _array_checksum(array: Any, total: int) -> int:
    step = array.size // _MOST_VALUES
    if step:
        array = (array.reshape(-1) if array.flags.c_contiguous else array.flat)[::step]
    return zlib.crc32(array.tobytes(), total)
