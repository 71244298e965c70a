"""The columns that pandas gives outside a series, such as the result of `pd.cut` or `.values`."""

from __future__ import annotations

import sys

import numpy as np
import pyarrow as pa

from twinset.errors import DataError, Field
from twinset.values.tree import Path, Tree


def from_pandas(value: Tree, path: Path) -> Tree:
    """Such a column as an Arrow array, with its levels and its gaps. Any other value as it is."""
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        cells = value.tolist()
        texts = any(isinstance(cell, str) for cell in cells)
        # pandas marks missing text with NaN.
        return [None if texts and isinstance(x, float) and x != x else x for x in cells]
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(value, pandas.Index | pandas.api.extensions.ExtensionArray):
        return value
    try:
        array = pa.array(pandas.Series(value))
    except (pa.ArrowException, NotImplementedError):
        raise DataError("{field} has values of no one type.", field=Field(path)) from None
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
