"""Parquet, Arrow IPC and numpy files."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.files.format import Block, Format, empty_batch
from twinset.files.paths import File
from twinset.sources.table import as_table
from twinset.values.arrow import to_arrow

_BLOCK_BYTES = 2**22


class _ByRow(Format):
    """A place is a row's number."""

    def _batches(self, file: File, source: Any, row: int) -> Iterator[pa.RecordBatch | int]:
        """The file's record batches. In place of those before `row`, it may give their length."""
        raise NotImplementedError

    def blocks(self, file: File, survey: Any, place: Any) -> Generator[Block]:
        at, row = 0, place or 0
        try:
            with closing(file.open()) as source:
                for batch in self._batches(file, source, row):
                    size = batch if isinstance(batch, int) else len(batch)
                    if not isinstance(batch, int) and (at + size > row or not row):
                        skipped = max(0, row - at)
                        table = as_table(pa.Table.from_batches([batch.slice(skipped)]))
                        [part] = table.to_batches() or [batch.slice(0, 0)]
                        yield Block(part, (at + skipped).__add__)
                    at += size
        except (pa.ArrowException, OSError) as error:
            raise file.fault(None, f"cannot read this file: {error}") from error

    def names(self, schema: pa.Schema, file: File) -> list[str]:
        """pandas stores a frame's row labels as a column, though they are not data."""
        stored = [name for name in schema.names if not name.startswith("__index_level_")]
        return self.options.chosen(list(dict.fromkeys([*stored, *dict(file.partitions)])))

    def selected(self, batch: pa.RecordBatch, names: list[str], file: File) -> pa.RecordBatch:
        for name, value in file.partitions:
            if name not in batch.schema.names:
                batch = batch.append_column(name, pa.repeat(value, len(batch)))
        return batch.select(names).replace_schema_metadata()


class Parquet(_ByRow):
    def _batches(self, file: File, source: Any, row: int) -> Iterator[pa.RecordBatch | int]:
        import pyarrow.parquet as parquet

        reader = parquet.ParquetFile(source, buffer_size=2**20, pre_buffer=False)
        names = self.names(reader.schema_arrow, file)
        if not reader.metadata.num_rows:
            yield self.selected(empty_batch(reader.schema_arrow), names, file)
        for number in range(reader.num_row_groups):
            group = reader.metadata.row_group(number)
            if row >= group.num_rows:
                yield int(group.num_rows)
            else:
                size = max(1, _BLOCK_BYTES * group.num_rows // max(1, group.total_byte_size))
                for batch in reader.iter_batches(
                    min(size, 2**16), [number], names, use_threads=False
                ):
                    yield self.selected(batch, names, file)
            row -= group.num_rows


class Arrow(_ByRow):
    def _batches(self, file: File, source: Any, row: int) -> Iterator[pa.RecordBatch | int]:
        reader = open_ipc(source)
        names = self.names(reader.schema, file)
        empty = True
        for batch in self.each_batch(reader):
            empty = False
            yield self.selected(batch, names, file)
        if empty:
            yield self.selected(empty_batch(reader.schema), names, file)

    def each_batch(self, reader: Any) -> Iterator[pa.RecordBatch]:
        count = getattr(reader, "num_record_batches", None)
        return iter(reader) if count is None else map(reader.get_batch, range(count))


def open_ipc(source: Any) -> Any:
    """A reader for either of Arrow's two layouts."""
    is_file = source.read(6) == b"ARROW1"
    source.seek(0)
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(source)


class Npy(_ByRow):
    """An item is a row of the array. A structured array has a named field for each of its own."""

    def _batches(self, file: File, source: Any, row: int) -> Iterator[pa.RecordBatch | int]:
        try:
            version = np.lib.format.read_magic(source)
            read_header = getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")
            shape, fortran, dtype = read_header(source)
        except ValueError as error:
            raise file.fault(None, f"this is not a .npy file: {error}") from None
        if dtype.hasobject or not shape:
            raise file.fault(
                None, "it holds Python objects, which are never unpickled, or a scalar."
            )
        start, width = source.tell(), math.prod(shape[1:])
        if source.size() < start + shape[0] * width * dtype.itemsize:
            raise file.fault(None, "it is shorter than its header says.")
        yield min(row, shape[0])
        step = max(1, _BLOCK_BYTES // max(1, width * dtype.itemsize))
        for at in range(row, max(1, shape[0]), step):
            count = min(step, shape[0] - at)
            # In Fortran's order, each column of these rows is a stretch of its own.
            spans = (
                [(c * shape[0] + at, count) for c in range(width)]
                if fortran
                else [(at * width, count * width)]
            )
            data = b"".join(
                source.read_at(n * dtype.itemsize, start + a * dtype.itemsize) for a, n in spans
            )
            array = np.frombuffer(data, dtype).reshape(
                (count, *shape[1:]), order="F" if fortran else "C"
            )
            yield self.batch_of(array)

    def shape(self, names: list[str]) -> Any:
        return "value" if names == ["value"] else None

    def batch_of(self, array: Any) -> pa.RecordBatch:
        names = self.options.chosen(array.dtype.names or ["value"])
        parts = [array[name] if array.dtype.names else array for name in names]
        native = [part.astype(part.dtype.newbyteorder("="), copy=False) for part in parts]
        return pa.record_batch(
            [to_arrow(p, n, (n,))[1] for n, p in zip(names, native, strict=True)], names
        )
