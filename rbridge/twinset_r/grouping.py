"""Executors that let several batches share one crossing between R and Python."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from twinset.arguments import Indices
from twinset.fetch.job import Job
from twinset.fetch.preparing import Output, Run
from twinset.graph.indexed import Indexed
from twinset.plan.task import Cursor, Task
from twinset.randomness import Scope
from twinset.values.lazy import LazyColumns
from twinset.values.rows import Columns, joined_index
from twinset.values.tree import Tree
from twinset_r import from_r, wire
from twinset_r.deferred import InR, batch_from, seed_for_r
from twinset_r.wire import Vector

#: Batches that share a crossing take about so long together, and are at most so many.
_GROUP_SECONDS, GROUP_BATCHES = 0.003, 32
#: Batches that the core gathers for one crossing are about so large together.
_GROUP_BYTES = 2**24


class OutputInR(Output):
    #: Whether R evaluates and finishes each batch when it is due, so that a run is a list of `InR`.
    leaves_work = False
    #: Whether the `collate_fn` is an R function.
    collates_in_r = False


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
        leaves_work = isinstance(output, OutputInR) and output.leaves_work
        size = 4 * GROUP_BATCHES if leaves_work else 1
        while group := list(itertools.islice(tasks, size)):
            start, cursors = time.perf_counter(), [task.cursors[0] for task in group]
            if leaves_work:
                yield Run([_seeded(job, task) for task in group], cursors)
            elif output.single or output.padding.asked:
                yield from map(job.run, group)
            else:
                runs = _computed([_seeded(job, task) for task in group], cursors, output)
                fitting = int(size * _GROUP_SECONDS / (time.perf_counter() - start + 1e-9))
                size = max(1, min(2 * size, GROUP_BATCHES, fitting))
                yield from runs


def in_groups(reach: Callable[[], int], job: Job, tasks: Iterator[Task]) -> Iterator[Run]:
    """For an R loader with a sampler or a `collate_fn`. `reach()` is the most batches to group."""
    node, output = job.source, job.output
    assert isinstance(node, Indexed)
    traits, most = node.traits, 1
    executor = traits.executor
    gathers = traits.pure and not (traits.draws or traits.prefetches or traits.limited)
    row_bytes = node.row_bytes() if gathers else 0
    while True:
        group, error = _take(tasks, min(reach(), most))
        if gathers and not output.single:
            for stretch in _stretches(group):
                yield from _gathered(job, stretch)
        elif executor is None:
            yield from map(job.run, group)
        elif output.collate is None:
            yield from executor(job, iter(group))
        else:
            yield from _as_one([job.run(task) for task in group])
        if error is not None:
            raise error
        if not group:
            return
        if gathers or executor is not None:
            fitting = _GROUP_BYTES // max(1, row_bytes * len(group[0].rows))
            most = max(1, min(fitting, GROUP_BATCHES))


def _take(tasks: Iterator[Task], n: int) -> tuple[list[Task], Exception | None]:
    """An error waits until the batches before it are through."""
    group: list[Task] = []
    try:
        group.extend(itertools.islice(tasks, n))
    except Exception as error:
        return group, error
    return group, None


def _as_one(runs: list[Run]) -> list[Run]:
    """Runs of work for R as one run."""
    if not (runs and all(type(run.prepared) is list for run in runs)):
        return runs
    return [Run([run.prepared[0] for run in runs], [run.cursors[0] for run in runs])]


def _stretches(tasks: list[Task]) -> Iterator[list[Task]]:
    """Batches in a row that are of equal size."""

    def likeness(task: Task) -> object:
        return (len(task.rows), task.arrangement) if type(task.rows) is np.ndarray else id(task)

    return (list(alike) for _, alike in itertools.groupby(tasks, likeness))


def _gathered(job: Job, tasks: list[Task]) -> list[Run]:
    """The runs of a stretch, from one gather where that is possible."""
    if len(tasks) == 1:
        return [job.run(tasks[0])]
    index = np.concatenate([np.asarray(task.rows) for task in tasks])
    merged = Task(index, tasks[0].key, [task.cursors[0] for task in tasks], tasks[0].arrangement)
    if job.output.collate is None:
        return [job.run(merged)]
    if isinstance(job.output, OutputInR) and job.output.collates_in_r:
        rows = job.rows(merged)
        if isinstance(rows, Columns | LazyColumns) and not rows.foreign_forms():
            seeds = [seed_for_r(Scope(task.key)) for task in tasks]
            return [Run(Uncollated(rows.batch(), rows.index, seeds), merged.cursors)]
    return _as_one([job.run(task) for task in tasks])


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
