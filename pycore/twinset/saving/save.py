"""Saving a dataset."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from twinset.errors import StorageError
from twinset.graph.indexed import Indexed
from twinset.graph.stream import Stream
from twinset.saving.behind import WriteBehind
from twinset.saving.chunking import Chunks, no_rows
from twinset.store.destination import destination
from twinset.store.stored import StoredDataset
from twinset.store.writer import Draft


def save(
    dataset: Indexed | Stream, path: Any, overwrite: bool, filesystem: object = None
) -> StoredDataset:
    folder = destination(path, filesystem)
    with folder.writing():
        if folder.check_ours() is not None and not overwrite:
            raise StorageError(f"{folder} already holds a dataset. To replace it, set `overwrite`.")
        draft = Draft(folder, "save")
        try:
            chunks = Chunks(dataset, None, 2**16, watched=False)
            with closing(WriteBehind(draft)) as behind, closing(chunks.each()) as computed:
                for chunk in computed:
                    if chunk.flat is not None:
                        behind.start(draft.add_flat, chunk.flat)
            if draft.is_empty and (fields := no_rows(dataset)):
                draft.add_flat(fields)
            draft.publish({})
        finally:
            draft.discard()
        return StoredDataset.of(folder.current())
