"""Recognises a dataset from a few of its rows, in a way that both languages agree on."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.hashing import checksum
from twinset.protocol.dataset import Dataset
from twinset.values.arrow import is_ragged, is_text
from twinset.values.column import as_column
from twinset.values.tree import leaves

_SAMPLED_ROWS = 32


def identify(dataset: Dataset) -> str:
    """A checksum of evenly spaced rows: of their values, or of their numbers in a user's source."""
    length = len(dataset)
    spread = {(length - 1) * i // (_SAMPLED_ROWS - 1) for i in range(_SAMPLED_ROWS)}
    values, rows = dataset._sample(np.array(sorted(spread) if length else [], np.int64))
    return f"rows {checksum(rows)}" if values is None else f"values {digest(values)}"


def comparable(a: str, b: str) -> bool:
    return a.split()[0] == b.split()[0]


def digest(tree: Any) -> str:
    """Ignores names and numeric types, in which the same data often differ between languages."""
    total = 0
    for _, leaf in leaves(tree):
        total = zlib.crc32(_canonical(leaf), total)
    return f"{total:08x}"


def _canonical(leaf: Any) -> bytes:
    column = as_column(leaf)
    values = column.values
    if column.kind.levels is not None:
        codes = zip(np.ravel(values), np.ravel(column.mask()), strict=True)
        values = [None if missing else column.kind.levels[code] for code, missing in codes]
    if isinstance(values, pa.Array):
        plain = is_text(values.type) or is_ragged(values.type)
        values = values.to_pylist() if plain else None
    if isinstance(values, list):
        return b"\0".join(digest(value).encode() for value in values)
    if isinstance(values, str):
        return values.encode(errors="surrogatepass")
    if isinstance(values, bytes):
        return values
    numbers = (
        np.asarray(values) if isinstance(values, np.ndarray | np.generic | int | float) else None
    )
    if numbers is None or numbers.dtype.kind not in "biuf":
        return b""
    with np.errstate(over="ignore", invalid="ignore"):
        floats = numbers.astype("<f4")
    gaps = np.isnan(floats) if column.missing is None else np.isnan(floats) | column.missing
    return np.where(gaps, np.float32("inf"), floats).astype("<f4").tobytes()
