"""Views that change each row on its own, for both kinds of dataset."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.protocol.dataset import BuiltIn, Dataset
from twinset.protocol.iterable import BuiltInIterable, IterableDataset, Reader
from twinset.protocol.verbs import Key
from twinset.sources.layout import Layout
from twinset.values.rows import Rows


class Stage(ABC):
    """A step from rows to as many rows."""

    #: The verb that makes it.
    label = ""
    #: Whether it runs no user's code.
    pure = True
    #: Whether it gives a batch, rather than separate items.
    batched = True
    #: Whether it only writes down work for later.
    defers = False

    @abstractmethod
    def __call__(self, rows: Rows) -> Rows: ...

    def view(self, dataset: Dataset) -> Dataset:
        return Staged(dataset, self)

    def over(self, dataset: Dataset) -> Dataset:
        """What to read from `dataset`, which may be less than all its fields."""
        return dataset

    def narrowed(self, fields: Sequence[Key]) -> Stage | None:
        """This stage for a batch of only `fields`, or None if it needs more."""
        return None


class Staged(BuiltIn):
    def __init__(self, dataset: Dataset, stage: Stage) -> None:
        self.dataset = dataset
        self._stage = stage
        self._input = stage.over(dataset)
        if self._gathers_purely:
            # An unknown field or a wrong type shows now, rather than at the first batch.
            self._gather(np.empty(0, np.int64), False)

    def __len__(self) -> int:
        return len(self.dataset)

    def _gather(self, indices: Indices, single: bool) -> Rows:
        return self._stage(self._input._fetch(indices, single and not self._stage.batched))

    @property
    def _gathers_purely(self) -> bool:
        return self._stage.pure and self.dataset._pure

    @property
    def _gathers_batches(self) -> bool:
        return self._stage.batched

    @property
    def _defers(self) -> bool:
        return self._stage.defers and self.dataset._defers

    @property
    def _resident(self) -> bool:
        return self._pure and self.dataset._resident

    def sizes(self) -> Any:
        return self._input._tokens()

    def prefetch(self, indices: Any) -> None:
        self._input.prefetch(indices)

    def _for_epoch(self, key: int | None) -> Dataset:
        arranged = self._input._for_epoch(key)
        return self if arranged is self._input else Staged(arranged, self._stage)

    def _row_bytes(self) -> int:
        return self.dataset._row_bytes() if self._limited else super()._row_bytes()

    def _layout(self) -> Layout:
        return self.dataset._layout()

    def _stages(self) -> tuple[Dataset, list[Stage]]:
        if self._pure:
            return self, []
        source, stages = self._input._stages()
        return source, [*stages, self._stage]

    def _inputs(self) -> list[Any]:
        return [self.dataset]

    def _label(self) -> str:
        return self._stage.label

    def _project(self, fields: Sequence[Key]) -> Dataset:
        stage = self._stage.narrowed(fields)
        return self if stage is None else Staged(self.dataset._project(fields), stage)

    def _sample(self, indices: Indices) -> tuple[object, Indices]:
        return self.dataset._sample(indices)


class IterableView(BuiltInIterable):
    """The base of views of one iterable."""

    dataset: IterableDataset
    label: str

    def _inputs(self) -> list[Any]:
        return [self.dataset]

    def _label(self) -> str:
        return self.label

    def _specimen(self) -> Rows | None:
        specimen: Rows | None = self.dataset._specimen()
        return specimen

    def _splits_by_rank(self) -> bool | None:
        return self.dataset._splits_by_rank()

    def _is_whole_in_torch_workers(self) -> bool:
        source = self.dataset
        return isinstance(source, BuiltInIterable) and source._is_whole_in_torch_workers()


class ReaderView(Reader):
    """The base of readers that hold no rows, so that their position is their source's."""

    def __init__(self, source: Reader) -> None:
        self.source = source
        self.stateful = source.stateful

    def state(self) -> str | None:
        return self.source.state()

    def close(self) -> None:
        self.source.close()


class StagedIterable(IterableView):
    def __init__(self, dataset: IterableDataset, stage: Stage) -> None:
        self.dataset = dataset
        self._stage, self.label = stage, stage.label

    def _specimen(self) -> Rows | None:
        specimen = super()._specimen() if self._stage.pure else None
        return None if specimen is None else self._stage(specimen)

    def _open(self, epoch: int | None, state: str | None) -> Reader:
        return _StagedReader(self.dataset._open(epoch, state), self._stage)

    def _length(self) -> int | None:
        return self.dataset._length()

    def _stages(self) -> tuple[IterableDataset, list[Stage]]:
        source, stages = self.dataset._stages()
        return source, [*stages, self._stage]


class _StagedReader(ReaderView):
    def __init__(self, source: Reader, stage: Stage) -> None:
        super().__init__(source)
        self._stage = stage

    def read(self, n: int) -> Rows:
        rows = self.source.read(n)
        return self._stage(rows) if len(rows) else rows
