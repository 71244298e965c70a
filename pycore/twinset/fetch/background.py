"""Gathers the next batches on a thread, while the user works on the current ones.

Only twinset's own gathers run there, so the batches are the same. It starts once a pass has shown
that it would pay: handing over costs time, and the batches arrive outside the processor's cache.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from twinset.fetch.preparing import Run
from twinset.values.column import is_off_cpu
from twinset.values.lazy import LazyTake, gathered
from twinset.values.tree import leaves, map_leaves

#: Gathering a batch must take at least so many seconds, and the user's work a multiple of that.
LEAST_SECONDS = 20e-6
_LEAST_RATIO = 4
_BYTES_PER_SECOND = 8e9


def in_background(runs: Iterator[Run]) -> Iterator[Run]:
    # Never after the first run: a short pass has only its last batch left then.
    for count in itertools.count(1):
        asked = time.perf_counter()
        run = next(runs, None)
        if run is None:
            return
        given = time.perf_counter()
        cost, batches = (
            given - asked + _deferred_bytes(run.prepared) / _BYTES_PER_SECOND,
            len(run.cursors),
        )
        is_slow = count > 1 and cost >= LEAST_SECONDS * batches
        # On a GPU, another thread's work would not wait for the user's stream.
        is_slow = is_slow and not any(is_off_cpu(leaf) for _, leaf in leaves(run.prepared))
        yield run
        del run
        if is_slow and time.perf_counter() - given >= _LEAST_RATIO * cost:
            break
    with ThreadPoolExecutor(1, "twinset-gather") as thread:
        coming: Future[Run | None] = thread.submit(_gathered, runs)
        while (run := coming.result()) is not None:
            coming = thread.submit(_gathered, runs)
            yield run


def _deferred_bytes(prepared: Any) -> int:
    return sum(leaf.nbytes for _, leaf in leaves(prepared) if isinstance(leaf, LazyTake))


def _gathered(runs: Iterator[Run]) -> Run | None:
    run = next(runs, None)
    return run and run._replace(prepared=map_leaves(gathered, run.prepared))
