"""The loader that Python users see: its arguments, and the members that torch's has."""

from __future__ import annotations

import copy
import functools
import multiprocessing.context
import os
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from twinset.arguments import checked_seed, whole_number
from twinset.batches import Batches
from twinset.combining import as_dataset
from twinset.epochs import Epochs
from twinset.errors import ArgumentError, StateError, listed, shown
from twinset.fetch.preparing import Output
from twinset.fetch.tally import SkippedRow
from twinset.fetch.workers import Workers, start_method
from twinset.frameworks import lightning
from twinset.frameworks.accelerate import Rebuilt
from twinset.frameworks.callers import is_gathering_predictions, is_trainer
from twinset.frameworks.torch_parts import BatchSampler, Collator, Sampler, also_torchs, known
from twinset.graph.indexed import Indexed
from twinset.graph.summary import as_html, summarise
from twinset.orders.order import Order
from twinset.output import OUTPUTS
from twinset.plan.budgeted import Budget
from twinset.plan.choose import choose_plan
from twinset.plan.progress import read_state
from twinset.plan.share import Share
from twinset.ranks.agreement import Agreement
from twinset.recipe import Recipe, unchanged
from twinset.sources.user import for_sampler
from twinset.store.atomic import write_json
from twinset.values.padding import Padding
from twinset.values.tree import Tree

#: The arguments that may be set later. The others are fixed.
_SETTABLE = ("generator", "pin_memory", "worker_init_fn")
#: Names that torch's loader lacks, so that a subclass written for it may have its own use for them.
_ADDED = (
    *("shuffle", "seed", "order", "window", "max_tokens", "batch_multiple", "pad", "mask"),
    *("rank", "world_size", "group", "even_ranks", "output", "epoch"),
)


