"""The loader that stands behind an R `dataloader()`.

R takes many batches in one crossing and hands them out one by one. So with each run it gets the
pass's progress, as text that it never looks into, and it counts the batches that it has handed out.
It passes both back with every request, also in another process after `readRDS()`.
"""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from twinset.combining import as_dataset
from twinset.fetch.job import Job
from twinset.fetch.preparing import Run
from twinset.fetch.process import is_child
from twinset.frameworks.torch_parts import Sampler
from twinset.graph.transform import presented_items
from twinset.loader import DataLoader
from twinset.passes import Pass
from twinset.plan.progress import Progress
from twinset.plan.streamed import StreamedPlan
from twinset.plan.task import Cursor, Task
from twinset.sources.foreign import node_of
from twinset.values.rows import Columns, Items, Rows
from twinset_r import from_r
from twinset_r.datasets import RIterable, RReader, RSource
from twinset_r.deferred import InR
from twinset_r.functions import RFunction
from twinset_r.grouping import OutputInR, Uncollated, Uneven, in_groups
from twinset_r.repeating import Repeated, integers
from twinset_r.samplers import Draws
from twinset_r.session import Session
from twinset_r.to_r import Converter, fits_tensor
from twinset_r.wire import Vector

#: A progress as text, how many of its batches R has handed out, and whether it was read back.
Place = tuple[str | None, int, bool]
#: A form that `queued()` in R knows, and the content of a run in that form.
ForR = tuple[str, Any]


@dataclass
class _Finished:
    """A batch that a worker's R has finished, serialised."""

    data: Any

    def work(self) -> tuple[object, None]:
        return ("finished", self.data), None


class ROutput(OutputInR):
    base = 1

    #: Whether the loader's order is drawn at random, as R torch's would be.
    shuffles = True

    def __init__(self, name: str, draws: Draws | None) -> None:
        self.name, self._draws = name, draws

    def __getstate__(self) -> dict[str, Any]:
        """The sampler stays in the main process."""
        return vars(self) | {"_draws": None}

    def executor(self, job: Job, tasks: Iterator[Task]) -> Iterator[Run]:
        draws = self._draws
        return in_groups(lambda: draws is None or draws.reads_ahead, job, tasks)

    @property
    def leaves_work(self) -> bool:  # type: ignore[override]
        return self.name != "arrow" and (self.single or not self.padding.asked)

    @property
    def collates_in_r(self) -> bool:  # type: ignore[override]
        return isinstance(self.collate, RFunction)

    @property
    def cuts_in_r(self) -> bool:  # type: ignore[override]
        return self.name != "arrow" and self.collate is None and not self.padding.asked

    @property
    def _collate_op(self) -> str:
        return "collate_item" if self.single else "collate"

    def prepare(self, rows: Rows, cursors: list[Cursor]) -> Run:
        if isinstance(self.collate, RFunction):
            session = self.collate._reference.session
            rows = InR.of(rows, session)
            rows = rows.then(self._collate_op, self.collate._reference.wire, rows.index)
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
        if isinstance(prepared, Uncollated):
            cells = Converter(session, prepared.rows, marked=True).batch(prepared.batch, n)
            prepared = Repeated(("batch", 0, None), [2], cells, None, prepared.seeds)
        if isinstance(prepared, Repeated):
            if self.collate is not None:
                prepared = prepared.then(self._collate_op, self.collate._reference.wire)
            return "repeated", prepared.for_r()
        if not isinstance(prepared, Rows):
            size = len(prepared) // n
            return "batches", [session.arrow(prepared.slice(k * size, size)) for k in range(n)]
        convert = Converter(session, prepared.index, tensors=self.name == "torch")
        if not isinstance(prepared, Columns):
            return "batches", [convert.value(prepared.items()[0])]
        if isinstance(prepared, Uneven):
            return "uneven", (convert.batch(prepared.tree), integers(prepared.sizes))
        if n == 1:
            return "batches", [convert.batch(prepared.tree)]
        return "columns", convert.batch(prepared.tree, n)

    def draw_seed(self) -> int:
        return int(from_r.scalar(_requester[-1].call("draw_seed", self.name, self.shuffles)))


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

    def __init__(self, dataset: object, output: str, **options: Any) -> None:
        draws = None
        for name in ("sampler", "batch_sampler"):
            if isinstance(options[name], RIterable):
                keyed = isinstance(node_of(as_dataset(dataset)), RSource)
                options[name] = draws = Draws(options[name], name == "batch_sampler", keyed)
        super().__init__(dataset, output=ROutput(output, draws), **options)
        plan = self._epochs.pipeline().plan
        self.output.shuffles = plan.seeded and not isinstance(plan, StreamedPlan)
        #: What R's stand-ins for the loader's two samplers read from.
        self.parts = {name: Sampler(self._epochs) for name in ("sampler", "batch_sampler")}

    def move_to(self, session: Session, place: Place) -> Progress:
        _requester[:] = [session]
        text, received, read_back = place
        progress = Progress(seed=self.seed) if text is None else Progress(*json.loads(text))
        epoch, position, mark = progress.coming[-received] if received else progress.cursor
        progress.cursor, progress.coming = (epoch, position, mark), []
        progress.loaded |= read_back
        # The samplers tell by its identity that the loader has not moved.
        if progress != self._epochs.progress:
            self._epochs.progress = progress
        return self._epochs.progress


