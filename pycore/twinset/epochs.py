"""Joins a plan, a fetch and an output, and remembers where a loader stands."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

from twinset.errors import ArgumentError, RowError
from twinset.fetch.job import Job
from twinset.fetch.preparing import Output, Run
from twinset.fetch.tally import Tally
from twinset.fetch.worker import Setup
from twinset.fetch.workers import Workers
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.skipped import limits_in
from twinset.graph.stream import Stream
from twinset.output import NumpyOutput
from twinset.pinning import Pinned, can_pin, pin, pinned_ahead
from twinset.pipeline import Pipeline
from twinset.plan import version1
from twinset.plan.budgeted import BudgetedPlan
from twinset.plan.progress import Progress, from_state, to_state
from twinset.plan.share import Share
from twinset.plan.streamed import StreamedPlan
from twinset.plan.task import Cursor, Plan
from twinset.randomness import SEED_LIMIT, on_main_thread, seeding
from twinset.ranks.agreement import Agreement
from twinset.recipe import Recipe, recheck
from twinset.values.tree import Tree
from twinset.view import dataset_of

T = TypeVar("T")


@dataclass(eq=False)
class Epochs:
    """The working part of a loader. Its samplers and iterators hold this, and not the loader."""

    dataset: object
    recipe: Recipe
    plan_for: Callable[[Indexed | Stream], Plan]
    output: Output
    ranks: Agreement
    workers: Workers
    asked_seed: int | None
    #: Whether all batches must have the same fields. A batch sampler may keep unlike rows apart.
    uniform: bool = True
    generator: Any = None
    worker_init_fn: Callable[[int], object] | None = None
    pin_memory: bool = False

    def __post_init__(self) -> None:
        #: That of the newest pass, unless a state or an epoch was set since.
        self.progress = Progress(seed=self.asked_seed)
        #: The place before the last batch, while a framework holds that batch back.
        self.held_back: Cursor | None = None
        self.tally = Tally()
        #: The last pipeline, with the node and the old state's order that it was made for.
        self._made: tuple[object, str | None, Pipeline] | None = None
        #: Whether the seed was drawn here, and the other ranks have yet to agree on it.
        self._drawn_alone = False
        pipeline = self.pipeline()
        pipeline.reserve_memory(self.ranks.place()[1])
        self.shuffles = pipeline.plan.seeded and isinstance(pipeline.node, Indexed)
        if self.ranks.peers() is None:
            self.share(pipeline)
        # Posted now, so that one rank alone can ask for the length. An error comes again then.
        with contextlib.suppress(Exception):
            self._announce(pipeline)

    def __getstate__(self) -> dict[str, Any]:
        """A copy goes on from here, as if it had loaded this loader's state."""
        self.seed()
        progress = replace(self.progress, loaded=True, coming=[])
        return vars(self) | {
            "progress": progress,
            "_made": None,
            "held_back": None,
            "tally": Tally(),
        }

    @property
    def epoch(self) -> int:
        return (self.held_back or self.progress.cursor)[0]

    def set_epoch(self, epoch: int) -> None:
        self.progress, self.held_back = self.progress.at_epoch(epoch), None

    def adopt_seed(self, seed: int | None) -> None:
        """Take over the seed of a loader that this one replaces, unless it was given one."""
        if seed is not None and self.asked_seed is None:
            self.progress.seed, self._drawn_alone = seed, False

    def state(self) -> dict[str, Any]:
        pipeline = self.pipeline()
        self.seed(pipeline)
        progress = replace(self.progress, cursor=self.held_back or self.progress.cursor)
        if self.held_back:
            progress.skipped = self.tally.before_last_run
        return to_state(progress, pipeline.plan.name, pipeline.node, self.share(pipeline))

    def load(self, state: Mapping[str, Any]) -> None:
        made = self.pipeline()
        share = self.share(made)
        progress = from_state(
            state, lambda at: self.pipeline(at).plan.name, made.node, share, self.asked_seed
        )
        progress.cursor = self.pipeline(progress).plan.checked(progress.cursor, share)
        self.progress, self._drawn_alone, self.held_back = progress, False, None

    def close(self) -> None:
        if self._made is not None:
            self._made[2].forget_peek()
        self.workers.close()

    def count(self, share: Share | None = None) -> int | None:
        """The batches of an epoch, by default for this rank."""
        pipeline = self.pipeline()
        # Only a budget of tokens makes the count depend on the seed.
        seed = self.seed(pipeline) if isinstance(pipeline.plan, BudgetedPlan) else None
        share = share or self.share(pipeline)
        return pipeline.plan.count(share, share.key(seed or 0, self.epoch))

    def pipeline(self, progress: Progress | None = None) -> Pipeline:
        """For the dataset as it is now, and for the epoch of `progress`."""
        recheck()
        node, progress = self.recipe.node(), progress or self.progress
        old = progress.old_order if progress.in_old_epoch else None
        if self._made is None or self._made[0] is not node or self._made[1] != old:
            output, is_indexed = self.output, isinstance(node, Indexed)
            joins = not is_indexed and any(each.inputs[1:] for each in walk.nodes(node))
            output.checks = self.uniform and (joins or not node.traits.pure)
            graph = node if old is None else version1.old_graph(node, old)
            self._made = (node, old, Pipeline(graph, self.plan_for, output, self.workers.count > 0))
        return self._made[2]

    def current_job(self) -> Job:
        """That of the last pass, without a search for changes."""
        return (self._made[2] if self._made else self.pipeline()).job

    def _announce(self, pipeline: Pipeline) -> None:
        self.ranks.announce(pipeline, self.epoch, functools.partial(self._inspect, pipeline, None))

    def _inspect(
        self, pipeline: Pipeline, progress: Progress | None, look: Callable[[Job], T]
    ) -> T:
        """A dataset may open its files, or take its share, only once it is in a worker."""
        if not self.workers.count or pipeline.is_one_shot:
            return look(pipeline.job)
        seed, epoch = (progress.seed, progress.cursor[0]) if progress else (None, self.epoch)
        return cast(T, self.workers.inspect(self._setup(pipeline), seed, epoch, look))

    def _setup(self, pipeline: Pipeline) -> Setup:
        return Setup(pipeline.job, self.worker_init_fn, self.dataset, dataset_of)

    def any_share(self, pipeline: Pipeline) -> Share:
        self._announce(pipeline)
        return self.ranks.share(pipeline)

    def share(self, pipeline: Pipeline) -> Share:
        share = self.any_share(pipeline)
        if self.output.single and share.world_size > 1 and share.even and not share.drop_last:
            raise ArgumentError(
                "Without batches, rows that are left over cannot be spread evenly over the ranks. "
                "Set `drop_last`, or turn `even_ranks` off."
            )
        return share

    def seed(self, pipeline: Pipeline | None = None) -> int | None:
        """The seed, which is drawn now if anything depends on it."""
        pipeline = pipeline or self.pipeline()
        progress, in_group = self.progress, self.ranks.shares_seed
        traits = pipeline.node.traits
        pure = traits.pure and not traits.draws and self.output.collate is None
        if progress.seed is None and (pipeline.plan.seeded or not pure):
            # Ranks that cannot reach each other have only a constant in common.
            progress.seed = self._draw() if in_group or self.ranks.place()[1] == 1 else 0
            self._drawn_alone = True
        if self._drawn_alone and in_group:
            progress.seed, self._drawn_alone = self.ranks.seed(progress.seed or 0), False
        return progress.seed

    def _draw(self) -> int:
        if (generator := self.generator) is None:
            return self.output.draw_seed()
        torch = sys.modules["torch"]
        return int(torch.randint(SEED_LIMIT, (), generator=generator, device=generator.device))

    def meet(self) -> None:
        """In a process group, wait for the other ranks to start this pass."""
        if self.ranks.shares_seed:
            pipeline = self.pipeline(self.progress.next_pass())
            self.seed(pipeline)
            self._announce(pipeline)
            start = self.progress.next_pass()
            self.ranks.meet(pipeline, start, functools.partial(self._inspect, pipeline, start))

    def runs(
        self, progress: Progress, merge: bool, peeking: bool = False
    ) -> tuple[Iterator[Run], bool]:
        """The runs from `progress` to the end of its epoch, as `Pass` asks for them."""
        pipeline = self.pipeline(progress)
        if progress.seed is None:
            progress.seed = self.seed(pipeline)
        seed, share = progress.seed or 0, self.share(pipeline)
        pipeline.reserve_memory(share.world_size)
        runs: Iterator[Run]
        if self.workers.count:
            runs = self.workers.runs(
                self._setup(pipeline),
                seed,
                progress.cursor,
                lambda pool, at: pipeline.run_in(pool, (at, seed, share), peeking),
            )
            if self.pin_memory and not peeking and can_pin():
                runs = pinned_ahead(runs, self._finish)
            merged = False
        else:
            # Ranks that go in step compare notes after each run.
            merge = merge and not self.ranks.in_step
            runs, merged = pipeline.run_here((progress.cursor, seed, share), merge, peeking)
        if pipeline.node.traits.skips:
            tally = Tally() if peeking else self.tally
            runs = tally.counted(runs, limits_in(pipeline.node), progress)
        # Ranks and old states rely on the order that seeded generators give a stream.
        ordered = share.world_size > 1 or progress.in_old_epoch
        if on_main_thread() or (ordered and isinstance(pipeline.plan, StreamedPlan)):
            return runs, merged
        context = contextvars.copy_context()
        context.run(seeding.set, False)
        return iter(lambda: context.run(next, runs, None), None), merged

    def peek(self) -> Run:
        self.seed()
        for run in self.runs(self.progress.next_pass(), merge=False, peeking=True)[0]:
            return run
        raise RowError("The loader has no batch to show.")

    def deliver(self, run: Run) -> Iterator[Tree]:
        if type(run.prepared) is Pinned:
            return iter(run.prepared.batches)
        batches = self._finish(run)
        return map(pin, batches) if self.pin_memory and can_pin() else iter(batches)

    def _finish(self, run: Run) -> Iterable[Tree]:
        return cast(NumpyOutput, self.output).deliver(run.prepared, len(run.cursors))
