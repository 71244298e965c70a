"""Some rows of a dataset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from twinset.arguments import Indices
from twinset.protocol.dataset import BuiltIn, Dataset
from twinset.protocol.verbs import Key
from twinset.sources.layout import Layout
from twinset.values.rows import Rows
from twinset.views.stage import Stage


class Subset(BuiltIn):
    """The rows `indices` of `dataset`. A subset of a subset refers straight to the first source."""

    #: After `filter_by_size`, the source's rows that were too long.
    dropped: Indices

    def __init__(self, dataset: Dataset, indices: Indices) -> None:
        self.dataset: Dataset = dataset.dataset if type(dataset) is Subset else dataset
        self.indices: Indices = dataset.indices[indices] if type(dataset) is Subset else indices
        self.indices.flags.writeable = False

    def __len__(self) -> int:
        return len(self.indices)

    def _gather(self, indices: Indices, single: bool) -> Rows:
        return self.dataset._fetch(self.indices.take(indices), single)

    @property
    def _gathers_purely(self) -> bool:
        return self.dataset._pure

    @property
    def _gathers_batches(self) -> bool:
        return self.dataset._batched

    @property
    def _defers(self) -> bool:
        return self.dataset._defers

    def sizes(self) -> Any:
        return self.dataset._tokens()[self.indices]

    def prefetch(self, indices: Any) -> None:
        if self.dataset._prefetches:
            self.dataset.prefetch(self.indices[indices])

    def _collater(self) -> Any:
        return self.dataset._collater()

    def _layout(self) -> Layout:
        return self.dataset._layout().subset(self.indices)

    def _stages(self) -> tuple[Dataset, list[Stage]]:
        source, stages = self.dataset._stages()
        return (Subset(source, self.indices), stages) if stages else (self, [])

    def _inputs(self) -> list[Any]:
        return [self.dataset]

    def _label(self) -> str:
        return "subset"

    def _row_bytes(self) -> int:
        return self.dataset._row_bytes()

    def _project(self, fields: Sequence[Key]) -> Dataset:
        return Subset(self.dataset._project(fields), self.indices)

    def _then(self, stage: Stage) -> Dataset:
        # Keeping the subset outermost lets later subsets compose with it.
        return Subset(self.dataset._then(stage), self.indices)

    def _sample(self, indices: Indices) -> tuple[object, Indices]:
        return self.dataset._sample(self.indices[indices])
