"""The pages of a generation that are in memory, and the gathering of rows from them."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset import resources
from twinset.arguments import Indices
from twinset.errors import ArgumentError
from twinset.graph.layout import Layout
from twinset.graph.partition import Located, Partition
from twinset.sources.chunks import ChunkedColumn
from twinset.store.cache_folder import as_bytes, spell_bytes
from twinset.store.generation import LocalGeneration
from twinset.values.join import join_batches
from twinset.values.lazy import gathered

#: A mapped page costs only its description, but there can be millions.
MAPPED_PAGES = 2**16
_FEW_PAGES = 16

# A loader may gather on a thread while its user indexes the dataset, or while the process forks.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def limit_in_bytes(os_cache: bool, memory_limit: float | str | None) -> int | None:
    """None where the system's cache is in charge. The default is half of what may be used."""
    if os_cache:
        if memory_limit is not None:
            raise ArgumentError("`memory_limit` applies only when `os_cache` is turned off.")
        return None
    if memory_limit is None:
        return resources.memory() // 2
    return as_bytes("memory_limit", memory_limit)


class Pages(Protocol):
    """Rows in pages, such as a generation."""

    @property
    def model(self) -> pa.RecordBatch: ...

    @property
    def pages(self) -> Partition: ...

    @property
    def page_bytes(self) -> Indices: ...


