"""Parquet and Arrow IPC files."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from twinset.errors import DataError
from twinset.files.ahead import map_ahead
from twinset.files.format import Block, Format, Inferred, Options, Place, empty_batch
from twinset.files.hub import ClassLabels
from twinset.files.paths import File
from twinset.store.widening import widen
from twinset.values.layouts import has_levels, usual_layout

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

BLOCK_BYTES = 2**22
_PROBE_ROWS = 16
#: A larger file is mapped without reading its values to check them.
_CHECKED_BYTES = 2**26


class Typed(Format):
    """Files that state their types. A place is a row's number."""

    @abstractmethod
    def _batches(
        self, file: File, source: pa.NativeFile, row: int
    ) -> Iterator[pa.RecordBatch | int]:
        """The file's record batches. In place of those before `row`, it may give their length."""

    @abstractmethod
    def _samples(self, file: File, source: pa.NativeFile) -> Iterator[pa.RecordBatch]:
        """Batches that between them show all types and levels. One without rows shows no more."""

    def mapped(self, file: File) -> list[pa.RecordBatch] | None:
        """The file's own bytes as batches, if they are laid out as Arrow's memory is."""
        return None

    def model(self, files: Sequence[File]) -> pa.RecordBatch | None:
        """A file without rows, or a column without values, often has an arbitrary type."""
        declared, shown = zip(*map_ahead(self._types, iter(files)), strict=True)
        filled = [(file, own) for file, own in zip(files, shown, strict=True) if own is not None]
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
        declared = shown = None
        with file.blamed(), closing(file.open()) as source:
            for batch in self._samples(file, source):
                declared = widen(None, batch, False) if declared is None else declared
                shown = widen(shown, batch, False) if len(batch) else shown
        return declared, shown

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


class _Columns:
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
            raise DataError(f"the column name {repeated[0]!r} repeats. Choose `columns`.")

    def of(self, batch: pa.RecordBatch, first: int, check: bool = True) -> pa.RecordBatch:
        """`first` is the batch's first row in the file. `check` reads its offsets and text."""
        batch = batch.select(self.stored).replace_schema_metadata()
        batch.validate()
        before = batch.columns
        for column in before if check else ():
            column.validate(full=not pa.types.is_primitive(column.type))
        pairs = zip(self.stored, before, strict=True)
        after = [self._labels.named(usual_layout(column), (name,)) for name, column in pairs]
        if any(a is not b for a, b in zip(before, after, strict=True)):
            fields = [f.with_type(c.type) for f, c in zip(batch.schema, after, strict=True)]
            batch = pa.record_batch(after, schema=pa.schema(fields))
        for name, labels in self._index.items():
            values = labels.start + labels.step * np.arange(first, first + len(batch))
            batch = batch.append_column(name, pa.array(values)).select(self._names)
        return batch


def _range_index(schema: pa.Schema, count_rows: Callable[[], int]) -> dict[str, range]:
    """pandas stores an index of evenly spaced integers in the schema. One with a name is data."""
    for index in json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ()):
        if isinstance(index, dict) and index.get("name") not in (None, *schema.names):
            labels = range(index["start"], index["stop"], index["step"])
            if len(labels) == count_rows():
                return {str(index["name"]): labels}
    return {}


