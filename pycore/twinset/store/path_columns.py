"""The values of a table that name files, which are among a cache's inputs."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from twinset.graph.stream import Stream
from twinset.values.arrow import is_text, texts_in
from twinset.values.column import as_column
from twinset.values.tree import leaves

_BLOCK_ROWS, _LONGEST_PATH = 4096, 1024


@dataclass
class NamedFiles:
    """The files that any row of a source names. Only a build reads the rows to find them."""

    source: Stream

    def __iter__(self) -> Iterator[str]:
        with closing(self.source.open_outside_loader()) as reader:
            while len(rows := reader.read(_BLOCK_ROWS)):
                columns = [as_column(leaf) for _, leaf in leaves(rows.batch())]
                found = [pa.array(c.kind.levels) if c.kind.levels else c.values for c in columns]
                # A stored path is a `Path` again.
                found = [_texts(each) if isinstance(each, list) else each for each in found]
                arrays = [a for a in found if isinstance(a, pa.Array) and "string" in str(a.type)]
                if not arrays:
                    return
                for array in arrays:
                    yield from files_among(array)


def _texts(values: list[object]) -> pa.Array:
    return pa.array([os.fspath(v) for v in values if isinstance(v, str | os.PathLike)], pa.string())


def files_among(array: pa.Array) -> list[str]:
    """The files that its texts name, at any depth.

    A file's path starts at the root, or with a name that the working folder has.
    """
    if is_text(array.type):
        # Telling long texts apart would take as long as reading them.
        array = array.filter(pc.less(pc.binary_length(array), _LONGEST_PATH))
    if not len(texts := texts_in(array)):
        return []
    short = texts.filter(pc.less(pc.binary_length(texts), _LONGEST_PATH))
    starts = short
    for separator in "/\\":
        starts = pc.list_element(pc.split_pattern(starts, separator, max_splits=1), 0)
    names = [name.lower() for name in os.listdir() if name.isprintable()]
    drives = [f"{letter}:" for letter in "abcdefghijklmnopqrstuvwxyz"]
    roots = pa.array([*names, *drives, "", ".", "..", "~"], starts.type)
    likely = short.filter(pc.is_in(pc.utf8_lower(starts), roots)).to_pylist()
    return [path for path in map(os.path.expanduser, likely) if os.path.isfile(path)]
