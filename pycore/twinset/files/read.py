"""Files as a map-style dataset."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import DataError
from twinset.files import paths
from twinset.files.columnar import Arrow, Npy, open_ipc
from twinset.files.format import Format
from twinset.graph.indexed import Indexed, Source
from twinset.graph.layout import Layout
from twinset.graph.node import FieldKey, Traits
from twinset.sources.in_turn import InTurn
from twinset.sources.table import Table
from twinset.store import folder as folders
from twinset.store import manifest
from twinset.store.local_copies import local_copy
from twinset.store.path_columns import paths_in
from twinset.store.shape import nest
from twinset.store.stored import StoredDataset
from twinset.store.widening import conform, widen
from twinset.store.writer import Draft, page_rows_for
from twinset.values.arrow import logical_bytes
from twinset.values.lazy import LazyColumns
from twinset.values.rows import Rows
from twinset.views.concat import Concat

#: Local files of up to this size in all are parsed straight into memory.
_SMALL_BYTES = 2**24
_ROOM_STEP = 2**24


def open_saved(path: Any, filesystem: Any, columns: Any, limit: int | None) -> Indexed | None:
    """The dataset in one or more of twinset's own folders, or None if `path` names other files."""
    given = [path] if isinstance(path, str | os.PathLike) else list(path)
    found = [saved for each in given for saved in _saved(paths.locate(each, filesystem), limit)]
    if not found or len(found) < len(given):
        return None
    if columns:
        found = [saved.with_fields(np.atleast_1d(columns).tolist()) for saved in found]
    return found[0] if len(found) == 1 else Concat(*found)


def _saved(place: paths.File, limit: int | None) -> list[StoredDataset]:
    if place.is_local:
        folder = Path(place.path)
        if (folder / manifest.NAME).exists():
            return [StoredDataset.open(folder, limit)]
        if (folder / folders.LOCK).exists():
            raise DataError(
                f"{folder} holds no finished dataset: its writer is running or has failed."
            )
        return []
    remote = paths.File(place.system, f"{place.path.rstrip('/')}/{manifest.NAME}")
    if not remote.info().is_file:
        return []
    with remote.open() as source, tempfile.TemporaryDirectory() as scratch:
        Path(scratch, manifest.NAME).write_bytes(source.read())
        content = manifest.read(Path(scratch))

    def download(folder: Path, make_room: Callable[[int], None]) -> None:
        make_room(sum(entry["bytes"] for entry in manifest.files(content)))
        draft = folder / f"{folders.DRAFT}download"
        draft.mkdir()
        for entry in manifest.files(content):
            file = paths.File(place.system, f"{place.path.rstrip('/')}/{entry['file']}")
            with file.open() as source, (draft / entry["file"]).open("wb") as target:
                shutil.copyfileobj(source, target, 2**23)
        folders.publish(folder, draft, content)

    return [local_copy(json.dumps(content), download, limit)]


def open_files(files: Sequence[paths.File], format: Format, limit: int | None) -> Indexed:
    if limit is None and all(file.is_local for file in files):
        mapped = _mapped(files, format)
        if mapped is not None:
            return FileTable(mapped, files, format, is_mapped=True)
        if sum(file.info().size * (8 if file.compression else 1) for file in files) <= _SMALL_BYTES:
            return FileTable(_in_memory(files, format), files, format, is_mapped=False)

    def convert(folder: Path, make_room: Callable[[int], None]) -> None:
        draft, room = Draft(folder, "copy", format.loose), 0
        try:
            for file, batch in _batches(files, format):
                if draft.unsaved_bytes + batch.nbytes > room:
                    make_room(draft.unsaved_bytes + batch.nbytes)
                    room = draft.unsaved_bytes + _ROOM_STEP
                _blaming(file, draft.add, batch, format.shape(batch.schema.names))
            make_room(draft.unsaved_bytes)
            draft.publish({})
        finally:
            draft.discard()

    identity = repr((type(format).__name__, vars(format), [file.stamp() for file in files]))
    return local_copy(identity, convert, limit)


