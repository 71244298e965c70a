"""One item of each of several datasets, side by side."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from twinset.arguments import Indices, one_of
from twinset.errors import ArgumentError
from twinset.graph import walk
from twinset.graph.indexed import ALL, Indexed, Route
from twinset.graph.node import Node
from twinset.values.rows import Columns, Rows, check_aligned, zip_rows
from twinset.views.cycling import Cycling
from twinset.views.subset import Subset


class Zip(Cycling):
    label = "round_robin_zip"
    transparent = False
    nests = True

    def __init__(self, *members: Node, names: Sequence[str], eval_key: str | None) -> None:
        if not all(isinstance(member, Indexed) for member in members):
            raise ArgumentError("A zip needs map-style members. For iterables, use `mix`.")
        if eval_key is not None:
            one_of("eval_key", eval_key, names)
        self.all_names, self.eval_key = names, eval_key
        self.first = 0 if eval_key is None else names.index(eval_key)
        self.names = names if eval_key is None else [eval_key]
        self.attach(members[self.first : self.first + len(self.names)])

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        self._collaters = [walk.collater(member) for member in self.inputs]
        if any(self._collaters):
            self.traits = replace(self.traits, pure=False, constant=False, executor=None)

    def arguments(self) -> Mapping[str, object]:
        return {"lengths": self.lengths, "first": self.first}

    def __len__(self) -> int:
        return max(self.lengths)

    def route(self, rows: Indices) -> list[Route]:
        return [Route(n, ALL, self.rows_of(n, rows)) for n in range(len(self.inputs))]

    def combine(self, parts: Sequence[Rows], routes: Sequence[Route], rows: Indices) -> Rows:
        if not self.traits.pure:
            batches = {
                n: p.tree for n, p in zip(self.names, parts, strict=True) if type(p) is Columns
            }
            others = {name: rows for name in self.names if name not in batches}
            check_aligned(batches | others, rows)
        each = zip(self.names, self._collaters, parts, strict=True)
        named = {name: collate(part) if collate else part for name, collate, part in each}
        return zip_rows(named, rows) if self.eval_key is None else named[self.eval_key]

    def by_member(self, find: Callable[[Indexed, Indices], Indices]) -> dict[str, Indices]:
        """What `find` says of each member's row in each item."""
        routes = self.route(np.arange(len(self)))
        return {self.names[n]: find(self.inputs[n], rows) for n, _, rows in routes}

    def of_subsets(self, rows: Sequence[Indices]) -> Zip:
        return self.with_inputs(list(map(Subset, self.inputs, rows)))
