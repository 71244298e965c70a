"""R is the host, and this Python runs inside it through reticulate."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import pyarrow.fs as arrow_fs

from twinset import notices
from twinset.errors import WorkerError
from twinset.fetch import settings
from twinset.randomness import on_main_thread
from twinset.store import requests
from twinset_r import transports
from twinset_r.conditions import NeedsOwnProcess, spell_in_r
from twinset_r.session import Session


class HostedSession(Session):
    r_is_host = True

    def __init__(self, serve_in_r: Callable[[bytearray], bytearray]) -> None:
        super().__init__()
        self._serve_in_r = serve_in_r
        self._depth = 0
        sys.meta_path.insert(0, self)
        transports.set_host(self)
        settings.environments.append(lambda: self.value("environment"))
        notices.spellings.append(spell_in_r)
        notices.sinks.append(
            lambda text: self.call("message", text) if self._depth else notices.sinks[0](text)
        )

    def exchange(self, message: bytearray) -> Any:
        if not on_main_thread():
            raise WorkerError("R code can run only on the main thread.")
        return self._serve_in_r(message)

    def serve(self, request: Any) -> bytearray:
        self._depth += 1
        try:
            return super().serve(request)
        finally:
            self._depth -= 1

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """Keeps code that twinset runs from importing PyTorch, which R torch cannot live with."""
        if name == "torch" and self._depth:
            raise NeedsOwnProcess(
                "This code imports PyTorch, which cannot share a process with R torch. "
                "Pass `process = TRUE` to `py_dataset()`."
            )


def finish() -> None:
    """Requests that are under way while the process ends could crash it."""
    requests.finish()
    getattr(arrow_fs, "finalize_s3", lambda: None)()
