"""Runs of consecutive rows, each as one row with a time dimension."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from twinset.arguments import Indices, whole_number
from twinset.errors import ArgumentError
from twinset.graph.indexed import ALL, Indexed, Route, View
from twinset.graph.layout import Layout
from twinset.graph.node import FieldKey, Node
from twinset.graph.partition import Partition
from twinset.hashing import checksum
from twinset.values.column import Column, Leaf, as_column, as_leaf
from twinset.values.lazy import LazyColumns, LazyTake, gathered
from twinset.values.rows import Columns, Rows
from twinset.values.tree import Path, Tree, map_leaves


class Windows(View):
    label = "windows"
    transparent = False
    nests = numbered = True

    def __init__(
        self, node: Indexed, length: int, step: int, horizon: int, groups: Indices | None
    ) -> None:
        """`groups` numbers each row's group, from 0 in order of appearance."""
        self.length = whole_number("length", length, 1)
        self.step = min(whole_number("step", step, 1), max(len(node), 1))
        self.horizon = whole_number("horizon", horizon)
        self.span = self.length + self.horizon
        if groups is not None and len(groups) != len(node):
            raise ArgumentError("The dataset's length has changed since its groups were found.")
        sizes = np.array([len(node)]) if groups is None else np.bincount(groups, minlength=1)
        if sizes.max() < self.span:
            holder = "the dataset" if groups is None else "the largest group"
            raise ArgumentError(f"A window needs {self.span} rows, but {holder} has {sizes.max()}.")
        #: The rows group by group, unless they already lie so.
        self.order = None
        if groups is not None and (np.diff(groups) < 0).any():
            self.order = np.argsort(groups, kind="stable")
        counts = (sizes - self.span) // self.step + 1
        self.group_starts = (np.cumsum(sizes) - sizes)[counts > 0]
        self.by_group = Partition(counts[counts > 0])
        self.attach([node])

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        self.traits = replace(self.traits, batched=True, keyed=False, executor=None)

    def __len__(self) -> int:
        return int(self.by_group.edges[-1])

    @property
    def overlaps(self) -> bool:
        return self.step < self.span

    def share_rows(self, windows: Indices, parts: Indices) -> bool:
        """Whether two of `windows` that are in different `parts` have a row in common."""
        order = np.argsort(windows, kind="stable")
        near = np.diff(self._starts(windows[order])) < self.span
        return bool((near & (np.diff(parts[order]) != 0)).any())

    def _starts(self, windows: Indices) -> Indices:
        """Where each window starts, among the rows as they lie group by group."""
        groups = self.by_group.of(windows)
        offsets = (windows - self.by_group.edges[groups]) * self.step
        starts: Indices = self.group_starts[groups] + offsets
        return starts

    def _begun_before(self, places: Indices) -> Indices:
        """How many windows start before each of these places among the rows."""
        groups = np.maximum(self.group_starts.searchsorted(places, "right") - 1, 0)
        within = np.maximum(-((self.group_starts[groups] - places) // self.step), 0)
        edges = self.by_group.edges
        begun: Indices = np.minimum(edges[groups] + within, edges[groups + 1])
        return begun

    def _rows(self, windows: Indices, first: int, last: int) -> Indices:
        """The input's rows for the steps from `first` up to `last` of each window."""
        places: Indices = (self._starts(windows)[:, None] + np.arange(first, last)).reshape(-1)
        return places if self.order is None else self.order.take(places)

    def _wanted(self, windows: Indices) -> list[Indices]:
        """The input's rows for the past and, with a horizon, for the future."""
        past = self._rows(windows, 0, self.length)
        return [past, self._rows(windows, self.length, self.span)] if self.horizon else [past]

    def route(self, rows: Indices) -> list[Route]:
        pairs = zip(self._wanted(rows), (self.length, self.horizon), strict=False)
        return [Route(0, np.arange(len(rows)).repeat(steps), each) for each, steps in pairs]

    def sparse_route(self, rows: Indices) -> list[Route]:
        if self.order is not None or self._page_rows is None:
            return self.route(rows)
        steps = np.append(np.arange(0, self.span - 1, self._page_rows), self.span - 1)
        return [Route(0, ALL, (self._starts(rows)[:, None] + steps).reshape(-1))]

    @functools.cached_property
    def _page_rows(self) -> int | None:
        """The rows of a usual page, if the input's lie in order."""
        below = self.inputs[0].layout()
        return None if below.rows is not None else below.pages.total // len(below.pages)

    def combine(self, parts: Sequence[Rows], routes: Sequence[Route], rows: Indices) -> Rows:
        past, index = _folded(parts[0], self.length), parts[0].index[:: self.length].copy()
        return LazyColumns((past, _folded(parts[1], self.horizon)) if self.horizon else past, index)

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        if self.order is None and len(rows):
            source, starts = self.inputs[0], self._starts(rows)
            if (past := source.fetch_runs(starts, self.length)) is not None:
                future = self.horizon and source.fetch_runs(starts + self.length, self.horizon)
                return Columns((past.batch(), future.batch()), past.index) if future else past
        wanted = self._wanted(rows)
        if self.traits.pure:
            return self.combine([self.inputs[0].fetch(each) for each in wanted], (), rows)
        # Windows overlap, and a user's code should run once for each row.
        distinct = np.unique(np.concatenate(wanted))
        fetched = self.inputs[0].fetch(distinct)
        whole = Columns(fetched.batch(), fetched.index)
        return self.combine([whole.take(np.searchsorted(distinct, x)) for x in wanted], (), rows)

    def row_bytes(self) -> int:
        return self.inputs[0].row_bytes() * self.span

    def layout(self) -> Layout:
        """A window lies on the page of its first row, and needs those that its others lie on."""
        below = self.inputs[0].layout()
        if self.order is not None or below.rows is not None:
            spread = self.span
            firsts = below.subset(self._rows(np.arange(len(self)), 0, 1))
        else:
            spread = 1 + -(-(self.span - 1) * len(below.pages) // len(self.inputs[0]))
            counts = np.diff(self._begun_before(below.pages.edges))
            used = counts > 0
            firsts = replace(
                below, pages=Partition(counts[used]), page_bytes=below.page_bytes[used]
            )
        spread = min(spread, len(below.pages))
        if spread * len(firsts.pages) > 8 * len(below.pages):
            return Indexed.layout(self)
        return replace(
            firsts,
            page_bytes=firsts.page_bytes * spread,
            stored_per_page=firsts.stored_per_page * spread,
        )

    def narrowed(self, fields: Sequence[FieldKey]) -> Self | None:
        return None if self.horizon else self

    def arguments(self) -> Mapping[str, object]:
        sizes = {"length": self.length, "step": self.step, "horizon": self.horizon}
        return sizes | {"groups": self._checksum}

    @functools.cached_property
    def _checksum(self) -> str:
        return checksum(self.group_starts if self.order is None else self.order)


def _folded(rows: Rows, steps: int) -> Tree:
    """Each `steps` rows as one. Runs of rows that are not yet copied stay so."""
    starts_of: dict[int, Indices | None] = {}

    def fold_lazily(leaf: Tree, path: Path) -> object:
        if type(leaf) is LazyTake and isinstance(leaf.source, np.ndarray | Column):
            source = as_column(leaf.source)
            if id(leaf.rows) not in starts_of:
                starts_of[id(leaf.rows)] = _starts_of_runs(leaf.rows, steps)
            starts, values = starts_of[id(leaf.rows)], source.values
            if starts is not None and type(values) is np.ndarray and values.flags.c_contiguous:
                missing = None if source.missing is None else _every_run(source.missing, steps)
                return LazyTake(as_leaf(_every_run(values, steps), missing, source.kind), starts)
        return map_leaves(fold, gathered(leaf))

    def fold(leaf: Leaf, path: Path) -> Leaf:
        if isinstance(leaf, Column):
            missing = None if leaf.missing is None else np.asarray(fold(leaf.missing, path))
            return Column(fold(leaf.values, path), missing, leaf.kind)
        if isinstance(leaf, pa.Array):
            return pa.FixedSizeListArray.from_arrays(leaf, steps)
        if isinstance(leaf, list):
            return [leaf[at : at + steps] for at in range(0, len(leaf), steps)]
        return leaf.reshape(len(leaf) // steps, steps, *leaf.shape[1:])

    return map_leaves(fold_lazily, rows.pending if type(rows) is LazyColumns else rows.batch())


def _starts_of_runs(rows: Indices, steps: int) -> Indices | None:
    """The first of each `steps` rows, if the others always follow it without a gap."""
    follows = np.append(rows[1:] - rows[:-1] == 1, True)
    follows[steps - 1 :: steps] = True
    return rows[::steps].copy() if len(rows) and follows.all() else None


def _every_run(array: NDArray[Any], steps: int) -> NDArray[Any]:
    """A view whose row i has the rows from i on, so that a window is copied as one block."""
    return np.moveaxis(sliding_window_view(array, steps, axis=0), -1, 1)
