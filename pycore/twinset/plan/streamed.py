"""The plan for rows that can only be read in turn."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

import numpy as np

from twinset.graph.stream import Stream
from twinset.hashing import derive
from twinset.plan.lookahead import Lookahead
from twinset.plan.share import Share
from twinset.plan.task import Cursor, Plan, Task
from twinset.values.rows import no_rows

_READER_KEY = -1


class StreamedPlan(Plan):
    """Every rank reads the whole stream and keeps its share."""

    name = "iterable"
    seeded = True

    def __init__(self, source: Stream) -> None:
        self.source = source

    def count(self, share: Share, key: int) -> int | None:
        length = self.source.length()
        return share.steps if length is None or share.steps is not None else share.count(length)

    def tasks(self, start: Cursor, seed: int, share: Share) -> Generator[Task]:
        epoch, position, mark = start
        key, salt = derive(seed, epoch), share.own[0] if share.own else 0
        # One rank needs to know only whether a step follows. Several ask if it is the last.
        wanted = share.full + (share.world_size if share.world_size > 1 else 0)
        with closing(
            Lookahead(self.source, epoch, derive(key, _READER_KEY), mark or {}, share.full)
        ) as ahead:
            ahead.skip_to(position)
            remaining = ahead.fill(wanted)
            if position and share.is_over(remaining):
                yield from StreamedPlan.tasks(self, (epoch + 1, 0, None), seed, share)
            while step := share.step(remaining):
                low, high = share.span(step)
                task = Task(no_rows(), derive(key, position + low, salt), [])
                task.epoch_key, task.first = share.key(seed, epoch), position + low
                if self.source.traits.skips and share.world_size > 1:
                    task.step = ahead.pop(step, 0, step)
                    task.rows = task.step.take(np.arange(low, high))
                else:
                    task.rows = ahead.pop(step, low, high)
                position += step
                after = (epoch, position, ahead.mark())
                remaining = ahead.fill(wanted)
                task.cursors.append((epoch + 1, 0, None) if share.is_over(remaining) else after)
                task.failures, ahead.failures = ahead.failures, []
                task.must_give_batch = share.even and share.world_size > 1
                yield task
