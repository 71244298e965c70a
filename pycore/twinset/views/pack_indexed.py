"""Packs map-style documents. Their sizes alone say which of them make up each row."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError, Row, Verb
from twinset.graph import traced, walk
from twinset.graph.indexed import Indexed, Route, View
from twinset.graph.layout import Layout
from twinset.graph.node import Node
from twinset.graph.partition import Partition
from twinset.hashing import hash_each
from twinset.values.rows import Columns, Rows
from twinset.values.strides import ranges
from twinset.views.tokens import Packed, Packing, Tokens

#: Documents are shuffled within blocks of about so many tokens, so that a row needs few pages.
#: Like the orders, these are a stored format.
_BLOCK_TOKENS, _FEWEST_DOCUMENTS = 2**16, 64


class _Parts(NamedTuple):
    """The parts of documents that make up some rows, one after another."""

    #: How many parts each row has.
    per_row: Indices
    documents: Indices
    #: Where in its document each part starts, and how many tokens it has.
    firsts: Indices
    counts: Indices


class PackIndexed(Packed, View):
    transparent = False
    nests = numbered = reorders = True
    #: The key by which this epoch shuffles the documents.
    _key: int | None = None

    def __init__(self, node: Indexed, packing: Packing) -> None:
        if node.traits.keyed and any(getattr(n, "stop", "") == "first" for n in walk.nodes(node)):
            raise ArgumentError(
                "This mix has other rows in each epoch, so its packed rows have no one length. "
                "Use {pack} on each member, and then {mix} them.",
                pack=Verb("pack"),
                mix=Verb("mix"),
            )
        super().__init__(node, packing)

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        self.traits = replace(self.traits, batched=True, keyed=True, executor=None)
        self._sizes = walk.sizes(self.inputs[0]) + (self.packing.eos is not None)
        self._total = int(self._sizes.sum())
        self._block = max(_FEWEST_DOCUMENTS, _BLOCK_TOKENS * len(self._sizes) // (self._total or 1))

    def __twinset_fingerprint__(self) -> object:
        return self.label, self.inputs, repr(self.packing)

    def __len__(self) -> int:
        rows, rest = divmod(self._total, self.packing.length)
        return rows + bool(rest and not self.packing.drop_last)

    def sizes(self) -> Indices:
        length = self.packing.length
        return np.minimum(length, self._total - length * np.arange(len(self)))

    def arranged(self, key: int | None) -> Self:
        """Its input stays as it is, since another choice of rows would have another length."""
        if key is None:
            return self
        view = copy.copy(self)
        view._key = key
        return view

    @functools.cached_property
    def _order(self) -> tuple[Indices, Partition]:
        """The documents that have tokens, in this epoch's order, and where each of them starts."""
        order = np.arange(len(self._sizes))
        if self._key is not None:
            whole = len(order) - len(order) % self._block
            hashes = hash_each(self._key, order)
            blocks = hashes[:whole].reshape(-1, self._block).argsort(axis=1)
            blocks += order[: whole : self._block, None]
            order = np.concatenate([blocks.reshape(-1), whole + hashes[whole:].argsort()])
        order = order[self._sizes[order] > 0]
        return order, Partition(self._sizes[order])

    def _parts(self, rows: Indices) -> _Parts:
        (order, spans), starts = self._order, rows * self.packing.length
        ends = np.minimum(starts + self.packing.length, self._total)
        first = spans.of(starts)
        per_row = spans.of(ends - 1) - first + 1
        places = ranges(first, per_row)[0]
        edges = spans.edges.take(places)
        lows = np.maximum(edges, starts.repeat(per_row))
        highs = np.minimum(spans.edges.take(places + 1), ends.repeat(per_row))
        return _Parts(per_row, order.take(places), lows - edges, highs - lows)

    def route(self, rows: Indices) -> list[Route]:
        parts = self._parts(rows)
        return [Route(0, np.arange(len(rows)).repeat(parts.per_row), parts.documents)]

    def combine(self, parts: Sequence[Rows], routes: Sequence[Route], rows: Indices) -> Rows:
        return self._packed(parts[0], self._parts(rows), rows)

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        parts = self._parts(rows)
        return self._packed(self.inputs[0].fetch(parts.documents), parts, rows)

    def _packed(self, documents: Rows, parts: _Parts, rows: Indices) -> Rows:
        try:
            tokens = Tokens(documents, self.packing)
        except DataError:
            if not len(documents):
                raise
            # In R one token looks like a number, so the longest document shows which are lists.
            longest = self.inputs[0].fetch(self._sizes.argmax(keepdims=True))
            tokens = Tokens(documents, self.packing, Tokens(longest, self.packing).fields)
        said = self._sizes.take(parts.documents) - (self.packing.eos is not None)
        for at in np.flatnonzero(tokens.lengths != said)[:1]:
            raise DataError(
                "Row {row} has {found} tokens, but its size is {said}. To {pack} the result of a "
                "function that changes lengths, {cache} it first.",
                row=Row(documents.index[at]),
                found=tokens.lengths[at],
                said=said[at],
                pack=Verb("pack"),
                cache=Verb("cache"),
            )
        lengths = np.minimum(self.packing.length, self._total - rows * self.packing.length)
        fields = tokens.joined(parts.firsts, parts.counts)
        return Columns(tokens.batch(fields, lengths, parts.counts), rows)

    def row_bytes(self) -> int:
        documents = self.inputs[0].row_bytes() * len(self._sizes)
        return max(
            1, documents // max(1, len(self)) + 8 * self.packing.length * self.packing.positions
        )

    def layout(self) -> Layout:
        """A page has the rows that start in some blocks, and needs those that these lie on."""
        below, count = traced.layout(self.inputs[0]), len(self._sizes)
        if not len(self):
            return Layout.even(0, 1)
        size = self._block * max(1, count // (self._block * len(below.pages)))
        starts = np.append(0, np.add.reduceat(self._sizes, np.arange(0, count, size)).cumsum())
        lengths = np.diff(np.minimum(-(-starts // self.packing.length), len(self)))
        every, stored = np.arange(count), len(below.pages)
        pairs = np.unique(every // size * stored + below.pages.of(below.places(every)))
        needs = np.bincount(pairs // stored)
        sizes = np.bincount(pairs // stored, below.page_bytes[pairs % stored]).astype(np.int64)
        # A page's last row reaches into the next.
        spread = 2 * int(needs.max()) * below.stored_per_page
        return Layout(
            Partition(lengths[lengths > 0]), sizes[lengths > 0], None, below.caches, spread
        )
