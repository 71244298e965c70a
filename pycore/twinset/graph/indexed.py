"""Nodes whose rows can be read in any order: sources, and views of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from twinset.arguments import Indices, RowKeys
from twinset.errors import DataError
from twinset.graph.layout import Layout
from twinset.graph.node import FieldKey, Node
from twinset.graph.transform import presented_items
from twinset.hashing import derive, hash_each
from twinset.values.column import byte_count
from twinset.values.digest import portable_checksum
from twinset.values.rows import Rows, join_rows
from twinset.values.sizes import no_sizes
from twinset.values.tree import Tree, leaves

ALL = slice(None)
_GUESSED_ROW_BYTES = 512


class Indexed(Node, ABC):
    inputs: tuple[Indexed, ...] = ()

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        """Read rows that are in range. `single` prefers `getitem` where a user defines both."""

    def item(self, row: int) -> Tree:
        """One row as Python code sees it. A node may know a quicker way to the same item."""
        return presented_items(self.fetch(np.array([row], np.int64), single=True))[0]

    def fetch_with_keys(self, rows: Indices, keys: RowKeys, single: bool) -> Rows:
        """`fetch`, with the keys for any stage that `draws`."""
        return self.fetch(rows, single)

    def fetch_runs(self, starts: Indices, length: int) -> Rows | None:
        """`length` rows from each of `starts` as one row, if it has a quicker way than `fetch`."""
        return None

    def specimen(self) -> Rows | None:
        """No rows, but their fields, if those are known without running a user's code."""
        return self.fetch(np.empty(0, np.int64)) if self.traits.pure else None

    def row_bytes(self) -> int:
        """About how large a row is."""
        if not self.traits.pure:
            return _GUESSED_ROW_BYTES
        if self.traits.capped and self.inputs:
            return max(each.row_bytes() for each in self.inputs)
        probe = np.arange(min(len(self), 4))
        try:
            batch = self.fetch(probe).batch()
        except DataError:
            return 2**20
        return max(1, sum(byte_count(leaf) for _, leaf in leaves(batch)) // max(1, len(probe)))

    def layout(self) -> Layout:
        """How the rows lie in storage. Unless a view knows better, any row may need any page."""
        if not (self.traits.limited and self.inputs):
            return Layout.even(len(self), self.row_bytes())
        whole = Layout.join([each.layout() for each in self.inputs]).as_one_page(len(self))
        if self.traits.capped:
            return whole
        even = Layout.even(len(self), self.row_bytes())
        return replace(even, caches=whole.caches, stored_per_page=whole.stored_per_page)

    def arranged(self, key: int | None) -> Self:
        """This node as the shuffled epoch with `key` sees it, or with None as it is."""
        if key is None or not self.traits.keyed:
            return self
        keys = [derive(key, -2, number) for number in range(len(self.inputs))]
        pairs = zip(self.inputs, keys if keys[1:] else [key], strict=True)
        return self.with_inputs([each.arranged(own) for each, own in pairs])


class Source(Indexed):
    """Gives its length and `fetch`. The other methods are optional."""

    #: The source with all of its fields, if this one leaves some unread.
    whole: Source | None = None
    #: For stored rows: whether they were written from a dataset with copies of a row, as in a mix.
    has_copies = False
    _first_row: str | None = None

    def sizes(self) -> Indices:
        """Each row's length in tokens."""
        raise no_sizes()

    def read_ahead(self, rows: Indices) -> None:
        """For a `limited` source: these rows will soon be read."""

    def as_fetched(self) -> Source:
        """The same rows, with a `layout` whose pages can each be fetched alone."""
        return self

    def project(self, fields: Sequence[FieldKey]) -> Source:
        """The same rows with at least `fields`."""
        return self

    def sample(self, rows: Indices) -> Tree | None:
        """The values by which a saved state knows the data. None if only a user's code has them."""
        return self.fetch(rows).batch() if self.traits.pure else None

    def first_row(self) -> str:
        """A checksum of the length and the first row."""
        if self._first_row is None or not self.traits.constant:
            first = self.fetch(np.arange(min(1, len(self)))).batch()
            self._first_row = f"{len(self)} {portable_checksum(first)}"
        return self._first_row

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"whole": None, "_first_row": None}


class Route(NamedTuple):
    """A view's rows at `positions`, among those asked for, need `rows` of the input `number`."""

    number: int
    positions: Indices | slice
    rows: Indices


class View(Indexed):
    """Gives its length and `route`, and `combine` unless each row is a row of one input."""

    transparent = True
    #: Whether its inputs' items become fields of its own, as in a zip.
    nests = False
    #: Whether it refers to its input's rows by number, so that a split must leave the input whole.
    numbered = False

    @abstractmethod
    def route(self, rows: Indices) -> list[Route]:
        """Which rows of which inputs make up `rows`. There is at least one route."""

    def sparse_route(self, rows: Indices) -> list[Route]:
        """Like `route`, but it need only name a row on each page. Its positions mean nothing."""
        return self.route(rows)

    def combine(self, parts: Sequence[Rows], routes: Sequence[Route], rows: Indices) -> Rows:
        """The rows that were asked for, from what each route gave."""
        return in_asked_order(join_rows(parts), routes)

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        routes = self.route(rows)
        parts = [self.inputs[route.number].fetch(route.rows, single) for route in routes]
        return self.combine(parts, routes, rows)

    def fetch_with_keys(self, rows: Indices, keys: RowKeys, single: bool) -> Rows:
        if not self.traits.draws:
            return self.fetch(rows, single)
        routes, parts = self.route(rows), []
        for number, positions, wanted in routes:
            own = hash_each(number, keys[positions]) if self.nests else keys[positions]
            parts.append(self.inputs[number].fetch_with_keys(wanted, own, single))
        return self.combine(parts, routes, rows)

    def sizes(self) -> Indices | None:
        """Each row's length in tokens, if that is not the largest among those that make it up."""
        return None

    def narrowed(self, fields: Sequence[FieldKey]) -> Self | None:
        """This view for inputs that have only `fields`, or None if it needs more."""
        return self if self.transparent else None

    def needed(self, fields: Sequence[FieldKey]) -> Sequence[FieldKey]:
        """Those of `fields` that come from its inputs."""
        return fields


class RowWise(View):
    """A view whose every row comes from the same row of its one input."""

    def __len__(self) -> int:
        return len(self.inputs[0])

    def route(self, rows: Indices) -> list[Route]:
        return [Route(0, ALL, rows)]

    def layout(self) -> Layout:
        return self.inputs[0].layout()


def routes_by(numbers: Indices, rows: Indices) -> list[Route]:
    """The routes to `rows[i]` of the input `numbers[i]`, for each i."""
    if not len(numbers) or (numbers == numbers[0]).all():
        return [Route(int(numbers[0]) if len(numbers) else 0, ALL, rows)]
    order = np.argsort(numbers, kind="stable")
    used, starts = np.unique(numbers[order], return_index=True)
    groups = zip(used.tolist(), np.split(order, starts[1:]), strict=True)
    return [Route(number, positions, rows[positions]) for number, positions in groups]


def in_asked_order(joined: Rows, routes: Sequence[Route]) -> Rows:
    """`joined` has the rows of each route in turn."""
    if len(routes) == 1:
        return joined
    return joined.take(np.argsort(np.concatenate([np.asarray(r.positions) for r in routes])))
