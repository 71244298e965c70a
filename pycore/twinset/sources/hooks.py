"""Finds the optional members of a user's Python dataset."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from twinset.arguments import Indices, takes_one_argument
from twinset.graph.node import Hooks
from twinset.graph.transform import presented_items
from twinset.randomness import seed_globals
from twinset.values.rows import Columns, Rows, join_rows
from twinset.values.sizes import no_sizes
from twinset.values.tree import Tree

_Method = TypeVar("_Method", bound=Callable[..., object])


def derived(method: _Method) -> _Method:
    """Mark a method as supplied by twinset, so that it does not count as a user's."""
    vars(method)["twinset_derived"] = True
    return method


def is_derived(member: object) -> bool:
    return getattr(member, "twinset_derived", False) is True


def hooks_of(owner: object) -> Hooks:
    """A map-style dataset's hooks. `sizes` may be costly, so it is not looked at until needed."""
    ours = is_derived(getattr(type(owner), "sizes", None)) and "sizes" not in vars(owner)
    prefetch, collater = getattr(owner, "prefetch", None), getattr(owner, "collater", None)
    prefetches = prefetch and not is_derived(prefetch) and takes_one_argument(prefetch)
    return Hooks(
        None if ours else _Sizes(owner),
        prefetch if prefetches else None,
        PythonCollater(collater) if callable(collater) else None,
        getattr(owner, "splits_by_rank", None),
    )


class _Sizes:
    def __init__(self, owner: object) -> None:
        self.owner = owner

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Sizes) and other.owner is self.owner

    def __call__(self) -> object:
        sizes = getattr(self.owner, "sizes", None)
        if sizes is None:
            raise no_sizes()
        return sizes() if callable(sizes) else sizes


@dataclass(frozen=True)
class PythonCollater:
    function: Callable[[list[Tree]], Tree]

    @property
    def code(self) -> object:
        return getattr(self.function, "__func__", self.function)

    def __call__(self, rows: Rows) -> Rows:
        return _SelfCollated(self, rows)


class _SelfCollated(Rows):
    """Rows whose batch is what their dataset's `collater` makes of their items."""

    def __init__(self, collater: PythonCollater, rows: Rows) -> None:
        self._collater, self._rows, self.index = collater, rows, rows.index

    def items(self) -> list[Tree]:
        return self._rows.items()

    def batch(self) -> Tree:
        items = presented_items(self._rows)
        seed_globals()
        return Columns.owning(self._collater.function(items), self.index).batch()

    def take(self, positions: Indices) -> Rows:
        return _SelfCollated(self._collater, self._rows.take(positions))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Rows:
        if any(part._collater.code != parts[0]._collater.code for part in parts):
            return Rows.join(parts)
        return cls(parts[0]._collater, join_rows([part._rows for part in parts]))
