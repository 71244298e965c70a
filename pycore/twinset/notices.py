"""What twinset tells the user while it works."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

from twinset.errors import spell_in_python


def _to_stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


#: The last one shows messages. An R host appends its own.
sinks: list[Callable[[str], object]] = [_to_stderr]
#: Likewise for spelling the facts of an error that a message quotes, such as rows from 1.
spellings: list[Callable[[object], object]] = [spell_in_python]


def say(text: str) -> None:
    sinks[-1](text)


class Bar:
    """A progress bar. Away from a terminal, it appears only for long work and moves seldom."""

    def __init__(self, label: str, total: int | None, done: int) -> None:
        self._label, self._total, self._first = label, total, done
        self._live = sys.stderr.isatty()
        self._start = time.monotonic()
        self._due = self._start + (0 if self._live else 1)
        self._done, self._shown = done, False

    def show(self, done: int) -> None:
        self._done = done
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + (0.1 if self._live else 2)
            self._draw("")

    def close(self) -> None:
        if self._shown:
            self._draw("\n")

    def _draw(self, end: str) -> None:
        self._shown = True
        speed = (self._done - self._first) / max(1e-3, time.monotonic() - self._start)
        count = f"{self._done:,}"
        if self._total:
            count = f"[{'=' * (30 * self._done // self._total):<30}] {count} of {self._total:,}"
        print(
            f"\r{self._label} {count} rows, {speed:,.0f} a second ",
            end=end,
            file=sys.stderr,
            flush=True,
        )
