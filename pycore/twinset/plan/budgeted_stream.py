"""The plan for a stream whose batches fit a budget of tokens."""

from __future__ import annotations

import itertools
from collections.abc import Generator
from contextlib import closing

import numpy as np

from twinset.errors import DataError, Row, Verb
from twinset.graph.stream import Reader, State, Stream, StreamView
from twinset.hashing import derive
from twinset.plan.budgeted import Budget, for_ranks
from twinset.plan.lookahead import Lookahead
from twinset.plan.share import Share
from twinset.plan.streamed import READER_KEY, StreamedPlan
from twinset.plan.task import Cursor, Task
from twinset.values.measuring import measure
from twinset.values.rows import Rows
from twinset.values.tree import Path

_READ_ROWS = 64
#: The batches of so many last steps may be split, so that all ranks get as many.
_LAST_STEPS = 4


class BudgetedStreamPlan(StreamedPlan):
    """Rows stay in their order, and each batch takes as many as fit.

    A step follows from the rows after its position alone, so a resume cuts the same batches.
    """

    name = "iterable (by tokens)"

    def __init__(self, source: Stream, budget: Budget) -> None:
        self.source, self.budget = source, budget

    def count(self, share: Share, key: int) -> int | None:
        return None

    def tasks(self, start: Cursor, seed: int, share: Share, merge: bool = False) -> Generator[Task]:
        epoch, position, mark = start
        mark = mark or {}
        if share.own and position and "own" not in mark:
            # The state is another rank's, whose batches had other numbers of rows.
            yield from itertools.islice(
                self.tasks((epoch, 0, None), seed, share), mark.get("step", 0), None
            )
            return
        key, salt = derive(seed, epoch), share.own[0] if share.own else 0
        measured = _Measured(self.source, self.budget)
        ahead = Lookahead(measured, epoch, derive(key, READER_KEY), mark, _READ_ROWS)
        with closing(ahead):
            measured.unwanted = position - mark.get("at", 0)
            ahead.skip_to(position)
            cutter = _Cutter(ahead, measured.sizes, self.budget, share)
            edges, done = cutter.next_step(), mark.get("step", 0)
            if position and len(edges) == 1:
                yield from self.tasks((epoch + 1, 0, None), seed, share)
            while share.rank < len(edges) - 1:
                low, high = edges[share.rank : share.rank + 2]
                rows, first = ahead.pop(edges[-1], low, high), position + low
                position, done = position + edges[-1], done + 1
                own = {"step": done, "own": 1} if share.own else {}
                after: Cursor = (epoch, position, ahead.mark() | own)
                edges = cutter.next_step()
                after = after if len(edges) > 1 else (epoch + 1, 0, None)
                task = Task(rows, derive(key, first, salt), [after], first=first)
                task.epoch_key = share.key(seed, epoch)
                task.failures, ahead.failures = ahead.failures, []
                yield task


class _Cutter:
    def __init__(self, ahead: Lookahead, sizes: list[int], budget: Budget, share: Share) -> None:
        #: `sizes` are those of the rows that wait in `ahead`, and grow as that reads.
        self._ahead, self._sizes, self._budget, self._share = ahead, sizes, budget, share
        #: The edges of the batches that are known, among those rows.
        self._edges = [0]

    def next_step(self) -> list[int]:
        """The edges of its batches, one for each rank. Pop its rows before asking again."""
        ranks, edges = self._share.world_size, self._edges
        horizon = _LAST_STEPS * ranks if ranks > 1 else 1
        while len(edges) <= horizon and (rows := self._fitting(edges[-1])):
            edges.append(edges[-1] + rows)
        if len(edges) > horizon or (self._ahead.has_failed and len(edges) > ranks):
            step = edges[: ranks + 1]
            self._edges = [edge - step[-1] for edge in edges[ranks:]]
        elif self._ahead.has_failed:
            # More rows than there are, so that the error comes when they are asked for.
            return [0] * ranks + [len(self._sizes) + 1]
        else:
            step = for_ranks(np.array(edges[:-1]), 0, edges[-1], self._share)[: ranks + 1].tolist()
            self._edges = [0]
        del self._sizes[: step[-1]]
        return step

    def _fitting(self, start: int) -> int:
        """How many rows the batch at `start` has, or 0 if there is none to be had."""
        sizes, budget, count, longest = self._sizes, self._budget, 0, 1
        room = budget.max_rows or budget.max_tokens
        while True:
            if start + count == len(sizes):
                self._ahead.fill(len(sizes) + 1)
            if start + count == len(sizes):
                return 0 if self._ahead.has_failed else count
            if sizes[start + count] > longest:
                longest = sizes[start + count]
                room = min(room, budget.max_tokens // longest)
            if count >= room:
                return budget.rounded(count)
            count += 1


class _Measured(StreamView):
    """For one pass. It notes the size of each row that is read, after the first `unwanted`."""

    def __init__(self, source: Stream, budget: Budget) -> None:
        self.inputs, self.traits, self.limit = (source,), source.traits, budget.max_tokens
        self.sizes: list[int] = []
        self.unwanted = 0

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        inner, ragged = state or (None, ())
        source = self.inputs[0].open(epoch, key, inner)
        return _MeasuringReader(source, self, set(map(tuple, ragged)))


class _MeasuringReader(Reader):
    def __init__(self, source: Reader, view: _Measured, ragged: set[Path]) -> None:
        super().__init__(source)
        self._view, self._ragged = view, ragged

    def read(self, n: int) -> Rows:
        view, rows = self._view, self.inputs[0].read(n)
        if not len(rows):
            return rows
        rows, behind = rows.evaluated(), min(view.unwanted, len(rows))
        view.unwanted -= behind
        sizes = measure(rows, self._ragged)[behind:]
        if sizes.max(initial=0) > view.limit:
            at = int(np.argmax(sizes > view.limit))
            raise DataError(
                "Row {row} has {size} tokens, more than `max_tokens`, {limit}. Use {filter} to "
                "leave such rows out, or {flat_map} to cut them up.",
                row=Row(rows.index[behind + at]),
                size=sizes[at],
                limit=view.limit,
                filter=Verb("filter"),
                flat_map=Verb("flat_map"),
            )
        view.sizes += sizes.tolist()
        return rows

    def state(self) -> State:
        inner = super().state()
        return None if inner is None else [inner, sorted(map(list, self._ragged), key=repr)]
