"""The plan for rows that can only be read in turn."""

from __future__ import annotations

import warnings
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

from twinset.errors import StateError
from twinset.graph import walk
from twinset.graph.stream import Stream
from twinset.hashing import derive
from twinset.plan import ranks
from twinset.plan.lookahead import Lookahead
from twinset.plan.share import Share
from twinset.plan.task import Cursor, Plan, Task

_READER_KEY = -1


class StreamedPlan(Plan):
    """Every rank reads the whole stream and keeps its share, unless the stream splits itself."""

    name = "iterable"
    seeded = True

    def __init__(self, source: Stream) -> None:
        self.source = source
        #: Whether the stream splits itself, if a state or the other ranks have shown that.
        self._found: bool | None = None

    def splits_itself(self, share: Share) -> bool | None:
        if share.world_size == 1:
            return False
        return walk.splits_by_rank(self.source) if self._found is None else self._found

    def count(self, share: Share, key: int) -> int | None:
        length = self.source.length()
        if length is None:
            return None
        return (_alone(share) if self.splits_itself(share) else share).count(length)

    def needs_peers(self, share: Share) -> bool:
        """Whether reading may talk to the other ranks, which only the main process can do."""
        return self.splits_itself(share) is not False and ranks.can_talk(share.world_size)

    def checked(self, cursor: Cursor, share: Share) -> Cursor:
        saved = (cursor[2] or {}).get("ranks")
        if saved not in (None, share.world_size):
            raise StateError(
                f"The data split themselves among {saved} ranks when the state was saved, so they "
                f"cannot resume mid-epoch on {share.world_size}. Let the loader do the splitting."
            )
        if cursor[1] and share.world_size > 1:
            if self.splits_itself(share) and saved is None:
                raise StateError("The state was saved on one rank, but the data now split by rank.")
            self._found = saved is not None
        return cursor

    def tasks(self, start: Cursor, seed: int, share: Share) -> Generator[Task]:
        return self._steps(start, seed, share)

    def _steps(self, start: Cursor, seed: int, share: Share) -> Generator[Task]:
        epoch, position, mark = self.checked(start, share)
        key, mark = derive(seed, epoch), mark or {}
        if mark.get("rank", share.rank) != share.rank:
            # The position in another rank's own data says nothing about this rank's.
            mark = {"reads": mark["reads"]}
        with closing(Lookahead(self.source, epoch, derive(key, _READER_KEY), mark)) as ahead:
            if self.splits_itself(share) is None and self.needs_peers(share):
                self._found = len(set(ranks.gather(ahead.probe(share.full)))) > 1
            own = bool(self.splits_itself(share))
            cut = _alone(share) if own else share
            whose = {"ranks": share.world_size, "rank": share.rank} if own else {}
            in_step = own and share.even and self.needs_peers(share)
            ahead.skip_to(position, cut.full)
            step, over = _next_step(ahead, cut, in_step)
            if over and position:
                yield from self._steps((epoch + 1, 0, None), seed, share)
            while step:
                low, high = cut.span(step)
                rows = ahead.pop(step, low, high)
                task_key = derive(key, position + low, share.rank if own else 0)
                position += step
                after = (epoch, position, ahead.mark() | whose)
                step, over = _next_step(ahead, cut, in_step)
                yield Task(rows, task_key, [(epoch + 1, 0, None) if over else after])


def _alone(share: Share) -> Share:
    return replace(share, rank=0, world_size=1)


def _next_step(ahead: Lookahead, share: Share, in_step: bool) -> tuple[int, bool]:
    """The size of this rank's next step, and whether the epoch is over for all ranks."""
    # One rank needs to know only whether a step follows. Several need to know if it is the last.
    wanted = share.full + (share.world_size if share.world_size > 1 else 0)
    remaining = ahead.fill(wanted, share.full)
    step = share.step(remaining)
    if in_step and not all(ranks.gather(step)) and step:
        warnings.warn(
            "Another rank's stream has ended, so this rank stops too, with rows unread. "
            "Let the loader split the stream, or turn `even_ranks` off.",
            stacklevel=1,
        )
        return 0, True
    return step, share.is_over(remaining)
