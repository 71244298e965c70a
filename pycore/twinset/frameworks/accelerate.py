"""What Accelerate gets when it rebuilds a loader as one of torch's.

It takes the `dataset`, the `batch_sampler` and the `collate_fn`, and splits the batches among the
ranks. So it is given a batch sampler of whole tasks for all ranks, and a dataset that runs them.
The order, the padding and the random numbers then stay the loader's.
"""

from __future__ import annotations

import functools
import json
import sys
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from twinset.epochs import Epochs
from twinset.errors import ArgumentError
from twinset.fetch.contents import Contents, Reseeder
from twinset.fetch.job import Job
from twinset.fetch.tally import Tally
from twinset.frameworks.callers import caller_in, check_callers, frames_in, is_counting_passes
from twinset.frameworks.torch_parts import Collator, known
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.skipped import limits_in
from twinset.output import NumpyOutput
from twinset.plan.share import Share
from twinset.plan.task import Task
from twinset.store.atomic import write_json
from twinset.values.tree import Tree

#: A task, and the place of one of its rows or None for all of them.
Slot = tuple[Task, Any]
#: The loader's batch size or the user's batch sampler. None if batches have no fixed size.
Batching = Any

#: How many loaders each accelerator has prepared.
_prepared: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
#: What each of torch's iterators reads. Accelerate counts a pass as running even after a `break`.
_readers: weakref.WeakKeyDictionary[Any, weakref.ref[_Tasks]] = weakref.WeakKeyDictionary()


class Rebuilt:
    """The members for one rebuilding of a loader."""

    def __init__(self, epochs: Epochs, batching: Batching, accelerator: Any, splits: bool):
        self.asked_by = (id(accelerator), splits)
        self.batch_sampler = _Tasks(epochs, batching, splits)
        self.dataset = _Runner(self.batch_sampler)
        self.sampler, self.collate_fn = None, _Unwrapper(epochs)
        # torch's loader draws from the global generator in each pass unless it has its own.
        self.generator = sys.modules["torch"].Generator()
        if accelerator is not None:
            if accelerator.dispatch_batches and epochs.any_share(epochs.pipeline()).own:
                raise ArgumentError(
                    "Each rank has data of its own, so turn `dispatch_batches` off."
                )
            self.batch_sampler.save_with(accelerator)

    @classmethod
    def for_caller(cls, epochs: Epochs, batching: Batching, last: Rebuilt | None) -> Rebuilt | None:
        """None unless Accelerate is asking for a member."""
        check_callers()
        if not any(frames_in("accelerate.data_loader", depth=1)):
            return None
        names = {frame.f_code.co_name for frame in frames_in("accelerate.data_loader", depth=3)}
        frames = frames_in("accelerate.accelerator", depth=5)
        splits = "prepare_data_loader" in names
        accelerator = next((f.f_locals.get("self") for f in frames), None) if splits else None
        same = last is not None and last.asked_by == (id(accelerator), splits)
        return last if same else cls(epochs, batching, accelerator, splits)


class _Made(NamedTuple):
    batch: Tree


class _Unwrapper(Collator):
    """The `collate_fn`. The dataset has made the batch already, unless a user is calling."""

    def __call__(self, items: Any) -> Tree:
        if type(items) is _Made:
            return items.batch
        return (self._epochs.output.collate or super().__call__)(items)


