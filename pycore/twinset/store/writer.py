"""Writes record batches as shards of pages, into a draft that can be resumed and published."""

from __future__ import annotations

import contextlib
import io
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import DataError, Field
from twinset.graph.layout import PROBE_ROWS, rows_per_page
from twinset.store import folder as folders
from twinset.store import manifest
from twinset.store.alignment import Padder
from twinset.store.atomic import write_json
from twinset.store.checksum import Data, crc32
from twinset.store.destination import Destination
from twinset.store.flatten import Flat, is_reordering, with_own_forms
from twinset.store.page_messages import PageParser, segments
from twinset.store.shape import (
    R_FORMS,
    Shape,
    as_vectors,
    merge_shapes,
    needs_forms,
    table_shape,
    with_flags,
)
from twinset.store.widening import conform, same, widen
from twinset.values.arrow import is_ragged, kind_of, logical_bytes
from twinset.values.sizes import ragged_lengths
from twinset.values.strides import Array

SHARD_BYTES = 2**28


def page_rows_for(first: pa.Table) -> int:
    probe = first.slice(0, PROBE_ROWS)
    size = sum(logical_bytes(column.combine_chunks()) for column in probe.columns)
    return rows_per_page(size / max(1, len(probe)), first.num_columns)


class _Shard(io.FileIO):
    """An Arrow file. `sections` has (rows, bytes, CRC-32) for its head, each page and its foot."""

    def __init__(self, path: Path, model: pa.RecordBatch) -> None:
        super().__init__(path, "w")
        self.sections: list[tuple[int, int, int]] = []
        self._parts: list[Data] = []
        self._padder = Padder(model)
        #: For each page, the length of each row in each column of lists.
        self.lengths: list[Array] = []
        self._ragged = _ragged(model)
        #: For each page, if it has several columns: (bytes, CRC-32) of each of its segments.
        self.segments: list[list[tuple[int, int]]] = []
        self._parser = PageParser(model) if model.num_columns > 1 else None
        self._writer = pa.ipc.new_file(self, model.schema)
        # The head ends with an empty batch, so that it has the levels of the categories too.
        self.add(model)

    def write(self, data: Any) -> int:
        """Arrow gives bytes, or buffers that stay valid."""
        self._parts.append(data)
        return len(data)

    def add(self, page: pa.RecordBatch) -> None:
        self._writer.write_batch(page, self._padder.metadata(page, self.tell()))
        self._end_section(len(page))
        if self._ragged:
            self.lengths.append(np.array([ragged_lengths(page[name]) for name in self._ragged]))

    def _end_section(self, rows: int) -> None:
        data = memoryview(b"".join(self._parts))
        self._parts.clear()
        self.sections.append((rows, len(data), crc32(data)))
        if rows and self._parser:
            self.segments.append(segments(data, self._parser))
        while len(data):
            data = data[super().write(data) :]

    def finish(self) -> None:
        self._writer.close()
        self._end_section(0)
        os.fsync(self.fileno())
        self.close()


