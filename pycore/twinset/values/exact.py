"""Changes of numeric type that keep every value, or fail."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from twinset.arguments import Indices
from twinset.errors import DataError, Field, Row
from twinset.values.tree import Path


def first_row(flags: NDArray[np.bool_], index: Indices | None) -> Row:
    """The dataset row of the first flagged value of a batch."""
    position = int(np.argwhere(np.atleast_1d(flags))[0][0])
    return Row(position if index is None or position >= len(index) else index[position])


def cast(values: NDArray[Any], dtype: DTypeLike, path: Path, index: Indices | None) -> NDArray[Any]:
    """`values` as `dtype`. A float may round to a narrower float, but must stay finite."""
    target = np.dtype(dtype)
    if values.dtype == target:
        return values
    if values.dtype.kind == target.kind and values.dtype.itemsize < target.itemsize:
        return values.astype(target)
    if values.dtype.kind == target.kind == "f":
        with contextlib.suppress(FloatingPointError), np.errstate(over="raise", invalid="ignore"):
            return values.astype(target)
    with np.errstate(invalid="ignore", over="ignore"):
        result = values.astype(target)
        if values.dtype.kind == target.kind == "f":
            changed = np.isinf(result) & np.isfinite(values)
        else:
            changed = (result.astype(values.dtype) != values) | ((result < 0) != (values < 0))
            if target.kind == "f" and values.dtype.kind in "iu":
                # 2**63 - 1 rounds up as a float, but some CPUs clamp it on the cast back.
                changed |= result.astype(np.float64) >= np.iinfo(values.dtype).max + 1
    if changed.any():
        raise DataError(
            "{field} holds {value} in row {row}, which {type} cannot hold exactly.",
            field=Field(path),
            value=values[changed].flat[0],
            row=first_row(changed, index),
            type=target,
        )
    return result
