"""The plan for batches whose rows, times their longest row, fit a budget of tokens."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError, Row, StateError, Verb
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.hashing import derive, hash_each
from twinset.orders.order import permutation
from twinset.plan.share import Share
from twinset.plan.task import Cursor, Plan, Task, own_tasks, too_few_rows
from twinset.values.strides import ranges

_BLOCK = 2**15


@dataclass(frozen=True)
class Budget:
    max_tokens: int
    max_rows: int | None = None
    #: A batch has a multiple of this many rows, where at least so many fit.
    multiple: int = 1

    def rows(self, longest: int) -> int:
        return self.rounded(
            min(self.max_tokens // max(1, longest), self.max_rows or self.max_tokens)
        )

    def rounded(self, rows: int) -> int:
        return rows - rows % self.multiple or rows


class BudgetedPlan(Plan):
    """A position counts rows, so that the last batches can be cut anew for any number of ranks."""

    def __init__(self, node: Indexed, budget: Budget, shuffle: bool) -> None:
        self.node, self._budget, self.seeded = node, budget, shuffle
        self.name = (
            f"{'random' if shuffle else 'sequential'} ({budget.max_tokens} tokens, "
            f"at most {budget.max_rows or 'any number of'} rows, in {budget.multiple}s)"
        )
        self._kept: tuple[object, Indices, Indices] | None = None
        self._sizes(node)

    def _sizes(self, node: Indexed) -> Indices:
        sizes = walk.sizes(node)
        if sizes.max(initial=0) > self._budget.max_tokens:
            row = int(np.argmax(sizes > self._budget.max_tokens))
            raise DataError(
                "Row {row} has {size} tokens, more than `max_tokens`, {limit}. Use {verb}.",
                row=Row(row),
                size=sizes[row],
                limit=self._budget.max_tokens,
                verb=Verb("filter_by_size"),
            )
        return sizes

    def batches(self, key: int) -> tuple[Indices, Indices]:
        """The epoch's rows, and where each batch starts among them."""
        arranged = key if self.seeded else None
        # Sizes that a user can change are read again for each epoch.
        fixed = self.node.traits.constant and not self.seeded
        if self._kept is None or not (fixed or self._kept[0] == key):
            sizes = self._sizes(self.node.arranged(arranged))
            made = (
                bucketed(sizes, self._budget, key) if self.seeded else in_turn(sizes, self._budget)
            )
            self._kept = (key, *made)
        return self._kept[1:]

    def count(self, share: Share, key: int) -> int:
        if share.steps is not None:
            return share.steps
        rows, starts = self.batches(key)
        return len(for_ranks(starts, 0, len(rows), share)[share.rank : -1 : share.world_size])

    def checked(self, cursor: Cursor, share: Share) -> Cursor:
        if not share.own and cursor[1] >= max(1, len(self.node)):
            raise StateError(f"The state is at position {cursor[1]}, past the end of an epoch.")
        return cursor

    def tasks(self, start: Cursor, seed: int, share: Share, merge: bool = False) -> Generator[Task]:
        epoch, position, _ = start
        key = share.key(seed, epoch)
        rows, starts = self.batches(key)
        if share.own:
            edges = _in_steps(np.append(starts, len(rows)), share.steps)
            yield from own_tasks(edges, rows.take, start, key, self.seeded)
            return
        cuts = for_ranks(starts, position, len(rows), share).tolist()
        own = range(share.rank, len(cuts) - 1, share.world_size)
        announced = 0
        for batch in own:
            low, high = cuts[batch], cuts[batch + 1]
            last = batch - share.rank + share.world_size >= len(cuts) - 1
            after = (
                (epoch + 1, 0, None)
                if last
                else (epoch, cuts[batch - share.rank + share.world_size], None)
            )
            task = Task(rows[low:high], derive(key, low), [after], key if self.seeded else None)
            task.epoch_key, task.first = key, low
            if high > announced:
                announced = max(high, low + _BLOCK)
                task.upcoming = rows[low:announced]
            yield task


def for_ranks(starts: Indices, position: int, total: int, share: Share) -> Indices:
    """The edges of batches from `position` on, with the last split so that ranks get as many."""
    if position == total:
        return np.array([total])
    cuts = np.concatenate([[position], starts[starts > position], [total]])
    spare = (len(cuts) - 1) % share.world_size
    if spare and share.drop_last:
        return cuts[:-spare]
    for _ in range(share.world_size - spare if spare and share.even else 0):
        lengths = np.diff(cuts)
        splittable = np.flatnonzero(lengths > 1)[-share.world_size :]
        if not len(splittable):
            raise ArgumentError(
                f"The {total - position} rows that are left cannot make equally many batches for "
                f"{share.world_size} ranks. Use `drop_last`, or turn `even_ranks` off."
            )
        batch = splittable[lengths[splittable].argmax()]
        cuts = np.insert(cuts, batch + 1, cuts[batch] + lengths[batch] // 2)
    return cuts


def _in_steps(edges: Indices, steps: int | None) -> Indices:
    """Halves the batches with the most rows until there are `steps`."""
    if steps is not None and steps > edges[-1]:
        raise too_few_rows(int(edges[-1]), steps)
    while steps is not None and (lacking := steps + 1 - len(edges)) > 0:
        lengths = np.diff(edges)
        largest = np.argsort(-lengths, kind="stable")[:lacking]
        edges = np.union1d(edges, edges[largest] + lengths[largest] // 2)
    return edges if steps is None else edges[: steps + 1]


def bucketed(sizes: Indices, budget: Budget, key: int) -> tuple[Indices, Indices]:
    """Rows of like size share a batch. Ties, and the order of the batches, are random."""
    total, longest = len(sizes), int(sizes.max(initial=0))
    shuffled_at = permutation(total, key)
    shuffled = np.arange(total)
    for at in range(0, total, _BLOCK):
        shuffled[at : at + _BLOCK] = shuffled_at(shuffled[at : at + _BLOCK])
    # numpy sorts 16-bit keys in linear time.
    shortfall: Any = (longest - sizes).astype(np.uint16 if longest < 2**16 else np.int64)
    falling = shuffled.take(np.argsort(shortfall.take(shuffled), kind="stable"))
    counts = np.bincount(shortfall)
    runs, at = [np.empty(0, np.int64)], 0
    for gap, end in zip(
        np.flatnonzero(counts).tolist(), np.cumsum(counts[counts > 0]).tolist(), strict=True
    ):
        if at < end:
            step = budget.rows(longest - gap)
            runs.append(np.arange(at, end, step))
            at += len(runs[-1]) * step
    starts = np.concatenate(runs)
    order = np.argsort(hash_each(derive(key, 1), np.arange(len(starts))), kind="stable")
    lengths = np.diff(starts, append=total)[order]
    places, ends = ranges(starts[order], lengths)
    return falling.take(places), ends - lengths


def in_turn(sizes: Indices, budget: Budget) -> tuple[Indices, Indices]:
    """Rows stay in their order, and each batch takes as many as fit."""
    starts, at = [], 0
    while at < len(sizes):
        longest = np.maximum.accumulate(sizes[at : at + budget.rows(int(sizes[at]))])
        fitting = int((longest * np.arange(1, len(longest) + 1) <= budget.max_tokens).sum())
        starts.append(at)
        at += fitting if at + fitting == len(sizes) else budget.rounded(fitting)
    return np.arange(len(sizes)), np.array(starts, np.int64)
