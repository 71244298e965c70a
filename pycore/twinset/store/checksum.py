"""CRC-32 of stored bytes. zlib-ng gives the same values as zlib, in an eighth of the time."""

from __future__ import annotations

import importlib
import zlib
from collections.abc import Callable
from typing import TypeAlias

import pyarrow as pa

Data: TypeAlias = "bytes | memoryview | pa.Buffer"

crc32: Callable[[Data], int]
try:
    crc32 = importlib.import_module("zlib_ng.zlib_ng").crc32
except ImportError:
    # A Python that was set up by hand for R may lack it.
    crc32 = zlib.crc32
