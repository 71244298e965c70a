"""An iterator's own state as JSON values, and back, with its types intact."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from twinset.errors import StateError
from twinset.values.column import as_column, is_tensor


def encode(value: object) -> object:
    """Every JSON object in the result is a tag, so no user's key can be mistaken for one."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [encode(part) for part in value]
    if isinstance(value, tuple):
        return {"tuple": [encode(part) for part in value]}
    if isinstance(value, Mapping):
        return {"dict": [[encode(key), encode(part)] for key, part in value.items()]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, np.ndarray) or is_tensor(value):
        array = as_column(value).values
        if array.dtype.kind in "biuf":
            tag = "tensor" if is_tensor(value) else "array"
            return {tag: [array.dtype.name, array.shape, array.ravel().tolist()]}
    raise StateError(
        f"An iterator's state holds a {type(value).__name__}. "
        "It may hold only numbers, text, bytes, numeric arrays, lists and dictionaries."
    )


def decode(value: object) -> Any:
    if isinstance(value, list):
        return [decode(part) for part in value]
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    if tag == "tuple":
        return tuple(decode(content))
    if tag == "dict":
        return dict(decode(content))
    if tag == "bytes":
        return bytes.fromhex(content)
    dtype, shape, flat = content
    array = np.array(flat, dtype).reshape(shape)
    if tag == "array":
        return array
    import torch

    return torch.from_numpy(array)
