"""Executors that let several batches share one crossing between R and Python."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from twinset.arguments import Indices
from twinset.fetch.job import Job
from twinset.fetch.preparing import Output, Run
from twinset.graph.indexed import Indexed
from twinset.passes import mark_as_due
from twinset.plan.task import Cursor, Task
from twinset.randomness import Scope
from twinset.values.column import Column
from twinset.values.lazy import LazyColumns, LazyTake
from twinset.values.rows import Columns, joined_index
from twinset.values.tree import Tree, leaves
from twinset_r import from_r, wire
from twinset_r.deferred import InR, batch_from, seed_for_r
from twinset_r.repeating import repeated_fetch
from twinset_r.wire import Vector

#: Batches that share a crossing take about so long together, and are at most so many.
_GROUP_SECONDS, GROUP_BATCHES = 0.003, 32
#: The core's gathers, and work that R does when it is due, cross for so many batches and bytes.
_RUN_BATCHES, _RUN_BYTES = 128, 2**24
#: A crossing takes about as long as R needs to cut so many bytes out of a larger batch.
_CROSSING_BYTES = 2**17


class OutputInR(Output):
    #: Whether R evaluates and finishes each batch when it is due, so that a run is a list of `InR`.
    leaves_work = False
    #: Whether the `collate_fn` is an R function.
    collates_in_r = False
    #: Whether R can cut one batch into the batches that the user gets.
    cuts_in_r = False


class Uneven(Columns):
    """Batches of these `sizes` as one."""

    sizes: list[int]


class Uncollated(NamedTuple):
    """Batches of equal size as one, and the seed of each for R's `collate_fn`."""

    batch: Tree
    rows: Indices
    seeds: list[int]


@dataclass(frozen=True)
class Grouping:
    """For rows that only R code computes."""

    #: Tells the two R sessions of a process apart.
    shares_memory: bool

    def __call__(self, job: Job, tasks: Iterator[Task]) -> Iterator[Run]:
        output = job.output
        if isinstance(output, OutputInR) and output.leaves_work:
            for group in _groups(tasks, lambda _: _RUN_BATCHES):
                yield _left_to_r(job, group)
            return
        singles, size = _singles(tasks), 1
        while group := list(itertools.islice(singles, size)):
            start, cursors = time.perf_counter(), [task.cursors[0] for task in group]
            if output.single or output.padding.asked:
                yield from map(job.run, group)
            else:
                runs = _computed([_seeded(job, task) for task in group], cursors, output)
                fitting = int(size * _GROUP_SECONDS / (time.perf_counter() - start + 1e-9))
                size = max(1, min(2 * size, GROUP_BATCHES, fitting))
                yield from runs


def in_groups(reads_ahead: Callable[[], bool], job: Job, tasks: Iterator[Task]) -> Iterator[Run]:
    """For an R loader. Unless its sampler `reads_ahead`, each batch crosses by itself."""
    node, output = job.source, job.output
    assert isinstance(node, Indexed)
    assert isinstance(output, OutputInR)
    traits = node.traits
    executor = traits.executor
    gathers = traits.pure and not (traits.draws or traits.prefetches or traits.limited)
    row_bytes = node.row_bytes() if gathers else 0
    joins = output.cuts_in_r

    def most(task: Task) -> int:
        if not (reads_ahead() and (gathers or executor)):
            return 1
        fitting = _RUN_BYTES * len(task.cursors) // max(1, row_bytes * len(task.rows))
        return max(1, min(fitting, _RUN_BATCHES))

    for group in _groups(tasks, most):
        if gathers and not output.single:
            stretches = list(_stretches(group))
            small = row_bytes * sum(len(t.rows) for t in group) < _CROSSING_BYTES * len(stretches)
            if joins and small and stretches[1:]:
                if run := _uneven(job, group):
                    yield run
                    continue
                joins = False
            for stretch in stretches:
                yield from _gathered(job, stretch)
        elif executor is not None and output.collate is None:
            yield from executor(job, iter(group))
        elif executor is not None and output.collates_in_r:
            yield _left_to_r(job, group)
        else:
            yield from map(job.run, _singles(group))


def _groups(tasks: Iterator[Task], most: Callable[[Task], int]) -> Iterator[list[Task]]:
    """Of about `most(task)` batches each. An error waits until those before it are through."""
    group: list[Task] = []
    batches = 0
    try:
        for task in tasks:
            for part in _cut(task, limit := most(task)):
                group.append(part)
                batches += len(part.cursors)
                if batches >= limit:
                    yield group
                    group, batches = [], 0
    except Exception as error:
        if group:
            yield group
        mark_as_due(error)
        raise
    if group:
        yield group


def _cut(task: Task, most: int) -> list[Task]:
    """As tasks of at most so many batches."""
    count = len(task.cursors)
    if count <= most:
        return [task]
    batches, parts = np.asarray(task.rows).reshape(count, -1), []
    for at in range(0, count, most):
        own = slice(at, at + most)
        rows, keys = batches[own].reshape(-1), task.batch_keys[own]
        parts.append(Task(rows, keys[0], task.cursors[own], task.arrangement, batch_keys=keys))
    return parts


