"""Random access to remote .npy and .bin files, whose pages are fetched as they are needed."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.files.fileset import FileSet
from twinset.files.npy import Npy, Plain, even_pages
from twinset.graph.indexed import Source
from twinset.graph.layout import Layout
from twinset.graph.node import Traits
from twinset.graph.partition import Partition
from twinset.store.range_cache import Mapper
from twinset.store.remote import block_pages
from twinset.store.remote_pages import RemotePages
from twinset.store.requests import in_parallel
from twinset.store.sampling import PagedSource
from twinset.values.arrow import from_arrow
from twinset.values.lazy import LazyColumns
from twinset.values.rows import Columns, Rows
from twinset.values.sizes import longest
from twinset.values.strides import ranges
from twinset.values.tree import Tree

_NAME = "value"


def open_arrays(files: FileSet, limit: int | None) -> Source | None:
    """None unless all of the files hold rows of the same plain numbers, and nothing else."""
    format = files.format
    assert isinstance(format, Npy)
    if any(file.compression or file.partitions for file in files.files):
        return None
    found = [each for each in in_parallel(format.plain, files.files) if each is not None]
    if len(found) < len(files.files) or len({(a.shape[1:], a.dtype) for a in found}) > 1:
        return None
    if not sum(math.prod(each.shape) for each in found):
        return None
    return RemoteArrays(RemotePages(_ArrayPages(files, format, found), limit))


class _ArrayPages:
    """The pages of local files, cut again where a file ends."""

    def __init__(self, files: FileSet, format: Npy, arrays: Sequence[Plain]) -> None:
        self.files, self._format, self._arrays = files, format, arrays
        self.row_shape, self.dtype = arrays[0].shape[1:], arrays[0].dtype
        self.row_bytes = math.prod(self.row_shape) * self.dtype.itemsize
        self._rows = Partition([each.shape[0] for each in arrays])
        self.even = even_pages(self._rows.total, self.row_shape, self.dtype.itemsize)
        edges = np.sort(np.concatenate([self.even.pages.edges, self._rows.edges]), kind="stable")
        lengths = np.diff(edges)
        self.pages = Partition(lengths[lengths > 0])
        self.page_bytes = lengths[lengths > 0] * self.row_bytes
        self.mappable_bytes = self._rows.total * self.row_bytes
        self._firsts = self.pages.edges.searchsorted(self._rows.edges)
        with files.files[0].blamed():
            self.model = self._batch(0, b"")

    def _batch(self, number: int, data: bytes | memoryview) -> pa.RecordBatch:
        array = np.frombuffer(data, self.dtype).reshape(-1, *self.row_shape)
        return self._format.batch_of(array, self.files.files[number])

    def _number(self, page: int) -> int:
        return int(self._firsts.searchsorted(page, "right")) - 1

    def block(self, page: int) -> range:
        number, size = self._number(page), block_pages(int(self.even.page_bytes[0]))
        start, end = self._firsts[number : number + 2].tolist()
        first = page - (page - start) % size
        return range(first, min(first + size, end))

    def read_pages(self, pages: Sequence[int], mapper: Mapper | None) -> list[pa.RecordBatch]:
        number, block = self._number(pages[0]), self.block(pages[0])
        rows = self.pages.edges[block.start : block.stop + 1] - self._rows.edges[number]
        edges = (self._arrays[number].start + rows * self.row_bytes).tolist()
        wanted = {n: (edges[n], edges[n + 1] - edges[n]) for n in (p - block.start for p in pages)}
        file = self.files.files[number].remote()
        found = file.read_block(f"pages at {edges}", len(block), wanted, None, mapper)
        # Unless it is mapped, each page gets memory of its own, so that it can be dropped alone.
        own = memoryview if mapper and mapper.is_on else bytes
        return [self._batch(number, own(data)) for data in found]


class RemoteArrays(PagedSource):
    label = "file"

    def __init__(self, cache: RemotePages) -> None:
        assert isinstance(cache.source, _ArrayPages)
        self._cache, self._pages = cache, cache.source
        self.traits = Traits(constant=True, limited=True, capped=cache.is_capped)

    def __len__(self) -> int:
        return self._pages.pages.total

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        return LazyColumns(self._cache.take([_NAME], rows)[_NAME], rows)

    def fetch_runs(self, starts: Indices, length: int) -> Rows:
        pages = self._pages.pages
        firsts = pages.of(starts)
        counts = pages.of(starts + length - 1) - firsts + 1
        needed = ranges(firsts, counts)[0]
        due = np.unique(needed)
        arrays = [from_arrow(batch.column(0)) for batch in self._cache.batches(due)]
        offsets = starts.repeat(counts) - pages.starts(needed)
        cuts = zip(due.searchsorted(needed).tolist(), offsets.tolist(), strict=True)
        runs = np.concatenate([arrays[n][max(at, 0) : at + length] for n, at in cuts])
        return Columns(runs.reshape(len(starts), length, *self._pages.row_shape), starts)

    def read_ahead(self, rows: Indices) -> None:
        self._cache.read_ahead(rows)

    def layout(self) -> Layout:
        even = self._pages.even
        spread = -(-len(self._pages.pages) // len(even.pages))
        return Layout(even.pages, even.page_bytes, None, [self._cache], spread)

    def row_bytes(self) -> int:
        return self._pages.row_bytes

    def sizes(self) -> Indices:
        longest(self._pages.model.columns)
        return np.full(len(self), self._pages.row_shape[0])

    def sample_anew(self, rows: Indices) -> Tree:
        return RemoteArrays(copy.copy(self._cache)).fetch(rows).batch()

    def __twinset_fingerprint__(self) -> object:
        return self._pages.files.files, self._pages.files.format
