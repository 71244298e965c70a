"""The plan for rows that can only be read in turn."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing

import numpy as np

from twinset import seeds
from twinset.graph.stream import Stream
from twinset.hashing import derive
from twinset.plan.lookahead import Lookahead
from twinset.plan.share import Share
from twinset.plan.task import Cursor, Mark, Plan, Task
from twinset.values.rows import Rows

READER_KEY = -1
_MOST_KEYS = 256


class StreamedPlan(Plan):
    """Every rank reads the whole stream and keeps its share."""

    name = "iterable"
    seeded = True
    #: Whether the rows go straight to an output of tensors.
    stacks = False

    def __init__(self, source: Stream) -> None:
        self.source = source

    def count(self, share: Share, key: int) -> int | None:
        length = self.source.length()
        return share.steps if length is None or share.steps is not None else share.count(length)

    def first_mark(self) -> Mark:
        """That of an epoch which has not begun."""
        return {}

    def may_merge(self, rows: Rows | None) -> bool:
        """Whether one task may cover many batches of this read."""
        return False

    def tasks(self, start: Cursor, seed: int, share: Share, merge: bool = False) -> Generator[Task]:
        epoch, position, mark = start
        key, salt = derive(seed, epoch), share.own[0] if share.own else 0
        epoch_key, full, several = share.key(seed, epoch), share.full, share.world_size > 1
        # One rank needs to know only whether a step follows. Several ask if it is the last.
        wanted = full + share.world_size * several
        keeps_step, matched = several and self.source.traits.skips, several and share.even
        regular, keys = share.span(full), _BatchKeys(key, salt, full)
        mark, stack = mark or self.first_mark(), self.stacks and not several
        ahead = Lookahead(self.source, epoch, derive(key, READER_KEY), mark, full, stack)
        with closing(ahead):
            ahead.skip_to(position)
            remaining = ahead.fill(wanted)
            if position and share.is_over(remaining):
                yield from StreamedPlan.tasks(self, (epoch + 1, 0, None), seed, share, merge)
            while step := full if remaining >= wanted else share.step(remaining):
                low, high = regular if step == full else share.span(step)
                first = position + low
                if merge and self.may_merge(ahead.first_read()):
                    steps = min(ahead.under_one_mark(), remaining - wanted) // full
                    if steps > 1:
                        starts = range(0, steps * full, full)
                        own = np.add.outer(starts, np.arange(low, high)).reshape(-1)
                        rows = ahead.pop(steps * full, 0, steps * full).take(own)
                        mark, batch_keys = ahead.mark(), [keys[first + at] for at in starts]
                        cursors: list[Cursor] = [
                            (epoch, position + at + full, mark) for at in starts
                        ]
                        position, remaining = position + steps * full, remaining - steps * full
                        yield Task(rows, batch_keys[0], cursors, batch_keys=batch_keys)
                        continue
                whole = ahead.pop(step, 0, step) if keeps_step else None
                rows = ahead.pop(step, low, high) if whole is None else whole.between(low, high)
                position += step
                after: Cursor = (epoch, position, ahead.mark())
                remaining = ahead.fill(wanted)
                if remaining < full and share.is_over(remaining):
                    after = (epoch + 1, 0, None)
                task = Task(rows, keys[first], [after], None, None, epoch_key, first)
                task.failures, ahead.failures = ahead.failures, []
                task.must_give_batch, task.step = matched, whole
                yield task


class _BatchKeys(dict[int, int]):
    """By a batch's first position. The longer a stream lasts, the more are made at once."""

    def __init__(self, key: int, salt: int, stride: int) -> None:
        self._key, self._salt, self._stride, self._count = key, salt, stride, 4

    def __missing__(self, first: int) -> int:
        coming = first + self._stride * np.arange(self._count)
        self._count = min(8 * self._count, _MOST_KEYS)
        self.clear()
        self.update(
            zip(coming.tolist(), seeds.coming_keys(self._key, coming, self._salt), strict=True)
        )
        return self[first]
