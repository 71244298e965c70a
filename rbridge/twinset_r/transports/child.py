"""R runs in a process of its own, where it may load R torch."""

from __future__ import annotations

import os
from typing import Any

from twinset.errors import WorkerError
from twinset.fetch.process import POLL_SECONDS, Child, ProcessLostError
from twinset_r import installation
from twinset_r.conditions import SetupError
from twinset_r.interrupts import Interrupts
from twinset_r.session import Session

#: The first byte of each message on the socket.
_CALL, _REPLY, _PROBLEM = b"c", b"r", b"p"


class ChildSession(Session):
    shares_memory = False

    def __init__(self) -> None:
        super().__init__()
        command = [installation.rscript(), str(installation.BOOT), *installation.boot_arguments()]
        self._child = Child(command, {})
        self._process = os.getpid()

    def is_alive(self) -> bool:
        return self._child.is_alive()

    def exchange(self, message: bytearray) -> Any:
        if self._process != os.getpid():
            raise WorkerError(
                "A forked process cannot use its parent's R process. Use twinset's DataLoader, "
                'or give torch\'s `multiprocessing_context="spawn"`.'
            )
        try:
            with Interrupts(self._give_up_if_repeated) as interrupts:
                return self._converse(message, interrupts)
        except ProcessLostError:
            self._child.close(grace=0.2)
            raise ProcessLostError(
                f"The R process {self._child.fate()}, and the R objects in it are gone."
            ) from None

    def _converse(self, message: bytearray, interrupts: Interrupts) -> Any:
        channel = self._child.channel
        try:
            channel.send(_CALL, message)
            return self._await_reply(interrupts)
        except BaseException:
            # The reply would be taken for that of the next call.
            self._child.close(grace=0.2)
            raise

    def _await_reply(self, interrupts: Interrupts) -> Any:
        channel = self._child.channel
        while True:
            # Even after Ctrl-C the reply must be read, or it would be taken for the next one.
            while not channel.wait(POLL_SECONDS):
                # More than once, since R may not have begun the work yet.
                if interrupts.count:
                    self._child.interrupt()
            received = channel.receive()
            kind, body = received[:1], memoryview(received)[1:]
            if kind == _PROBLEM:
                raise SetupError(str(body, "utf-8"))
            if kind == _REPLY:
                return body
            channel.send(_REPLY, self.serve(body))

    def _give_up_if_repeated(self, count: int) -> None:
        """R may be in compiled code that ignores interrupts, or on Windows not get them."""
        if count > 1:
            self._child.kill()
