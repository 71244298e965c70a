"""What a zip and a mix share: each named member has its own order, and repeats when used up."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from twinset.arguments import Indices
from twinset.errors import ArgumentError, listed, shown
from twinset.graph.indexed import Indexed, View
from twinset.graph.node import Node
from twinset.hashing import derive
from twinset.orders.order import RowsAt, permutation


def check_members(names: Sequence[str], members: Sequence[Node]) -> None:
    for name, member in zip(names, members, strict=True):
        if isinstance(member, Indexed) and not len(member):
            raise ArgumentError(f"The member `{name}` has no rows.")


def one_for_each(name: str, given: Any, members: Sequence[str]) -> list[Any]:
    """A value for each member, from a mapping or a sequence."""
    if isinstance(given, Mapping) and set(given) == set(members):
        return [given[key] for key in members]
    if isinstance(given, Mapping) or not hasattr(given, "__len__") or len(given) != len(members):
        raise ArgumentError(
            f"`{name}` must have a value for each of {listed(members)}, not {shown(given)}."
        )
    return list(given)


class Cycling(View):
    reorders = True
    names: Sequence[str]
    #: The position of its first input among the user's members. Only a zip's `eval_key` moves it.
    first = 0
    _orders: Sequence[RowsAt] = ()

    def attach(self, inputs: Sequence[Node]) -> None:
        check_members(self.names, inputs)
        super().attach(inputs)
        self.traits = replace(self.traits, keyed=True, repeats=True)
        self.lengths = [len(member) for member in self.inputs]

    def rows_of(self, number: int, turns: Indices) -> Indices:
        """The rows that a member gives at these turns."""
        rows = turns % self.lengths[number]
        return self._orders[number](rows) if self._orders else rows

    def arranged(self, key: int | None) -> Self:
        if key is None:
            return self
        keys = [derive(key, -1, self.first + number) for number in range(len(self.inputs))]
        view = self.with_inputs([m.arranged(k) for m, k in zip(self.inputs, keys, strict=True)])
        view._orders = list(map(permutation, self.lengths, keys))
        return view
