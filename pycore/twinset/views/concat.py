"""Datasets, one after another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.errors import ArgumentError
from twinset.protocol.dataset import BuiltIn, Dataset
from twinset.protocol.iterable import BuiltInIterable, IterableDataset, Reader
from twinset.protocol.verbs import Key
from twinset.sources.foreign import as_dataset
from twinset.sources.layout import Layout
from twinset.sources.pieces import Located, Pieces
from twinset.values import jsonable
from twinset.values.rows import Rows, join_rows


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


def check_alike(datasets: Sequence[Dataset]) -> None:
    """Otherwise members of different types would pass whenever a batch drew on only one."""
    specimens = [rows for dataset in datasets if (rows := dataset._specimen()) is not None]
    if specimens:
        join_rows(specimens)


def joint_sample(samples: Sequence[tuple[Any, Indices]]) -> tuple[Any, Indices]:
    """What `_sample` gives for a view of several datasets."""
    values = tuple(sample for sample, _ in samples)
    known = all(value is not None for value in values)
    return values if known else None, np.concatenate([rows for _, rows in samples])


class Concat(BuiltIn):
    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self.datasets = datasets
        self._pieces = Pieces([len(dataset) for dataset in datasets])
        check_alike(datasets)

    def __len__(self) -> int:
        return int(self._pieces.edges[-1])

    def _gather(self, indices: Indices, single: bool) -> Rows:
        groups, restore = Located(self._pieces, indices).groups
        rows = join_rows([self.datasets[member]._fetch(local, single) for member, local in groups])
        return rows if restore is None else rows.take(restore)

    def sizes(self) -> Any:
        return np.concatenate([dataset._tokens() for dataset in self.datasets])

    def prefetch(self, indices: Any) -> None:
        for member, local in Located(self._pieces, np.asarray(indices)).groups[0]:
            if self.datasets[member]._prefetches:
                self.datasets[member].prefetch(local)

    def _layout(self) -> Layout:
        return Layout.join([dataset._layout() for dataset in self.datasets])

    def _inputs(self) -> list[Any]:
        return list(self.datasets)

    def _label(self) -> str:
        return "concat"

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
        groups = Located(self._pieces, indices).groups[0]
        return joint_sample([self.datasets[member]._sample(local) for member, local in groups])


class ConcatIterable(BuiltInIterable):
    def __init__(self, datasets: Sequence[IterableDataset]) -> None:
        self.datasets = datasets

    def _inputs(self) -> list[Any]:
        return list(self.datasets)

    def _label(self) -> str:
        return "concat"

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
