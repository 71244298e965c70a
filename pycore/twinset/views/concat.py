"""Datasets, one after another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.dataset import BuiltIn, Dataset
from twinset.errors import ArgumentError
from twinset.iterable import BuiltInIterable, IterableDataset, Reader
from twinset.sources.chunks import edges_of, group_by_piece
from twinset.sources.foreign import as_dataset
from twinset.values import jsonable
from twinset.values.rows import Rows, join_rows
from twinset.verbs import Key


def concat(datasets: Iterable[Any]) -> Dataset | IterableDataset:
    """The rows of each dataset in turn. They must have the same fields, types and levels.

    >>> ts.concat([ts.TensorDataset(np.arange(2)), ts.TensorDataset(np.arange(3))])[:]
    (array([0, 1, 0, 1, 2]),)
    """
    members = [as_dataset(dataset) for dataset in datasets]
    mapped = [member for member in members if isinstance(member, Dataset)]
    iterables = [member for member in members if isinstance(member, IterableDataset)]
    if bool(mapped) == bool(iterables):
        raise ArgumentError("Give at least one dataset, and either all map-style or all iterable.")
    return Concat(mapped) if mapped else ConcatIterable(iterables)


class Concat(BuiltIn):
    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self.datasets = datasets
        self._edges = edges_of([len(dataset) for dataset in datasets])
        # Otherwise members of different types would pass whenever a batch drew on only one.
        empty = [member._fetch(np.empty(0, np.int64)) for member in datasets if member._pure]
        if empty:
            join_rows(empty)

    def __len__(self) -> int:
        return int(self._edges[-1])

    def _gather(self, indices: Indices, single: bool) -> Rows:
        groups, restore = group_by_piece(self._edges, indices)
        rows = join_rows([self.datasets[member]._fetch(local, single) for member, local in groups])
        return rows if restore is None else rows.take(restore)

    @property
    def _gathers_purely(self) -> bool:
        return all(dataset._pure for dataset in self.datasets)

    @property
    def _gathers_batches(self) -> bool:
        return all(dataset._batched for dataset in self.datasets)

    def _project(self, fields: Sequence[Key]) -> Dataset:
        narrow = [dataset._project(fields) for dataset in self.datasets]
        # Members that differ in what they can leave unread would no longer fit together.
        alike = len({type(dataset) for dataset in self.datasets}) == 1 and self._pure
        try:
            return Concat(narrow) if alike else self
        except ValueError:
            return self

    def _sample(self, indices: Indices) -> tuple[Any, Indices]:
        groups, _ = group_by_piece(self._edges, indices)
        samples = [self.datasets[member]._sample(local) for member, local in groups]
        values = tuple(sample for sample, _ in samples)
        rows = [
            r + self._edges[member] for (member, _), (_, r) in zip(groups, samples, strict=True)
        ]
        return None if any(v is None for v in values) else values, np.concatenate(rows)


class ConcatIterable(BuiltInIterable):
    def __init__(self, datasets: Sequence[IterableDataset]) -> None:
        self.datasets = datasets

    def _open(self, epoch: int | None, state: str | None) -> Reader:
        return _ConcatReader(self.datasets, epoch, state)

    def _length(self) -> int | None:
        lengths = [dataset._length() for dataset in self.datasets]
        return None if None in lengths else sum(length or 0 for length in lengths)

    def _splits_by_rank(self) -> bool | None:
        return self.datasets[0]._splits_by_rank()


class _ConcatReader(Reader):
    """Has a state while the current member has one. Any other member is read again on resume."""

    def __init__(self, members: Sequence[IterableDataset], epoch: int | None, state: Any) -> None:
        self._members, self._epoch = members, epoch
        current, inner = jsonable.loads(state or "[0, null]")
        self._current: int = current
        self._reader: Reader = members[self._current]._open(epoch, inner)

    @property
    def stateful(self) -> bool:  # type: ignore[override]
        return self._reader.stateful

    def read(self, n: int) -> Rows:
        parts = [self._reader.read(n)]
        while (lacking := n - sum(map(len, parts))) and self._current + 1 < len(self._members):
            self._reader.close()
            self._current += 1
            self._reader = self._members[self._current]._open(self._epoch, None)
            parts.append(self._reader.read(lacking))
        return join_rows([part for part in parts if len(part)] or parts[:1])

    def state(self) -> str | None:
        inner = self._reader.state()
        return None if inner is None else jsonable.dumps([self._current, inner])

    def close(self) -> None:
        self._reader.close()
