"""The loader that stands behind an R `dataloader()`.

R takes many batches in one crossing and hands them out one by one. So with each run it gets the
pass's progress, as text that it never looks into, and it counts the batches that it has handed out.
It passes both back with every request, also in another process after `readRDS()`.
"""

from __future__ import annotations

import functools
import json
from dataclasses import dataclass, replace
from typing import Any

from twinset.fetch.preparing import Run
from twinset.fetch.process import is_child
from twinset.graph.transform import presented_items
from twinset.loader import DataLoader
from twinset.passes import Pass
from twinset.plan.progress import Progress
from twinset.plan.task import Cursor
from twinset.values.rows import Columns, Items, Rows
from twinset_r import from_r
from twinset_r.deferred import InR
from twinset_r.functions import RFunction
from twinset_r.grouping import OutputInR
from twinset_r.session import Session
from twinset_r.to_r import Converter, fits_tensor

#: A progress as text, how many of its batches R has handed out, and whether it was read back.
Place = tuple[str | None, int, bool]
#: "batches", "columns" that R cuts up or "work" that R evaluates, and those.
ForR = tuple[str, Any]


@dataclass
class _Finished:
    """A batch that a worker's R has finished, serialised."""

    data: Any

    def work(self) -> tuple[object, None]:
        return ("finished", self.data), None


class ROutput(OutputInR):
    base = 1

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def leaves_work(self) -> bool:  # type: ignore[override]
        return self.name != "arrow" and (self.single or not self.padding.asked)

    def prepare(self, rows: Rows, cursors: list[Cursor]) -> Run:
        if isinstance(self.collate, RFunction):
            session = self.collate._reference.session
            op = "collate_item" if self.single else "collate"
            rows = InR.of(rows, session).then(op, self.collate._reference.wire, rows.index)
        elif self.collate is not None:
            items = presented_items(rows)
            made = self.collate(items[0] if self.single else items)
            return Run(Items([made], rows.index[:1]), cursors)
        elif self.name == "arrow":
            return self.as_arrow(rows, cursors)
        elif self.single and not isinstance(rows, InR):
            return Run(Items(rows.items(), rows.index), cursors)
        elif not (isinstance(rows, InR) and self.leaves_work):
            tensors = self.name == "torch"
            lazy = functools.partial(fits_tensor, tensors)
            # A worker cannot pass on a view of the source.
            wanted = (lambda *_: False) if is_child() else lazy
            batch, schema = self.padded(rows, wanted, tensors, len(cursors))
            return Run(Columns(batch, rows.index), cursors, schema)
        if is_child():
            return Run([_Finished(rows.ask("finished", self.name, self.single).data)], cursors)
        return Run([rows.seeded()], cursors)

    def for_r(self, run: Run, session: Session) -> ForR:
        """What `R/dataloader-pass.R` makes the run's batches from."""
        prepared, n = run.prepared, len(run.cursors)
        if isinstance(prepared, list):
            return "work", [each.work() for each in prepared]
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


def as_text(progress: Progress) -> str:
    return json.dumps([getattr(progress, name) for name in Progress.__slots__])


class RLoader(DataLoader):
    output: ROutput

    def move_to(self, session: Session, place: Place) -> Progress:
        _requester[:] = [session]
        text, received, read_back = place
        progress = Progress(seed=self.seed) if text is None else Progress(*json.loads(text))
        epoch, position, mark = progress.coming[-received] if received else progress.cursor
        progress.cursor, progress.coming = (epoch, position, mark), []
        progress.loaded |= read_back
        self._epochs.progress = progress
        return progress


class RPass:
    def __init__(self, loader: RLoader) -> None:
        self._loader = loader
        #: The place after the last run sent.
        self._end: Place | None = None

    def pull(self, session: Session, place: Place, first: bool) -> tuple[object, ...]:
        """The run after `place`, the progress before it and its length, which is 0 at the end."""
        loader = self._loader
        if first or place != self._end:
            progress = loader.move_to(session, place)
            if not first and not progress.cursor[1]:
                return "batches", [], as_text(progress), 0
            start = progress.next_pass() if first else replace(progress, loaded=False)
            self.current = Pass(
                start, loader._epochs.runs, functools.partial(_for_r, loader, session)
            )
        progress = self.current.progress
        if progress.coming:
            progress.cursor, progress.coming = progress.coming[0], []
        # Work names R objects, which must live until R has done it.
        form, content, self._work = self.current.next_run() or ("batches", [], None)
        self._end = (as_text(progress), len(progress.coming), False)
        return form, content, *self._end[:2]


def _for_r(loader: RLoader, session: Session, run: Run) -> tuple[str, object, object]:
    form, content = loader.output.for_r(run, session)
    return form, content, run.prepared if form == "work" else None
