"""What a plan hands to the fetch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from twinset.arguments import Indices, RowKeys
from twinset.errors import ArgumentError, StateError
from twinset.graph.indexed import Indexed
from twinset.graph.layout import Layout
from twinset.graph.skipped import Failure, Skips
from twinset.hashing import derive, hash_each
from twinset.plan.share import Share
from twinset.values.rows import Rows, join_rows

#: What finds a position in a stream again, as JSON values. docs/formats.md has the entries.
Mark = dict[str, Any]
#: The epoch, the position in it over all ranks, and a stream's mark. A plain tuple, because one is
#: made for every batch.
Cursor = tuple[int, int, Mark | None]


@dataclass(slots=True)
class Task:
    """One batch, or several of equal size that may be read as one."""

    #: The rows to fetch, those that a stream has already read, or what a user's sampler gave.
    rows: Indices | Rows | list[Any]
    #: Seeds the random numbers of users' code.
    key: int
    #: Where the pass stands after each batch.
    cursors: list[Cursor]
    #: In a shuffled epoch, the key by which zips and mixes arrange their members.
    arrangement: int | None = None
    #: These rows and some that follow, for the dataset's `prefetch`.
    upcoming: Indices | None = None
    #: The key of the epoch, the first row's position in it, and how far apart the batches start.
    epoch_key: int | None = None
    first: int = 0
    stride: int = 0
    #: The rows' keys, once they no longer follow from those.
    keys: RowKeys | None = None
    #: How many of the job's stages the rows have been through.
    done: int = 0
    #: If it has several batches, the `key` of each.
    batch_keys: Sequence[int] = ()

    # For `skip_errors`.
    #: What the stream's readers have skipped since the last task, and all that this one has lost.
    failures: Sequence[Failure] = ()
    skips: Skips | None = None
    #: Whether other ranks count on a batch from it, and the rows of a stream that they all share.
    must_give_batch: bool = False
    step: Rows | None = None

    def row_keys(self) -> RowKeys:
        """Each follows from the seed, the epoch and the row's position."""
        if self.keys is not None:
            return self.keys
        batches = max(1, len(self.cursors))
        starts = self.first + self.stride * np.arange(batches)
        positions = (starts[:, None] + np.arange(len(self.rows) // batches)).reshape(-1)
        return hash_each(self.key if self.epoch_key is None else self.epoch_key, positions)

    def part(self, positions: Indices) -> Task:
        """The task for a copy of some of its rows."""
        rows = self.rows
        part = [rows[at] for at in positions] if isinstance(rows, list) else rows.take(positions)
        return replace(self, rows=part, keys=self.row_keys()[positions])

    @staticmethod
    def of_slots(slots: Sequence[tuple[Task, int]]) -> Task:
        """The task for some rows of others, each given by its task and its place in that."""
        first, start = slots[0]
        if (
            not start
            and len(slots) == len(first.rows) == slots[-1][1] + 1
            and slots[-1][0] is first
        ):
            return first
        key = derive(first.key, start) if start else first.key
        first = replace(first, first=first.first + start)
        if isinstance(first.rows, Rows):
            parts = [cast(Rows, task.rows).take(np.array([at])) for task, at in slots]
            return replace(first, rows=join_rows(parts), key=key)
        rows = [cast(list[Any], task.rows)[at] for task, at in slots]
        numbers = all(isinstance(task.rows, np.ndarray) for task, _ in slots)
        return replace(first, rows=np.array(rows, np.int64) if numbers else rows, key=key)


class Plan(ABC):
    #: Names the order in a saved state.
    name: str
    seeded: bool

    @abstractmethod
    def tasks(self, start: Cursor, seed: int, share: Share, merge: bool = False) -> Generator[Task]:
        """The rest of `start`'s epoch. The last cursor is the start of the next epoch.

        With `merge`, a task of a map-style dataset may cover many batches.
        """

    @abstractmethod
    def count(self, share: Share, key: int) -> int | None:
        """How many batches the epoch with this key has, if that is known."""

    def pages_needed(self, node: Indexed, world_size: int) -> tuple[Layout, int]:
        """The pages of a stored dataset, and how many of them a rank must keep in memory."""
        layout = node.layout()
        return layout, len(layout.pages)

    def checked(self, cursor: Cursor, share: Share) -> Cursor:
        """Check a loaded cursor, and move it to the next epoch if nothing of its own is left."""
        return cursor


def own_tasks(
    edges: Indices, rows_at: Callable[[Indices], Indices], start: Cursor, key: int, seeded: bool
) -> Generator[Task]:
    """A batch between each two `edges`, for a rank's own data.

    Positions then differ from rank to rank, so the cursor counts batches too. Any rank's state
    thus resumes all of them.
    """
    epoch, position, mark = start
    steps, mark = len(edges) - 1, mark or {}
    if position and mark.get("of") != steps:
        raise StateError(
            "Each rank has data of its own, so they resume mid-epoch only with the same batch size."
        )
    for step in range(mark.get("step", 0), steps):
        low, high = edges[step : step + 2].tolist()
        rows = rows_at(np.arange(low, high))
        after = (epoch, high, {"step": step + 1, "of": steps}) if step + 1 < steps else None
        cursors: list[Cursor] = [after or (epoch + 1, 0, None)]
        yield Task(rows, derive(key, low), cursors, key if seeded else None, rows, key, low)


def too_few_rows(rows: int, steps: int) -> ArgumentError:
    return ArgumentError(
        f"This rank's own {rows} rows cannot make {steps} batches, as another rank's do. "
        "Give the ranks about as many rows, or turn `even_ranks` off."
    )
