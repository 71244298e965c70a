"""Files as an iterable dataset."""

from __future__ import annotations

import functools
import json
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from twinset.errors import StateError
from twinset.files.choose import choose
from twinset.files.format import Block, Format
from twinset.files.paths import File
from twinset.files.read import open_saved
from twinset.hashing import checksum
from twinset.protocol.iterable import BuiltInIterable, IterableDataset, Reader
from twinset.sources.in_turn import InTurn
from twinset.store.path_columns import paths_in
from twinset.store.shape import nest
from twinset.values.arrow import from_arrow, kind_of
from twinset.values.column import duplicate
from twinset.values.rows import Columns, Rows, join_rows, no_rows
from twinset.values.tree import map_leaves


def stream(
    paths: Any,
    *,
    columns: Sequence[str] | None = None,
    format: str | None = None,
    filesystem: Any = None,
    **options: Any,
) -> IterableDataset:
    """Read files row by row, in constant memory. The arguments are as in `read`.

    A loader's state finds its row again by seeking. A compressed text file is decompressed up to
    there, but not parsed.

    >>> _ = (tmp / "a.jsonl").write_text('{"ids": [1, 2]}\\n{"ids": [3]}\\n')
    >>> list(ts.stream(tmp / "a.jsonl"))
    [{'ids': array([1, 2])}, {'ids': array([3])}]
    """
    saved = open_saved(paths, filesystem, columns, None)
    if saved is not None:
        return InTurn(saved)
    return FileStream(*choose(paths, format, filesystem, {"columns": columns, **options}))


class FileStream(BuiltInIterable):
    def __init__(self, files: Sequence[File], format: Format) -> None:
        self._files, self._format = files, format

    def _open(self, epoch: int | None, state: str | None) -> Reader:
        return _FileReader(self._files, self._format, state)

    def _splits_by_rank(self) -> bool:
        return False

    def _identity(self) -> str:
        return f"files {checksum(np.array([file.info().size for file in self._files]))}"

    def _specimen(self) -> Rows | None:
        with closing(self._open(None, None)) as reader:
            rows = reader.read(1)
        return rows.take(np.empty(0, np.int64)) if len(rows) else None

    def _fingerprint(self) -> Any:
        return self._files, self._format, paths_in(self)

    def _label(self) -> str:
        return "stream"


class _FileReader(Reader):
    stateful = True

    def __init__(self, files: Sequence[File], format: Format, state: str | None) -> None:
        self._files, self._format = files, format
        number, self._place, count, self._survey = json.loads(state or "[0, null, 0, null]")
        self._number: int = number
        self._count: int = count
        if state is None:
            self._survey = format.survey(files, whole=False)
        elif number >= len(files):
            raise StateError(f"The state is in file {number + 1}, but there are {len(files)}.")
        self._blocks = self._each_block(number, self._place)
        self._block: Block | None = None
        self._used = 0

    def _each_block(self, first: int, place: Any) -> Generator[tuple[int, Block]]:
        for number in range(first, len(self._files)):
            start = place if number == first else None
            with closing(self._format.blocks(self._files[number], self._survey, start)) as blocks:
                yield from ((number, block) for block in blocks if len(block.batch))

    def read(self, n: int) -> Rows:
        parts: list[Rows] = []
        while n and self._has_rows():
            assert self._block is not None
            rows = range(self._used, min(self._used + n, len(self._block.batch)))
            batch = map_leaves(functools.partial(_cut, rows), self._leaves)
            parts.append(Columns(batch, self._count + np.arange(len(rows))))
            self._used, self._count, n = (
                self._used + len(rows),
                self._count + len(rows),
                n - len(rows),
            )
        return join_rows(parts) if parts else no_rows()

    def _has_rows(self) -> bool:
        if self._block is not None and self._used < len(self._block.batch):
            return True
        number, block = next(self._blocks, (None, None))
        if number is None or block is None:
            return False
        if self._block is not None:
            _check_like(self._files[number], self._block, block)
        self._number, self._block, self._used = number, block, 0
        batch = self._format.numbered(block.batch, self._count)
        columns = {
            field.name: from_arrow(batch[field.name], kind_of(field)) for field in batch.schema
        }
        shape = self._format.shape(list(columns))
        self._leaves = columns if shape is None else nest(shape, columns)
        return True

    def state(self) -> str:
        place = self._place if self._block is None else self._block.place_after(self._used)
        return json.dumps([self._number, place, self._count, self._survey])

    def close(self) -> None:
        self._blocks.close()


def _cut(rows: range, leaf: Any, path: Any) -> Any:
    """Arrow's arrays cannot be written to, so only numpy's need copying."""
    return duplicate(leaf[rows.start : rows.stop])


def _check_like(file: File, known: Block, block: Block) -> None:
    """A stream cannot go back to widen a type or to add a level."""
    before, now = (
        dict(zip(b.batch.schema.names, b.batch.columns, strict=True)) for b in (known, block)
    )
    if before.keys() != now.keys():
        raise file.fault(None, f"its columns are {list(now)}, but earlier ones are {list(before)}.")
    for name, column in now.items():
        levels = [getattr(side, "dictionary", None) for side in (before[name], column)]
        if column.type != before[name].type or levels[0] != levels[1]:
            raise file.fault(
                None,
                f"`{name}` has another type, or other levels, than in earlier rows. Open the files "
                "for random access, which unifies them.",
            )
