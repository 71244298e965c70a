"""The data. In each, `y` is the row's number, so that loaders can be checked against each other."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import torch

RANDOM = np.random.default_rng(0)


def table(rows: int = 1_000_000) -> dict[str, Any]:
    return {"x": RANDOM.random((rows, 32), np.float32), "y": np.arange(rows)}


def images(rows: int = 50_000) -> dict[str, Any]:
    return {"x": RANDOM.integers(0, 256, (rows, 3, 32, 32), np.uint8), "y": np.arange(rows)}


def wide(rows: int = 100_000) -> dict[str, Any]:
    types = [np.float32, np.float64, np.int32, np.int64, bool]
    columns = {f"c{i}": RANDOM.integers(0, 100, rows).astype(types[i % 5]) for i in range(199)}
    return {**columns, "y": np.arange(rows)}


def token_rows(n: int) -> pa.ListArray:
    """Every token of a row is the row's number, plus one."""
    lengths = RANDOM.integers(16, 385, n)
    return pa.ListArray.from_arrays(
        np.r_[0, lengths.cumsum()], np.repeat(np.arange(n) + 1, lengths)
    )


def bare_loop(arrays: dict[str, Any], size: int) -> Iterator[dict[str, Any]]:
    """A loader with no features: permute, take, wrap."""
    order = RANDOM.permutation(len(arrays["y"]))
    for start in range(0, len(order), size):
        rows = order[start : start + size]
        yield {name: torch.from_numpy(array.take(rows, axis=0)) for name, array in arrays.items()}
