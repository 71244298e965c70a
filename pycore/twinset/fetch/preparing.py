"""What a job needs of an output."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from twinset.values.arrow import to_record_batch
from twinset.values.column import Kind
from twinset.values.lazy import LazyColumns, LazyTake
from twinset.values.padding import Padding
from twinset.values.rows import Rows


class Output(ABC):
    """Makes what the user receives. `prepare` may run in a worker, and the rest never does."""

    #: The user's `collate_fn`, which replaces both the collation and the conversion.
    collate: Any = None
    #: Whether the loader yields items rather than batches.
    single = False

    padding = Padding()
    #: The number from which the user counts.
    base = 0

    @property
    def cuts_batches(self) -> bool:
        """Whether it asks deferred rows for their plain `batch`, and may get several as one."""
        return False

    def padded(self, rows: Rows, picks: Callable[[LazyTake, Kind], bool], as_tensors: bool) -> Any:
        """The batch, with list columns padded and with a `LazyTake` where `picks` wants one."""
        padding = self.padding
        if isinstance(rows, LazyColumns):
            batch = rows.lazily(
                lambda pick, kind: not padding.asked and picks(pick, kind),
                as_tensors,
                padding.pad is not False,
            )
        else:
            batch = rows.ragged_batch() if padding.asked else rows.batch()
        return padding.apply(batch, rows.index, as_tensors)

    def as_arrow(self, rows: Rows) -> pa.RecordBatch:
        """Arrow has list columns of its own, so it never pads."""
        return to_record_batch(rows.ragged_batch() if self.padding.asked else rows.batch())

    @abstractmethod
    def prepare(self, rows: Rows, n: int) -> Any:
        """All the work on `n` equal batches that does not need the user's process."""

    @abstractmethod
    def draw_seed(self) -> int:
        """A seed from the generator that the user of this output would have seeded."""
