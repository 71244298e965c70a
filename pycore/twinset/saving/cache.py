"""A cache: load it if it is of the same data and code, and otherwise build it."""

from __future__ import annotations

import hashlib
import json
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from twinset import notices
from twinset.arguments import whole_number
from twinset.errors import ArgumentError, DataError, StorageError
from twinset.graph.indexed import Indexed
from twinset.graph.stream import Stream
from twinset.saving.chunking import chunks, empty_chunk
from twinset.saving.fingerprint import fingerprint
from twinset.store import folder as folders
from twinset.store.page_cache import limit_in_bytes
from twinset.store.stored import StoredDataset
from twinset.store.writer import SHARD_BYTES, Draft
from twinset.views.subset import Subset

#: A build can be resumed from at least so many points, and from one every so many streamed rows.
_CHECKPOINTS = 8
_STREAMED_ROWS = 2**16


def cache(
    dataset: Indexed | Stream,
    path: Any,
    predicate: Any,
    workers: int,
    key: Any,
    engine: str,
    os_cache: bool,
    memory_limit: Any,
) -> StoredDataset:
    if engine not in ("processes", "ray"):
        raise ArgumentError(f'`engine` must be "processes" or "ray", not {engine!r}.')
    workers, limit = whole_number("num_workers", workers), limit_in_bytes(os_cache, memory_limit)
    folder = folders.local_path(path)
    found = _manifest(folder)
    parts = fingerprint(
        {"dataset": dataset, "filter": predicate, "key": key}, folder, key is not None
    )
    digest = hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
    if found is not None and found["key"] == digest:
        loaded = StoredDataset.open(folder, limit)
        if loaded._content["key"] == digest:
            return loaded
    with folders.writing(folder):
        # Another process may have built it while this one waited.
        found = _manifest(folder)
        if found is None or found["key"] != digest:
            if found is not None:
                notices.say(f"Rebuilding the cache in {folder}: {_changes(found['parts'], parts)}.")
            with closing(Draft(folder, digest[:16])) as draft:
                folders.tidy(folder, found["generation"] if found else None, keep_draft=draft.path)
                _build(dataset, predicate, draft, workers, engine)
                draft.publish({"key": digest, "parts": parts})
        return StoredDataset.open(folder, limit)


def _manifest(folder: Path) -> dict[str, Any] | None:
    found = folders.check_ours(folder)
    if found is not None and "key" not in found:
        raise StorageError(f"{folder} holds a saved dataset, not a cache. Choose another folder.")
    return found


def _changes(old: dict[str, str], new: dict[str, str]) -> str:
    changed = [name for name in new if name in old and old[name] != new[name]]
    changed += [name for name in new | old if (name in old) != (name in new)]
    more = f" and {len(changed) - 3} more" if len(changed) > 3 else ""
    return f"{', '.join(changed[:3])}{more} changed"


def _build(
    dataset: Indexed | Stream, predicate: Any, draft: Draft, workers: int, engine: str
) -> None:
    length = len(dataset) if isinstance(dataset, Indexed) else None
    stride = _STREAMED_ROWS if length is None else max(1, -(-length // _CHECKPOINTS))
    done = draft.done
    computed = chunks(dataset, predicate, done, stride, workers, engine)
    with closing(computed), closing(notices.Bar("Caching", length, done)) as bar:
        for chunk in computed:
            if chunk.batch is not None:
                rows = done + chunk.kept
                draft.add(
                    chunk.batch,
                    chunk.shape,
                    dataset.indices[rows] if isinstance(dataset, Subset) else rows,
                )
            done += chunk.covers
            bar.show(done)
            if done - draft.done >= stride or draft.unsaved_bytes >= SHARD_BYTES:
                draft.checkpoint(done)
    if isinstance(dataset, Indexed) and not done == length == len(dataset):
        raise DataError(
            f"The dataset had {length} rows when caching began, and has {len(dataset)}."
        )
    if draft.is_empty and (fields := empty_chunk(dataset)):
        draft.add(fields.batch, fields.shape, np.empty(0, np.int64))
    draft.checkpoint(done)