class _Tasks:
    """The batch sampler. With `splits`, Accelerate keeps every n-th batch for each of n ranks."""

    def __init__(self, epochs: Epochs, batching: Batching, splits: bool) -> None:
        self.epochs, pipeline = epochs, epochs.pipeline()
        # Drawn now, since a resume restores the global generators before the first batch.
        epochs.seed(pipeline)
        if splits:
            epochs.meet()
        share = epochs.any_share(pipeline)
        #: A rank's own batches come once for each rank, so that Accelerate drops none.
        self._copies = share.own[1] if splits and share.own else 1
        whole = splits and not share.own
        self._share = Share(share.batch_size, share.drop_last) if whole else share
        self.drop_last = share.drop_last
        torchs = sys.modules["torch"].utils.data.BatchSampler
        if getattr(type(batching), "__iter__", None) is torchs.__iter__:
            batching, self.drop_last = batching.batch_size, batching.drop_last
        #: Batches of unequal size go as one slot each, which Accelerate then never cuts or fills.
        self._is_regular = whole and isinstance(batching, int)
        self.batch_size: int = batching if self._is_regular else 1
        #: The epoch of the last pass.
        self.started: int | None = None
        #: Whether a state has been loaded that was saved with no batch of its epoch left.
        self._follows_epoch = False

    def set_epoch(self, epoch: int) -> None:
        if not is_counting_passes():
            self._follows_epoch = False
            self.epochs.set_epoch(epoch)

    def __len__(self) -> int:
        return known(self.epochs.count(self._share)) * self._copies

    def _begin(self) -> None:
        # Batches that are skipped are those of the saved epoch, even if that is all of them.
        skips = any(getattr(each.batch_sampler, "skip_batches", 0) for each in self._running()[-1:])
        if skips and self._follows_epoch and self.epochs.epoch:
            self.epochs.set_epoch(self.epochs.epoch - 1)
        self._follows_epoch = False
        if (reader := caller_in("utils.data.dataloader")) is not None:
            _readers[reader] = weakref.ref(self)

    def __iter__(self) -> Iterator[list[Slot]]:
        self._begin()
        epochs, start = self.epochs, self.epochs.progress.next_pass()
        pipeline, rows = epochs.pipeline(start), 0
        self.started = start.cursor[0]
        epochs.set_epoch(self.started + 1)
        epochs.tally = Tally()
        for task in pipeline.plan.tasks(start.cursor, start.seed or 0, self._share):
            rows += len(task.rows)
            task = replace(task, cursors=[(0, 0, None)], upcoming=None, must_give_batch=True)
            places = range(len(task.rows)) if self._is_regular else [None]
            yield from [[(task, at) for at in places]] * self._copies
        for loader in self._running():
            if type(loader).__name__ != "DataLoaderShard":
                continue  # A dispatcher counts for itself.
            # By this `gather_for_metrics` drops the rows that fill up the last step.
            is_filled = self._is_regular and not self.drop_last
            loader.remainder = rows % self._step(loader.batch_sampler) if is_filled else 0

    def _step(self, wrapper: Any) -> int:
        """The rows that all ranks take at a time."""
        while wrapper is not self and not hasattr(wrapper, "num_processes"):
            wrapper = wrapper.batch_sampler
        whole = wrapper is self or wrapper.split_batches
        return self.batch_size * (1 if whole else int(wrapper.num_processes))

    def _running(self) -> list[Any]:
        """Accelerate's loaders over these tasks that are in the middle of a pass."""
        loaders = sys.modules["accelerate.state"].GradientState().dataloader_references
        return [
            each
            for each in loaders
            if each is not None
            and getattr(each.dataset, "_tasks", None) is self
            and not each.end_of_dataloader
        ]

    def save_with(self, accelerator: Any) -> None:
        """Have `save_state` keep the seed and the epoch. `skip_first_batches` does the rest."""
        number = _prepared[accelerator] = _prepared.get(accelerator, -1) + 1
        name, project = f"twinset_loader_{number}.json", accelerator.project_configuration
        writes = accelerator.is_main_process or (
            project.save_on_each_node and accelerator.is_local_main_process
        )

        def save(models: object, weights: object, folder: str) -> None:
            begun = bool(self._running()) and weakref.ref(self) in _readers.values()
            epoch = self.started if begun else self.epochs.epoch
            saved = {"seed": self.epochs.progress.seed, "epoch": epoch, "begun": begun}
            if writes:
                write_json(saved, Path(folder, name))

        def load(models: object, folder: str) -> None:
            if (file := Path(folder, name)).exists():
                saved = json.loads(file.read_bytes())
                self.epochs.adopt_seed(saved["seed"])
                self.epochs.set_epoch(saved["epoch"])
                self._follows_epoch = not saved.get("begun", True)

        accelerator.register_save_state_pre_hook(save)
        accelerator.register_load_state_pre_hook(load)


class _Runner:
    """The dataset. Its other members are those of the user's."""

    _tasks: _Tasks

    def __init__(self, tasks: _Tasks) -> None:
        vars(self)["_tasks"] = tasks

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._tasks.epochs.dataset, name, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._tasks.epochs.dataset, name)

    def __len__(self) -> int:
        return known(walk.length(self._tasks.epochs.pipeline().node))

    def __getitem__(self, key: Any) -> Tree:
        dataset: Any = self._tasks.epochs.dataset
        return dataset[key]

    def __iter__(self) -> Iterator[Tree]:
        dataset: Any = self._tasks.epochs.dataset
        return iter(dataset)

    def set_epoch(self, epoch: int) -> None:
        epochs = self._tasks.epochs
        self._tasks.set_epoch(epoch)
        if isinstance(epochs.pipeline().node, Indexed) and hasattr(epochs.dataset, "set_epoch"):
            epochs.dataset.set_epoch(epochs.progress.next_pass().cursor[0])

    def __getitems__(self, slots: Sequence[Any]) -> Tree:
        if not (type(slots[0]) is tuple and type(slots[0][0]) is Task):
            return [self[key] for key in slots]  # Another loader has been given this dataset.
        job = self._tasks.epochs.current_job()
        task = slots[0][0] if slots[0][1] is None else Task.of_slots(slots)
        if sys.modules["torch"].utils.data.get_worker_info() is not None:
            _reseeder(job)(task.key)
        assert isinstance(job.output, NumpyOutput)
        run = job.run(task)
        if run.skips is not None:
            self._tasks.epochs.tally.add(run.skips, limits_in(job.source), ended=False)
        return _Made(next(iter(job.output.deliver(run.prepared, 1))))


@functools.lru_cache(maxsize=1)
def _reseeder(job: Job) -> Reseeder:
    """Each of torch's workers has a copy of the dataset's generators, as each of ours does."""
    return Reseeder(Contents.of(job.stages, job.output, job.source).generators)
