"""Files that cannot be mapped, as a table in memory or as a local copy in twinset's format."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import pyarrow as pa

from twinset.files.fileset import FileSet
from twinset.files.paths import File
from twinset.store.destination import Destination
from twinset.store.local_copies import local_copy
from twinset.store.stored import StoredDataset
from twinset.store.widening import conform, widen
from twinset.store.writer import Draft
from twinset.values.layouts import struct_leaves

#: Local files stay in memory if they take no more than this on disk, and when they are decoded.
STORED_BYTES, DECODED_BYTES = 2**26, 2**27
_ROOM_STEP = 2**24


class _Size:
    """The bytes of some batches, once earlier ones have cells for the fields of later ones."""

    def __init__(self) -> None:
        self.bytes = self._rows = self._fields = 0

    def add(self, batch: pa.RecordBatch) -> None:
        fields = struct_leaves(pa.struct(batch.schema))
        self.bytes += batch.nbytes + 8 * self._rows * max(0, fields - self._fields)
        self._rows, self._fields = self._rows + len(batch), max(fields, self._fields)


def in_memory(files: FileSet) -> pa.Table | None:
    """None as soon as they prove too large."""
    if not files.is_local or files.stored_bytes() > STORED_BYTES:
        return None
    batches: list[tuple[File, pa.RecordBatch]] = []
    size = _Size()
    with closing(files.batches()) as source:
        for found in source:
            if found is None:
                batches, size = [], _Size()
                continue
            batches.append(found)
            size.add(found[1])
            if size.bytes > DECODED_BYTES:
                return None
    model, alike = None, []
    for file, batch in batches:
        with file.blamed():
            model = widen(model, batch, files.format.loose)
    for file, batch in batches:
        with file.blamed():
            alike.append(conform(batch, model))
    return pa.Table.from_batches(alike).combine_chunks() if alike else pa.table({})


def copied(files: FileSet, limit: int | None) -> StoredDataset:
    format = files.format

    def write(folder: Path, make_room: Callable[[int], None]) -> None:
        draft, size, room = Draft(Destination(folder), "copy", format.loose), _Size(), 0
        try:
            for found in files.batches():
                if found is None:
                    draft.discard()
                    draft, size = Draft(Destination(folder), "copy", format.loose), _Size()
                    continue
                file, batch = found
                size.add(batch)
                if size.bytes > room:
                    make_room(size.bytes)
                    room = size.bytes + _ROOM_STEP
                with file.blamed():
                    draft.add(batch, format.shape(batch.schema.names))
            make_room(size.bytes)
            draft.publish({})
        finally:
            draft.discard()

    return local_copy(files.identity(), write, limit)