class Draft:
    """A dataset in the making, in a hidden folder of the place where it will be published."""

    def __init__(self, place: Destination, name: str, loose: bool = False) -> None:
        self._place, self.path = place, place.folder / f"{folders.DRAFT}{name}"
        self._loose = loose
        self._shard: _Shard | None = None
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_rows = 0
        self._kept: list[Indices] = []
        self._model: pa.RecordBatch | None = None
        self._state: dict[str, Any] = self._resumed() or {
            "generation": secrets.token_hex(6),
            "done": 0,
            "shards": [],
            "shape": None,
            "forms": {},
            "reordered": [],
            "notes": {},
            "page_rows": None,
            "uniform": True,
        }

    @property
    def done(self) -> int:
        """How many source rows the last checkpoint covers."""
        return int(self._state["done"])

    @property
    def notes(self) -> dict[str, Any]:
        """JSON values of the caller's, which each checkpoint keeps."""
        notes: dict[str, Any] = self._state["notes"]
        return notes

    @property
    def is_empty(self) -> bool:
        return self._model is None

    @property
    def next_shard(self) -> int:
        """Its number. Those that other processes write may leave gaps."""
        shards = self._state["shards"]
        return int(shards[-1]["file"].split("-")[1]) + 1 if shards else self._state.get("first", 0)

    @property
    def can_extend(self) -> bool:
        """Whether another process can write what follows a checkpoint."""
        return bool(self._state["page_rows"] and self.done)

    def _outline(self) -> str:
        """All that the next shard depends on, besides its rows."""
        names = ("generation", "shape", "forms", "reordered", "page_rows")
        model = manifest.encode_model(self._model)
        return json.dumps({name: self._state[name] for name in names} | {"model": model})

    def extension(self, numbers: range) -> Extension:
        return Extension(self._place, self.path, self._outline(), numbers)

    def adopt(self, written: Written, kept: Indices) -> bool:
        """Append an extension's shards, if they have arrived."""
        for shard in written.shards:
            if not ((self.path / shard["file"]).exists() or self._place.holds(shard)):
                return False
        with self._writing():
            for name, content in written.tables.items():
                _save(self.path / name, content, content.dtype.str)
        self._state["shards"] += written.shards
        self._kept.append(kept)
        return True

    def reject(self, extensions: Iterable[Written]) -> None:
        self._place.discard([shard["file"] for each in extensions for shard in each.shards])

    def _resumed(self) -> dict[str, Any] | None:
        with contextlib.suppress(OSError, ValueError, KeyError):
            state: dict[str, Any] = json.loads((self.path / "journal.json").read_bytes())
            if state["version"] == manifest.VERSION and all(map(self._is_whole, state["shards"])):
                self._model = state["model"] and manifest.decode_model(state["model"])
                return state
        shutil.rmtree(self.path, ignore_errors=True)
        return None

    def _is_whole(self, shard: dict[str, Any]) -> bool:
        if not (self.path / shard["file"]).exists():
            return self._place.holds(shard)
        with (self.path / shard["file"]).open("rb") as file:
            sections = np.load(self.path / f"{shard['file']}.npy").tolist()
            return all(crc32(file.read(size)) == crc for _, size, crc in sections)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self.path.mkdir(exist_ok=True)
            yield
        except OSError as error:
            raise folders.cannot_write(self._place, error) from error

    def add_flat(self, flat: Flat, kept: Indices | None = None) -> None:
        """Append items. `kept` has their rows in the source."""
        self._loose = True
        known = (
            {field.name: field for field in self._model.schema} if self._model is not None else {}
        )
        fields = [(known[f.name], f) for f in flat.batch.schema if f.metadata and f.name in known]
        moved = {a.name for a, b in fields if is_reordering([kind_of(a), kind_of(b)])}
        self._state["reordered"] = sorted({*self._state["reordered"], *flat.reordered, *moved})
        self.add(with_own_forms(flat, self._state["forms"]), flat.shape)
        assert self._model is not None
        for name in self._state["reordered"]:
            if not kind_of(self._model.field(name)).axis_names():
                raise DataError(
                    "{field} has the same names in different orders, and also differs in length. "
                    "Give its rows one order, or no names.",
                    field=Field((name,)),
                )
        self._kept += [] if kept is None else [kept]

    def add(self, batch: pa.RecordBatch, shape: Shape = None) -> None:
        """Append rows. `shape` is None for a table."""
        if (known := self._state["shape"]) not in (None, shape):
            shape = merge_shapes(known, shape, _blank(self._model), _blank(batch))
        self._state["shape"] = shape
        model, batch = self._model, with_flags(batch, shape)
        if model is not None and self._state["forms"].get(R_FORMS):
            model, batch = as_vectors(model, batch), as_vectors(batch, model)
        model = widen(model, batch, self._loose)
        with self._writing():
            if self._model is not None and not same(model, self._model):
                self._finish_shard()
                self._state["uniform"] = False
            self._model = model
            self._waiting.append(conform(batch, model))
            self._waiting_rows += len(batch)
            if self._waiting_rows >= (self._state["page_rows"] or PROBE_ROWS):
                self._write_pages(whole_only=True)

    def _write_pages(self, whole_only: bool) -> None:
        if not self._waiting_rows:
            self._waiting.clear()
            return
        table = pa.Table.from_batches(self._waiting)
        size = self._state["page_rows"] = self._state["page_rows"] or page_rows_for(table)
        end = len(table) - len(table) % size * whole_only
        for start in range(0, end, size):
            [page] = table.slice(start, size).combine_chunks().to_batches()
            self._open_shard().add(page)
            if self._shard and self._shard.tell() >= SHARD_BYTES:
                self._close_shard()
        self._waiting, self._waiting_rows = table.slice(end).to_batches(), len(table) - end

    def _open_shard(self) -> _Shard:
        if self._shard is None:
            name = f"part-{self.next_shard:05}-{self._state['generation']}.arrow"
            self._shard = _Shard(self.path / name, self._model)
        return self._shard

    def _close_shard(self) -> None:
        shard, self._shard = self._shard, None
        if shard is not None:
            shard.finish()
            sections = np.array(shard.sections, np.int64)
            _save(Path(f"{shard.name}.npy"), sections)
            rows, size, _ = sections.sum(axis=0).tolist()
            entry = {"file": Path(shard.name).name, "rows": rows, "bytes": size}
            self._state["shards"].append(entry | {"pages": len(sections) - 2})
            if shard.lengths:
                _save_lengths(Path(f"{shard.name}.sizes.npy"), shard.lengths)
            if shard.segments:
                _save(Path(f"{shard.name}.columns.npy"), np.array(shard.segments))
            self._place.send(Path(shard.name))

    def wait_for_uploads(self) -> None:
        with self._writing():
            self._place.wait_for_uploads()

    def _finish_shard(self) -> None:
        self._write_pages(whole_only=False)
        self._close_shard()

    def checkpoint(self, done: int) -> None:
        """Make all that was added survive a crash. It covers the first `done` source rows."""
        with self._writing():
            self._finish_shard()
            kept = np.concatenate([np.empty(0, np.int64), *self._kept])
            parts = [*self._state.get("kept", []), f"kept-{self.done}.npy"]
            _save(self.path / parts[-1], kept)
            self._kept = []
            model = self._model is not None and manifest.encode_model(self._model)
            self._state |= {"done": done, "kept": parts, "model": model or None}
            write_json(self._state | {"version": manifest.VERSION}, self.path / "journal.json")

    def close(self) -> None:
        """Stop writing, and leave what the last checkpoint covers."""
        if self._shard is not None:
            self._shard.close()
            Path(self._shard.name).unlink()
            self._shard = None

    def discard(self) -> None:
        self.close()
        self._place.discard([shard["file"] for shard in self._state["shards"]])
        shutil.rmtree(self.path, ignore_errors=True)

    def publish(self, about: dict[str, Any], inputs: bytes = b"") -> None:
        """`about` goes into the manifest, and a cache's `inputs` into a file of their own."""
        with self._writing():
            self._finish_shard()
            kept = [np.load(self.path / name) for name in self._state.get("kept", [])]
            final = self if self._state["uniform"] else self._rewritten()
            content = final._content(np.concatenate(kept) if kept else None)
            assert final._model is not None
            if self._state["forms"] and needs_forms(
                content["shape"], self._state["forms"], final._model.schema.names
            ):
                content["forms"] = self._state["forms"]
            if inputs:
                file = final.path / f"_inputs-{content['generation']}.npy"
                content["inputs"] = _save(file, np.frombuffer(inputs, np.uint8), "u1")
            self._place.publish(final.path, content | about)
            if final is not self:
                self.discard()

    def _rewritten(self) -> Draft:
        """The same rows, all with the types that the last of them needed."""
        shutil.rmtree(f"{self.path}-uniform", ignore_errors=True)
        final = Draft(self._place, f"{self.path.name.removeprefix(folders.DRAFT)}-uniform")
        assert self._model is not None
        final.add(self._model, self._state["shape"])
        for shard in self._state["shards"]:
            path = self.path / shard["file"]
            with self._place.borrowed(path), pa.OSFile(str(path)) as file:
                reader = pa.ipc.open_file(file)
                for page in range(1, reader.num_record_batches):
                    batch = with_flags(reader.get_batch(page), self._state["shape"])
                    batch = conform(as_vectors(batch, self._model), self._model)
                    final.add(batch, self._state["shape"])
        final._finish_shard()
        return final

    def _content(self, kept: Indices | None) -> dict[str, Any]:
        state = self._state
        if self._model is None:
            self._model = pa.record_batch([], schema=pa.schema([]))
        if not state["shards"]:
            self._open_shard()
            self._close_shard()
        shards, generation = state["shards"], state["generation"]
        rows = sum(shard["rows"] for shard in shards)
        if kept is not None and len(kept) != rows:
            raise DataError(f"{len(kept)} rows were kept, but {rows} were written.")
        pages = np.concatenate([np.load(self.path / f"{shard['file']}.npy") for shard in shards])
        return self._optional_tables() | {
            "generation": generation,
            "rows": rows,
            "shape": state["shape"] or table_shape(self._model.schema.names),
            "model": manifest.encode_model(self._model),
            "shards": shards,
            "pages": _save(self.path / f"_pages-{generation}.npy", pages),
            "indices": None
            if kept is None
            else _save(self.path / f"_indices-{generation}.npy", kept),
        }

    def _optional_tables(self) -> dict[str, Any]:
        """Their entries in the manifest. An earlier twinset may have begun this draft without."""
        entries: dict[str, Any] = {}
        generation = self._state["generation"]
        if (parts := self._shard_tables("sizes")) is not None:
            entry = _save_lengths(self.path / f"_sizes-{generation}.npy", parts)
            entries["sizes"] = entry | {"columns": _ragged(self._model)}
        if (parts := self._shard_tables("columns")) is not None:
            table = np.concatenate(parts)
            entry = _save(self.path / f"_columns-{generation}.npy", table)
            entries["columns"] = entry | {"sizes": table[:, 1:, 0].sum(0).tolist()}
        return entries

    def _shard_tables(self, name: str) -> list[Array] | None:
        """Each shard's part of a table, unless one lacks it."""
        files = [self.path / f"{shard['file']}.{name}.npy" for shard in self._state["shards"]]
        return list(map(np.load, files)) if all(map(Path.exists, files)) else None


