"""Requests to a remote store: made again when they fail or stall, and many at a time.

The threads are daemons, so that a request that never returns cannot keep the process alive.
"""

from __future__ import annotations

import atexit
import os
import queue
import random
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Generic, TypeVar

from twinset.errors import ArgumentError, RemoteError, TwinsetError, shown
from twinset.resources import variable

Given = TypeVar("Given")
Made = TypeVar("Made")
#: What runs a request unless that has begun, and about how many bytes it moves.
_Entry = tuple[Callable[[], bool], int]

THREADS, THREAD_NAME = 32, "twinset-remote"
#: The bytes under way stay within a window, so that requests do not stall each other on a slow
#: link. It grows with each that takes at most `_QUICK_SECONDS`, and halves with any other.
_LEAST_WINDOW, _FIRST_WINDOW, _MOST_WINDOW = 2**22, 2**24, 2**26
_QUICK_SECONDS = 3
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 20.0
#: A request has the time to stall once more for each so many bytes.
_BYTES_PER_STALL = 2**24
_SECONDS_TO_SETTLE = 5
#: Asking again would not help.
_FINAL = (
    TwinsetError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
    NotImplementedError,
    ImportError,
    TypeError,
)
#: Arrow has one class for all of a server's answers.
_REFUSED = re.compile(r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT|NO_SUCH_BUCKET")
#: Leaves the global generator alone.
_jitter = random.SystemRandom()


class _Threads:
    def __init__(self) -> None:
        self.lock, self.exiting = threading.Lock(), threading.Event()
        self.waiting: deque[_Entry] = deque()
        self.serving, self._bytes, self.window = 0, 0, _FIRST_WINDOW
        self.gate = threading.RLock()
        #: Those under way, unless they have stalled.
        self.attempts: set[threading.Thread] = set()

    def add(self, run: Callable[[], bool], size: int, first: bool) -> None:
        with self.lock:
            # A much larger one is made of several requests, which count for themselves.
            entry = run, size if size <= 2 * _LEAST_WINDOW else 0
            (self.waiting.appendleft if first else self.waiting.append)(entry)
        self._start_threads()

    def _next(self) -> _Entry | None:
        if not self.waiting or self._bytes >= self.window or self.exiting.is_set():
            return None
        self._bytes += self.waiting[0][1]
        return self.waiting.popleft()

    def _start_threads(self) -> None:
        while True:
            with self.lock:
                if self.serving == THREADS or (entry := self._next()) is None:
                    return
                self.serving += 1
            threading.Thread(
                target=self._serve, args=[[entry]], name=THREAD_NAME, daemon=True
            ).start()

    def _serve(self, given: list[_Entry]) -> None:
        """`given` is emptied, since a thread keeps its arguments, and so a result, alive."""
        while given:
            (run, size), start = given.pop(), time.monotonic()
            has_run = run()
            with self.lock:
                self._bytes -= size
                if has_run and size:
                    is_quick = time.monotonic() - start <= _QUICK_SECONDS
                    window = self.window + size if is_quick else self.window // 2
                    self.window = min(max(window, _LEAST_WINDOW), _MOST_WINDOW)
                given += filter(None, [self._next()])
                self.serving -= not given
            self._start_threads()


_threads = _Threads()


def _settle() -> None:
    deadline = time.monotonic() + _SECONDS_TO_SETTLE
    while (_threads.attempts or (_threads.exiting.is_set() and _threads.serving)) and (
        time.monotonic() < deadline
    ):
        time.sleep(0.005)


def _before_fork() -> None:
    """A child would inherit the locks that a client holds in the midst of a request."""
    _threads.gate.acquire()
    _settle()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=lambda: _threads.gate.release(),
        after_in_child=lambda: globals().update(_threads=_Threads()),
    )


@atexit.register
def finish() -> None:
    """A thread that comes back from Arrow while Python shuts down would abort the process."""
    _threads.exiting.set()
    _settle()


def on_request_thread() -> bool:
    return threading.current_thread().name == THREAD_NAME


