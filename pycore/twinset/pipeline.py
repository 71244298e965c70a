"""A loader's plan and job for one graph, and the choice of where its tasks run."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from twinset.fetch.background import in_background
from twinset.fetch.job import Job
from twinset.fetch.pool import Pool
from twinset.fetch.preparing import Output, Run
from twinset.files.ahead import map_ahead
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.stream import Stream
from twinset.plan.budgeted_stream import BudgetedStreamPlan
from twinset.plan.indexed import IndexedPlan
from twinset.plan.sampled import SampledPlan
from twinset.plan.share import Share
from twinset.plan.streamed import StreamedPlan
from twinset.plan.task import Cursor, Plan, Task
from twinset.randomness import on_main_thread
from twinset.sources.iterated import Iterated

#: Where a pass starts, with which seed, and for which rank.
Start = tuple[Cursor, int, Share]


class Pipeline:
    def __init__(
        self,
        node: Indexed | Stream,
        plan_for: Callable[[Indexed | Stream], Plan],
        output: Output,
        has_workers: bool,
    ) -> None:
        # Only one process may read a stream, or files within a limit on memory.
        alone = isinstance(node, Stream) or (has_workers and node.traits.limited)
        source, stages = walk.peel_stages(node)
        self.plan = plan_for(node if isinstance(node, Indexed) else source)
        budget = None
        if isinstance(self.plan, BudgetedStreamPlan):
            # A row's size is known only after all stages, such as a tokenizer.
            source, stages, budget, self.plan = node, [], self.plan.budget, plan_for(node)
            output.padding = replace(output.padding, measured=True)
        elif type(self.plan) is StreamedPlan:
            self.plan.stacks = output.takes_stacked and not (stages or has_workers)
        #: Whether a thread makes the next batch, as far as that takes no user's code.
        self._works_ahead = (
            node.traits.costly
            and (node if isinstance(self.plan, SampledPlan) else source).traits.pure
            and not (has_workers or source.traits.prefetches)
        )
        self.node = node
        apart = alone or self._works_ahead
        self.job = Job(source, stages, output, budget) if apart else Job(node, [], output)
        self._peeked: tuple[Start, Iterator[Task]] | None = None
        #: Whether a framework counts on as many batches as the loader's length says.
        self.is_counted = False

    def reserve_memory(self, world_size: int) -> None:
        if isinstance(self.node, Indexed) and self.node.traits.limited:
            layout, pages = self.plan.pages_needed(self.node, world_size)
            for cache in layout.caches:
                cache.reserve(layout, pages, self.plan.name)

    def run_here(self, start: Start, merge: bool, peeking: bool) -> tuple[Iterator[Run], bool]:
        """The runs from `start` on, and whether any may hold several batches."""
        plan, traits, output = self.plan, self.node.traits, self.job.output
        group = merge and not traits.skips
        merge = group and output.collate is None
        if self._works_ahead and not peeking:
            if merge and traits.pure and not output.single and isinstance(plan, IndexedPlan):
                tasks: Iterator[Task] = plan.tasks(*start, merge=True)
            else:
                tasks, merge = self._tasks(start, peeking), False
            self.job.sample_shapes()
            begun = map_ahead(lambda task: self.job.begun(task, with_stages=True), tasks, 1)
            return map(self.job.run, begun), merge
        if merge and isinstance(plan, IndexedPlan):
            if traits.executor is not None:
                return traits.executor(self.job, plan.tasks(*start, self.job.can_wait)), True
            if traits.pure and not output.single:
                tasks = plan.tasks(*start, merge=True)
                executor = output.executor if self.job.can_wait else None
                runs = executor(self.job, tasks) if executor else map(self.job.run, tasks)
                # A dataset's own `prefetch` is a user's code too, so it stays on this thread.
                return runs if traits.prefetches else in_background(runs), True
        if group and output.executor is not None and isinstance(self.node, Indexed):
            return output.executor(self.job, self._tasks(start, peeking, self.job.can_wait)), True
        if group and self.job.can_wait and on_main_thread():
            return map(self.job.when_due, self._tasks(start, peeking, merge=True)), False
        return map(self.job.run, self._tasks(start, peeking)), False

    @property
    def is_one_shot(self) -> bool:
        """A worker would use up only its copy of an iterator, or share a file's position."""
        return any(isinstance(n, Iterated) and n.is_one_shot for n in walk.nodes(self.job.source))

    def run_in(self, pool: Pool, start: Start, peeking: bool) -> Iterator[Run]:
        job = self.job
        if isinstance(self.node, Stream) and not self.is_one_shot:
            return pool.run_stream(*start, bool(job.stages) or job.output.collate is not None)
        tasks = self._tasks(start, peeking)
        if isinstance(job.source, Indexed) and job.source.traits.limited and job.source.traits.pure:
            tasks = (job.begun(task, with_stages=False) for task in tasks)
        return pool.run_tasks(tasks)

    def forget_peek(self) -> None:
        self._peeked = None

    def _tasks(self, start: Start, peeking: bool, merge: bool = False) -> Iterator[Task]:
        peeked, self._peeked = self._peeked, None
        tasks = peeked[1] if peeked and peeked[0] == start else self.plan.tasks(*start, merge)
        counted = self.is_counted or start[2].is_matched
        if self.node.traits.skips and isinstance(self.node, Indexed) and counted:
            tasks = (replace(task, must_give_batch=True) for task in tasks)
        if not peeking or not isinstance(self.plan, StreamedPlan):
            return tasks
        # Some iterables can be read only once, so what a peek reads is kept for the next pass.
        shown, kept = itertools.tee(tasks)
        self._peeked = (start, kept)
        return map(copy.deepcopy, shown)
