"""Map-style datasets whose rows a user's Python code computes."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import Any, cast

import numpy as np

from twinset.arguments import Indices, many_indices
from twinset.errors import ArgumentError
from twinset.graph import walk
from twinset.graph.indexed import Indexed, Source
from twinset.graph.node import Traits
from twinset.graph.transform import call_each
from twinset.randomness import seed_globals
from twinset.sources.hooks import hooks_of
from twinset.sources.vectorised import Vectoriser, reads_many, reads_singly
from twinset.values.rows import AsReturned, Columns, Items, Rows
from twinset.values.tree import Tree


class ForeignSource(Source):
    """Anything with `__len__` and `__getitem__`, such as a list or torch's datasets."""

    def __init__(self, owner: object, batched: bool = False) -> None:
        self.owner, self.label, self.hooks = owner, type(owner).__name__, hooks_of(owner)
        self.traits = Traits(False, batched, prefetches=self.hooks.prefetch is not None)

    def __len__(self) -> int:
        return len(self.owner)

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        vectoriser = self._vectoriser
        if vectoriser.works and (gathered := vectoriser(self._getitem(), rows)) is not None:
            return gathered
        return self.fetch_keys(rows.tolist(), rows, single)

    @functools.cached_property
    def _vectoriser(self) -> Vectoriser:
        return Vectoriser()

    def _getitem(self) -> object:
        return self.owner.__getitem__ if reads_singly(self.owner) else None

    def fetch_keys(self, keys: list[Any], rows: Indices, single: bool) -> Rows:
        """`rows` stand for the keys in messages."""
        if single or not reads_many(cast(type, type(self.owner))):
            return Items(call_each(self.owner.__getitem__, keys, keys), rows, from_user=True)
        seed_globals()
        items = self.owner.__getitems__(keys)
        if isinstance(items, list) and len(items) == len(rows):
            return Items(list(items), rows, from_user=True)
        return AsReturned(items, rows)

    def sample(self, rows: Indices) -> Tree | None:
        plain = type(self.owner) in (list, tuple, range, np.ndarray, np.memmap)
        return tuple(self.owner[row] for row in rows.tolist()) if plain else None


class UserSource(ForeignSource):
    """A subclass of `Dataset` that `defines` methods. `base` is the built-in that they override."""

    def __init__(self, owner: object, defines: Collection[str], base: Indexed | None) -> None:
        super().__init__(owner, "getbatch" in defines)
        self.defines, self.base = defines, base

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        if not self.defines:
            raise ArgumentError(f"{self.label} must define `getitem` or `getbatch`.")
        if "getbatch" in self.defines and not (single and len(self.defines) > 1):
            seed_globals()
            return Columns.from_user(self.owner.getbatch(rows.copy()), rows)
        return super().fetch(rows, single)

    def _getitem(self) -> Any:
        return self.owner.getitem if "getitem" in self.defines else self.owner.__getitem__

    def fetch_keys(self, keys: list[Any], rows: Indices, single: bool) -> Rows:
        return Items(call_each(self._getitem(), keys, keys), rows, from_user=True)

    def sizes(self) -> Indices:
        return super().sizes() if self.base is None else walk.sizes(self.base)

    def sample(self, rows: Indices) -> Tree | None:
        base = self.base
        return base.sample(rows) if isinstance(base, Source) and len(base) == len(self) else None


class _Keyed:
    """A dataset without a length, or a mapping, whose keys only its sampler knows."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __len__(self) -> int:
        return 0

    def __getitem__(self, key: object) -> Tree:
        return self.owner[key]


def for_sampler(dataset: object) -> object:
    unsized = hasattr(dataset, "__getitem__") and not hasattr(dataset, "__len__")
    by_name = isinstance(dataset, Mapping) and 0 not in dataset
    return _Keyed(dataset) if by_name or (unsized and not hasattr(dataset, "__iter__")) else dataset


def takes_any_key(node: Indexed) -> bool:
    """Whether a user's own `__getitem__` would get what a sampler gives."""
    if getattr(node, "takes_keys", False):
        return True
    if not isinstance(node, UserSource) or set(node.defines) != {"getitem"}:
        return type(node) is ForeignSource or "__getitem__" in getattr(node, "defines", ())
    return bool(node.owner.getitem.__name__ == "__getitem__")


def by_keys(node: Indexed, keys: list[Any], single: bool) -> Rows:
    """One item for each of a sampler's draws. For several rows, that item is their batch."""
    places = np.arange(len(keys))
    if takes_any_key(node):
        return cast(ForeignSource, node).fetch_keys(keys, places, single)
    found = [node.fetch(many_indices(key, len(node))) for key in keys]
    return Items([rows.batch() for rows in found], places)