class PageCache:
    """With a `limit`, it reads pages and drops the least recently used. Otherwise it maps them."""

    def __init__(self, source: Pages, limit: int | None) -> None:
        self.source, self.limit, self.is_capped = source, limit, limit is not None
        self._capacity = MAPPED_PAGES if limit is None else _FEW_PAGES
        self._batches: dict[int, pa.RecordBatch] = {}
        self._columns: dict[str, ChunkedColumn] = {}
        self._clock = 1

    def __reduce__(self) -> tuple[object, ...]:
        return PageCache, (self.source, self.limit)

    @functools.cached_property
    def _last_use(self) -> Indices:
        """When each page was last needed. 0 if never, and so not yet verified."""
        return np.zeros(len(self.source.pages), np.int64)

    @functools.cached_property
    def _held(self) -> NDArray[np.bool_]:
        return np.zeros(len(self.source.pages), bool)

    def reserve(self, layout: Layout, pages: int, order: str) -> None:
        """Keep as many pages as an order needs, or say that they do not fit."""
        assert self.limit is not None
        needed = layout.bytes_of(pages)
        if needed > self.limit:
            fitting = int(np.searchsorted(np.cumsum(np.sort(layout.page_bytes)[::-1]), self.limit))
            window = fitting * layout.pages.uneven()[0]
            advice = (
                f'Use the order "quasi_random" with a `window` of at most {window} rows, or raise'
            )
            raise ArgumentError(
                f"The {order.split(' (')[0]} order needs {spell_bytes(needed)} in memory, but "
                f"`memory_limit` is {spell_bytes(self.limit)}. "
                f"{advice if window else 'Raise'} the limit."
            )
        self._capacity = max(pages * layout.stored_per_page, _FEW_PAGES)

    def read_ahead(self, rows: Indices) -> None:
        """Have the system fetch the pages of `rows`, which takes none of this process's memory."""
        with _lock:
            for page in self._pages_of(rows)[: max(self._capacity, 256)].tolist():
                if page not in self._batches:
                    cast(LocalGeneration, self.source).read_ahead(page)

    def _pages_of(self, rows: Indices) -> Indices:
        """In the order in which they are first needed."""
        due, firsts = np.unique(self.source.pages.of(rows), return_index=True)
        return due[np.argsort(firsts)]

    @property
    def _keeps_all(self) -> bool:
        """Whether its pages are mapped, and so few that none is dropped."""
        return self.limit is None and len(self.source.pages) <= MAPPED_PAGES

    def take(self, names: Sequence[str], rows: Indices) -> dict[str, object]:
        """The rows by column, as leaves or, where no page is ever dropped, as `LazyTake`s."""
        pages = self.source.pages
        located = Located(pages, rows)
        with _lock:
            if self._keeps_all:
                if len(self._batches) < len(pages):
                    self._admit(located.parts)
                return {name: self._column(name).take(located) for name in names}
            parts = []
            while (ready := self._make_ready(located.parts)) < len(located.rows):
                parts.append(self._gather(names, Located(pages, located.rows[:ready])))
                located = Located(pages, located.rows[ready:])
            last = self._gather(names, located)
            return dict(join_batches([*parts, last])) if parts else last

    def page_with(self, row: int) -> tuple[pa.RecordBatch, int] | None:
        """A row's page and its position there, if that page is mapped and will stay so."""
        if not self._keeps_all:
            return None
        pages = self.source.pages
        batch = self._batches.get(page := pages.of_row(row))
        return None if batch is None else (batch, row - int(pages.edges[page]))

    def batches(self, pages: Indices) -> list[pa.RecordBatch]:
        """These pages, however many they are."""
        found: list[pa.RecordBatch] = []
        with _lock:
            if self._keeps_all:
                self._admit(pages)
            while len(rest := pages[len(found) :]):
                ready = rest[: self._make_ready(rest)]
                found += [self._batches[page] for page in ready.tolist()]
        return found

    def _gather(self, names: Sequence[str], located: Located) -> dict[str, object]:
        return {name: gathered(self._column(name).take(located)) for name in names}

    def _make_ready(self, pages: Indices) -> int:
        """Bring in the pages of as many of the first rows as can be held at once. Says how many."""
        if not self._held.take(pages).all():
            due, firsts = np.unique(pages, return_index=True)
            in_turn = np.argsort(firsts)
            fitting = max(1, self._fitting(due[in_turn]))
            if fitting < len(due):
                pages, due = pages[: firsts[in_turn[fitting]]], due[in_turn[:fitting]]
            self._make_room(due)
            self._admit(due)
        self._last_use[pages] = np.arange(self._clock, self._clock + len(pages))
        self._clock += len(pages)
        return len(pages)

    def _fitting(self, pages: Indices) -> int:
        """How many of the first pages can be held at once."""
        sizes = np.cumsum(self.source.page_bytes[pages[: self._capacity]])
        return len(sizes) if self.limit is None else int(sizes.searchsorted(self.limit, "right"))

    def _make_room(self, due: Indices) -> None:
        held = np.fromiter(self._batches, np.int64, len(self._batches))
        others = np.setdiff1d(held, due, assume_unique=True)
        ranked = np.concatenate([due, others[np.argsort(-self._last_use[others])]])
        for page in ranked[max(self._fitting(ranked), len(due)) :].tolist():
            self._held[page] = False
            del self._batches[page]
            for column in self._columns.values():
                column.evict(page)

    def _admit(self, pages: Indices) -> None:
        lacking = pages[~self._held.take(pages)]
        if not len(lacking):
            return
        due = np.unique(lacking).tolist()
        for page, batch in zip(due, self._load(due), strict=True):
            for name, column in self._columns.items():
                column.admit(page, batch.column(name))
            self._batches[page], self._held[page] = batch, True

    def _load(self, pages: Sequence[int]) -> Iterable[pa.RecordBatch]:
        source = cast(LocalGeneration, self.source)
        if self.limit is not None:
            return map(source.read_page, pages)
        return source.map_pages(pages, (self._held[pages] | (self._last_use[pages] > 0)).tolist())

    def each_page(self) -> Iterator[pa.RecordBatch]:
        """All pages in turn, none of which is kept."""
        for page in range(len(self.source.pages)):
            yield from self._load([page])

    def _column(self, name: str) -> ChunkedColumn:
        if name not in self._columns:
            model = self.source.model
            column = ChunkedColumn(model.field(name), model.column(name), self.source.pages)
            for page, batch in self._batches.items():
                column.admit(page, batch.column(name))
            self._columns[name] = column
        return self._columns[name]