class RPass:
    def __init__(self, loader: RLoader) -> None:
        self._loader = loader
        #: The place after the last run sent.
        self._end: Place | None = None
        #: The reader whose next call R was told of with that run.
        self._reader: RReader | None = None

    def pull(
        self, session: Session, place: Place, first: bool, answer: Vector | None
    ) -> tuple[object, ...]:
        """The run after `place`, the progress before it, its length and whether it is the last.

        Then the call that the next pull is sure to begin with, if any. R makes that by itself just
        before, and brings the `answer`, which saves a crossing for each batch.
        """
        if self._reader is not None:
            self._reader.answer, self._reader = answer, None
        session.last_reader = None
        loader = self._loader
        if first or place != self._end:
            progress = loader.move_to(session, place)
            if not first and not progress.cursor[1]:
                return "batches", [], as_text(progress), 0, True, None
            start = progress.next_pass() if first else replace(progress, loaded=False)
            self.current = Pass(
                start, loader._epochs.runs, functools.partial(_for_r, loader, session)
            )
        progress = self.current.progress
        if progress.coming:
            # An interrupt came after this run was made, so R never got it.
            self.current.drop_run()
        # Work names R objects, which must live until R has done it.
        form, content, self._work = self.current.next_run() or ("batches", [], None)
        self._end = (as_text(progress), len(progress.coming), False)
        is_last = not (progress.coming and progress.coming[0][1])
        if progress.coming:
            progress.cursor, progress.coming = progress.coming[0], []
        return form, content, *self._end[:2], is_last, None if is_last else self._next_call(session)

    def _next_call(self, session: Session) -> object:
        """A plan reads an iterable or a sampler once for each step, unless a view is between."""
        loader, reader = self._loader, session.last_reader and session.last_reader()
        if not (reader and reader.next_call and loader.max_tokens is None):
            return None
        epochs, (n, *call) = loader._epochs, reader.next_call
        direct = reader._stream in (epochs.current_job().source, loader.output._draws)
        alone = not loader.num_workers and epochs.ranks.place()[1] == 1
        if not (direct and alone and n == (loader.batch_size or 1)):
            return None
        self._reader = reader
        return call


def _for_r(loader: RLoader, session: Session, run: Run) -> tuple[str, object, object]:
    form, content = loader.output.for_r(run, session)
    return form, content, run.prepared if form in ("work", "repeated") else None
