"""Random access to remote Parquet files, whose row groups are fetched as they are needed."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.files.fileset import FileSet
from twinset.files.loading import copied
from twinset.files.parquet import Footer, Parquet
from twinset.graph.indexed import Source
from twinset.graph.layout import PROBE_ROWS, Layout
from twinset.graph.node import FieldKey, Traits
from twinset.graph.partition import Partition
from twinset.sources.in_turn import InTurn
from twinset.store import cache_folder
from twinset.store.path_columns import NamedFiles
from twinset.store.remote_pages import RemotePages
from twinset.store.requests import in_parallel
from twinset.store.sampling import PagedSource
from twinset.store.stored import StoredDataset
from twinset.store.writer import page_rows_for
from twinset.values.arrow import logical_bytes
from twinset.values.lazy import LazyColumns
from twinset.values.rows import Rows
from twinset.values.sizes import longest
from twinset.values.tree import Tree, unknown_field

#: With no more to fetch than this, a local copy is made at once.
COPIED_BYTES = 2**24


def open_parquet(files: FileSet, limit: int | None) -> Source:
    groups = RowGroups(files)
    if groups.stored_bytes <= COPIED_BYTES:
        return copied(files, limit)
    return RemoteParquet(_Access(groups, limit), groups.model.schema.names)


class RowGroups:
    """The row groups that have rows, as pages."""

    mappable_bytes = None

    def __init__(self, files: FileSet) -> None:
        assert isinstance(files.format, Parquet)
        self.files, self._format = files, files.format
        self._footers: list[Footer] = in_parallel(files.format.footer, files.files)
        found = [
            (number, group, *sizes)
            for number, footer in enumerate(self._footers)
            for group, sizes in enumerate(footer.sizes())
            if sizes[0]
        ]
        table = np.array(found, np.int64).reshape(-1, 5)
        self._places, self.pages = table[:, :2], Partition(table[:, 2])
        self.stored_bytes, self._encoded = int(table[:, 3].sum()), table[:, 4]

    def _batches(self, page: int, rows: int | None = None) -> list[pa.RecordBatch]:
        number, group = self._places[page].tolist()
        file, found = self.files.files[number], []
        batches = self._format.group(file, self._footers[number], group, rows)
        with file.blamed(), closing(batches):
            for batch in batches:
                found.append(self.files.finished(number, batch))
                if rows is not None:
                    break
        return found

    def block(self, page: int) -> range:
        return range(page, page + 1)

    def read_pages(self, pages: Sequence[int], mapper: object) -> list[pa.RecordBatch]:
        tables = (pa.Table.from_batches(self._batches(page)) for page in pages)
        return [table.combine_chunks().to_batches()[0] for table in tables]

    @functools.cached_property
    def first_rows(self) -> pa.Table:
        pages = range(min(int(self.pages.edges.searchsorted(PROBE_ROWS)), len(self.pages)))
        return pa.Table.from_batches([self._batches(page, PROBE_ROWS)[0] for page in pages])

    @functools.cached_property
    def model(self) -> pa.RecordBatch:
        return self.first_rows.to_batches()[0].slice(0, 0)

    @functools.cached_property
    def page_bytes(self) -> Indices:
        """The encoded size says little of repeated values, so the first rows count too."""
        first = self.first_rows
        size = sum(logical_bytes(column.combine_chunks()) for column in first.columns)
        return np.asarray(self._encoded.clip(np.diff(self.pages.edges) * size // len(first)))


class _Access:
    """Row groups are decoded whole, so an order that jumps between them gets a local copy.

    Files too large for one, or that ranks share out, have their row groups as pages, so that an
    order keeps to a few.
    """

    def __init__(self, groups: RowGroups, limit: int | None) -> None:
        self.groups, self._limit = groups, limit
        self.can_copy = int(groups.page_bytes.sum()) <= cache_folder.capacity()
        self.cache = RemotePages(groups, limit)
        self._copy: StoredDataset | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_copy": None}

    def copy(self, now: bool = False) -> StoredDataset | None:
        """Without `now`, only once the row groups have been decoded twice over."""
        is_due = now or self.cache.loaded > 2 * len(self.groups.pages)
        if self._copy is None and self.can_copy and is_due:
            self._copy = copied(self.groups.files, self._limit)
            self.cache = RemotePages(self.groups, self._limit)
        return self._copy

    def layout(self, by_group: bool) -> Layout:
        groups = self.groups
        if by_group or not self.can_copy:
            return Layout(groups.pages, groups.page_bytes, None, [_GroupKeeper(self)])
        rows, size = groups.pages.total, page_rows_for(groups.first_rows)
        even = Layout.even(rows, max(1, int(groups.page_bytes.sum()) // rows), size)
        return replace(even, caches=[self])

    def reserve(self, layout: Layout, pages: int, order: str) -> None:
        if copy := self.copy(now=pages > 2):
            for cache in copy.layout().caches:
                cache.reserve(layout, pages, order)


class _GroupKeeper(NamedTuple):
    """Keeps the row groups that an order needs, or makes a local copy if they do not fit."""

    access: _Access

    def reserve(self, layout: Layout, pages: int, order: str) -> None:
        cache = self.access.cache
        if cache.is_capped or not self.access.copy(now=layout.bytes_of(pages) > cache.limit):
            cache.reserve(layout, pages, order)
            # Reading them once in each epoch is no reason for a copy.
            cache.loaded = 0


class RemoteParquet(PagedSource):
    label = "file"

    def __init__(self, access: _Access, names: list[str], by_group: bool = False) -> None:
        self._access, self._names, self._by_group = access, names, by_group
        self.traits = Traits(constant=True, limited=True, capped=access.cache.is_capped)

    def __len__(self) -> int:
        return self._access.groups.pages.total

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        if copy := self._access.copy():
            return copy.with_fields(self._names).fetch(rows)
        return LazyColumns(self._access.cache.take(self._names, rows), rows)

    def read_ahead(self, rows: Indices) -> None:
        (self._access.copy() or self._access.cache).read_ahead(rows)

    def layout(self) -> Layout:
        return self._access.layout(self._by_group)

    def as_fetched(self) -> Source:
        return RemoteParquet(self._access, self._names, by_group=True)

    def row_bytes(self) -> int:
        return max(1, int(self._access.groups.page_bytes.sum()) // len(self))

    def sizes(self) -> Indices:
        if copy := self._access.copy(now=True):
            return copy.with_fields(self._names).sizes()
        pages = self._access.cache.each_page()
        return np.concatenate([longest(page.select(self._names).columns) for page in pages])

    def project(self, fields: Sequence[FieldKey]) -> Source:
        if not all(isinstance(field, str) for field in fields):
            return self
        for field in fields:
            if field not in self._names:
                raise unknown_field(field, self._names)
        return RemoteParquet(self._access, [name for name in self._names if name in fields])

    def sample_anew(self, rows: Indices) -> Tree:
        return self.fetch(rows).batch()

    def __twinset_fingerprint__(self) -> object:
        files = self._access.groups.files
        return files.files, files.format, self._names, NamedFiles(InTurn(self))
