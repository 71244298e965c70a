"""Keeps other processes from shortening mapped files while rows are copied from them.

Reading a map past its file's end kills the process. On Linux, a read lease makes whoever opens the
file for writing wait until the lease ends. It is given only to the file's owner, on a local disk,
and while nobody has the file open for writing.
"""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence

#: Each lease needs an open file.
_MOST_FILES = 64
_WRITERS_SECONDS = 0.1
_being_written: set[str] = set()

if sys.platform == "linux":
    import fcntl

    def _lease(file: int, path: str) -> None:
        """A writer that has just come may be about to shorten the file, and gets time to do so."""
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            _being_written.discard(path)
        except BlockingIOError:
            if path not in _being_written:
                _being_written.add(path)
                time.sleep(_WRITERS_SECONDS)

    @contextlib.contextmanager
    def leased(paths: Sequence[str]) -> Iterator[None]:
        opened = []
        try:
            for path in paths if len(paths) <= _MOST_FILES else ():
                with contextlib.suppress(OSError):
                    opened.append(file := os.open(path, os.O_RDONLY))
                    # The system signals a waiting writer. SIGIO would end this process.
                    fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
                    _lease(file, path)
            yield
        finally:
            for file in opened:
                # Closing is not enough if another thread has forked since.
                with contextlib.suppress(OSError):
                    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
                os.close(file)

else:

    def leased(paths: Sequence[str]) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()