class Parquet(Typed):
    def _batches(
        self, file: File, source: pa.NativeFile, row: int
    ) -> Iterator[pa.RecordBatch | int]:
        reader = _ParquetReader(source)
        columns = _Columns(file, reader.schema, lambda: reader.metadata.num_rows, self.options)
        first, row_bytes = 0, None
        for number in range(reader.metadata.num_row_groups):
            group = reader.metadata.row_group(number)
            if row >= first + group.num_rows or not group.num_rows:
                yield int(group.num_rows)
                first += group.num_rows
                continue
            if row_bytes is None:
                # The stored size says little of repeated values, so measure some rows too.
                probe = next(reader.batches(number, columns.stored, _PROBE_ROWS))
                row_bytes = sum(c.nbytes for c in probe.columns if not has_levels(c.type)) // len(
                    probe
                )
            budget = BLOCK_BYTES * min(1 + len(columns.stored) // 256, 16)
            size = budget // max(1, row_bytes, group.total_byte_size // group.num_rows)
            for batch in reader.batches(number, columns.stored, min(max(1, size), 2**16)):
                yield columns.of(batch, first)
                first += len(batch)

    def _samples(self, file: File, source: pa.NativeFile) -> Iterator[pa.RecordBatch]:
        reader = _ParquetReader(source)
        columns = _Columns(file, reader.schema, lambda: reader.metadata.num_rows, self.options)
        empty = empty_batch(reader.schema).select(columns.stored)
        yield columns.of(empty, 0)
        if not reader.metadata.num_rows:
            return
        # One row of missing values stands for the columns whose type is all there is to know.
        row = {field.name: pa.nulls(1, field.type) for field in empty.schema}

        def sample(read: Sequence[pa.Array]) -> pa.RecordBatch:
            arrays = row | dict(zip(varying, read, strict=True))
            pairs = zip(empty.schema, arrays.values(), strict=True)
            fields = [field.with_type(array.type).with_nullable(True) for field, array in pairs]
            batch = pa.record_batch(list(arrays.values()), schema=pa.schema(fields))
            return columns.of(batch if row else pa.record_batch({"": [0]}), 0)

        coded = [field.name for field in empty.schema if has_levels(field.type)]
        varying = list(dict.fromkeys([*coded, *(n for n in reader.int96 if n in row)]))
        if not varying:
            yield sample([])
        for number in range(reader.metadata.num_row_groups) if varying else ():
            for batch in reader.batches(number, varying, 2**16):
                yield sample(batch.select(varying)[:1].columns)
                if not coded:
                    return


class _ParquetReader:
    """Reads Spark's INT96 times as microseconds, since nanoseconds span too few years."""

    def __init__(self, source: pa.NativeFile) -> None:
        self._source = source
        self._file = self._open("us", None)
        self.metadata, self.schema = self._file.metadata, self._file.schema_arrow
        leaves = [self.metadata.schema.column(n) for n in range(self.metadata.num_columns)]
        paths = [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]
        #: The columns that hold such times, at any depth.
        self.int96 = [
            n for n in self.schema.names if any(f"{p}.".startswith(f"{n}.") for p in paths)
        ]

    def _open(self, unit: str, metadata: object) -> ParquetFile:
        import pyarrow.parquet as parquet

        return parquet.ParquetFile(
            self._source,
            metadata=metadata,
            buffer_size=2**16,
            pre_buffer=False,
            coerce_int96_timestamp_unit=unit,
        )

    def _counted(self, group: int, names: list[str], size: int) -> Iterator[pa.RecordBatch]:
        left = self.metadata.row_group(group).num_rows
        for batch in self._file.iter_batches(size, [group], names, use_threads=False):
            left -= len(batch)
            yield batch
        if left:
            raise DataError("a row group has another number of rows than the footer says.")

    def batches(self, group: int, names: list[str], size: int) -> Iterator[pa.RecordBatch]:
        batches = self._counted(group, names, size)
        if not (times := [name for name in self.int96 if name in names]):
            yield from batches
            return
        finer = self._open("ns", self.metadata).iter_batches(
            size, [group], times, use_threads=False
        )
        for batch, fine in zip(batches, finer, strict=True):
            for name in times:
                # Both sides wrap around alike, so they differ only if there are nanoseconds.
                if not batch[name].cast(fine[name].type, safe=False).equals(fine[name]):
                    batch[name].cast(fine[name].type)  # Raises if a time has wrapped around.
                    batch = batch.set_column(batch.schema.get_field_index(name), name, fine[name])
            yield batch


class Arrow(Typed):
    def _batches(
        self, file: File, source: pa.NativeFile, row: int, check: bool = True
    ) -> Iterator[pa.RecordBatch]:
        """The first batch has no rows."""
        schema, batches = _open_ipc(source)
        columns, first = _Columns(file, schema, lambda: sum(map(len, batches)), self.options), 0
        yield columns.of(empty_batch(schema), 0)
        for batch in _open_ipc(source)[1]:
            yield columns.of(batch, first, check)
            first += len(batch)

    def _samples(self, file: File, source: pa.NativeFile) -> Iterator[pa.RecordBatch]:
        with pa.memory_map(file.path) if file.is_local else nullcontext(source) as source:
            # Only Arrow's stream layout lets levels change from one batch to the next.
            varying = not _is_file_layout(source) and any(
                map(has_levels, _open_ipc(source)[0].types)
            )
            for batch in self._batches(file, source, 0, check=False):
                yield batch
                if len(batch) and not varying:
                    return

    def mapped(self, file: File) -> list[pa.RecordBatch] | None:
        with pa.memory_map(file.path) as source:
            whole = source.read_buffer()
        for batch in _open_ipc(pa.BufferReader(whole))[1]:
            buffers = [buffer for column in batch.columns for buffer in column.buffers() if buffer]
            if not all(0 <= buffer.address - whole.address <= whole.size for buffer in buffers):
                return None
        return list(self._batches(file, pa.BufferReader(whole), 0, whole.size <= _CHECKED_BYTES))


def _is_file_layout(source: pa.NativeFile) -> bool:
    source.seek(0)
    start = source.read(6)
    source.seek(0)
    return bool(start == b"ARROW1")


def _open_ipc(source: pa.NativeFile) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    if not _is_file_layout(source):
        stream = pa.ipc.open_stream(source)
        return stream.schema, iter(stream)
    reader = pa.ipc.open_file(source)
    return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
