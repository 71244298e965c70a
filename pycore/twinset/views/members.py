"""What the views of several named datasets share."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, Self

from twinset.arguments import Indices
from twinset.errors import ArgumentError
from twinset.hashing import derive
from twinset.orders.order import permutation
from twinset.protocol.dataset import BuiltIn, Dataset
from twinset.protocol.iterable import IterableDataset
from twinset.sources.foreign import as_dataset
from twinset.sources.layout import Layout


def named_members(datasets: Any) -> dict[str, Dataset | IterableDataset]:
    if not isinstance(datasets, Mapping) or not datasets:
        raise ArgumentError("Give at least one dataset, and a name for each.")
    members = {name: as_dataset(dataset) for name, dataset in datasets.items()}
    for name, member in members.items():
        if isinstance(member, Dataset) and not len(member):
            raise ArgumentError(f"The member `{name}` has no rows.")
    return members


def one_for_each(name: str, given: Any, members: Mapping[str, Any]) -> list[Any]:
    """A value for each member, from a mapping or a sequence."""
    if isinstance(given, Mapping) and set(given) == set(members):
        return [given[key] for key in members]
    if isinstance(given, Mapping) or not hasattr(given, "__len__") or len(given) != len(members):
        raise ArgumentError(f"`{name}` must have a value for each of {list(members)}, not {given}.")
    return list(given)


class Cycling(BuiltIn):
    """A view that goes round its members, each in an order of its own in a shuffled epoch."""

    def __init__(self, datasets: Mapping[str, Dataset]) -> None:
        self.datasets = dict(datasets)
        self._lengths = {name: len(member) for name, member in datasets.items()}
        self._orders: dict[str, Any] = {}

    def _rows_of(self, name: str, turns: Indices) -> Indices:
        """The rows that a member gives at these turns."""
        rows = turns % self._lengths[name]
        return self._orders[name](rows) if self._orders else rows

    def _for_epoch(self, key: int | None) -> Self:
        if key is None:
            return self
        view = copy.copy(self)
        keys = {name: derive(key, -1, number) for number, name in enumerate(self.datasets)}
        view.datasets = {
            name: member._for_epoch(keys[name]) for name, member in self.datasets.items()
        }
        view._orders = {name: permutation(self._lengths[name], keys[name]) for name in keys}
        return view

    @property
    def _gathers_purely(self) -> bool:
        return all(member._pure for member in self.datasets.values())

    @property
    def _gathers_batches(self) -> bool:
        return all(member._batched for member in self.datasets.values())

    def _inputs(self) -> list[Any]:
        return list(self.datasets.values())

    def _layout(self) -> Layout:
        """Members are read at random, so all that they store is one page."""
        stored = Layout.join([member._layout() for member in self.datasets.values()])
        if not stored.caches:
            return super()._layout()
        return stored.as_one_page(len(self))
