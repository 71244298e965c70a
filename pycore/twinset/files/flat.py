"""Mapped files of one number a row, such as the tokens of a corpus."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.files.npy import Npy, even_pages
from twinset.files.read import MappedTable
from twinset.graph.indexed import Indexed
from twinset.graph.layout import Layout
from twinset.values.rows import Columns, Rows


def as_flat(node: Indexed) -> Indexed:
    """A source that is quick to cut into windows, if `node` has such files."""
    if not (type(node) is MappedTable and isinstance(node._format, Npy) and len(node)):
        return node
    if node.table.column_names != ["value"] or not pa.types.is_primitive(node.table.field(0).type):
        return node
    return _FlatFiles(node._files, node.table, np.diff(node._rows_by_file.edges).tolist())


class _FlatFiles(MappedTable):
    @functools.cached_property
    def _arrays(self) -> dict[int, NDArray[Any]]:
        """By the number of each file that has rows."""
        numbers = np.flatnonzero(np.diff(self._rows_by_file.edges)).tolist()
        return {n: x.to_numpy() for n, x in zip(numbers, self.table.column(0).chunks, strict=True)}

    def fetch_runs(self, starts: Indices, length: int) -> Rows | None:
        edges, numbers = self._rows_by_file.edges, self._rows_by_file.of(starts)
        within = starts + length <= edges[numbers + 1]
        runs = np.empty((len(starts), length), next(iter(self._arrays.values())).dtype)
        used = set(numbers[within].tolist())
        with self._files.held(used):
            for number in used:
                own = np.flatnonzero(within & (numbers == number))
                every_run = sliding_window_view(self._arrays[number], length)
                runs[own] = every_run[starts[own] - edges[number]]
        if not within.all():
            rows = (starts[~within, None] + np.arange(length)).reshape(-1)
            runs[~within] = self.fetch(rows).batch().reshape(-1, length)
        return Columns(runs, starts)

    def layout(self) -> Layout:
        return even_pages(len(self), (), self.table.field(0).type.byte_width)