class _Member:
    """A member of which Accelerate gets its own version. Others find it in the loader's `vars`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, loader: DataLoader, value: object) -> None:
        vars(loader)[self._name] = value

    def __get__(self, loader: DataLoader | None, owner: type | None = None) -> Any:
        if loader is None:
            return self
        if "accelerate" in sys.modules and "_epochs" in vars(loader):
            size = loader.batch_size if loader._is_regular else None
            given = loader._given["batch_sampler"]
            if rebuilt := Rebuilt.for_caller(loader._epochs, size or given, loader._rebuilt):
                loader._rebuilt = rebuilt
                return getattr(rebuilt, self._name)
        return vars(loader)[self._name]


class DataLoader:
    """Batches of a dataset, in an order that a seed fixes and a saved state resumes.

    The arguments up to `in_order` are torch's. `pin_memory_device` and `in_order` have no effect,
    since batches always come in order.

    Args:
        seed: Fixes the order and the random numbers of the dataset's code. By default it is drawn
            at first need from `generator`, from torch's generator for tensors, or from numpy's.
        order: "sequential" or "random", for which `shuffle` is short, or "quasi_random", which
            shuffles about `window` rows at a time and reads each page of storage once, or
            "sharded", in which each rank also reads only its own part of the pages.
        max_tokens: Batches have as many rows as fit, counting each as the longest. Then a
            `batch_size` above 1 caps the rows, and their number is a multiple of `batch_multiple`.
        pad: List columns are padded with 0, or with this value or these values by field. Giving
            values, `mask` or `max_tokens` also pads items of unequal length. False pads nothing.
        mask: Adds `<field>_mask`, true at real tokens, for each padded field or for these.
        pad_side: "right", or "left" to put the padding first, as for generating text.
        rank, world_size: This process's place in a job. By default, its place in torch's group.
        group: In place of those, the data-parallel sub-group of torch.distributed.
        even_ranks: Whether all ranks must get the same number of batches.
        output: "torch", "numpy" or "arrow".

    >>> loader = ts.DataLoader(ts.TensorDataset(np.arange(5)), 2, shuffle=True, seed=1)
    >>> sorted(int(row) for (rows,) in loader for row in rows), loader.epoch
    ([0, 1, 2, 3, 4], 1)
    """

    dataset, sampler, batch_sampler, collate_fn, generator = (_Member() for _ in range(5))
    # These hide the properties of torch's class, in an object that has it as a base.
    multiprocessing_context: Any = None
    _rebuilt: Rebuilt | None = None
    __class_getitem__ = classmethod(types.GenericAlias)  # type: ignore[var-annotated]

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool | None = None,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        order: str | None = None,
        window: int | None = None,
        max_tokens: int | None = None,
        batch_multiple: int = 1,
        pad: bool | float | Mapping[str, float] = True,
        mask: bool | str | Sequence[str] = False,
        pad_side: str = "right",
        rank: int | None = None,
        world_size: int | None = None,
        group: Any = None,
        even_ranks: bool = True,
        output: str | Output = "torch",
    ) -> None:
        if batch_sampler is not None and (batch_size not in (1, None) or drop_last):
            raise ArgumentError(
                "`batch_sampler` makes the batches: omit `batch_size`, `drop_last`."
            )
        if not isinstance(output, Output) and output not in OUTPUTS:
            raise ArgumentError(f"`output` must be one of {listed(OUTPUTS)}, not {shown(output)}.")
        if not isinstance(timeout, int | float) or timeout < 0:
            raise ArgumentError(f"`timeout` must be a number of seconds, not {shown(timeout)}.")
        # Lightning rebuilds a loader from these, with a sampler of its choice.
        if type(batch_sampler) is BatchSampler and batch_sampler.source is None:
            parts, batch_sampler = batch_sampler, None
            sampler, batch_size, drop_last = parts.sampler, parts.batch_size, parts.drop_last
        own = {name: value for name, value in vars(self).items() if name in _ADDED}
        if _sets_no_order(sampler, dataset):
            sampler = None
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        batch_size = batch_size if batch_sampler is None else None
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        self.num_workers = whole_number("num_workers", num_workers)
        self.collate_fn = None if type(collate_fn) is Collator else collate_fn
        self.pin_memory, self.drop_last, self.timeout = pin_memory, drop_last, timeout
        self.worker_init_fn, self.generator = worker_init_fn, generator
        self.persistent_workers = persistent_workers if num_workers else None
        prefetch = whole_number("prefetch_factor", prefetch_factor or 2, 1)
        self.prefetch_factor = prefetch if num_workers else None
        method = start_method(multiprocessing_context)
        if method and num_workers:
            self.multiprocessing_context = multiprocessing.get_context(method)
        self.pin_memory_device, self.in_order = pin_memory_device, True
        self.seed = None if seed is None else checked_seed(seed)
        self.max_tokens, self.batch_multiple = max_tokens, batch_multiple
        self.pad, self.mask, self.output = pad, mask, output
        self.pad_side = pad_side
        self.rank, self.world_size, self.group = rank, world_size, group
        self.even_ranks = even_ranks
        self._is_regular = batch_sampler is None and max_tokens is None

        made = output if isinstance(output, Output) else OUTPUTS[output]()
        made.padding = Padding(pad, mask, max_tokens, made.base, side=pad_side)
        as_usual = pad is True and not mask and pad_side == "right" and output == "torch"
        if type(collate_fn) is Collator and as_usual:
            made = collate_fn.fresh_output(max_tokens)
        made.collate, made.single = self.collate_fn, batch_size is None and self._is_regular
        budget = None
        if max_tokens is not None and getattr(batch_sampler, "source", None) is None:
            cap = None if self.batch_size == 1 else self.batch_size
            multiple = whole_number("batch_multiple", batch_multiple, 1)
            budget = Budget(whole_number("max_tokens", max_tokens, 1), cap, multiple)
        draws = sampler if batch_sampler is None else batch_sampler
        has_keys = draws is not None and not isinstance(draws, Order)
        choices = (shuffle, order, window, sampler, batch_sampler, budget, seed is not None)
        alone = Share(self.batch_size or 1, drop_last, even=even_ranks)
        self._epochs = Epochs(
            dataset,
            Recipe(unchanged, as_dataset(for_sampler(dataset) if has_keys else dataset)),
            functools.partial(choose_plan, *choices),
            made,
            Agreement(alone, rank, world_size, group, f"{has_keys}/{budget is None}"),
            Workers(self.num_workers, prefetch, timeout or None, method, persistent_workers),
            self.seed,
            batch_sampler is None,
            generator,
            worker_init_fn,
            pin_memory,
        )
        self._add_parts()
        vars(self).update(own)

    def _add_parts(self) -> None:
        """Give the loader the samplers and the `collate_fn` that its user did not."""
        members, epochs = vars(self), self._epochs
        self._given = {name: members[name] for name in ("sampler", "batch_sampler", "collate_fn")}
        if members["sampler"] is None or isinstance(members["sampler"], Order):
            members["sampler"] = Sampler(epochs)
        has_batches = isinstance(epochs.recipe.node(), Indexed) and not epochs.output.single
        if members["batch_sampler"] is None and has_batches:
            made = BatchSampler(members["sampler"], self.batch_size or 1, self.drop_last)
            members["batch_sampler"], made.source = made, Sampler(epochs)
        if members["collate_fn"] is None:
            members["collate_fn"] = Collator(epochs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return also_torchs(type(self), "DataLoader")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _ADDED and type(self) is not DataLoader:
            vars(self)[name] = value
            return
        if "_epochs" in vars(self) and name in _SETTABLE:
            setattr(self._epochs, name, value)
        elif "_epochs" in vars(self) and name in DataLoader.__init__.__annotations__:
            raise ArgumentError(f"A loader's `{name}` cannot be changed. Make another loader.")
        object.__setattr__(self, name, value)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy goes on from here, as if it had loaded this loader's state.

        One that is sent to a new process starts a whole epoch, as it would in a fork.
        """
        is_sent = multiprocessing.context.get_spawning_popen() is not None
        goes_on = self._epochs.progress.loaded or not is_sent
        own = {"_epochs": copy.copy(self._epochs), "_rebuilt": None, "_goes_on": goes_on}
        return object.__new__, (type(self),), vars(self) | self._given | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epochs.progress.loaded = vars(self).pop("_goes_on", True)
        self._add_parts()

    def __iter__(self) -> Iterator[Tree]:
        if is_gathering_predictions() and self._epochs.ranks.place()[1] > 1:
            raise ArgumentError(
                "Trainer gathers only batches of equal size from the ranks. For predictions, give "
                "it `self.accelerator.prepare(loader)`."
            )
        return lightning.followed(self, Batches(self._epochs))

    def __len__(self) -> int:
        if is_trainer():
            # Drawn now, since a resume restores the global generators before the first batch.
            self._epochs.seed()
        return known(self._epochs.count())

    def __repr__(self) -> str:
        epochs = self._epochs
        pipeline, (epoch, position, _) = epochs.pipeline(), epochs.progress.cursor
        return (
            f"<loader: {pipeline.plan.name} order, batch size {self.batch_size}, "
            f"epoch {epoch}, position {position:,}>\n{summarise(pipeline.node, epochs.output.base)}"
        )

    def _repr_html_(self) -> str:
        return as_html(repr(self))

    def memory_needed(self) -> int:
        """The bytes of a stored dataset that this order keeps in memory, to read each only once.

        With `os_cache=False`, this must fit `memory_limit`. Otherwise it is what the operating
        system's cache must hold for the loader to run at full speed.
        """
        pipeline = self._epochs.pipeline()
        if not isinstance(pipeline.node, Indexed):
            return 0
        layout, pages = pipeline.plan.pages_needed(pipeline.node, self._epochs.ranks.place()[1])
        return layout.bytes_of(pages)

    def __enter__(self) -> DataLoader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the workers. Another pass starts them again."""
        self._epochs.close()

    @property
    def epoch(self) -> int:
        """How many epochs are behind."""
        own: int | None = vars(self).get("epoch")
        return self._epochs.epoch if own is None else own

    @property
    def skipped(self) -> list[SkippedRow]:
        """The rows that `skip_errors` has left out of the latest pass, each with its cause."""
        return [SkippedRow(row, str(cause)) for row, cause, _ in self._epochs.tally.failures]

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass run `epoch`. A loaded position is kept if it lies in that epoch."""
        self._epochs.set_epoch(whole_number("epoch", epoch))

    def peek(self) -> Tree:
        """The batch that a new pass would start with. The loader does not move."""
        return next(self._epochs.deliver(self._epochs.peek()))

    def state_dict(self) -> dict[str, Any]:
        """The loader's position, as a few JSON-safe values that either language can load."""
        rebuilt = self._rebuilt
        if rebuilt and rebuilt.asked_by[1] and rebuilt.batch_sampler.started is not None:
            raise StateError(
                "Accelerate runs this loader, and reads ahead. Use its `save_state` and "
                "`skip_first_batches`."
            )
        return lightning.state(self._epochs)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass finish the epoch in which `state` was saved."""
        self._epochs.load(state)
        lightning.note_loaded(self._epochs)

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Write `state_dict()` to a JSON file, atomically."""
        write_json(self.state_dict(), path)

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Load a file from `save_state()`."""
        self.load_state_dict(read_state(path))


def _sets_no_order(sampler: object, dataset: object) -> bool:
    """Whether it is torch's sampler of all rows in turn, or that of a loader over an iterable."""
    data = sys.modules.get("torch.utils.data")
    if type(sampler) is Sampler:
        return not isinstance(sampler._epochs.recipe.node(), Indexed)
    in_turn = data is not None and type(sampler) is data.SequentialSampler
    return in_turn and getattr(sampler, "data_source", None) is dataset
