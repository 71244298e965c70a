"""Does a piece of work for each row of a batch, on several threads."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

#: The pool starts a thread only when all that it has are busy.
_MOST_THREADS = 256
_LONGEST_TURN = 8


def each_on_threads(work: Callable[[range], None], count: int, threads: int) -> None:
    """Call `work` on a few rows at a time. Of several errors, the earliest rows' is raised."""
    turns, start = list[range](), 0
    while start < count:
        # Turns get shorter towards the end, so that the threads finish together.
        size = max(1, min(_LONGEST_TURN, (count - start) // (2 * threads)))
        turns.append(range(start, start := start + size))
    waiting = iter(turns)
    errors: dict[int, Exception] = {}
    stopped = False

    def take_turns() -> None:
        # Turns are taken in order, so all those before a failed one are under way or done.
        while not (errors or stopped) and (turn := next(waiting, None)):
            try:
                work(turn)
            except Exception as error:
                errors[turn.start] = error

    others = [_pool(os.getpid()).submit(take_turns) for _ in range(min(threads, count) - 1)]
    try:
        take_turns()
    finally:
        stopped = True
    for other in others:
        if not other.cancel():
            other.result()
    if errors:
        raise errors[min(errors)]


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A fork has none of its parent's threads, and so gets a pool of its own."""
    return ThreadPoolExecutor(_MOST_THREADS, "twinset-images")
