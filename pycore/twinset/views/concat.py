"""Datasets, one after another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from twinset.arguments import Indices
from twinset.graph.indexed import Indexed, Route, View, in_asked_order, routes_by
from twinset.graph.layout import Layout
from twinset.graph.node import Node
from twinset.graph.partition import Partition
from twinset.graph.stream import Reader, State, Stream, StreamView
from twinset.hashing import derive
from twinset.values.column import as_column
from twinset.values.rows import Columns, Rows, join_rows
from twinset.values.tree import Tree, map_leaves
from twinset.views.relay import Relay

#: A member's number in each of the concats that were flattened into one, outermost first.
Nesting = Sequence[tuple[int, ...]]


class Union(View):
    """A view whose rows each come from one of several members, which must be alike."""

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        # Members that differ are an error now, and not in some batch.
        known = [rows for member in self.inputs if (rows := member.specimen()) is not None]
        fields = join_rows(known) if known else None
        alike = self.traits.pure and len({_form(rows) for rows in known}) == 1
        #: No rows, in the form and the order of fields that all batches are given.
        self._fields = None if alike else fields

    def combine(self, parts: Sequence[Rows], routes: Sequence[Route], rows: Indices) -> Rows:
        fields = self._fields
        if isinstance(fields, Columns) and all(isinstance(part, Columns) for part in parts):
            parts = [fields, *parts]
        return in_asked_order(join_rows(parts), routes)


def _form(specimen: Rows) -> str:
    return repr(map_leaves(lambda leaf, _: as_column(leaf).kind, specimen.batch()))


class Concat(Union):
    label = "concat"

    def __init__(self, *members: Indexed) -> None:
        self.attach(members)

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        self._members = Partition([len(member) for member in self.inputs])

    def __len__(self) -> int:
        return int(self._members.edges[-1])

    def route(self, rows: Indices) -> list[Route]:
        numbers = self._members.of(rows) if len(rows) else np.empty(0, np.int64)
        return routes_by(numbers, rows - self._members.edges[numbers])

    def item(self, row: int) -> Tree:
        if self._fields is not None or not self.traits.constant:
            return super().item(row)
        number = self._members.of_row(row)
        return self.inputs[number].item(row - int(self._members.edges[number]))

    def layout(self) -> Layout:
        return Layout.join([member.layout() for member in self.inputs])


class ConcatStream(StreamView):
    label = "concat"
    reorders = True

    def __init__(self, *members: Stream, nesting: Nesting) -> None:
        self.nesting = nesting
        self.attach(members)

    def arguments(self) -> Mapping[str, object]:
        return {"members": len(self.inputs)}

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        def leg(number: int) -> tuple[Stream, int]:
            return self.inputs[number], derive(key, -2, number) if number else key

        return ConcatReader(Relay(leg, epoch, state), self)

    def length(self) -> int | None:
        lengths = [member.length() for member in self.inputs]
        return None if None in lengths else sum(filter(None, lengths))


class ConcatReader(Reader):
    def __init__(self, relay: Relay, concat: ConcatStream) -> None:
        self.inputs, self.relay, self.concat = [relay], relay, concat

    def read(self, n: int) -> Rows:
        relay = self.relay
        parts = [relay.read(n)]
        while (n := n - len(parts[-1])) and relay.number + 1 < len(self.concat.inputs):
            relay.advance()
            parts.append(relay.read(n))
        return join_rows([part for part in parts if len(part)] or parts[:1])
