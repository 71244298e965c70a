"""One item of each of several datasets, side by side."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from twinset.arguments import Indices, many_indices
from twinset.errors import ArgumentError
from twinset.protocol.dataset import Dataset
from twinset.values.rows import Rows, zip_rows
from twinset.views.concat import joint_sample
from twinset.views.members import Cycling, named_members, one_for_each
from twinset.views.subset import Subset


def round_robin_zip(datasets: Mapping[str, Any], eval_key: str | None = None) -> RoundRobinZip:
    """Items with one item of each named member. Shorter members repeat, up to the longest.

    In a shuffled loader, each member has an order of its own in each epoch. With `eval_key`, the
    result has just that member's items, once each.

    >>> pair = ts.round_robin_zip({"a": [1, 2, 3], "b": [7, 8]})
    >>> pair[:]
    {'a': array([1, 2, 3]), 'b': array([7, 8, 7])}
    """
    members = named_members(datasets)
    mapped = {name: member for name, member in members.items() if isinstance(member, Dataset)}
    if len(mapped) < len(members):
        raise ArgumentError("A zip needs map-style members. For iterables, use `mix`.")
    if eval_key is not None and eval_key not in members:
        raise ArgumentError(f"`eval_key` must be one of {list(members)}, not {eval_key!r}.")
    return RoundRobinZip(mapped, eval_key)


class RoundRobinZip(Cycling):
    #: After `filter_by_size`, the rows of each member's source that were too long.
    dropped: dict[str, Indices]

    def __init__(self, datasets: Mapping[str, Dataset], eval_key: str | None) -> None:
        super().__init__(datasets)
        self.eval_key = eval_key
        self._names = list(datasets) if eval_key is None else [eval_key]

    def _label(self) -> str:
        return "round_robin_zip"

    def __len__(self) -> int:
        return max(self._lengths[name] for name in self._names)

    def _each(self, indices: Indices) -> list[tuple[str, Dataset, Indices]]:
        return [(name, self.datasets[name], self._rows_of(name, indices)) for name in self._names]

    def _gather(self, indices: Indices, single: bool) -> Rows:
        parts: dict[str, Rows] = {}
        for name, member, rows in self._each(indices):
            collate = member._collater()
            parts[name] = member._fetch(rows, single)
            if collate is not None:
                parts[name] = collate(parts[name])
        return zip_rows(parts, indices) if self.eval_key is None else parts[self.eval_key]

    @property
    def _gathers_purely(self) -> bool:
        own = any(member._collater() for member in self.datasets.values())
        return super()._gathers_purely and not own

    def prefetch(self, indices: Any) -> None:
        for _, member, rows in self._each(many_indices(indices, len(self))):
            if member._prefetches:
                member.prefetch(rows)

    @property
    def indices(self) -> dict[str, Indices]:
        """For each member, its source's row in each item."""
        return {
            name: member.indices[rows] if isinstance(member, Subset) else rows
            for name, member, rows in self._each(np.arange(len(self)))
        }

    def sizes(self) -> Any:
        """For each member, its size in each item."""
        return {
            name: member._tokens()[rows] for name, member, rows in self._each(np.arange(len(self)))
        }

    def _tokens(self) -> Indices:
        return np.asarray(np.maximum.reduce(list(self.sizes().values())))

    def sort_by_size(self) -> RoundRobinZip:
        """Sort each member on its own."""
        ordered = {name: self.datasets[name].sort_by_size() for name in self._names}
        return RoundRobinZip(self.datasets | ordered, self.eval_key)

    def filter_by_size(self, limit: Any) -> RoundRobinZip:
        """Filter each member on its own, by one limit or by one for each. See `dropped`."""
        limits = dict.fromkeys(self.datasets, limit)
        if isinstance(limit, Mapping):
            limits = dict(zip(limits, one_for_each("limit", limit, limits), strict=True))
        kept: dict[str, Any] = {
            name: self.datasets[name].filter_by_size(limits[name]) for name in self._names
        }
        for name, member in kept.items():
            if not len(member):
                raise ArgumentError(f"No row of the member `{name}` is within {limits[name]}.")
        result = RoundRobinZip(self.datasets | kept, self.eval_key)
        result.dropped = {name: member.dropped for name, member in kept.items()}
        return result

    def _sample(self, indices: Indices) -> tuple[Any, Indices]:
        return joint_sample([member._sample(rows) for _, member, rows in self._each(indices)])
