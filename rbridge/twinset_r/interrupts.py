"""Ctrl-C during a call to R, which must end R's work and leave the conversation whole."""

from __future__ import annotations

import _signal as signal  # The public module spends 10 microseconds on enums.
from collections.abc import Callable
from typing import TypeVar

from twinset.randomness import on_main_thread

Result = TypeVar("Result")


class Interrupts:
    """Within the block, Ctrl-C is counted and calls `on_each`. It is raised at the end."""

    def __init__(self, on_each: Callable[[int], None]) -> None:
        self.count = 0
        self._on_each = on_each

    def __enter__(self) -> Interrupts:
        self._holds = (
            on_main_thread() and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        )
        if self._holds:
            signal.signal(signal.SIGINT, self)
        return self

    def __call__(self, *signal_and_frame: object) -> None:
        self.count += 1
        self._on_each(self.count)

    def __exit__(self, *exception: object) -> None:
        if self._holds:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if self.count:
            raise KeyboardInterrupt from None


def interruptibly(function: Callable[..., Result], *arguments: object) -> Result:
    """Run Python code that R has called back, which Ctrl-C must be able to stop."""
    held = signal.getsignal(signal.SIGINT)
    if not (isinstance(held, Interrupts) and on_main_thread()):
        return function(*arguments)
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        return function(*arguments)
    finally:
        signal.signal(signal.SIGINT, held)
