"""A saved dataset or a cache, read from its folder."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from twinset.arguments import Indices
from twinset.errors import StorageError
from twinset.graph.indexed import Source
from twinset.graph.layout import Layout
from twinset.graph.node import FieldKey, Traits
from twinset.sources.cells import Presenter, presenter
from twinset.sources.in_turn import InTurn
from twinset.store.forms import Classes, from_json
from twinset.store.generation import Generation, LocalGeneration, RemoteGeneration
from twinset.store.page_cache import PageCache
from twinset.store.path_columns import NamedFiles
from twinset.store.remote_pages import RemotePages
from twinset.store.restoring import RestoredRows, Restorer
from twinset.store.sampling import PagedSource
from twinset.store.shape import OWN_FORMS, column_names, nest
from twinset.values.arrow import is_ragged
from twinset.values.lazy import LazyColumns
from twinset.values.rows import Rows
from twinset.values.sizes import longest
from twinset.values.tree import Tree, unknown_field


class StoredDataset(PagedSource):
    """`classes` are the users' classes that its items may have."""

    def __init__(self, cache: PageCache, shape: Any, classes: Classes | None = None) -> None:
        self._cache, self._shape, self._classes = cache, shape, classes or {}
        self._generation = cast(Generation, cache.source)
        self._content = self._generation.content
        self._names = column_names(shape, with_flags=True)
        self.label = "cache" if "key" in self._content else "file"
        self.traits = Traits(constant=True, limited=cache.limit is not None, capped=cache.is_capped)

    @classmethod
    def of(
        cls, generation: Generation, limit: int | None = None, classes: Classes | None = None
    ) -> StoredDataset:
        shape = generation.content["shape"]
        if isinstance(generation, RemoteGeneration):
            return cls(RemotePages(generation, limit), shape, classes)
        return cls(PageCache(generation, limit), shape, classes)

    @classmethod
    def open(cls, folder: Path, limit: int | None = None) -> StoredDataset:
        return cls.of(LocalGeneration.current(folder), limit)

    def __len__(self) -> int:
        return int(self._content["rows"])

    def __reduce__(self) -> Any:
        return StoredDataset, (self._cache, self._shape, self._classes)

    @functools.cached_property
    def indices(self) -> Indices:
        """The source rows that a cache kept. For a saved dataset, its own."""
        generation = self._generation
        rows = generation.array("indices") if self._content["indices"] else np.arange(len(self))
        if len(rows) != len(self):
            raise StorageError(
                f"{generation.folder} has {len(self)} rows, but {len(rows)} indices."
            )
        rows.flags.writeable = False
        return rows

    @functools.cached_property
    def _restorer(self) -> Restorer:
        forms = {name: from_json(form) for name, form in self._content["forms"].items()}
        return Restorer(self._shape, forms, self._generation.model.schema, self._classes)

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        if self._content.get("forms"):
            return RestoredRows(self._restorer, self._cache.take(self._restorer.names, rows), rows)
        return LazyColumns(nest(self._shape, self._cache.take(self._names, rows)), rows)

    def item(self, row: int) -> Tree:
        presenters = self._presenters
        found = self._cache.page_with(row) if presenters else None
        if found is None:
            return super().item(row)
        page, position = found
        return {name: show(page.column(name)[position]) for name, show in presenters.items()}

    @functools.cached_property
    def _presenters(self) -> dict[str, Presenter]:
        """One for each field if the rows are those of a plain table, and otherwise none."""
        model, names = self._generation.model, self._names
        if self._content.get("forms") or self._shape != {"keys": names, "parts": names}:
            return {}
        found = {name: presenter(model.field(name), model.column(name)) for name in names}
        known = {name: show for name, show in found.items() if show is not None}
        return known if len(known) == len(found) else {}

    def sizes(self) -> Indices:
        model = self._generation.model
        ragged = [name for name in self._names if is_ragged(model.field(name).type)]
        if not ragged:
            longest([model.column(name) for name in self._names])
            widths = [getattr(model.field(name).type, "list_size", 0) for name in self._names]
            return np.full(len(self), max(widths))
        if stored := self._content.get("sizes"):
            lengths = self._generation.array("sizes")[list(map(stored["columns"].index, ragged))]
            return np.asarray(lengths.max(axis=0), np.int64)
        pages = self._cache.each_page()
        parts = [longest([page.column(name) for name in ragged]) for page in pages]
        return np.concatenate([np.empty(0, np.int64), *parts])

    def read_ahead(self, rows: Indices) -> None:
        if self.traits.limited:
            self._cache.read_ahead(rows)

    def layout(self) -> Layout:
        generation = self._generation
        caches = [self._cache] if self.traits.limited else []
        return Layout(generation.pages, generation.page_bytes, None, caches)

    def shard_rows(self) -> list[int]:
        return [shard["rows"] for shard in self._content["shards"]]

    def row_bytes(self) -> int:
        return max(
            1, sum(int(shard["bytes"]) for shard in self._content["shards"]) // max(1, len(self))
        )

    def project(self, fields: Sequence[FieldKey]) -> Source:
        by_name = isinstance(self._shape, dict) and all(isinstance(field, str) for field in fields)
        if not by_name or "keys" not in self._shape or "record" in self._shape:
            return self
        return self.with_fields(list(dict.fromkeys(fields)))

    def with_fields(self, keys: Sequence[FieldKey]) -> StoredDataset:
        shape = self._shape if isinstance(self._shape, dict) else {}
        parts = dict(zip(shape.get("keys", ()), shape.get("parts", ()), strict=False))
        for key in keys:
            if key not in parts:
                raise unknown_field(key, parts)
        narrow = {"keys": list(keys), "parts": [parts[key] for key in keys]}
        cache, whole = self._cache, self._generation
        if isinstance(whole, RemoteGeneration):
            own = [OWN_FORMS] if OWN_FORMS in whole.model.schema.names else []
            if (part := whole.narrowed(column_names(narrow, with_flags=True) + own)) is not whole:
                cache = RemotePages(part, cache.limit if cache.is_capped else None)
        return StoredDataset(cache, narrow, self._classes)

    def sample_anew(self, rows: Indices) -> Tree:
        # A copy starts empty.
        return StoredDataset(copy.copy(self._cache), self._shape).fetch(rows).batch()

    def __twinset_fingerprint__(self) -> Any:
        content = self._content
        own = content["pages"]["crc"], content["model"], content.get("forms"), self._shape
        return repr(own).encode(), NamedFiles(InTurn(self))