def alone() -> AbstractContextManager[object]:
    """Within the block, no attempt begins and the process does not fork."""
    return _threads.gate


class Request(Generic[Made]):
    """Starts when a thread is free. Whoever needs it before then runs it, so requests may nest."""

    def __init__(self, action: Callable[[], Made], size: int = 0) -> None:
        self._action, self._size, self._threads = action, size, _threads
        self._taken, self._done = threading.Lock(), threading.Event()
        self._error: BaseException | None = None
        _threads.add(self._run, self._size, first=False)

    def _run(self) -> bool:
        """Whether it was still to be done."""
        if not self._taken.acquire(blocking=False):
            return False
        try:
            self._value = self._action()
        except BaseException as error:
            self._error = error
        self._done.set()
        return True

    @property
    def has_failed(self) -> bool:
        return self._error is not None

    @property
    def has_succeeded(self) -> bool:
        return self._done.is_set() and self._error is None

    def hurry(self) -> None:
        if not self._taken.locked():
            _threads.add(self._run, self._size, first=True)

    def cancel(self) -> None:
        """Its result must not be asked for afterwards."""
        self._taken.acquire(blocking=False)

    def wait(self) -> None:
        if self._threads is not _threads:
            # This is a forked process, which lacks the thread.
            was_done, self._done = self._done.is_set(), threading.Event()
            self._threads, self._taken = _threads, threading.Lock()
            if was_done:
                self.cancel()
                self._done.set()
        self._run()
        self._done.wait()

    def result(self) -> Made:
        self.wait()
        if self._error is not None:
            raise self._error
        return self._value


def in_parallel(function: Callable[[Given], Made], values: Iterable[Given]) -> list[Made]:
    def start(value: Given) -> Request[Made]:
        return Request(lambda: function(value))

    if len(values := list(values)) == 1:
        return [function(values[0])]
    requests = list(map(start, values))
    try:
        return [request.result() for request in requests]
    finally:
        for request in requests:
            request.cancel()


def _setting(name: str, default: float) -> float:
    text = variable(name) or str(default)
    if not re.fullmatch(r"\d+\.?\d*", text) or not float(text):
        raise ArgumentError(f"{name} must be a positive number, not {shown(text)}.")
    return float(text)


def stall_seconds() -> float:
    return _setting("TWINSET_REMOTE_TIMEOUT", 10)


def retried(what: str, action: Callable[[], Made], size: int, most: int) -> Made:
    """`action`, which moves about `size` bytes, in at most `most` attempts.

    A stalled attempt cannot be ended, so it is left running, and counts if it answers first.
    """
    attempts = max(1, min(most, int(_setting("TWINSET_REMOTE_ATTEMPTS", 10))))
    seconds, threads = stall_seconds() * (1 + size / _BYTES_PER_STALL), _threads
    answers: queue.SimpleQueue[tuple[Made] | Exception] = queue.SimpleQueue()

    def attempt() -> None:
        try:
            answers.put((action(),))
        except Exception as error:
            answers.put(error)
        finally:
            threads.attempts.discard(threading.current_thread())

    for number in range(attempts):
        pause = min(_FIRST_PAUSE * 2 ** min(number, 20), _LONGEST_PAUSE) * _jitter.uniform(0.5, 1)
        if number and threads.exiting.wait(pause):
            break
        thread = threading.Thread(target=attempt, name=THREAD_NAME, daemon=True)
        with threads.gate:
            threads.attempts.add(thread)
        thread.start()
        answer: tuple[Made] | Exception = TimeoutError(f"no answer came in {seconds:.3g} seconds")
        try:
            answer = answers.get(timeout=seconds)
        except queue.Empty:
            threads.attempts.discard(thread)
        if isinstance(answer, tuple):
            return answer[0]
        if isinstance(answer, _FINAL):
            raise answer
        if _REFUSED.search(str(answer)):
            raise RemoteError(f"Cannot {what}: {answer}") from None
    cause = str(answer).rstrip(".") or type(answer).__name__
    raise RemoteError(f"Cannot {what}, after {number + 1} attempts: {cause}.") from None
