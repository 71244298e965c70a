"""The loader, which joins a plan, a fetch and an output, and remembers where it stands."""

from __future__ import annotations

import contextlib
import contextvars
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from twinset.arguments import checked_seed, whole_number
from twinset.combining import as_dataset
from twinset.errors import ArgumentError, RowError
from twinset.fetch.preparing import Output, Run
from twinset.fetch.worker import Setup
from twinset.fetch.workers import Workers, start_method
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.summary import as_html, summarise
from twinset.output import OUTPUTS, NumpyOutput, pin
from twinset.passes import Pass
from twinset.pipeline import Pipeline
from twinset.plan import version1
from twinset.plan.budgeted import Budget, BudgetedPlan
from twinset.plan.choose import choose_plan
from twinset.plan.progress import Progress, from_state, read_state, to_state
from twinset.plan.share import Share
from twinset.plan.streamed import StreamedPlan
from twinset.randomness import SEED_LIMIT, on_main_thread, seeding
from twinset.ranks.agreement import Agreement
from twinset.recipe import Recipe, recheck, unchanged
from twinset.store.atomic import write_json
from twinset.values.padding import Padding
from twinset.values.tree import Tree
from twinset.view import dataset_of

_FIXED = frozenset(
    ("dataset", "batch_size", "sampler", "batch_sampler", "num_workers", "collate_fn", "drop_last")
)