def _singles(tasks: Iterable[Task]) -> Iterator[Task]:
    return (part for task in tasks for part in _cut(task, 1))


def _merged(tasks: list[Task]) -> Task:
    rows = np.concatenate([np.asarray(task.rows) for task in tasks])
    cursors = [cursor for task in tasks for cursor in task.cursors]
    keys = [key for task in tasks for key in task.batch_keys or [task.key]]
    return Task(rows, keys[0], cursors, tasks[0].arrangement, batch_keys=keys)


def _sizes(tasks: list[Task]) -> list[int]:
    return [len(task.rows) // len(task.cursors) for task in tasks for _ in task.cursors]


def _seeds(task: Task) -> list[int]:
    return [seed_for_r(Scope(key)) for key in task.batch_keys]


def _left_to_r(job: Job, group: list[Task]) -> Run:
    """The work for these batches, written down once if it is the same for each."""
    several = group[1:] or group[0].cursors[1:]
    if several and job.can_wait and all(type(task.rows) is np.ndarray for task in group):
        whole = _merged(group)
        if repeated := repeated_fetch(_seeded(job, whole), _sizes(group), _seeds(whole)):
            return Run(repeated, whole.cursors)
    if job.output.collate is not None:
        [run] = _as_one(list(map(job.run, _singles(group))))
        return run
    cursors = [cursor for task in group for cursor in task.cursors]
    return Run([_seeded(job, task) for task in _singles(group)], cursors)


def _as_one(runs: list[Run]) -> list[Run]:
    """Runs of work for R as one run."""
    if not (runs and all(type(run.prepared) is list for run in runs)):
        return runs
    return [Run([run.prepared[0] for run in runs], [run.cursors[0] for run in runs])]


def _stretches(tasks: list[Task]) -> Iterator[list[Task]]:
    """Batches in a row that are of equal size."""

    def likeness(task: Task) -> object:
        return len(task.rows) // len(task.cursors) if type(task.rows) is np.ndarray else -id(task)

    return (list(alike) for _, alike in itertools.groupby(tasks, likeness))


def _gathered(job: Job, tasks: list[Task]) -> list[Run]:
    """The runs of a stretch, from one gather where that is possible."""
    if len(tasks) == len(tasks[0].cursors) == 1:
        return [job.run(tasks[0])]
    merged = _merged(tasks)
    if job.output.collate is None:
        return [job.run(merged)]
    if isinstance(job.output, OutputInR) and job.output.collates_in_r:
        rows = job.rows(merged)
        if isinstance(rows, Columns | LazyColumns) and not rows.foreign_forms():
            return [Run(Uncollated(rows.batch(), rows.index, _seeds(merged)), merged.cursors)]
    return _as_one(list(map(job.run, _singles(tasks))))


def _uneven(job: Job, tasks: list[Task]) -> Run | None:
    """One run for batches of any sizes, if they hold only numbers that need no padding."""
    if not all(type(task.rows) is np.ndarray for task in tasks):
        return None
    merged = _merged(tasks)
    run = job.run(replace(merged, cursors=merged.cursors[-1:]))
    for _, leaf in leaves(run.prepared.tree):
        values = leaf.values if type(leaf) is Column else leaf
        if not (isinstance(values, LazyTake | np.ndarray) and values.dtype.kind in "biufc"):
            return None
    batches = Uneven(run.prepared.tree, run.prepared.index)
    batches.sizes = _sizes(tasks)
    return run._replace(prepared=batches, cursors=merged.cursors)


def _seeded(job: Job, task: Task) -> InR:
    with Scope(task.key):
        rows = job.rows(task)
        assert isinstance(rows, InR)
        return rows.seeded()


def _computed(group: list[InR], cursors: list[Cursor], output: Output) -> list[Run]:
    values = group[0].session.call("batches", *zip(*map(InR.work, group), strict=True)).data
    n = len(group[0])
    stacked = _stacked(values, n) if group[1:] and all(len(r) == n for r in group) else None
    if stacked is not None:
        whole = Columns(from_r.batch(stacked, n * len(group)), joined_index(group))
        return [output.prepare(whole, cursors)]
    each = zip(values, group, cursors, strict=True)
    return [output.prepare(Columns(batch_from(v, r.index), r.index), [at]) for v, r, at in each]


def _stacked(values: list[Vector], n: int) -> Vector | None:
    """Batches as one, if they are alike and hold only plain numbers, with `n` rows each."""
    first = values[0]
    for value in values:
        if value is None or value.type != first.type or value.attributes.keys() - {"names", "dim"}:
            return None
    if first.type in wire.DTYPES:
        shape, arrays = (n, *first.data.shape[1:]), [value.data for value in values]
        if any(array.shape != shape for array in arrays):
            return None
        joined = np.empty((n * len(arrays), *shape[1:]), first.data.dtype)
        return Vector(first.type, np.concatenate(arrays, out=joined))
    if first.type != wire.LIST or not first.data or "dim" in first.attributes:
        return None
    names = first.attribute("names")
    if any(v.attribute("names") != names or len(v.data) != len(first.data) for v in values):
        return None
    parts = [_stacked(list(field), n) for field in zip(*(v.data for v in values), strict=True)]
    return Vector(wire.LIST, parts, first.attributes) if all(parts) else None
