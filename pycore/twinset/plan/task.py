"""What a plan hands to the fetch."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.errors import ArgumentError, StateError
from twinset.graph.layout import Layout
from twinset.hashing import derive
from twinset.plan.share import Share
from twinset.values.rows import Rows

#: What finds a position in a stream again, as JSON values. docs/formats.md has the entries.
Mark = dict[str, Any]
#: The epoch, the position in it over all ranks, and a stream's mark. A plain tuple, because one is
#: made for every batch.
Cursor = tuple[int, int, Mark | None]


@dataclass(slots=True)
class Task:
    """One batch, or several of equal size that may be read as one."""

    #: The rows to fetch, or those that a stream has already read.
    rows: Indices | Rows
    #: Seeds the random numbers of users' code.
    key: int
    #: Where the pass stands after each batch.
    cursors: list[Cursor]
    #: In a shuffled epoch, the key by which zips and mixes arrange their members.
    arrangement: int | None = None
    #: These rows and some that follow, for the dataset's `prefetch`.
    upcoming: Indices | None = None


class Plan(ABC):
    #: Names the order in a saved state.
    name: str
    seeded: bool

    @abstractmethod
    def tasks(self, start: Cursor, seed: int, share: Share) -> Generator[Task]:
        """The rest of `start`'s epoch. The last cursor is the start of the next epoch."""

    @abstractmethod
    def count(self, share: Share, key: int) -> int | None:
        """How many batches the epoch with this key has, if that is known."""

    def pages_needed(self, layout: Layout) -> int:
        """How many pages of a stored dataset must stay in memory."""
        return len(layout.pages)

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
        yield Task(
            rows, derive(key, low), [after or (epoch + 1, 0, None)], key if seeded else None, rows
        )


def too_few_rows(rows: int, steps: int) -> ArgumentError:
    return ArgumentError(
        f"This rank's own {rows} rows cannot make {steps} batches, as another rank's do. "
        "Give the ranks about as many rows, or turn `even_ranks` off."
    )
