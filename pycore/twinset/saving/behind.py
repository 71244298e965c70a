"""Writes a chunk on another thread, while the next is computed."""

from __future__ import annotations

import functools
from collections.abc import Callable

from twinset.store.requests import Request


class WriteBehind:
    """One write runs at a time. Its error comes from the next call, so none follows a failure."""

    def __init__(self) -> None:
        self._pending: Request[None] | None = None

    def start(self, write: Callable[..., None], *arguments: object) -> None:
        self.close()
        self._pending = Request(functools.partial(write, *arguments))

    def close(self) -> None:
        """Wait for the last write. After an interrupt, call this again."""
        if self._pending is not None:
            self._pending.wait()
            done, self._pending = self._pending, None
            done.result()
