"""A loader's `sampler`, `batch_sampler` and `collate_fn`, where its user gave none."""

from __future__ import annotations

import copy
import functools
import itertools
import sys
from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from twinset.arguments import whole_number
from twinset.epochs import Epochs
from twinset.errors import ArgumentError
from twinset.fetch.preparing import Output
from twinset.frameworks import lightning
from twinset.frameworks.callers import is_counting_passes
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.output import NumpyOutput
from twinset.plan.indexed import IndexedPlan
from twinset.plan.progress import Progress
from twinset.plan.task import Cursor, Task
from twinset.ranks import peers
from twinset.values.ragged import is_number_lists
from twinset.values.rows import Items
from twinset.values.tree import Tree, leaves


def also_torchs(cls: type, name: str) -> type:
    """A `__class__` that makes `isinstance` accept torch's class `name`, once torch is imported."""
    theirs = getattr(sys.modules.get("torch.utils.data"), name, None)
    return cls if theirs is None or issubclass(cls, theirs) else _derived(cls, theirs)


@functools.cache
def _derived(ours: type, theirs: type) -> type:
    return type(ours.__name__, (ours, theirs), {"__module__": ours.__module__})


def known(count: int | None) -> int:
    if count is None:
        raise TypeError("The loader has no length, because its dataset or sampler has none.")
    return count


class Sampler:
    """This rank's rows in the loader's next pass. Each further look shows a later epoch."""

    def __init__(self, epochs: Epochs) -> None:
        self._epochs = epochs
        #: The progress and its cursor at the last look, and how many looks there were since.
        self._looks: tuple[Progress | None, Cursor | None, int] = (None, None, 0)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """As a `DistributedSampler`, it keeps Lightning from splitting the rows again."""
        order = "RandomSampler" if self._epochs.shuffles else "SequentialSampler"
        return also_torchs(type(self), "DistributedSampler" if peers.in_group() else order)

    def __reduce__(self) -> tuple[object, ...]:
        return Sampler, (self._epochs,)

    @property
    def data_source(self) -> object:
        return self._epochs.dataset

    @property
    def rank(self) -> int:
        return self._epochs.ranks.place()[0]

    @property
    def num_replicas(self) -> int:
        return self._epochs.ranks.place()[1]

    @property
    def num_samples(self) -> int:
        return len(self)

    def set_epoch(self, epoch: int) -> None:
        if not (is_counting_passes() or lightning.is_training(self._epochs)):
            self._epochs.set_epoch(whole_number("epoch", epoch))

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.batches(False))

    def __len__(self) -> int:
        epochs = self._epochs
        pipeline = epochs.pipeline()
        if isinstance(pipeline.plan, IndexedPlan) and self.num_replicas == 1:
            return pipeline.plan.order.length(len(pipeline.plan.node))
        if not isinstance(pipeline.node, Indexed):
            raise TypeError("The sampler of a loader over an iterable has no length.")
        return sum(len(task.rows) for task in self._tasks((epochs.epoch, 0, None), False))

    def batches(self, drop_last: bool) -> Iterator[list[Any]]:
        progress, (seen, cursor, looks) = self._epochs.progress, self._looks
        looks = looks if seen is progress and cursor == progress.cursor else 0
        self._looks = (progress, progress.cursor, looks + 1)
        start = progress.next_pass().cursor
        tasks = self._tasks((start[0] + looks, 0, None) if looks else start, drop_last)
        return (t.rows if isinstance(t.rows, list) else np.asarray(t.rows).tolist() for t in tasks)

    def count(self, drop_last: bool) -> int:
        share = self._epochs.share(self._epochs.pipeline())
        return known(self._epochs.count(replace(share, drop_last=drop_last)))

    def _tasks(self, start: Cursor, drop_last: bool) -> Iterator[Task]:
        epochs = self._epochs
        pipeline = epochs.pipeline(replace(epochs.progress, cursor=start))
        if not isinstance(pipeline.node, Indexed):
            raise ArgumentError("An iterable has no row numbers for a sampler to give.")
        share = replace(epochs.share(pipeline), drop_last=drop_last)
        return pipeline.plan.tasks(start, epochs.seed(pipeline) or 0, share)


class BatchSampler:
    """The rows of each batch. Lightning makes a new one, with torch's arguments."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size, self.drop_last = sampler, batch_size, drop_last
        #: Gives the batches, if they are those of a loader.
        self.source = Sampler(sampler._epochs) if type(sampler) is Sampler else None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return also_torchs(type(self), "BatchSampler")

    def __setattr__(self, name: str, value: object) -> None:
        is_a_loaders = vars(self).get("source") is not None
        if is_a_loaders and name in ("sampler", "batch_size", "drop_last"):
            raise ArgumentError(f"A loader's `{name}` cannot be changed. Make another loader.")
        object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[object, ...]:
        return BatchSampler, (self.sampler, self.batch_size, self.drop_last), vars(self)

    def __iter__(self) -> Iterator[list[Any]]:
        if self.source is not None:
            return self.source.batches(self.drop_last)
        draws, least = iter(self.sampler), self.batch_size if self.drop_last else 1
        batches = iter(lambda: list(itertools.islice(draws, self.batch_size)), [])
        return (batch for batch in batches if len(batch) >= least)

    def __len__(self) -> int:
        if self.source is not None:
            return self.source.count(self.drop_last)
        rows = known(len(self.sampler) if isinstance(self.sampler, Sized) else None)
        return (rows + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size


class Collator:
    """Makes a batch from a list of items, with the loader's padding and output."""

    def __init__(self, epochs: Epochs) -> None:
        self._epochs = epochs

    def fresh_output(self, max_tokens: int | None) -> Output:
        """The same padding and output, for another loader that is given this `collate_fn`."""
        made = copy.copy(self._epochs.output)
        pad = {} if made.padding.asked and made.padding.pad is True else made.padding.pad
        made.padding = replace(made.padding, pad=pad, max_tokens=max_tokens, varying=None)
        return made

    @functools.cached_property
    def _output(self) -> NumpyOutput:
        output, specimen = self._epochs.output, walk.specimen(self._epochs.pipeline().node)
        assert isinstance(output, NumpyOutput)
        self._epochs.current_job().sample_shapes()
        fields = leaves(() if specimen is None else specimen.batch())
        if output.padding.pad is True and any(is_number_lists(leaf) for _, leaf in fields):
            # Items do not show that they are from a list column, which is padded by default.
            output = copy.copy(output)
            output.padding = replace(output.padding, pad={})
        return output

    def __call__(self, items: Any) -> Tree:
        output = self._output
        values = [items] if output.single else list(items)
        run = output.prepare(Items(values, np.arange(len(values))), [(0, 0, None)])
        return next(iter(output.deliver(run.prepared, 1)))
