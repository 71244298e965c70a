"""The columns of a stored or streamed source that name files, for a cache's key."""

from __future__ import annotations

import os
from contextlib import closing
from typing import Any

import pyarrow as pa

from twinset.graph.stream import Stream
from twinset.values.arrow import texts_in
from twinset.values.column import as_column
from twinset.values.rows import Rows
from twinset.values.tree import Path, leaves

_PROBE_ROWS = 64
_BLOCK_ROWS = 4096


def paths_in(source: Stream) -> list[pa.Array]:
    """All texts of the columns whose first rows name a file. Other sources are not read further."""
    with closing(source.open_outside_loader()) as reader:
        first = _texts(reader.read(_PROBE_ROWS))
        named = [path for path, texts in first.items() if any(map(_is_file, texts.to_pylist()))]
        found = [first[path] for path in named]
        while named and len(rows := reader.read(_BLOCK_ROWS)):
            found += [texts for path, texts in _texts(rows).items() if path in named]
    return found


def _texts(rows: Rows) -> dict[Path, pa.Array]:
    found = {}
    for path, leaf in leaves(rows.batch()):
        column = as_column(leaf)
        values: Any = pa.array(column.kind.levels) if column.kind.levels else column.values
        if isinstance(values, pa.Array):
            found[path] = texts_in(values)
    return found


def _is_file(text: str) -> bool:
    return len(text) < 1024 and os.path.isfile(text)