def _batches(
    files: Sequence[paths.File], format: Format
) -> Iterator[tuple[paths.File, pa.RecordBatch]]:
    survey = format.survey(files, whole=True)
    count, unseen = 0, set(format.options.columns or ())
    for file in files:
        for block in format.blocks(file, survey, None):
            yield file, format.numbered(block.batch, count)
            count, unseen = count + len(block.batch), unseen - set(block.batch.schema.names)
    if unseen:
        raise files[0].fault(None, f"no row has the field `{min(unseen)}`.")


def _blaming(file: paths.File, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except DataError as error:
        raise file.fault(None, error) from None


def _in_memory(files: Sequence[paths.File], format: Format) -> pa.Table:
    return _joined(list(_batches(files, format)), format).combine_chunks()


def _joined(batches: Sequence[tuple[paths.File, pa.RecordBatch]], format: Format) -> pa.Table:
    model = None
    for file, batch in batches:
        model = _blaming(file, widen, model, batch, format.loose)
    return (
        pa.Table.from_batches([_blaming(f, conform, b, model) for f, b in batches])
        if batches
        else pa.table({})
    )


def _mapped(files: Sequence[paths.File], format: Format) -> pa.Table | None:
    """The files' own bytes as a table, if they are laid out as Arrow's memory is."""
    batches = []
    for file in files if isinstance(format, Arrow | Npy) else ():
        try:
            found = (
                _map_arrow(file, format) if isinstance(format, Arrow) else _map_npy(file, format)
            )
        except (pa.ArrowInvalid, ValueError, OSError, EOFError):
            # Reading it the other way says what is wrong with it.
            return None
        if not found:
            return None
        batches += [(file, batch) for batch in found]
    return _joined(batches, format) if batches else None


def _map_arrow(file: paths.File, format: Arrow) -> list[pa.RecordBatch] | None:
    with pa.memory_map(file.path) as source:
        whole = source.read_buffer()
    reader = open_ipc(pa.BufferReader(whole))
    batches = []
    for batch in format.each_batch(reader):
        buffers = [buffer for column in batch.columns for buffer in column.buffers() if buffer]
        if not all(
            whole.address <= buffer.address <= whole.address + whole.size for buffer in buffers
        ):
            return None
        batches.append(format.selected(batch, format.names(reader.schema, file), file))
    return batches


def _map_npy(file: paths.File, format: Any) -> list[pa.RecordBatch] | None:
    array = np.load(file.path, mmap_mode="r", allow_pickle=False)
    plain = (
        array.ndim
        and array.flags.c_contiguous
        and array.dtype.kind in "iuf"
        and array.dtype.isnative
    )
    return [format.batch_of(np.asarray(array))] if plain else None


class FileTable(Table):
    """Files that are mapped where they lie, or are small enough to have been parsed into memory."""

    label = "file"

    def __init__(
        self, table: pa.Table, files: Sequence[paths.File], format: Format, is_mapped: bool
    ) -> None:
        super().__init__(table)
        self._files, self._format, self._is_mapped = files, format, is_mapped
        self._stamps = [file.stamp() for file in files]
        self.traits = Traits(constant=True, in_memory=not is_mapped)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | ({"table": None} if self._is_mapped else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._is_mapped:
            self._check_unchanged()
            self.table = Table(_mapped(self._files, self._format)).table

    def _check_unchanged(self) -> None:
        for file, stamp in zip(self._files, self._stamps, strict=True):
            if file.stamp() != stamp:
                raise DataError(f"{file} has changed since it was opened. Read it again.")

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        flat = super().fetch(rows, single)
        shape = self._format.shape(self._names)
        assert isinstance(flat, LazyColumns)
        return flat if shape is None else LazyColumns(nest(shape, flat.pending), rows)

    def project(self, fields: Sequence[FieldKey]) -> Source:
        return super().project(fields) if self._format.shape(self._names) is None else self

    def layout(self) -> Layout:
        """The pages that a local copy would have, so that both cache modes give one order."""
        size = page_rows_for(self.table)
        probe = self.table.slice(0, size).combine_chunks().columns
        row_bytes = sum(logical_bytes(column.combine_chunks()) for column in probe) // max(
            1, min(size, len(self))
        )
        return Layout.even(len(self), row_bytes, size)

    def __twinset_fingerprint__(self) -> Any:
        if not self._is_mapped:
            return self.table.select(self._names), self._format, self._files
        self._check_unchanged()
        return self._files, self._format, self._names, paths_in(InTurn(self))