class DataLoader:
    """Batches of a dataset, in an order that a seed fixes and a saved state resumes.

    The arguments up to `in_order` are torch's. `pin_memory_device` and `in_order` have no effect,
    since batches always come in order.

    Args:
        seed: Fixes the order and the random numbers of the dataset's code. By default it is drawn
            at first need from `generator`, from torch's generator for tensors, or from numpy's.
        order: "sequential" or "random", for which `shuffle` is short, or "quasi_random", which
            shuffles about `window` rows at a time and reads each page of storage once.
        max_tokens: Batches have as many rows as fit, counting each as the longest. Then a
            `batch_size` above 1 caps the rows, and their number is a multiple of `batch_multiple`.
        pad: List columns are padded with 0, or with this value or these values by field. Giving
            values, `mask` or `max_tokens` also pads items of unequal length. False pads nothing.
        mask: Adds `<field>_mask`, true at real tokens, for each padded field or for these.
        rank, world_size: This process's place in a job. By default, its place in torch's group.
        group: In place of those, the data-parallel sub-group of torch.distributed.
        even_ranks: Whether all ranks must get the same number of batches.
        output: "torch", "numpy" or "arrow".

    >>> loader = ts.DataLoader(ts.TensorDataset(np.arange(5)), 2, shuffle=True, seed=1)
    >>> sorted(int(row) for (rows,) in loader for row in rows), loader.epoch
    ([0, 1, 2, 3, 4], 1)
    """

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
            raise ArgumentError(f"`output` must be one of {list(OUTPUTS)}, not {output!r}.")
        if not isinstance(timeout, int | float) or timeout < 0:
            raise ArgumentError(f"`timeout` must be a number of seconds, not {timeout!r}.")
        self.dataset = dataset
        self.batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
        self.sampler, self.batch_sampler = sampler, batch_sampler
        self.num_workers = whole_number("num_workers", num_workers)
        self.collate_fn, self.worker_init_fn = collate_fn, worker_init_fn
        self.pin_memory, self.drop_last, self.timeout = pin_memory, drop_last, timeout
        self.generator, self.persistent_workers = generator, persistent_workers
        self.prefetch_factor = whole_number("prefetch_factor", prefetch_factor or 2, 1)
        self.multiprocessing_context = multiprocessing_context
        self._asked_seed = None if seed is None else checked_seed(seed)

        made = output if isinstance(output, Output) else OUTPUTS[output]()
        made.collate, made.single = collate_fn, batch_size is None and batch_sampler is None
        budget = None
        if max_tokens is not None:
            cap = None if self.batch_size == 1 else self.batch_size
            multiple = whole_number("batch_multiple", batch_multiple, 1)
            budget = Budget(whole_number("max_tokens", max_tokens, 1), cap, multiple)
            made.single = False
        made.padding = Padding(pad, mask, max_tokens, made.base)
        self._output, self._recipe = made, Recipe(unchanged, as_dataset(dataset))
        self._order = (shuffle, order, window, sampler, batch_sampler, budget)
        #: That of the newest pass, unless a state or an epoch was set since.
        self._progress = Progress(seed=self._asked_seed)
        #: The last pipeline, with the node and the kind of keys that it was made for.
        self._made: tuple[object, bool, Pipeline] | None = None
        pipeline = self._pipeline()
        pipeline.reserve_memory()
        alone = Share(self.batch_size or 1, drop_last, even=even_ranks)
        self._ranks = Agreement(alone, rank, world_size, group, type(pipeline.plan).__name__)
        #: Whether the seed was drawn here, and the other ranks have yet to agree on it.
        self._drawn_alone = False
        if self._ranks.peers() is None:
            self._share(pipeline)
        # Posted now, so that one rank alone can ask for the length. An error comes again then.
        with contextlib.suppress(Exception):
            self._ranks.announce(pipeline, 0)
        method = start_method(multiprocessing_context)
        self._workers = Workers(
            self.num_workers, self.prefetch_factor, timeout or None, method, persistent_workers
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and "_workers" in vars(self):
            raise ArgumentError(f"A loader's `{name}` cannot be changed. Make another loader.")
        super().__setattr__(name, value)

    def __iter__(self) -> Iterator[Tree]:
        return _Batches(self)

    def __len__(self) -> int:
        count = self._count()
        if count is None:
            raise TypeError("The loader has no length, because its dataset or sampler has none.")
        return count

    def __repr__(self) -> str:
        pipeline, (epoch, position, _) = self._pipeline(), self._progress.cursor
        return (
            f"<loader: {pipeline.plan.name} order, batch size {self.batch_size}, "
            f"epoch {epoch}, position {position:,}>\n{summarise(pipeline.node, self._output.base)}"
        )

    def _repr_html_(self) -> str:
        return as_html(repr(self))

    def _count(self) -> int | None:
        pipeline = self._pipeline()
        # Only a budget of tokens makes the count depend on the seed.
        seed = self._seed(pipeline) if isinstance(pipeline.plan, BudgetedPlan) else None
        share = self._share(pipeline)
        return pipeline.plan.count(share, share.key(seed or 0, self.epoch))

    def memory_needed(self) -> int:
        """The bytes of a stored dataset that this order keeps in memory, to read each only once.

        With `os_cache=False`, this must fit `memory_limit`. Otherwise it is what the operating
        system's cache must hold for the loader to run at full speed.
        """
        pipeline = self._pipeline()
        if not isinstance(pipeline.node, Indexed):
            return 0
        layout = pipeline.node.layout()
        return layout.bytes_of(pipeline.plan.pages_needed(layout))

    def __getstate__(self) -> dict[str, Any]:
        """A copy goes on from here, as if it had loaded this loader's state."""
        self._seed(self._pipeline())
        progress = replace(self._progress, loaded=True, coming=[])
        return vars(self) | {"_progress": progress, "_made": None}

    def __enter__(self) -> DataLoader:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the workers. Another pass starts them again."""
        if self._made is not None:
            self._made[2].forget_peek()
        self._workers.close()

    @property
    def epoch(self) -> int:
        """How many epochs are behind."""
        return self._progress.cursor[0]

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass run `epoch`. A loaded position is kept if it lies in that epoch."""
        self._progress = self._progress.at_epoch(whole_number("epoch", epoch))

    def peek(self) -> Tree:
        """The batch that a new pass would start with. The loader does not move."""
        return next(self._deliver(self._peek_run()))

    def state_dict(self) -> dict[str, Any]:
        """The loader's position, as a few JSON-safe values that either language can load."""
        pipeline = self._pipeline()
        self._seed(pipeline)
        return to_state(self._progress, pipeline.plan.name, pipeline.node, self._share(pipeline))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass finish the epoch in which `state` was saved."""
        made = self._pipeline()
        share = self._share(made)
        progress = from_state(state, made.plan.name, made.node, share, self._asked_seed)
        progress.cursor = self._pipeline(progress).plan.checked(progress.cursor, share)
        self._progress, self._drawn_alone = progress, False

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Write `state_dict()` to a JSON file, atomically."""
        write_json(self.state_dict(), path)

    def load_state(self, path: str | os.PathLike[str]) -> None:
        """Load a file from `save_state()`."""
        self.load_state_dict(read_state(path))

    def _pipeline(self, progress: Progress | None = None) -> Pipeline:
        """For the dataset as it is now, and for the epoch of `progress`."""
        recheck()
        node, old = self._recipe.node(), (progress or self._progress).in_old_epoch
        if self._made is None or self._made[0] is not node or self._made[1] != old:
            # A batch sampler may keep unlike rows apart on purpose.
            joins = not isinstance(node, Indexed) and any(n.inputs[1:] for n in walk.nodes(node))
            self._output.checks = self.batch_sampler is None and (joins or not node.traits.pure)
            graph = version1.with_old_keys(node) if old else node
            pipeline = Pipeline(
                graph,
                lambda source: choose_plan(source, *self._order),
                self._output,
                bool(self.num_workers),
            )
            self._made = (node, old, pipeline)
        return self._made[2]

    def _share(self, pipeline: Pipeline) -> Share:
        share = self._ranks.share(pipeline, self.epoch)
        if self._output.single and share.world_size > 1 and share.even and not self.drop_last:
            raise ArgumentError(
                "Without batches, rows that are left over cannot be spread evenly over the ranks. "
                "Set `drop_last`, or turn `even_ranks` off."
            )
        return share

    def _seed(self, pipeline: Pipeline) -> int | None:
        """The seed, which is drawn now if anything depends on it."""
        progress, in_group = self._progress, self._ranks.shares_seed
        pure = pipeline.node.traits.pure and self.collate_fn is None
        if progress.seed is None and (pipeline.plan.seeded or not pure):
            draw = self._output.draw_seed if self.generator is None else self._draw_own_seed
            # Ranks that cannot reach each other have only a constant in common.
            progress.seed = draw() if in_group or self._ranks.place()[1] == 1 else 0
            self._drawn_alone = True
        if self._drawn_alone and in_group:
            progress.seed, self._drawn_alone = self._ranks.seed(progress.seed or 0), False
        return progress.seed

    def _draw_own_seed(self) -> int:
        return int(
            sys.modules["torch"].randint(
                SEED_LIMIT, (), generator=self.generator, device=self.generator.device
            )
        )

    def _runs(
        self, progress: Progress, merge: bool, peeking: bool = False
    ) -> tuple[Iterator[Run], bool]:
        """The runs from `progress` to the end of its epoch, as `Pass` asks for them."""
        pipeline = self._pipeline(progress)
        if progress.seed is None:
            progress.seed = self._seed(pipeline)
        seed, share = progress.seed or 0, self._share(pipeline)
        pipeline.reserve_memory()
        runs: Iterator[Run]
        if self.num_workers:
            setup = Setup(pipeline.job, self.worker_init_fn, self.dataset, dataset_of)
            runs = self._workers.runs(
                setup,
                seed,
                progress.cursor,
                lambda pool, at: pipeline.run_in(pool, (at, seed, share), peeking),
            )
            merged = False
        else:
            runs, merged = pipeline.run_here((progress.cursor, seed, share), merge, peeking)
        # Ranks and old states rely on the order that seeded generators give a stream.
        ordered = share.world_size > 1 or progress.in_old_epoch
        if on_main_thread() or (ordered and isinstance(pipeline.plan, StreamedPlan)):
            return runs, merged
        context = contextvars.copy_context()
        context.run(seeding.set, False)
        return iter(lambda: context.run(next, runs, None), None), merged

    def _meet(self) -> None:
        if self._ranks.shares_seed:
            pipeline = self._pipeline(self._progress.next_pass())
            self._seed(pipeline)
            self._ranks.meet(pipeline, self._progress.next_pass())

    def _peek_run(self) -> Run:
        self._seed(self._pipeline())
        for run in self._runs(self._progress.next_pass(), merge=False, peeking=True)[0]:
            return run
        raise RowError("The loader has no batch to show.")

    def _deliver(self, run: Run) -> Iterator[Tree]:
        assert isinstance(self._output, NumpyOutput)
        batches = self._output.deliver(run.prepared, len(run.cursors))
        torch = sys.modules.get("torch")
        if self.pin_memory and torch is not None and torch.cuda.is_available():
            return map(pin, batches)
        return iter(batches)


class _Batches:
    """Hands out the batches of a pass. The pass starts when the first one is asked for."""

    __slots__ = ("_batches", "_begun", "_loader", "_pass", "_progress", "_step")

    def __init__(self, loader: DataLoader) -> None:
        self._loader, self._progress, self._begun = loader, Progress(), False
        #: How many runs it has made. None until the ranks have met.
        self._step: int | None = None

    def __iter__(self) -> _Batches:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Tree:
        if not self._progress.coming:
            self._refill()
        progress = self._progress
        try:
            batch = next(self._batches)
        except BaseException:
            self._pass.drop_run()
            raise
        progress.cursor = progress.coming.pop()
        if not self._begun:
            self._begin()
        return batch

    def _begin(self) -> None:
        self._loader._progress, self._begun = self._progress, True

    def _refill(self) -> None:
        loader = self._loader
        if self._step is None:
            loader._meet()
            self._step = 0
        if not self._begun:
            self._progress = loader._progress.next_pass()
            self._pass = Pass(self._progress, loader._runs, loader._deliver)
        # The last run is let go first, since it may hold memory that the next one needs.
        self._batches: Iterator[Tree] = iter(())
        was_over, batches = self._pass.is_over, self._pass.next_run()
        if loader._ranks.in_step and not was_over:
            left = 0 if batches is None else 2 if self._progress.coming[0][1] else 1
            least, self._step = loader._ranks.all_go_on(self._step, left), self._step + 1
            if least < left:
                self._pass.end_after(least)
                batches = batches if least else None
        if batches is None:
            if not self._begun:
                self._begin()
            raise StopIteration
        self._batches = batches
