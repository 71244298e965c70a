"""An iterator's own state as JSON text, and back, with its types intact."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from twinset.errors import StateError
from twinset.values.column import as_column, is_tensor


def dumps(state: Any) -> str:
    return json.dumps(_encode(state), separators=(",", ":"))


def loads(text: str) -> Any:
    return _decode(json.loads(text))


def _encode(value: Any) -> Any:
    """Every JSON object in the result is a tag, so no user's key can be mistaken for one."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [_encode(part) for part in value]
    if isinstance(value, tuple):
        return {"tuple": [_encode(part) for part in value]}
    if isinstance(value, Mapping):
        return {"dict": [[_encode(key), _encode(part)] for key, part in value.items()]}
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


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(part) for part in value]
    if not isinstance(value, dict):
        return value
    [(tag, content)] = value.items()
    if tag == "tuple":
        return tuple(_decode(content))
    if tag == "dict":
        return dict(_decode(content))
    if tag == "bytes":
        return bytes.fromhex(content)
    dtype, shape, flat = content
    array = np.array(flat, dtype).reshape(shape)
    if tag == "array":
        return array
    import torch

    return torch.from_numpy(array)
