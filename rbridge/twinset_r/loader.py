"""The loader that stands behind an R `dataloader()`.

R takes many batches in one crossing and hands them out one by one, so only R knows which the user
has received. It therefore keeps the progress, as text, and passes it in with every request.
"""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from twinset.errors import DataError
from twinset.fetch.job import Run
from twinset.fetch.preparing import Output
from twinset.fetch.process import is_child
from twinset.loader import DataLoader
from twinset.plan.progress import Progress
from twinset.plan.task import Cursor
from twinset.protocol.transform import presented_items
from twinset.values.rows import Columns, Items, Rows
from twinset_r import from_r
from twinset_r.deferred import InR, RFunction
from twinset_r.session import Session
from twinset_r.to_r import Converter, fits_tensor
from twinset_r.wire import text

#: Work that R does batch by batch is written down for so many batches in one crossing.
_WORKS_A_PULL = 32


@dataclass
class _Work:
    """What R must still do for one batch."""

    expression: tuple[Any, ...]
    seed: int | None
    #: Keeps the R objects that the expression names alive.
    rows: InR | None = None


class ROutput(Output):
    base = 1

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
            return self.as_arrow(rows)
        elif self.single and not isinstance(rows, InR):
            return Items(rows.items(), rows.index)
        elif not isinstance(rows, InR) or (self.padding.asked and not self.single):
            tensors = self.name == "torch"
            picks = functools.partial(fits_tensor, tensors)
            # A worker cannot pass on a view of the source.
            batch = self.padded(rows, (lambda *_: False) if is_child() else picks, tensors)
            return Columns(batch, rows.index)
        if is_child():
            packed = rows.ask("finished", self.name, self.single).data
            return _Work(("finished", packed), None)
        return _Work(*rows.work(), rows)

    def for_r(self, prepared: Any, n: int, session: Session) -> tuple[str, Any]:
        """What `R/dataloader-pass.R` makes `n` batches from."""
        if isinstance(prepared, _Work):
            return "work", [(prepared.expression, prepared.seed)]
        if not isinstance(prepared, Rows):
            size = len(prepared) // n
            return "batches", [session.arrow(prepared.slice(k * size, size)) for k in range(n)]
        convert = Converter(session, prepared.index, tensors=self.name == "torch")
        if not isinstance(prepared, Columns):
            return "batches", [convert.value(prepared.items()[0])]
        if n == 1:
            return "batches", [convert.batch(prepared.tree)]
        return "columns", convert.batch(prepared.tree, n)

    def draw_seed(self) -> int:
        return int(from_r.scalar(_requester[-1].call("draw_seed", self.name)))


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

    def _unmerged(self, start: Cursor) -> Iterator[Run]:
        tasks = self._plan.tasks(start, self._progress.seed or 0, self._share())
        return map(self._job.run, next(tasks).apart())

    def for_r(self, run: Run, session: Session) -> tuple[str, Any]:
        output = self._job.output
        assert isinstance(output, ROutput)
        return output.for_r(run[0], len(run[1]), session)


class RPass:
    """The runs of one epoch, from wherever R says that it stands."""

    def __init__(self, loader: RLoader) -> None:
        self._loader = loader
        self._runs: Iterator[Run] | None = None
        self._expected: str | None = None
        #: The last runs sent, which keep the R objects that they name alive until R has read them.
        self._sent: list[Run] = []

    def pull(self, session: Session, progress: str | None, first: bool) -> Any:
        """Some batches in one form, and the progress after each. With none, the epoch is over."""
        loader = self._loader.resume(session, progress)
        start = loader._progress.next_start() if first else loader._progress.cursor
        if not first and not start[1]:
            return "batches", [], progress
        runs, self._runs = self._runs, None
        if runs is None or progress != self._expected:
            runs = loader._runs(start)
        run = next(runs, None)
        if run is None:
            return "batches", [], self._text((start[0] + 1, 0, None))
        if isinstance(run[0], _Work):
            cheap = loader._defers() and not loader.num_workers
            self._sent = [run, *itertools.islice(runs, _WORKS_A_PULL - 1 if cheap else 0)]
            self._runs = runs
            form, content = "work", [loader.for_r(each, session)[1][0] for each in self._sent]
        else:
            self._sent = [run]
            try:
                form, content = loader.for_r(run, session)
                self._runs = runs
            except DataError:
                # The batches before the one that R cannot hold are still due.
                if len(run[1]) == 1:
                    raise
                self._sent = [next(loader._unmerged(start))]
                form, content = loader.for_r(self._sent[0], session)
        texts = [self._text(cursor) for _, cursors in self._sent for cursor in cursors]
        self._expected = texts[-1]
        if form != "work":
            self._sent = []
        return form, content, text(texts)

    def _text(self, cursor: Cursor) -> str:
        epoch, position, mark = cursor
        seed = self._loader._progress.seed
        stream = "null" if mark is None else json.dumps(mark)
        return f"[{epoch}, {position}, {stream}, false, {'null' if seed is None else seed}]"
