"""Parquet files."""

from __future__ import annotations

import io
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa

from twinset.errors import DataError
from twinset.files.format import empty_batch
from twinset.files.paths import File
from twinset.files.ranged import RangedFile
from twinset.files.typed import BLOCK_BYTES, ShownColumns, Typed
from twinset.store.range_cache import Range
from twinset.values.layouts import has_levels, nested_types

if TYPE_CHECKING:
    from pyarrow.parquet import FileMetaData, ParquetFile, RowGroupMetaData

_PROBE_ROWS = 16
#: A remote file is asked for so many row groups at once, as far as its read-ahead has room.
_GROUPS_AHEAD = 16
#: Some writers put a column's description after its values.
_GAP_BYTES = 256


class Parquet(Typed):
    def _batches(
        self, file: File, source: pa.NativeFile, row: int
    ) -> Iterator[pa.RecordBatch | int]:
        reader = _ParquetReader(source)
        columns = ShownColumns(file, reader.schema, lambda: reader.metadata.num_rows, self.options)
        first, row_bytes, count = 0, None, reader.metadata.num_row_groups
        for number in range(count):
            group = reader.metadata.row_group(number)
            if row >= first + group.num_rows or not group.num_rows:
                yield int(group.num_rows)
                first += group.num_rows
                continue
            reader.announce(range(number, min(number + _GROUPS_AHEAD, count)), columns.stored)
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
        columns = ShownColumns(file, reader.schema, lambda: reader.metadata.num_rows, self.options)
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
        groups = range(reader.metadata.num_row_groups if varying else 0)
        reader.announce(groups if coded else groups[:1], varying)
        for number in groups:
            for batch in reader.batches(number, varying, 2**16):
                yield sample(batch.select(varying)[:1].columns)
                if not coded:
                    return

    def footer(self, file: File) -> Footer:
        with file.blamed(), closing(file.open()) as source:
            reader = _ParquetReader(source)
            rows = reader.metadata.num_rows
            return Footer(
                reader.metadata, ShownColumns(file, reader.schema, lambda: rows, self.options)
            )

    def group(
        self, file: File, footer: Footer, number: int, size: int | None
    ) -> Generator[pa.RecordBatch]:
        """The rows of one row group. With a `size`, no more is fetched than is asked for."""
        first = sum(footer.metadata.row_group(n).num_rows for n in range(number))
        with closing(file.open()) as source:
            reader = _ParquetReader(source, footer.metadata)
            reader.announce([number] if size is None else [], footer.columns.stored)
            for batch in reader.batches(number, footer.columns.stored, size or 2**16):
                yield footer.columns.of(batch, first)
                first += len(batch)


class Footer(NamedTuple):
    metadata: FileMetaData
    columns: ShownColumns

    def sizes(self) -> Iterator[tuple[int, int, int]]:
        """For each row group: its rows, and its columns' bytes as stored and when decompressed."""
        leaves = _leaves(self.metadata, self.columns.stored)
        for group in map(self.metadata.row_group, range(self.metadata.num_row_groups)):
            chunks = list(map(group.column, leaves))
            stored = sum(chunk.total_compressed_size for chunk in chunks)
            yield group.num_rows, stored, sum(chunk.total_uncompressed_size for chunk in chunks)


def _ranges(group: RowGroupMetaData, leaves: Sequence[int]) -> list[Range]:
    """Where these columns lie. Small neighbours make one request."""
    found: list[Range] = []
    for chunk in map(group.column, leaves):
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        end = start + chunk.total_compressed_size
        if found and 0 <= start - sum(found[-1]) <= _GAP_BYTES and end - found[-1][0] <= 2**20:
            start = found.pop()[0]
        found.append((start, end - start))
    return found


def _leaves(metadata: FileMetaData, names: Sequence[str]) -> list[int]:
    """The stored columns that make up these fields."""
    starts = tuple(f"{name}." for name in names)
    paths = (metadata.schema.column(n).path for n in range(metadata.num_columns))
    return [n for n, path in enumerate(paths) if f"{path}.".startswith(starts)]


class _ParquetReader:
    """Reads Spark's INT96 times as microseconds, since nanoseconds span too few years."""

    def __init__(self, source: pa.NativeFile, metadata: FileMetaData | None = None) -> None:
        self._source = source
        self._file = self._open("us", metadata)
        self.metadata, self.schema = self._file.metadata, self._file.schema_arrow
        leaves = [self.metadata.schema.column(n) for n in range(self.metadata.num_columns)]
        paths = [leaf.path for leaf in leaves if leaf.physical_type == "INT96"]
        #: The columns that hold such times, at any depth.
        self.int96 = [
            n for n in self.schema.names if any(f"{p}.".startswith(f"{n}.") for p in paths)
        ]

        #: The columns with a fixed-size list that may be missing, which Arrow's reader refuses.
        self._fixed_lists = [
            field.name
            for field in self.schema
            if any(map(pa.types.is_fixed_size_list, nested_types(field.type)))
            and any(
                self._may_be_missing(number)
                for number, leaf in enumerate(leaves)
                if leaf.path.startswith(f"{field.name}.")
            )
        ]

    def announce(self, groups: Iterable[int], names: Sequence[str]) -> None:
        """Have a remote file fetch just these columns of these row groups."""
        if isinstance(self._source, RangedFile):
            leaves = _leaves(self.metadata, names)
            each = (_ranges(self.metadata.row_group(n), leaves) for n in groups)
            self._source.reader.announce(itertools.chain.from_iterable(each))

    def _may_be_missing(self, leaf: int) -> bool:
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        counts = (getattr(group.column(leaf).statistics, "null_count", None) for group in groups)
        return any(count != 0 for count in counts)

    def _with_fixed_lists(
        self, batches: Iterator[pa.RecordBatch], group: int, names: list[str], size: int
    ) -> Iterator[pa.RecordBatch]:
        """Reads them as plain lists, by hiding the Arrow schema that the writer left."""
        import pyarrow.parquet as parquet

        self.metadata.write_metadata_file(footer := io.BytesIO())
        hidden = footer.getvalue().replace(b"ARROW:schema", b"ARROW:hidden")
        plain = self._open("us", parquet.read_metadata(pa.BufferReader(hidden)))
        lists = plain.iter_batches(size, [group], names, use_threads=False)
        for batch, read in zip(batches, lists, strict=True):
            for field in map(self.schema.field, names):
                batch = batch.append_column(field, read[field.name].cast(field.type))
            yield batch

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
        fixed = [name for name in self._fixed_lists if name in names]
        batches = self._counted(group, [name for name in names if name not in fixed], size)
        if fixed:
            batches = self._with_fixed_lists(batches, group, fixed, size)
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
