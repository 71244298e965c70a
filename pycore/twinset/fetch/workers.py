"""A loader's pools of workers. Each pass that is under way has one to itself."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Any

from twinset.errors import ArgumentError, listed, shown
from twinset.fetch.contents import Contents
from twinset.fetch.job import Job
from twinset.fetch.pool import Pool
from twinset.fetch.preparing import Run
from twinset.fetch.worker import Setup
from twinset.graph import walk
from twinset.plan.task import Cursor
from twinset.sources.iterated import Iterated, offer_epoch


def start_method(context: Any) -> str | None:
    """From torch's `multiprocessing_context`."""
    method = context.get_start_method() if hasattr(context, "get_start_method") else context
    known = ["spawn", "forkserver", *(["fork"] if sys.platform != "win32" else [])]
    if method not in (None, *known):
        raise ArgumentError(
            f"`multiprocessing_context` must be one of {listed(known)}, not {shown(context)}."
        )
    return None if method is None else str(method)


@dataclass
class Workers:
    count: int
    prefetch: int = 2
    timeout: float | None = None
    method: str | None = None
    #: Whether they stay between passes. None leaves that to what they are and what they read.
    persistent: bool | None = None
    #: Each pool, with the token of the pass that has it.
    _users: dict[Pool, object] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_users": {}}

    def close(self) -> None:
        for pool in self._users:
            pool.close()

    def runs(
        self, setup: Setup, seed: int, cursor: Cursor, run: Callable[[Pool, Cursor], Iterator[Run]]
    ) -> Generator[Run]:
        """A new pass takes the pool of the last, which has most likely been abandoned.

        If that one goes on after all, it starts again from where it is, in another pool.
        """
        token, epoch, takes_over = object(), cursor[0], True
        while takes_over or cursor[1]:
            idle = [pool for pool, user in self._users.items() if user is None]
            pool = next(iter(idle or (self._users if takes_over else ())), None)
            pool = pool or Pool(self.count, self.prefetch, self.timeout)
            self._users[pool], takes_over, lasting = token, False, False
            try:
                lasting = self._begin(pool, setup, seed, epoch)
                runs = run(pool, cursor)
                while self._users[pool] is token:
                    # Popped, so that this frame does not keep a batch and its shared memory.
                    if not (answer := [next(runs, None)])[0]:
                        return
                    cursor = (answer[0].cursors or [cursor])[-1]
                    yield answer.pop()  # type: ignore[misc]
            finally:
                if self._users[pool] is token:
                    self._users[pool] = None
                    if not lasting:
                        pool.stop()

    def inspect(
        self, setup: Setup, seed: int | None, epoch: int, look: Callable[[Job], object]
    ) -> Any:
        """What `look` finds in a worker. Before there is a seed, that worker is not kept."""
        workers = self if seed is not None else Workers(1, 1, self.timeout, self.method, False)
        try:
            start = (epoch, 0, None)
            [run] = workers.runs(setup, seed or 0, start, lambda pool, _: pool.inspect(look))
        finally:
            if workers is not self:
                workers.close()
        return run.prepared

    def _begin(self, pool: Pool, setup: Setup, seed: int, epoch: int) -> bool:
        forks = self.method == "fork"
        if self.method is None and sys.platform == "linux":
            forks = Contents.of(setup.job, setup.init).forks
        # An iterable may count its own epochs, so the copy that reads it stays, as without workers.
        iterables = [node for node in walk.nodes(setup.job.source) if isinstance(node, Iterated)]
        for node in iterables:
            # Here too, since it may keep its epoch in memory that it shares with the workers.
            offer_epoch(node.owner, epoch)
        lasting = (bool(iterables) or not forks) if self.persistent is None else self.persistent
        return pool.begin(setup, seed, epoch, forks, lasting) and lasting
