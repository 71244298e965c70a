"""The plan for a map-style dataset in an order that can be computed at any position."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Generator

import numpy as np

from twinset import seeds
from twinset.arguments import Indices
from twinset.errors import StateError
from twinset.graph.indexed import Indexed
from twinset.graph.layout import Layout
from twinset.hashing import derive, hash_each
from twinset.orders.order import Order
from twinset.plan.share import Share
from twinset.plan.task import Cursor, Plan, Task, own_tasks, too_few_rows

#: Positions are turned into rows this many at a time, which spreads numpy's call overhead.
_BLOCK = 2**15
#: Batches are read as one up to about this size.
_MERGED_BYTES = 2**24
_MERGED_BYTES_UNDER_LIMIT = 2**20
_MERGED_BATCHES = 128


class IndexedPlan(Plan):
    def __init__(self, node: Indexed, order: Order) -> None:
        self.node, self.order = node, order
        self.name, self.seeded = order.name, order.seeded
        order.length(len(node))

    def count(self, share: Share, key: int) -> int:
        return (
            share.steps
            if share.steps is not None
            else share.count(self.order.length(len(self.node)))
        )

    def pages_needed(self, node: Indexed, world_size: int) -> tuple[Layout, int]:
        layout = self.order.layout(node)
        return layout, self.order.pages_needed(layout, world_size)

    def checked(self, cursor: Cursor, share: Share) -> Cursor:
        epoch, position, _ = cursor
        length = self.order.length(len(self.node))
        if share.own:
            return (
                cursor if share.steps or not position or position < length else (epoch + 1, 0, None)
            )
        if position > length:
            raise StateError(f"The state is at position {position}, but an epoch has {length}.")
        return (epoch + 1, 0, None) if position and share.is_over(length - position) else cursor

    def tasks(self, start: Cursor, seed: int, share: Share, merge: bool = False) -> Generator[Task]:
        epoch, position, _ = start
        key = share.key(seed, epoch)
        row_count = len(self.node)
        length, rows_at = self.order.length(row_count), self.order.epoch(row_count, key)
        if share.steps is not None:
            yield from own_tasks(_edges(length, share), rows_at, start, key, self.seeded)
            return
        size, full, first = share.batch_size, share.full, share.rank * share.batch_size
        arrangement = key if self.seeded else None
        merged = self._batches_per_task(size) if merge else 1
        per_block = max(1, _BLOCK // (size * merged)) * merged
        deals = share.world_size > 1 and self.order.has_lanes
        dealt = self.order.dealt if deals else functools.partial(Order.dealt, self.order)
        # The keys of rows follow from their positions, which a task knows only if they are a run.
        keyed = deals and self.node.traits.draws
        looks_far = self.node.traits.limited and not self.node.traits.prefetches
        # The first batch waits for its own pages only, and the next for few more.
        blocks = itertools.chain((1, 4) if looks_far else (), itertools.repeat(per_block))
        while steps := min(share.regular_steps(length - position), next(blocks)):
            starts = position + full * np.arange(steps)
            positions = dealt(starts[:, None], full, first + np.arange(size)).reshape(-1)
            block = announced = rows_at(positions)
            if looks_far and position > start[1]:
                later = self.order.later(
                    position + steps * full, length, share.rank, share.world_size
                )
                announced = np.concatenate([block, rows_at(later)]) if len(later) else block
            batch_keys = seeds.coming_keys(key, starts + first)
            ends = range(position + full, position + steps * full + 1, full)
            coming: list[Cursor] = [(epoch, end, None) for end in ends]
            for step in range(0, steps, merged):
                own, at = slice(step * size, (step + merged) * size), ends[step] - full + first
                cursors, upcoming = coming[step : step + merged], None if step else announced
                keys = hash_each(key, positions[own]) if keyed else None
                task = Task(block[own], batch_keys[step], cursors, arrangement, upcoming, key, at)
                task.stride, task.keys = full, keys
                task.batch_keys = batch_keys[step : step + merged]
                yield task
            position = ends[-1]
        while step := share.step(length - position):
            low, high = share.span(step)
            positions, at = dealt(np.array(position), step, np.arange(low, high)), position + low
            position += step
            cursor = None if share.is_over(length - position) else (epoch, position, None)
            rows, keys = rows_at(positions), hash_each(key, positions) if keyed else None
            cursors = [cursor or (epoch + 1, 0, None)]
            yield Task(rows, derive(key, at), cursors, arrangement, rows, key, at, 0, keys)

    def _batches_per_task(self, batch_size: int) -> int:
        if not self.node.traits.pure:
            # Users' code loads them one at a time.
            return _MERGED_BATCHES
        room = _MERGED_BYTES_UNDER_LIMIT if self.node.traits.limited else _MERGED_BYTES
        fitting = room // (batch_size * self.node.row_bytes())
        return max(1, min(fitting, _MERGED_BATCHES))


def _edges(length: int, share: Share) -> Indices:
    """A rank with fewer rows than another makes smaller batches, so that no row is left out."""
    steps = share.steps or 0
    if steps <= share.count(length):
        return np.minimum(np.arange(steps + 1) * share.batch_size, length)
    if steps > length:
        raise too_few_rows(length, steps)
    return np.arange(steps + 1) * length // steps
