"""Python lists of integers, as a tokenizer returns them, as an Arrow array."""

from __future__ import annotations

import marshal
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

#: In version 2 of marshal's format, a list starts with "[" and its length, and a 32-bit integer
#: is "i" and its value.
_RECORD = np.dtype([("code", np.uint8), ("value", "<i4")])


def int_lists(cells: Sequence[object]) -> pa.ListArray | None:
    """None unless all are lists of just `int`s that fit 32 bits, and the first has some.

    marshal checks the types and copies the values in one pass, several times faster than Python
    does either. Its every code is checked, so any other value, or another format, gives None.
    """
    lists = [cell for cell in cells if type(cell) is list]
    if len(lists) < max(1, len(cells)) or type(next(iter(lists[0]), None)) is not int:
        return None
    offsets = np.cumsum([0, *map(len, lists)])
    try:
        data = marshal.dumps(lists, 2)
    except ValueError:
        return None
    if len(data) != _RECORD.itemsize * (1 + len(lists) + offsets[-1]) or offsets[-1] >= 2**31:
        return None
    records = np.frombuffer(data, _RECORD)[1:]
    is_value = records["code"].copy() == ord("i")
    starts = offsets[:-1] + np.arange(len(lists))
    if is_value[starts].any() or np.count_nonzero(is_value) != offsets[-1]:
        return None
    return pa.ListArray.from_arrays(offsets, records["value"].copy()[is_value].astype(np.int64))
