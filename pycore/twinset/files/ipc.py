"""Arrow IPC files, in the file layout or the stream layout."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import nullcontext

import pyarrow as pa

from twinset.files import ipc_sizes
from twinset.files.format import empty_batch
from twinset.files.paths import File
from twinset.files.typed import ShownColumns, Typed
from twinset.values.layouts import has_levels

#: A larger file is mapped without reading its text to check that it is UTF-8.
_CHECKED_BYTES = 2**26


class Arrow(Typed):
    def _batches(
        self, file: File, source: pa.NativeFile, row: int, check: bool = True
    ) -> Iterator[pa.RecordBatch]:
        """The first batch has no rows."""
        schema, batches = _open_ipc(source)
        columns, first = ShownColumns(file, schema, lambda: sum(map(len, batches)), self.options), 0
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
    if _is_file_layout(source):
        reader = pa.ipc.open_file(source)
        return reader.schema, _file_batches(source, reader)
    stream = pa.ipc.open_stream(source)
    return stream.schema, _stream_batches(source, stream)


def _file_batches(
    source: pa.NativeFile, reader: pa.ipc.RecordBatchFileReader
) -> Iterator[pa.RecordBatch]:
    levels, batches = ipc_sizes.listed_messages(source)
    ipc_sizes.check(source, levels)
    for number, at in enumerate(batches):
        ipc_sizes.check(source, [at])
        yield reader.get_batch(number)


def _stream_batches(
    source: pa.NativeFile, stream: pa.ipc.RecordBatchStreamReader
) -> Iterator[pa.RecordBatch]:
    ipc_sizes.check_next_batch(source)
    for batch in stream:
        yield batch
        ipc_sizes.check_next_batch(source)
