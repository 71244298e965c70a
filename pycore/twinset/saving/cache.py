"""A cache: load it if it is of the same data and code, and otherwise build it.

Three things must hold for a load. The fingerprint of the dataset, taken before any row is
computed, is the build's. The inputs that the build touched are unchanged. A few rows, the probes,
come out as they did.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import Any

import numpy as np

from twinset import notices
from twinset.arguments import Indices, whole_number
from twinset.errors import ArgumentError, DataError, StorageError, shown
from twinset.graph.indexed import Indexed
from twinset.graph.stream import Stream
from twinset.saving import watching
from twinset.saving.behind import WriteBehind
from twinset.saving.chunking import Chunk, Chunks, Predicate, no_rows
from twinset.saving.fingerprint import Fingerprint, file_of, is_opaque
from twinset.saving.inputs import Inputs
from twinset.saving.on_ray import SpanWriter
from twinset.saving.probes import Prober
from twinset.store import folder as folders
from twinset.store.destination import Destination, destination
from twinset.store.generation import Generation
from twinset.store.page_cache import limit_in_bytes
from twinset.store.stored import StoredDataset
from twinset.store.writer import SHARD_BYTES, Draft
from twinset.views.subset import Subset

#: A build can be resumed from at least so many points, and from one every so many streamed rows.
_CHECKPOINTS = 8
_STREAMED_ROWS = 2**16
#: By generation, what probing has made of the key's parts in this process, as in a count of calls.
_probed_parts: dict[str, list[dict[str, str]]] = {}


def cache(
    dataset: Indexed | Stream,
    path: Any,
    predicate: Predicate,
    workers: int,
    key: object,
    engine: str,
    os_cache: bool,
    memory_limit: int | str | None,
    filesystem: object = None,
) -> StoredDataset:
    if engine not in ("processes", "ray"):
        raise ArgumentError(f'`engine` must be "processes" or "ray", not {shown(engine)}.')
    workers, limit = whole_number("num_workers", workers), limit_in_bytes(os_cache, memory_limit)
    folder = destination(path, filesystem)
    wanted = _Cache(dataset, predicate, key, folder)
    try:
        found = _loaded_or_built(wanted, folder, workers, engine)
    finally:
        watching.rest()
    return StoredDataset.of(found, limit, wanted.classes)


def _loaded_or_built(wanted: _Cache, folder: Destination, workers: int, engine: str) -> Generation:
    found = _current(folder)
    if change := wanted.change_since(found):
        # An open generation would be kept for its reader.
        seen, found = _generation(found), None
        with folder.writing():
            # Another process may have built it while this one waited.
            found = _current(folder)
            if _generation(found) != seen:
                change = wanted.change_since(found)
            if change:
                if found is not None:
                    notices.say(f"Rebuilding the cache in {folder}: {change}.")
                current, found = _generation(found), None
                wanted.build(current, workers, engine)
                found = folder.current()
    assert found is not None
    return found


def _current(folder: Destination) -> Generation | None:
    content = folder.check_ours()
    if content is not None and "key" not in content:
        raise StorageError(f"{folder} holds a saved dataset, not a cache. Choose another folder.")
    return None if content is None else folder.current()


def _generation(found: Generation | None) -> str | None:
    return None if found is None else str(found.content["generation"])


def _changed(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    changed = [name for name in new if name in old and old[name] != new[name]]
    return changed + [name for name in {**new, **old} if (name in old) != (name in new)]


class _Cache:
    def __init__(
        self, dataset: Indexed | Stream, predicate: Predicate, key: object, place: Destination
    ) -> None:
        self._dataset, self._place, self._folder = dataset, place, place.folder
        roots = {"dataset": dataset, "filter": predicate, "key": key}
        self._fingerprint = functools.partial(Fingerprint, roots, place.folder, key is not None)
        self._before = self._fingerprint()
        self._length = len(dataset) if isinstance(dataset, Indexed) else None
        self._stride = _STREAMED_ROWS
        if self._length is not None:
            self._stride = max(1, -(-self._length // _CHECKPOINTS))
        self._chunks = Chunks(dataset, predicate, self._stride, watched=True)
        self._prober = Prober(self._chunks)
        # Starting a stream again may use it up, or fill a shuffle's whole buffer.
        self._may_probe = self._length is not None or not (
            self._before.needs_key or dataset.traits.keyed
        )

    @property
    def classes(self) -> dict[str, type]:
        return self._before.classes | self._chunks.classes

    def change_since(self, built: Generation | None) -> str | None:
        """Why the cache does not hold these rows, or None if it does."""
        if built is None or "inputs" not in built.content:
            return "it was built by an earlier twinset, which did not record its inputs"
        content = built.content
        probed = _probed_parts.setdefault(content["generation"], [])

        def unknown(parts: Mapping[str, str]) -> list[str]:
            return [
                name
                for name in _changed(content["parts"], parts)
                if name not in content["outputs"]
                and not any(
                    name in known and known[name] == parts.get(name, "")
                    for known in (content["after"], *probed)
                )
            ]

        changed = unknown(self._before.parts)
        more = f" and {len(changed) - 3} more" if len(changed) > 3 else ""
        other_key = f"{', '.join(changed[:3])}{more} changed"
        if not all(map(is_opaque, changed)):
            return other_key
        inputs = Inputs(self._folder)
        if change := inputs.first_change(built.array("inputs").tobytes()):
            return f"{change} changed"
        if self._prober.any_differs(content["probes"]):
            return other_key if changed else "rows that were computed again have changed"
        if file := inputs.lacks(self._prober.touched):
            return f"the file {file} is read now, and was not before"
        if changed or (content["probes"] and not all(map(is_opaque, content["after"]))):
            # A tokenizer keeps the settings of its last call, which is now the one in the dataset.
            after = self._fingerprint().parts
            if any(map(is_opaque, unknown(after))):
                return other_key
            probed.append({name: after[name] for name in content["after"] if name in after})
        return None

    def build(self, current: str | None, workers: int, engine: str) -> None:
        draft, inputs = self._draft()
        with closing(draft):
            folders.tidy(self._folder, current, keep_draft=draft.path)
            inputs.add(("file", file) for source in self._before.sources for file in source)
            self._compute(draft, inputs, workers, engine)
            built = dict(draft.notes["digests"]) if self._may_probe else {}
            probes = self._prober.take(list(built))
            inputs.add(self._prober.touched)
            after, outputs = self._own_changes(inputs)
            if all(map(is_opaque, after)):
                # A row may depend on the others in its batch, so it is enough that it repeats.
                probes = [
                    p for p in probes if p[1] == built[p[0]] or p[1] == self._prober.digest(p[0])
                ]
            elif any(digest != built[row] for row, digest in probes):
                # The rows depend on state, as in a filter of duplicates, which a probe would spoil.
                probes = []
            about = {"key": self._before.key, "parts": self._before.parts, "probes": probes}
            draft.publish(about | {"after": after, "outputs": outputs}, inputs.encoded().encode())

    def _own_changes(self, inputs: Inputs) -> tuple[dict[str, str], list[str]]:
        """The parts of the key as the build has changed them, and those that are its own files."""
        parts = self._fingerprint().parts if self._chunks.watched else self._before.parts
        after, outputs = {}, []
        for name in _changed(self._before.parts, parts):
            file = file_of(name)
            if file and inputs.is_written(file):
                outputs.append(name)
            elif file is None or (file and inputs.has_written_in(file)):
                after[name] = parts.get(name, "")
        return after, outputs

    def _draft(self) -> tuple[Draft, Inputs]:
        """What a killed build left is resumed if it passes the checks of a load."""
        draft, inputs = Draft(self._place, self._before.key[:16]), Inputs(self._folder)
        if draft.done and (
            inputs.first_change(draft.notes["inputs"])
            or (self._may_probe and self._prober.contradicts(draft.notes["digests"]))
        ):
            draft.discard()
            return self._draft()
        draft.notes.setdefault("digests", [])
        return draft, inputs

    def _compute(self, draft: Draft, inputs: Inputs, workers: int, engine: str) -> None:
        dataset, done = self._dataset, draft.done
        computed, saved, unsaved_bytes = self._chunks.each(done, workers, engine), done, 0
        with ExitStack() as stack:
            spans = stack.enter_context(closing(SpanWriter(draft))) if engine == "ray" else None

            def write(chunk: Chunk, start: int, rows: Indices, noted: str | None) -> None:
                if chunk.digest:
                    draft.notes["digests"].append((start, chunk.digest))
                if chunk.flat is not None:
                    draft.add_flat(chunk.flat, rows)
                elif spans and chunk.held:
                    spans.add_flat(chunk.held, rows)
                if noted is not None:
                    draft.notes["inputs"] = noted
                    (spans or draft).checkpoint(start + chunk.covers)

            behind = stack.enter_context(closing(WriteBehind(draft)))
            stack.enter_context(closing(computed))
            bar = stack.enter_context(closing(notices.Bar("Caching", self._length, done)))
            for chunk in computed:
                inputs.add(chunk.touched)
                start, rows, noted = done, done + chunk.kept, None
                in_source = dataset.indices[rows] if isinstance(dataset, Subset) else rows
                done, unsaved_bytes = done + chunk.covers, unsaved_bytes + chunk.nbytes
                if done - saved >= self._stride or unsaved_bytes >= SHARD_BYTES:
                    saved, unsaved_bytes, noted = done, 0, inputs.encoded()
                if spans:
                    # It waits for Ray's tasks, which an interrupt must be able to stop.
                    write(chunk, start, in_source, noted)
                else:
                    behind.start(write, chunk, start, in_source, noted)
                bar.show(done)
            behind.close()
            if spans and done > saved:
                draft.notes["inputs"] = inputs.encoded()
                spans.checkpoint(done)
        if isinstance(dataset, Indexed) and not done == self._length == len(dataset):
            raise DataError(
                f"The dataset had {self._length} rows when caching began, and has {len(dataset)}."
            )
        if draft.is_empty and (fields := no_rows(dataset)):
            draft.add_flat(fields, np.empty(0, np.int64))
        inputs.add(self._chunks.unclaimed)
        draft.notes["inputs"] = inputs.encoded()
        draft.checkpoint(done)
