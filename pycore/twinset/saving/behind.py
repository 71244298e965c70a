"""Writes a chunk on another thread, while the next is computed."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

from twinset.store.requests import Request
from twinset.store.writer import Draft


class WriteBehind:
    """One write runs at a time. Its error comes from the next call, so none follows a failure."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._pending: Request[None] | None = None
        self._writing, self._is_closed = threading.Lock(), False

    def start(self, write: Callable[..., None], *arguments: object) -> None:
        def run() -> None:
            with self._writing:
                if not self._is_closed:
                    write(*arguments)

        self._wait()
        self._draft.wait_for_uploads()
        self._pending = Request(run)

    def _wait(self) -> None:
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def close(self) -> None:
        """No interrupt cuts this short, since the draft is cleaned up and unlocked next."""
        try:
            self._wait()
        finally:
            while not self._is_closed:
                with contextlib.suppress(KeyboardInterrupt), self._writing:
                    self._is_closed = True
