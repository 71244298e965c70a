"""The plan for a user's own sampler or batch sampler: a stream of row numbers."""

from __future__ import annotations

import copy
import sys
import zlib
from collections.abc import Generator
from dataclasses import replace
from typing import Any

import numpy as np

from twinset.arguments import Indices, many_indices
from twinset.errors import RowError, StateError
from twinset.hashing import derive
from twinset.plan.share import Share
from twinset.plan.streamed import StreamedPlan
from twinset.plan.task import Cursor, Task
from twinset.protocol.dataset import Dataset
from twinset.protocol.iterable import BuiltInIterable, IterableDataset, Reader, offer_epoch
from twinset.randomness import Scope, pass_key
from twinset.sources.foreign import ForeignIterable
from twinset.values import jsonable
from twinset.values.column import as_column
from twinset.values.rows import Items, Rows


class SampledPlan(StreamedPlan):
    def __init__(self, dataset: Dataset, sampler: Any, of_batches: bool) -> None:
        super().__init__(_SamplerStream(sampler))
        self.dataset, self._of_batches = dataset, of_batches
        self.name = "batch sampler" if of_batches else "sampler"

    def count(self, share: Share, key: int) -> int | None:
        return super().count(self._in_draws(share), key)

    def tasks(self, start: Cursor, seed: int, share: Share) -> Generator[Task]:
        for task in super().tasks(start, seed, self._in_draws(share)):
            assert isinstance(task.rows, Rows)
            rows = many_indices(_flatten(task.rows.items()), len(self.dataset))
            if not len(rows):
                raise RowError("The batch sampler gave a batch without rows.")
            yield replace(task, rows=rows, upcoming=rows)

    def _in_draws(self, share: Share) -> Share:
        return replace(share, batch_size=1) if self._of_batches else share


def _flatten(draws: list[Any]) -> Indices:
    if all(type(draw) is int for draw in draws):
        return np.array(draws, np.int64)
    rows = np.concatenate([np.asarray(as_column(draw).values).reshape(-1) for draw in draws])
    # A language without a separate integer type gives whole doubles.
    untyped = all(as_column(draw).kind.untyped for draw in draws)
    return rows.astype(np.int64) if untyped else rows


class _SamplerStream(BuiltInIterable):
    def __init__(self, sampler: Any) -> None:
        self.sampler = sampler

    def _open(self, epoch: int | None, state: str | None) -> Reader:
        return _SamplerReader(_iterable(_for_epoch(self.sampler, epoch or 0)), epoch, state)

    def _length(self) -> int | None:
        return _iterable(self.sampler)._length()

    def _splits_by_rank(self) -> bool | None:
        inner = getattr(self.sampler, "sampler", self.sampler)
        return True if hasattr(inner, "num_replicas") else _iterable(self.sampler)._splits_by_rank()


def _iterable(sampler: Any) -> IterableDataset:
    return sampler if isinstance(sampler, IterableDataset) else ForeignIterable(sampler)


def _for_epoch(sampler: Any, epoch: int) -> Any:
    """A torch sampler's own generator depends on all earlier epochs, so use one that does not."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(sampler, torch.utils.data.Sampler):
        return sampler
    if isinstance(getattr(sampler, "generator", None), torch.Generator):
        sampler = copy.copy(sampler)
        seed = derive(sampler.generator.initial_seed(), epoch)
        sampler.generator = torch.Generator().manual_seed(seed)
    elif type(sampler) is torch.utils.data.BatchSampler:
        sampler = copy.copy(sampler)
        sampler.sampler = _for_epoch(sampler.sampler, epoch)
        offer_epoch(sampler.sampler, epoch)
    return sampler


class _SamplerReader(Reader):
    """Resumes by the sampler's own state, or by a replay that must give the same rows."""

    stateful = True

    def __init__(self, source: IterableDataset, epoch: int | None, state: str | None) -> None:
        self._scope = Scope(derive(pass_key()), lasting=True)
        count, checksum, inner = jsonable.loads(state) if state else (0, 0, None)
        with self._scope:
            self._source = source._open(epoch, inner)
        self._count, self._checksum = (0, 0) if inner is None else (count, checksum)
        while self._count < count and len(self.read(min(count - self._count, 4096))):
            pass
        if (self._count, self._checksum) != (count, checksum):
            raise StateError(
                f"The sampler's first {count} draws are not those it gave before the state was "
                "saved. Draw from the global generators, or give it a `state_dict`."
            )

    def read(self, n: int) -> Rows:
        with self._scope:
            rows = self._source.read(n)
        draws = rows.items()
        if draws:
            self._checksum = zlib.crc32(_flatten(draws).astype("<i8").data, self._checksum)
        self._count += len(draws)
        return Items(draws, rows.index)

    def state(self) -> str:
        return jsonable.dumps([self._count, self._checksum, self._source.state()])

    def close(self) -> None:
        self._source.close()
