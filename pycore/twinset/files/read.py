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
from twinset.files.choose import choose
from twinset.files.columnar import Arrow, Npy, open_ipc
from twinset.files.format import Format
from twinset.protocol.dataset import Dataset
from twinset.sources.in_turn import InTurn
from twinset.sources.layout import Layout
from twinset.sources.table import TableDataset
from twinset.store import folder as folders
from twinset.store import manifest
from twinset.store.local_copies import local_copy
from twinset.store.page_cache import limit_in_bytes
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


def read(
    path: Any,
    os_cache: bool = True,
    memory_limit: int | str | None = None,
    *,
    columns: Sequence[str] | None = None,
    format: str | None = None,
    filesystem: Any = None,
    **options: Any,
) -> Dataset:
    """Open a saved dataset, a cache, or Parquet, Arrow, CSV, JSON Lines, text or .npy files.

    `path` is a file, a folder, a glob or a list of them, and may be a URI such as `s3://...`. With
    `os_cache`, files are mapped and the operating system caches them. Without, the loader reads for
    itself and keeps only what its order needs, within `memory_limit`. The `options` settle what a
    file leaves open: `types`, `delimiter`, `decimal`, `date_format`, `header`, `skip`, `quote`,
    `empty_rows`, `encoding` and `max_record_bytes`.

    >>> _ = (tmp / "a.csv").write_text("name;size\\nx;1,5\\n")
    >>> ts.read(tmp / "a.csv")[:]
    {'name': ['x'], 'size': array([1.5])}
    """
    limit = limit_in_bytes(os_cache, memory_limit)
    saved = open_saved(path, filesystem, columns, limit)
    if saved is not None:
        return saved
    return open_files(*choose(path, format, filesystem, {"columns": columns, **options}), limit)


def open_saved(path: Any, filesystem: Any, columns: Any, limit: int | None) -> Dataset | None:
    """The dataset in one or more of twinset's own folders, or None if `path` names other files."""
    given = [path] if isinstance(path, str | os.PathLike) else list(path)
    found = [saved for each in given for saved in _saved(paths.locate(each, filesystem), limit)]
    if not found or len(found) < len(given):
        return None
    if columns:
        found = [saved.with_fields(np.atleast_1d(columns).tolist()) for saved in found]
    return found[0] if len(found) == 1 else Concat(found)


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


def open_files(files: Sequence[paths.File], format: Format, limit: int | None) -> Dataset:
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


class FileTable(TableDataset):
    """Files that are mapped where they lie, or are small enough to have been parsed into memory."""

    def __init__(
        self, table: pa.Table, files: Sequence[paths.File], format: Format, is_mapped: bool
    ) -> None:
        super().__init__(table)
        self._files, self._format, self._is_mapped = files, format, is_mapped
        self._stamps = [file.stamp() for file in files]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | ({"table": None} if self._is_mapped else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._is_mapped:
            self._check_unchanged()
            self.table = TableDataset(_mapped(self._files, self._format)).table

    def _check_unchanged(self) -> None:
        for file, stamp in zip(self._files, self._stamps, strict=True):
            if file.stamp() != stamp:
                raise DataError(f"{file} has changed since it was opened. Read it again.")

    def __copy__(self) -> FileTable:
        twin = object.__new__(FileTable)
        vars(twin).update(vars(self))
        return twin

    def _gather(self, indices: Indices, single: bool) -> Rows:
        rows = super()._gather(indices, single)
        shape = self._format.shape(self._names)
        assert isinstance(rows, LazyColumns)
        return rows if shape is None else LazyColumns(nest(shape, rows.pending), indices)

    def _project(self, fields: Any) -> Dataset:
        return super()._project(fields) if self._format.shape(self._names) is None else self

    @property
    def _resident(self) -> bool:
        return not self._is_mapped

    def _layout(self) -> Layout:
        """The pages that a local copy would have, so that both cache modes give one order."""
        size = page_rows_for(self.table)
        probe = self.table.slice(0, size).combine_chunks().columns
        row_bytes = sum(logical_bytes(column.combine_chunks()) for column in probe) // max(
            1, min(size, len(self))
        )
        return Layout.even(len(self), row_bytes, size)

    def _fingerprint(self) -> Any:
        if not self._is_mapped:
            return self.table.select(self._names), self._format, self._files
        self._check_unchanged()
        return self._files, self._format, self._names, paths_in(InTurn(self))

    def _label(self) -> str:
        return "file"
