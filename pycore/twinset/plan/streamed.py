"""The plan for rows that can only be read in turn."""

from __future__ import annotations

import functools
from collections.abc import Generator
from contextlib import closing

import numpy as np

from twinset import seeds
from twinset.graph.stream import Stream
from twinset.hashing import derive, derive_each
from twinset.plan.lookahead import Lookahead
from twinset.plan.share import Share
from twinset.plan.task import Cursor, Mark, Plan, Task

READER_KEY = -1
#: Once a stream has lasted so many steps, the seeds for as many more are made at once.
_STEPS_SEEN = 128


class StreamedPlan(Plan):
    """Every rank reads the whole stream and keeps its share."""

    name = "iterable"
    seeded = True

    def __init__(self, source: Stream) -> None:
        self.source = source

    def count(self, share: Share, key: int) -> int | None:
        length = self.source.length()
        return share.steps if length is None or share.steps is not None else share.count(length)

    def first_mark(self, share: Share) -> Mark:
        """That of an epoch which has not begun."""
        return {}

    def tasks(self, start: Cursor, seed: int, share: Share) -> Generator[Task]:
        epoch, position, mark = start
        key, salt = derive(seed, epoch), share.own[0] if share.own else 0
        epoch_key, full, several = share.key(seed, epoch), share.full, share.world_size > 1
        # One rank needs to know only whether a step follows. Several ask if it is the last.
        wanted = full + share.world_size * several
        keeps_step, matched = several and self.source.traits.skips, several and share.even
        regular, foreseen = share.span(full), position
        mark = mark or self.first_mark(share)
        with closing(Lookahead(self.source, epoch, derive(key, READER_KEY), mark, full)) as ahead:
            ahead.skip_to(position)
            remaining = ahead.fill(wanted)
            if position and share.is_over(remaining):
                yield from StreamedPlan.tasks(self, (epoch + 1, 0, None), seed, share)
            while step := full if remaining >= wanted else share.step(remaining):
                low, high = regular if step == full else share.span(step)
                first = position + low
                if position >= foreseen + _STEPS_SEEN * full:
                    foreseen, coming = position, first + full * np.arange(_STEPS_SEEN)
                    seeds.expect(_STEPS_SEEN, functools.partial(derive_each, key, coming, salt))
                whole = ahead.pop(step, 0, step) if keeps_step else None
                rows = ahead.pop(step, low, high) if whole is None else whole.between(low, high)
                position += step
                after: Cursor = (epoch, position, ahead.mark())
                remaining = ahead.fill(wanted)
                if remaining < full and share.is_over(remaining):
                    after = (epoch + 1, 0, None)
                task = Task(rows, derive(key, first, salt), [after], None, None, epoch_key, first)
                task.failures, ahead.failures = ahead.failures, []
                task.must_give_batch, task.step = matched, whole
                yield task
