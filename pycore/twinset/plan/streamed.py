"""The plan for rows that can only be read in turn."""

from __future__ import annotations

import json
import warnings
from collections import deque
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import numpy as np

from twinset.errors import StateError
from twinset.hashing import derive
from twinset.plan import ranks
from twinset.plan.share import Share
from twinset.plan.task import Cursor, Plan, Task
from twinset.protocol.identity import digest
from twinset.protocol.iterable import IterableDataset
from twinset.randomness import Scope
from twinset.values.rows import Rows, join_rows

#: Ranks whose first so many rows differ are taken to split the stream by themselves.
_PROBE_ROWS = 64
_READER_STREAM = -1


class StreamedPlan(Plan):
    """Every rank reads the whole stream and keeps its share, unless the stream splits itself."""

    name = "iterable"
    seeded = True

    def __init__(self, source: IterableDataset) -> None:
        self.source = source
        self._self_split = source._splits_by_rank()

    def count(self, share: Share, key: int) -> int | None:
        length = self.source._length()
        if length is None:
            return None
        return (_alone(share) if self._self_split else share).count(length)

    def needs_peers(self, share: Share) -> bool:
        """Whether reading may talk to the other ranks, which only the main process can do."""
        return self._self_split is not False and ranks.can_talk(share.world_size)

    def settle(self, cursor: Cursor, share: Share) -> Cursor:
        saved = json.loads(cursor[2] or "{}").get("ranks")
        if saved not in (None, share.world_size):
            raise StateError(
                f"The data split themselves among {saved} ranks when the state was saved, so they "
                f"cannot resume mid-epoch on {share.world_size}. Let the loader do the splitting."
            )
        if cursor[1] and share.world_size > 1:
            if self._self_split and saved is None:
                raise StateError("The state was saved on one rank, but the data now split by rank.")
            self._self_split = saved is not None
        return cursor

    def tasks(self, start: Cursor, seed: int, share: Share) -> Generator[Task]:
        return self._steps(start, seed, share)

    def _steps(self, start: Cursor, seed: int, share: Share) -> Generator[Task]:
        epoch, position, _ = start
        key = derive(seed, epoch)
        with closing(_Buffer(self.source, start, derive(key, _READER_STREAM))) as buffer:
            if self._self_split is None and self.needs_peers(share):
                self._self_split = len(set(ranks.gather(buffer.probe(share.full)))) > 1
            own = bool(self._self_split) and share.world_size > 1
            cut = _alone(share) if own else share
            in_step = own and share.even and self.needs_peers(share)
            buffer.skip_to(position, cut.full)
            step, over = _next_step(buffer, cut, in_step)
            if over and position:
                yield from self._steps((epoch + 1, 0, None), seed, share)
            while step:
                low, high = cut.span(step)
                rows = buffer.pop(step, low, high)
                task_key = derive(key, position + low, share.rank if own else 0)
                position += step
                mark = json.dumps({"ranks": share.world_size}) if own else buffer.mark()
                step, over = _next_step(buffer, cut, in_step)
                cursor = (epoch + 1, 0, None) if over else (epoch, position, mark)
                yield Task(rows, task_key, [cursor])


def _alone(share: Share) -> Share:
    return replace(share, rank=0, world_size=1)


def _next_step(buffer: _Buffer, share: Share, in_step: bool) -> tuple[int, bool]:
    """The size of this rank's next step, and whether the epoch is over for all ranks."""
    # One rank needs to know only whether a step follows. Several need to know if it is the last.
    wanted = share.full + (share.world_size if share.world_size > 1 else 0)
    remaining = buffer.fill(wanted, share.full)
    step = share.step(remaining)
    if in_step and not all(ranks.gather(step)) and step:
        warnings.warn(
            "Another rank's stream has ended, so this rank stops too, with rows unread. "
            "Let the loader split the stream, or turn `even_ranks` off.",
            stacklevel=1,
        )
        return 0, True
    return step, share.is_over(remaining)


class _Buffer:
    """Rows read ahead, with the reader's state after each read.

    An error in reading ahead waits until those rows are due, so that it costs no earlier batch.
    """

    def __init__(self, source: IterableDataset, start: Cursor, key: int) -> None:
        mark = json.loads(start[2] or "{}")
        self._state: str | None = mark.get("state")
        self._state_position = self._position = self._read = mark.get("at", 0)
        self._parts: deque[tuple[Rows, str | None]] = deque()
        self._ended = False
        self._error: Exception | None = None
        self._key = key
        # A reader that is replayed gets one random stream, so the size of the reads cannot matter.
        self._lasting = Scope(key, lasting=True)
        with self._lasting:
            self._reader = source._open(start[0], self._state)

    def close(self) -> None:
        self._reader.close()

    def fill(self, wanted: int, per_read: int) -> int:
        """Read until `wanted` rows are waiting, and say how many are."""
        while not (self._ended or self._error) and self._read - self._position < wanted:
            stateful = self._reader.stateful
            try:
                with Scope(derive(self._key, self._read)) if stateful else self._lasting:
                    rows = self._reader.read(per_read)
                    state = self._reader.state()
            except Exception as error:
                self._error = error
                break
            self._ended = len(rows) < per_read
            self._read += len(rows)
            if len(rows):
                self._parts.append((rows, None if self._ended else state))
        return wanted if self._error else int(self._read - self._position)

    def pop(self, n: int, low: int, high: int) -> Rows:
        """Remove `n` rows, and return those from `low` to `high`."""
        if self._error and self._read - self._position < n:
            raise self._error
        parts: list[Rows] = []
        end = self._position + n
        while self._position < end:
            rows, state = self._parts.popleft()
            lacking = end - self._position
            if len(rows) > lacking:
                self._parts.appendleft((rows.take(np.arange(lacking, len(rows))), state))
                rows = rows.take(np.arange(lacking))
            elif state is not None or not self._ended:
                self._state, self._state_position = state, self._position + len(rows)
            self._position += len(rows)
            parts.append(rows)
        joined = join_rows(parts)
        return joined if high - low == n else joined.take(np.arange(low, high))

    def skip_to(self, position: int, per_read: int) -> None:
        while lacking := position - self._position:
            n = min(lacking, self.fill(1, per_read))
            if not n:
                raise StateError(
                    f"The state is at row {position}, but the data end after {self._position}."
                )
            self.pop(n, 0, n)

    def mark(self) -> str | None:
        """What finds the current position again faster than reading from the start."""
        if self._state is None:
            return None
        return json.dumps({"state": self._state, "at": self._state_position})

    def probe(self, per_read: int) -> int:
        self.fill(_PROBE_ROWS, per_read)
        return int(digest(tuple(tuple(rows.items()) for rows, _ in self._parts)), 16)
