"""The rows that a loader's latest pass has skipped."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from twinset import notices
from twinset.errors import Row
from twinset.fetch.preparing import Run
from twinset.graph.skipped import Failure, Limit, Skips, check_count
from twinset.plan.progress import Progress

_MOST_SHOWN = 20
#: Tells failures apart: the row, and the position at which its task ends. A row that a stream's
#: reader skipped has no position, so its error's message stands in.
_Name = tuple[int, int | str]


class SkippedRow(NamedTuple):
    """A row that `skip_errors` left out, and the message of its error."""

    row: int
    cause: str


class Tally:
    def __init__(self) -> None:
        #: By name and by how often the pass has met that name. So a row that is loaded again after
        #: an error counts once, and one that is in the epoch twice counts twice.
        self._failures: dict[tuple[_Name, int], Failure] = {}
        self._met: Counter[_Name] = Counter()
        self._last: Skips | None = None
        #: How many were skipped in this epoch before the state from which the pass began.
        self._before = 0
        #: The count for a saved state. It leaves out rows that a resumed pass may meet again.
        self._settled = 0
        #: That count before the newest run, which a framework may hold back.
        self.before_last_run = 0
        #: Where the pass may go on after an error: before its last batch, or after it.
        self._places: list[object] = []

    @property
    def failures(self) -> list[Failure]:
        return list(self._failures.values())

    def summary(self) -> str:
        count, spell = len(self._failures), notices.spellings[-1]
        lines = [f"Skipped {count:,} row{'s' * (count != 1)} that could not be loaded:"]
        for row, cause, _ in self.failures[:_MOST_SHOWN]:
            lines += [f"Row {spell(Row(row))}: " * ("row" not in cause.facts) + cause.render(spell)]
        lines += [f"and {count - _MOST_SHOWN:,} more"] if count > _MOST_SHOWN else []
        return "\n  ".join(lines)

    def add(self, skips: Skips, limits: Sequence[Limit], ended: bool) -> None:
        """It raises once more rows have failed than the limits allow."""
        failures, self._last = () if skips is self._last else skips.failures, skips
        for failure in failures:
            name = failure.row, str(failure.cause) if failure.in_reader else skips.end
            self._met[name] += 1
            key = name, self._met[name]
            self._settled += key not in self._failures and not failure.in_reader
            self._failures[key] = failure
        count = self._before + len(self._failures)
        # The rows that a reader skips have no position in the epoch.
        allowed = sum(limit.allows(skips.end + count - self._settled, ended) for limit in limits)
        check_count(count, next(reversed(self._failures.values()), None), allowed)

    def counted(
        self, runs: Iterator[Run], limits: Sequence[Limit], progress: Progress
    ) -> Iterator[Run]:
        """Those runs of a pass that have rows."""
        if not progress.cursor[1] or (progress.cursor[:2], progress.skipped) not in self._places:
            self._failures, self._before, self._settled = {}, progress.skipped, progress.skipped
        self._met.clear()
        for run in runs:
            assert run.skips is not None
            self.add(run.skips, limits, ended=not run.cursors[-1][1])
            if run.prepared is not None or len(run.skips.kept):
                self.before_last_run, progress.skipped = progress.skipped, self._settled
                self._places = [(at[:2], self._settled) for at in (progress.cursor, *run.cursors)]
                yield run
