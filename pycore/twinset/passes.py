"""The iterator over a loader, which moves its progress as the user receives each batch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from twinset.fetch.job import Run
from twinset.plan.task import Cursor

if TYPE_CHECKING:
    from twinset.loader import DataLoader


class Pass:
    """One epoch. After an error or an interrupt, it goes on with the batch that was due."""

    __slots__ = ("_batches", "_cursor", "_cursors", "_done", "_loader", "_runs", "_token")

    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader
        self._token = object()
        self._cursor: Cursor | None = None
        self._runs: Iterator[Run] | None = None
        self._batches: Iterator[Any] = iter(())
        self._cursors: list[Cursor] = []
        self._done = False

    def __iter__(self) -> Pass:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if not self._cursors:
            self._refill()
        try:
            batch = next(self._batches)
        except BaseException:
            self._runs, self._cursors = None, []
            raise
        self._cursor = cursor = self._cursors.pop()
        loader = self._loader
        if loader._newest is self._token:
            loader._progress.cursor = cursor
        return batch

    def _refill(self) -> None:
        loader = self._loader
        start = self._cursor or loader._progress.next_start()
        # Only the batch that ends an epoch leaves the cursor at position 0.
        self._done = self._done or (self._cursor is not None and not start[1])
        runs, self._runs, self._batches = self._runs, None, iter(())
        run = None
        if not self._done:
            runs = runs or loader._runs(start)
            run = next(runs, None)
        if run is not None:
            self._batches, self._cursors = loader._deliver(run), run[1][::-1]
            self._runs = runs
        if self._cursor is None and not self._done:
            loader._newest, loader._progress.loaded = self._token, False
        if run is None:
            if not self._done and loader._newest is self._token:
                loader._progress.cursor = (start[0] + 1, 0, None)
            self._done = True
            if not loader.persistent_workers:
                loader.close()
            raise StopIteration
