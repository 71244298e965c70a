"""What the formats that state their types have in common."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa

from twinset.errors import DataError, shown
from twinset.files.ahead import map_ahead
from twinset.files.class_labels import ClassLabels
from twinset.files.format import Block, Format, Inferred, Options, Place
from twinset.files.paths import File
from twinset.store.requests import in_parallel
from twinset.store.widening import widen
from twinset.values.arrow import is_ragged, is_text
from twinset.values.layouts import usual_layout

BLOCK_BYTES = 2**22


class Typed(Format):
    """Files that state their types. A place is a row's number."""

    @abstractmethod
    def _batches(
        self, file: File, source: pa.NativeFile, row: int
    ) -> Iterator[pa.RecordBatch | int]:
        """The file's record batches. In place of those before `row`, it may give their length."""

    @abstractmethod
    def _samples(self, file: File, source: pa.NativeFile) -> Iterator[pa.RecordBatch]:
        """Batches that together have all types and levels. An empty one only declares types."""

    def mapped(self, file: File) -> list[pa.RecordBatch] | None:
        """The file's own bytes as batches, if they are laid out as Arrow's memory is."""
        return None

    def model(self, files: Sequence[File]) -> pa.RecordBatch | None:
        """A file without rows, or a column without values, often has an arbitrary type."""
        each = map_ahead if files[0].is_local else in_parallel
        declared, needed = zip(*each(self._types, iter(files)), strict=True)
        filled = [(file, own) for file, own in zip(files, needed, strict=True) if own is not None]
        if not filled:
            return max(declared, key=lambda own: own.num_columns)
        try:
            return _widest(filled)
        except DataError:
            return _widest((file, self._untyped_where_empty(file, own)) for file, own in filled)

    def _untyped_where_empty(self, file: File, model: pa.RecordBatch) -> pa.RecordBatch:
        empty = set(model.schema.names)
        with closing(self.blocks(file, None, None)) as blocks:
            while empty and (block := next(blocks, None)):
                empty = {n for n in empty if block.batch[n].null_count == len(block.batch)}
        for name in empty:
            model = model.set_column(model.schema.get_field_index(name), name, pa.nulls(0))
        return model

    def _types(self, file: File) -> tuple[pa.RecordBatch | None, pa.RecordBatch | None]:
        """What a file declares, and what its rows need."""
        declared = needed = None
        with file.blamed(), closing(file.open()) as source:
            for batch in self._samples(file, source):
                declared = widen(None, batch, False) if declared is None else declared
                needed = widen(needed, batch, False) if len(batch) else needed
        return declared, needed

    def blocks(self, file: File, inferred: Inferred, place: Place) -> Generator[Block]:
        at, row = 0, place or 0
        with file.blamed(), closing(file.open()) as source:
            for batch in self._batches(file, source, row):
                size = batch if isinstance(batch, int) else len(batch)
                if not isinstance(batch, int) and at + size > row:
                    skipped = max(0, row - at)
                    yield Block(batch.slice(skipped), (at + skipped).__add__)
                at += size


def _widest(models: Iterable[tuple[File, pa.RecordBatch]]) -> pa.RecordBatch | None:
    widest = None
    for file, model in models:
        with file.blamed():
            widest = widen(widest, model, loose=False)
    return widest


class ShownColumns:
    """Makes the columns that a user sees from those that a file stores."""

    def __init__(
        self, file: File, schema: pa.Schema, count_rows: Callable[[], int], options: Options
    ) -> None:
        self._labels = ClassLabels(schema)
        self._index = _range_index(schema, count_rows)
        # pandas stores a frame's row labels as a column, though they are not data.
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        self._names = options.chosen([*names, *self._index], file) if len(schema) else []
        self.stored = [name for name in self._names if name not in self._index]
        if repeated := [n for n in self.stored if schema.get_field_index(n) < 0]:
            raise DataError(f"the column name {shown(repeated[0])} repeats. Choose `columns`.")

    def of(self, batch: pa.RecordBatch, first: int, check: bool = True) -> pa.RecordBatch:
        """`first` is the batch's first row in the file. Without `check`, its text is not read."""
        batch = batch.select(self.stored).replace_schema_metadata()
        batch.validate()
        before = batch.columns
        for column in before:
            _validate(column, check)
        after = list(map(usual_layout, before))
        if (self._labels and after) or any(a is not b for a, b in zip(before, after, strict=True)):
            pairs = list(map(self._labels.named, batch.schema, after))
            batch = pa.record_batch([a for _, a in pairs], schema=pa.schema(f for f, _ in pairs))
        for name, labels in self._index.items():
            values = labels.start + labels.step * np.arange(first, first + len(batch))
            batch = batch.append_column(name, pa.array(values)).select(self._names)
        return batch


def _validate(column: pa.Array, with_text: bool) -> None:
    """Rows are found by their offsets, so a damaged one would lead outside the file."""
    kind = column.type
    if pa.types.is_primitive(kind):
        return
    if with_text or not (is_text(kind) or is_ragged(kind) or pa.types.is_struct(kind)):
        column.validate(full=True)
    elif is_text(kind):
        as_bytes = pa.binary() if kind == pa.string() else pa.large_binary()
        column.view(as_bytes).validate(full=True)
    elif pa.types.is_struct(kind):
        for number in range(kind.num_fields):
            _validate(column.field(number), with_text)
    elif len(column):
        # Arrow's quick check has seen the first and the last.
        if ((offsets := column.offsets.to_numpy())[1:] < offsets[:-1]).any():
            raise DataError("the offsets of a list are damaged.")
        _validate(column.values, with_text)


def _range_index(schema: pa.Schema, count_rows: Callable[[], int]) -> dict[str, range]:
    """pandas stores an index of evenly spaced integers in the schema. One with a name is data."""
    for index in json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ()):
        if isinstance(index, dict) and index.get("name") not in (None, *schema.names):
            labels = range(index["start"], index["stop"], index["step"])
            if len(labels) == count_rows():
                return {str(index["name"]): labels}
    return {}
