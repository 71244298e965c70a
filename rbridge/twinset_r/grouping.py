"""The executor for rows that only R code computes: several batches share one crossing."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from twinset.fetch.job import Job
from twinset.fetch.preparing import Output, Run
from twinset.plan.task import Cursor, Task
from twinset.randomness import Scope
from twinset.values.rows import Columns, joined_index
from twinset_r import from_r, wire
from twinset_r.deferred import InR, batch_from
from twinset_r.wire import Vector

#: Batches that share a crossing take about so long together, and are at most so many.
_GROUP_SECONDS, _GROUP_BATCHES = 0.003, 32


class OutputInR(Output):
    #: Whether R evaluates and finishes each batch when it is due, so that a run is a list of `InR`.
    leaves_work = False


@dataclass(frozen=True)
class Grouping:
    #: Tells the two R sessions of a process apart.
    shares_memory: bool

    def __call__(self, job: Job, tasks: Iterator[Task]) -> Iterator[Run]:
        output = job.output
        leaves_work = isinstance(output, OutputInR) and output.leaves_work
        size = _GROUP_BATCHES if leaves_work else 1
        while group := list(itertools.islice(tasks, size)):
            start, cursors = time.perf_counter(), [task.cursors[0] for task in group]
            if leaves_work:
                yield Run([_seeded(job, task) for task in group], cursors)
            elif output.single or output.padding.asked:
                yield from map(job.run, group)
            else:
                runs = _computed([_seeded(job, task) for task in group], cursors, output)
                fitting = int(size * _GROUP_SECONDS / (time.perf_counter() - start + 1e-9))
                size = max(1, min(2 * size, _GROUP_BATCHES, fitting))
                yield from runs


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
