"""How a pass is spread over a pool's workers."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from twinset.fetch.job import Run
from twinset.fetch.pool import Pool
from twinset.plan.share import Share
from twinset.plan.task import Cursor, Task
from twinset.values.rows import Rows


def run_tasks(pool: Pool, tasks: Iterable[Task]) -> Iterator[Run]:
    """Each worker is told only of the rows that it will read itself."""
    own = (
        task if isinstance(task.rows, Rows) else replace(task, upcoming=task.rows) for task in tasks
    )
    return pool.map(("run", task) for task in own)


def run_stream(pool: Pool, start: Cursor, seed: int, share: Share, spread: bool) -> Iterator[Run]:
    """The first worker reads the stream. With `spread`, all of them run what comes after it."""
    requests = (("read", start, seed, share, step, not spread) for step in itertools.count())
    answers: Iterator[Any] = itertools.takewhile(bool, pool.map(requests, first_only=True))
    return run_tasks(pool, answers) if spread else answers