class Written(NamedTuple):
    #: The manifest's entries of some shards, and by name the arrays that a draft keeps of them.
    shards: list[dict[str, Any]]
    tables: dict[str, Array]


class Extension(NamedTuple):
    """Lets another process write shards of a draft, which take some of these `numbers`."""

    place: Destination
    draft: Path
    outline: str
    numbers: range

    def write(self, flats: Iterable[Flat]) -> Written | None:
        """None if these rows change the types, which only the draft itself can do."""
        with tempfile.TemporaryDirectory() as scratch:
            own = Draft(Destination(Path(scratch)), "extension")
            own._state |= json.loads(self.outline) | {"first": self.numbers.start}
            own._model = manifest.decode_model(own._state["model"])
            before = own._outline()
            with contextlib.closing(own):
                try:
                    for flat in flats:
                        own.add_flat(flat)
                    own._finish_shard()
                except (DataError, OSError):
                    return None
            if own._outline() != before or own.next_shard > self.numbers.stop:
                return None
            for shard in own._state["shards"]:
                self.place.deliver(own.path / shard["file"], self.draft)
            tables = {file.name: np.load(file) for file in own.path.glob("*.npy")}
            return Written(own._state["shards"], tables)


def most_shards(size: int) -> int:
    """How many rows of so many bytes are likely to need at most."""
    return 1 + int(1.25 * size / SHARD_BYTES)


def _ragged(model: pa.RecordBatch) -> list[str]:
    return [field.name for field in model.schema if is_ragged(field.type)]


def _save_lengths(path: Path, parts: list[Array]) -> dict[str, Any]:
    lengths = np.concatenate(parts, axis=1)
    return _save(path, lengths, np.min_scalar_type(lengths.max(initial=0)).newbyteorder("<").str)


def _blank(batch: pa.RecordBatch) -> set[str]:
    return {field.name for field in batch.schema if pa.types.is_null(field.type)}


def _save(path: Path, array: Array, dtype: str = "<i8") -> dict[str, Any]:
    stream = io.BytesIO()
    np.save(stream, array.astype(dtype, copy=False))
    with path.open("wb") as file:
        file.write(stream.getbuffer())
        file.flush()
        os.fsync(file.fileno())
    return {"file": path.name, "bytes": stream.tell(), "crc": crc32(stream.getbuffer())}
