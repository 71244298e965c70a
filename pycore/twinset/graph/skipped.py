"""Finding the rows of a batch that cannot be loaded, and counting them against a limit."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from twinset.arguments import Indices
from twinset.errors import (
    ArgumentError,
    DataError,
    RemoteError,
    Row,
    TwinsetError,
    Verb,
    WorkerError,
)
from twinset.graph import walk
from twinset.graph.node import Node
from twinset.values.rows import Rows, join_rows, no_rows

Made = TypeVar("Made")

#: Until a stream of unknown length ends, a fraction is taken of at least so many rows.
_ASSUMED_ROWS = 10_000
_reports: ContextVar[list[Failure] | None] = ContextVar("twinset_reports", default=None)


@dataclass(frozen=True, eq=False)
class Limit:
    #: A count, or a fraction if it is below 1.
    value: float
    rows: int | None

    def allows(self, seen: int, ended: bool) -> int:
        if self.value >= 1:
            return int(self.value)
        rows = self.rows or (seen if ended else max(seen, _ASSUMED_ROWS))
        return math.floor(self.value * rows + 1e-9)


class Limited(Node):
    """A node that marks the errors from below it as skippable."""

    limit: Limit


def limits_in(node: Node) -> list[Limit]:
    """Each comes once, also if it guards several nodes."""
    return list(dict.fromkeys(each.limit for each in walk.nodes(node) if isinstance(each, Limited)))


class Failure(NamedTuple):
    row: int
    #: Only the message of the original, so that it holds no memory and can be pickled.
    cause: TwinsetError
    #: Whether a reader met it. After a resume, a reader may meet it again.
    in_reader: bool = False


class Skips(NamedTuple):
    """What became of the rows of a task."""

    failures: Sequence[Failure]
    #: How many rows it had, and the positions among them of those that are left.
    total: int
    kept: Indices
    #: The position in the epoch after them.
    end: int


@contextmanager
def skippable() -> Iterator[None]:
    """Mark an error, unless it is no fault of a row."""
    try:
        yield
    except (MemoryError, ImportError, ArgumentError, RemoteError, WorkerError):
        raise
    except Exception as error:
        vars(error)["twinset_skippable"] = True
        raise


def without_failures(
    load: Callable[[Indices], Made], rows: Indices, probe: Callable[[Indices], object] | None = None
) -> tuple[Made | None, Indices, list[Failure]]:
    """What `load` makes of all positions in `rows` that it can, those positions, and the others.

    `probe` is a cheaper `load` that fails for the same rows.
    """
    kept, failures, retried = np.arange(len(rows)), list[Failure](), False
    while len(kept):
        try:
            return load(kept), kept, failures
        except Exception as error:
            if not hasattr(error, "twinset_skippable"):
                raise
            found = _bisected(probe or load, kept, error)
            if not found and hasattr(error, "twinset_row"):
                found = _first_to_fail(probe or load, kept)
            # The fault may have passed, as on a network. If it stays, it is the whole batch's.
            if not found and retried:
                raise
            retried = not found
        failures += [Failure(int(rows[at]), cause) for at, cause in found.items()]
        kept = kept[~np.isin(kept, list(found))]
    return None, kept, failures


def _error_of(load: Callable[[Indices], object], positions: Indices) -> Exception | None:
    try:
        load(positions)
    except Exception as error:
        # A later step may well dislike a part of a batch. Its real errors come with the whole.
        return error if hasattr(error, "twinset_skippable") else None
    return None


def _bisected(
    load: Callable[[Indices], object], positions: Indices, error: Exception | None
) -> dict[int, TwinsetError]:
    if error is None or len(positions) == 1:
        return {} if error is None else {int(positions[0]): _message_of(error)}
    first, second = (
        _bisected(load, half, _error_of(load, half)) for half in np.array_split(positions, 2)
    )
    return first | second


def _first_to_fail(
    load: Callable[[Indices], object], positions: Indices
) -> dict[int, TwinsetError]:
    """For a row that fails by chance. After the same rows, it draws the same random numbers."""
    passes, fails, error = 0, len(positions), _error_of(load, positions)
    while error is not None and fails - passes > 1:
        middle = (passes + fails) // 2
        if (found := _error_of(load, positions[:middle])) is None:
            passes = middle
        else:
            fails, error = middle, found
    return {} if error is None else {int(positions[fails - 1]): _message_of(error)}


def _message_of(error: Exception) -> TwinsetError:
    if not isinstance(error, TwinsetError):
        return TwinsetError("{kind}: {text}", kind=type(error).__name__, text=str(error))
    facts = {k: v if isinstance(v, int | str | tuple) else str(v) for k, v in error.facts.items()}
    return TwinsetError(error.args[0], **facts)


def check_count(count: int, last: Failure | None, allowed: int) -> None:
    if count > allowed:
        raise DataError(
            "{verb} may skip {allowed} in an epoch, but {count} failed to load.{last}",
            verb=Verb("skip_errors"),
            allowed=f"{allowed:,} row{'s' * (allowed != 1)}",
            count=f"{count:,}",
            last=""
            if last is None
            else TwinsetError(
                " The last was row {row}: {cause}", row=Row(last.row), cause=last.cause
            ),
        )


@contextmanager
def collecting(failures: list[Failure]) -> Iterator[None]:
    """Add to `failures` what readers skip meanwhile."""
    token = _reports.set(failures)
    try:
        yield
    finally:
        _reports.reset(token)


class Sieve:
    """For a reader, which must give as many rows as it is asked for until it ends."""

    def __init__(self, limits: Sequence[Limit]) -> None:
        self._limits, self._failed = limits, 0
        self._last: Failure | None = None

    def read(
        self, n: int, advance: Callable[[int], tuple[Indices, Callable[[Indices], Rows], int]]
    ) -> Rows:
        """`advance(n)` gives the next rows' numbers, what loads some of them, and their end."""
        parts, ended = [], False
        while n and not ended:
            rows, load, end = advance(n)
            good, kept, failures = without_failures(load, rows)
            ended, n = len(rows) < n, n - len(kept)
            parts += [] if good is None else [good]
            if (reports := _reports.get()) is not None:
                reports += [failure._replace(in_reader=True) for failure in failures]
            self._failed, self._last = self._failed + len(failures), [self._last, *failures][-1]
            # A loader has the last word, since this reader may have resumed midway.
            allowed = sum(limit.allows(end, ended and reports is None) for limit in self._limits)
            check_count(self._failed, self._last, allowed)
        return join_rows(parts) if parts else no_rows()
