"""The loader that stands behind an R `dataloader()`.

R takes many batches in one crossing and hands them out one by one, so only R knows which the user
has received. It therefore keeps the progress, as text, and passes it in with every request.
"""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinset.fetch.job import Run
from twinset.fetch.process import is_child
from twinset.loader import DataLoader
from twinset.output import Output
from twinset.plan.indexed import IndexedPlan
from twinset.plan.progress import Progress
from twinset.plan.task import Cursor
from twinset.transform import presented_items
from twinset.values.arrow import to_record_batch
from twinset.values.rows import Columns, Items, Rows
from twinset_r import from_r
from twinset_r.deferred import InR, RFunction, next_seed
from twinset_r.session import Session
from twinset_r.to_r import Converter
from twinset_r.wire import text

#: Work for R is written down for at most so many batches, or so long, in one crossing.
_DEFERRED_BATCHES = 32
_DEFERRED_SECONDS = 0.002


@dataclass
class _Work:
    """What R must still do for one batch."""

    rows: InR
    seed: int | None


class ROutput(Output):
    # Each crossing costs more than a few cache misses do.
    merged_bytes = 2**23

    def __init__(self, name: str) -> None:
        self.name = name

    def prepare(self, rows: Rows, n: int) -> Any:
        if isinstance(self.collate, RFunction):
            session = self.collate._reference.session
            op = "collate_item" if self.single else "collate"
            rows = InR.of(rows, session).then(op, self.collate._reference.wire, rows.index)
        elif self.collate is not None:
            items = presented_items(rows)
            return Items([self.collate(items[0] if self.single else items)], rows.index[:1])
        elif self.name == "arrow":
            return to_record_batch(rows.batch())
        if not isinstance(rows, InR):
            return (
                Items(rows.items(), rows.index)
                if self.single
                else Columns(rows.batch(), rows.index)
            )
        if is_child():
            return _Packed(rows.ask("finished", self.name, self.single).data)
        return _Work(rows, next_seed())

    def for_r(self, prepared: Any, n: int, session: Session) -> list[Any]:
        """For each batch, its value and None, or None and the work that gives its value."""
        if isinstance(prepared, _Work):
            return [(None, (prepared.rows.expression, prepared.seed))]
        if isinstance(prepared, _Packed):
            return [(None, (("finished", memoryview(prepared.data)), None))]
        if not isinstance(prepared, Rows):
            size = len(prepared) // n
            values = [session.arrow(prepared.slice(k * size, size)) for k in range(n)]
        else:
            convert = Converter(session, prepared.index, tensors=self.name == "torch")
            if isinstance(prepared, Columns):
                values = convert.batches(prepared.tree, n)
            else:
                values = [convert.value(prepared.items()[0])]
        return [(value, None) for value in values]

    def draw_seed(self) -> int:
        return int(from_r.scalar(_requester[-1].call("draw_seed", self.name)))


@dataclass
class _Packed:
    """A batch that a worker's R has finished and serialised."""

    data: Any


#: The session whose request is being served. An output cannot hold it, since outputs are pickled.
_requester: list[Session] = []


class WorkerStart:
    """Runs in each worker, and passes the user's start-up to the worker's R if it has any."""

    def __init__(self, start: RFunction) -> None:
        self._start = start

    def __call__(self, number: int) -> None:
        self._start(number + 1)


class RLoader(DataLoader):
    def resume(self, session: Session, progress: str | None) -> RLoader:
        _requester[:] = [session]
        if progress is not None:
            epoch, position, mark, loaded, seed = json.loads(progress)
            self._progress = Progress((epoch, position, mark), loaded, seed)
        return self

    def progress(self) -> str:
        return json.dumps([*self._progress.cursor, self._progress.loaded, self._progress.seed])

    def for_r(self, run: Run, session: Session) -> list[Any]:
        output = self._job.output
        assert isinstance(output, ROutput)
        return output.for_r(run[0], len(run[1]), session)


class RPass:
    """The runs of one epoch, from wherever R says that it stands."""

    def __init__(self, loader: RLoader) -> None:
        self._loader = loader
        self._runs: Iterator[Run] | None = None
        self._expected: str | None = None
        self._failure: Exception | None = None
        #: The rows of work that R has not done yet keep the R objects that it needs alive.
        self._pending: list[Run] = []

    def pull(self, session: Session, progress: str | None, first: bool) -> Any:
        """Some batches, the progress after each, and the progress if there are none."""
        loader = self._loader.resume(session, progress)
        start = loader._progress.next_start() if first else loader._progress.cursor
        if not first and not start[1]:
            return [], None, progress
        runs, self._runs = self._runs, None
        failure, self._failure = self._failure, None
        if runs is None or progress != self._expected:
            runs = loader._runs(start)
        elif failure is not None:
            raise failure
        self._pending = self._read(runs, session)
        try:
            batches = [batch for run in self._pending for batch in loader.for_r(run, session)]
        except ValueError:
            batches = self._until_failure(session)
        cursors = [cursor for _, each in self._pending for cursor in each][: len(batches)]
        texts = [self._text(cursor) for cursor in cursors]
        self._runs, self._expected = runs, texts[-1] if texts else None
        self._pending = [run for run in self._pending if isinstance(run[0], _Work)]
        return batches, text(texts), self._text((start[0] + 1, 0, None))

    def _read(self, runs: Iterator[Run], session: Session) -> list[Run]:
        loader, calls = self._loader, session.calls
        deadline = time.monotonic() + _DEFERRED_SECONDS
        ahead = isinstance(loader._plan, IndexedPlan) and not loader.num_workers
        pending: list[Run] = []
        try:
            for run in runs:
                pending.append(run)
                cheap = isinstance(run[0], _Work) and session.calls == calls
                if not (ahead and cheap) or len(pending) == _DEFERRED_BATCHES:
                    break
                if time.monotonic() > deadline:
                    break
        except Exception as error:
            if not pending:
                raise
            self._failure = error
        return pending

    def _until_failure(self, session: Session) -> list[Any]:
        """The batches of a merged run before the one that R cannot hold."""
        batches: list[Any] = []
        try:
            for prepared, cursors in self._pending:
                parts = [prepared]
                if len(cursors) > 1:
                    parts = [
                        prepared.take(p) for p in np.split(np.arange(len(prepared)), len(cursors))
                    ]
                for part in parts:
                    batches += self._loader.for_r((part, cursors[:1]), session)
        except ValueError as error:
            if not batches:
                raise
            self._failure = error
        return batches

    def _text(self, cursor: Cursor) -> str:
        epoch, position, mark = cursor
        seed = self._loader._progress.seed
        stream = "null" if mark is None else json.dumps(mark)
        return f"[{epoch}, {position}, {stream}, false, {'null' if seed is None else seed}]"
