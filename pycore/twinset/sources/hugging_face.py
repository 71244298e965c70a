"""A Hugging Face `Dataset`, whose batches come straight from its Arrow table."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.graph.indexed import Source
from twinset.graph.node import Traits
from twinset.sources.table import Table
from twinset.sources.user import ForeignSource
from twinset.values.arrow import innermost, is_number, is_ragged, is_text
from twinset.values.column import Column
from twinset.values.ragged import is_number_lists
from twinset.values.rows import Columns, Itemised, Rows
from twinset.values.sizes import longest, no_sizes
from twinset.values.tree import Path, Tree, map_leaves


def hugging_face_source(source: Any) -> Source | None:
    """The node of a `Dataset`, or None for anything else."""
    if type(source) is not getattr(sys.modules.get("datasets"), "Dataset", None):
        return None
    return HuggingFaceTable(source) if _is_plain_table(source) else _HuggingFaceItems(source)


def _is_plain_table(source: Any) -> bool:
    """Whether it has only numbers, text, and lists and structs of those, and no transform."""
    form = source.format
    if form["type"] not in (None, "numpy", "torch") or form["format_kwargs"]:
        return False
    types = [source.data.schema.field(name).type for name in form["columns"]]
    decodes = any(hasattr(source.features[name], "decode_example") for name in form["columns"])
    return not (decodes or form["output_all_columns"]) and bool(types) and all(map(_plain, types))


def is_stream(source: object) -> bool:
    return isinstance(source, getattr(sys.modules.get("datasets"), "IterableDataset", ()))


def resumed(stream: Any, state: object) -> Iterator[Tree]:
    """One pass from `state`. The stream itself would start all later passes there too."""
    before = getattr(stream, "_starting_state_dict", None)
    stream.load_state_dict(state)
    try:
        items = iter(stream)
        first = list(itertools.islice(items, 1))
    finally:
        stream.load_state_dict(before)
    yield from first
    yield from items


def has_shuffle_buffer(stream: object) -> bool:
    """Whether it is a stream of Hugging Face's whose own state leaves out the rows in a buffer."""
    if not type(stream).__module__.startswith("datasets.iterable_dataset"):
        return False
    fields = (v for name, v in vars(stream).items() if "ex_iterable" in name)
    inner = (each for value in fields for each in (value if isinstance(value, list) else [value]))
    return "BufferShuffled" in type(stream).__name__ or any(map(has_shuffle_buffer, inner))


def _plain(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.num_fields > 0 and all(_plain(field.type) for field in kind)
    inner = kind.value_type if is_ragged(kind) else innermost(kind)
    return is_text(inner if is_ragged(kind) else kind) or (
        is_number(inner) and inner != pa.uint64()
    )


def _chosen_rows(source: Any) -> Indices | None:
    """What `select`, `filter` and `shuffle` have chosen."""
    chosen = source._indices
    return None if chosen is None else chosen.column(0).to_numpy().astype(np.int64)


class _HuggingFaceItems(ForeignSource):
    """Hugging Face makes the items, as by decoding images. Without a transform, it has sizes."""

    takes_keys = True

    def __init__(self, owner: Any) -> None:
        super().__init__(owner)
        if not hasattr(owner, "sizes"):
            self.hooks = replace(self.hooks, sizes=None)

    def sizes(self) -> Indices:
        form = self.owner.format
        if form["type"] == "custom":
            raise no_sizes()
        names = self.owner.column_names if form["output_all_columns"] else form["columns"]
        sizes = longest([self.owner.data.column(name) for name in names])
        return sizes if (rows := _chosen_rows(self.owner)) is None else sizes[rows]


class HuggingFaceTable(Source):
    """Items are the dataset's own, and numbers have the types that torch makes of those."""

    label = "Dataset"
    traits = Traits(in_memory=True)

    def __init__(self, owner: Any) -> None:
        self.owner, self.format, self.fingerprint = owner, owner.format, owner._fingerprint

    @functools.cached_property
    def _table(self) -> Table:
        columns = [name for name in self.owner.column_names if name in self.format["columns"]]
        return Table(self.owner.data.table.select(columns))

    @functools.cached_property
    def _rows(self) -> Indices | None:
        return _chosen_rows(self.owner)

    def __len__(self) -> int:
        return len(self.owner)

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        batch = self._table.fetch(rows if self._rows is None else self._rows[rows]).batch()
        items = functools.partial(self.owner.__getitems__, rows.tolist())
        columns = Columns(map_leaves(self._widened, batch), rows)
        return Itemised(columns, items if len(rows) else list, [""] * len(rows))

    def _widened(self, leaf: Tree, path: Path) -> Tree:
        floats = np.float64 if self.format["type"] is None else np.float32
        if isinstance(leaf, Column):
            return replace(leaf, values=self._widened(leaf.values, path))
        listed = is_number_lists(leaf)
        if not (listed or isinstance(leaf, np.ndarray)):
            return leaf
        dtype = np.dtype(leaf.type.value_type.to_pandas_dtype()) if listed else leaf.dtype
        wide = {"i": np.int64, "u": np.int64, "f": floats}.get(dtype.kind, dtype)
        if listed:
            return leaf.cast(pa.large_list(pa.from_numpy_dtype(wide)))
        return leaf.astype(wide, copy=False)

    def sizes(self) -> Indices:
        sizes = self._table.sizes()
        return sizes if self._rows is None else sizes[self._rows]
