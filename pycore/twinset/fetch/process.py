"""A child process in any language, and the socket on which it and its parent trade messages.

A fork inherits its socket. Any other child finds the parent's loopback port and two one-time tokens
in `TWINSET_PARENT`. It connects and sends the first, and trusts the parent once that has answered
with the second. A child exits when its socket closes or its parent ends.
"""

from __future__ import annotations

import atexit
import contextlib
import gc
import hmac
import json
import os
import secrets
import selectors
import signal
import socket
import subprocess
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from twinset.errors import WorkerError
from twinset.fetch.process_group import ProcessGroup, popen_options

_HEADER = 8
_GRACE_SECONDS = 2
#: Waiting is done in spells of this length, since a signal just before one does not end it.
POLL_SECONDS = 0.1
_BOOTSTRAP = (
    "import importlib, json, os, sys; sys.path[:] = json.loads(os.environ['TWINSET_PATH']); "
    "importlib.import_module(sys.argv[1]).main()"
)

_children: weakref.WeakSet[Child] = weakref.WeakSet()
_is_child = False
#: How often this process has forked.
forks = 0
#: In a child, the process that it works for.
_parent_id = os.getppid()


class ProcessLostError(WorkerError):
    """The process at the other end is gone."""


def _read(connection: socket.socket, size: int) -> bytearray:
    """Just `size` bytes. A buffered read could swallow the next message."""
    data = bytearray(size)
    rest = memoryview(data)
    while len(rest):
        count = connection.recv_into(rest)
        if not count:
            raise ConnectionError
        rest = rest[count:]
    return data


def _selector(connection: socket.socket) -> selectors.BaseSelector:
    """`select` itself fails for descriptors from 1,024 on."""
    selector = getattr(selectors, "PollSelector", selectors.SelectSelector)()
    selector.register(connection, selectors.EVENT_READ)
    return selector


class Channel:
    """Length-prefixed messages. One that is cut short, by Ctrl-C for example, ends the channel."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(None)
        if connection.family == socket.AF_INET:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = connection
        self._selector = _selector(connection)

    def send(self, *parts: bytes | bytearray | memoryview) -> None:
        views = [memoryview(part) for part in parts]
        size = sum(view.nbytes for view in views)
        frames = [memoryview(size.to_bytes(_HEADER, "little")), *views]
        with self._whole_message():
            for frame in [memoryview(b"".join(frames))] if size < 2**16 else frames:
                self._socket.sendall(frame)

    def wait(self, timeout: float | None) -> bool:
        """Whether a message, or the end of the channel, has arrived. Safe to interrupt."""
        while timeout is None:
            if self.wait(POLL_SECONDS):
                return True
        return self._socket.fileno() < 0 or bool(self._selector.select(timeout))

    def receive(self) -> bytearray:
        with self._whole_message():
            return _read(self._socket, int.from_bytes(_read(self._socket, _HEADER), "little"))

    @contextlib.contextmanager
    def _whole_message(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise ProcessLostError("A helper process has ended unexpectedly.") from None
            raise

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()


class Child:
    """Starts `command` at once, and waits for it only when `channel` is first used."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], pass_fds: Sequence[int] = ()
    ) -> None:
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._tokens = [secrets.token_hex(16) for _ in range(2)]
        self._channel: Channel | None = None
        self._owner = os.getpid()
        parent = ":".join([str(self._listener.getsockname()[1]), *self._tokens])
        self.process: subprocess.Popen[bytes] | _Fork = subprocess.Popen(
            command,
            env={**os.environ, **env, "TWINSET_PARENT": parent},
            stdin=subprocess.DEVNULL,
            pass_fds=pass_fds,
            **popen_options(leads=not _is_child),
        )
        self._group = ProcessGroup(self.process.pid, leads=not _is_child)
        _children.add(self)

    @property
    def channel(self) -> Channel:
        while self._channel is None:
            if self._listener.fileno() < 0 or self.process.poll() is not None:
                raise ProcessLostError(f"A helper process {self.fate()} before it connected.")
            if _selector(self._listener).select(0.05):
                self._accept()
        return self._channel

    def _accept(self) -> None:
        connection, _ = self._listener.accept()
        connection.settimeout(5)
        expected, answer = map(_framed, self._tokens)
        with contextlib.suppress(OSError):
            if hmac.compare_digest(_read(connection, len(expected)), expected):
                connection.sendall(answer)
                self._channel = Channel(connection)
                self._listener.close()
                return
        connection.close()

    def is_alive(self) -> bool:
        return os.getpid() == self._owner and self in _children and self.process.poll() is None

    def fate(self) -> str:
        code = self.process.poll()
        if code is not None and code < 0:
            return f"was killed by {signal.Signals(-code).name}"
        return "ended" if code is None else f"exited with status {code}"

    def interrupt(self) -> None:
        """As Ctrl-C would. Windows has no such signal for one process, so there it works on."""
        if sys.platform != "win32":
            self.process.send_signal(signal.SIGINT)

    def kill(self) -> None:
        self._group.kill()
        self.process.kill()

    def hang_up(self) -> None:
        """Ask the child to exit, without waiting for it."""
        self._listener.close()
        if self._channel is not None and os.getpid() == self._owner:
            self._channel.close()

    def close(self, grace: float = _GRACE_SECONDS) -> None:
        if os.getpid() != self._owner or self not in _children:
            return
        self.hang_up()
        deadline = time.monotonic() + (grace if self._channel else 0)
        while self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.0005)
        self.kill()
        self.process.wait()
        _remove_openmp_file(self.process.pid)
        _children.discard(self)


class _Fork:
    """As much of `Popen` as a `Child` needs."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._code: int | None = None

    def poll(self, flags: int = getattr(os, "WNOHANG", 0)) -> int | None:
        if self._code is None:
            try:
                pid, status = os.waitpid(self.pid, flags)
            except ChildProcessError:  # The user's program has reaped it.
                pid, status = self.pid, 0
            self._code = os.waitstatus_to_exitcode(status) if pid else None
        return self._code

    def wait(self) -> None:
        self.poll(0)

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


class ForkedChild(Child):
    def __init__(self, main: Callable[[Channel], object]) -> None:
        self._listener, theirs = socket.socketpair()
        self._owner, leads = os.getpid(), not _is_child
        _flush()
        if not (pid := os.fork()):
            try:
                self._listener.close()
                _detach(self._owner, leads)
                main(Channel(theirs))
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        theirs.close()
        self._channel, self.process = Channel(self._listener.dup()), _Fork(pid)
        self._group = ProcessGroup(pid, leads)
        self._listener.close()
        _children.add(self)


def _detach(parent: int, leads: bool) -> None:
    """Leave the parent its objects, its terminal and its handlers of signals."""
    global _parent_id
    _parent_id = parent
    mark_as_child()
    gc.freeze()
    if leads:
        os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)


def _count_fork() -> None:
    global forks
    forks += 1


def _disown_children() -> None:
    """In any fork. A socket that stayed open here would keep a child alive after its parent."""
    for child in list(_children):
        child._listener.close()
        if child._channel is not None:
            child._channel._socket.close()
    _children.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_children, after_in_parent=_count_fork)


def _framed(token: str) -> bytes:
    return len(token).to_bytes(_HEADER, "little") + token.encode()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _remove_openmp_file(pid: int) -> None:
    """LLVM's OpenMP runtime, which numpy may load, removes this file only on an orderly exit."""
    for file in Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_{pid}_*"):
        with contextlib.suppress(OSError):
            file.unlink()


def python_child(module: str, env: Mapping[str, str], pass_fds: Sequence[int] = ()) -> Child:
    """A Python that runs `module.main()`. It never imports the user's main script."""
    path = json.dumps([os.path.abspath(entry) for entry in sys.path])
    command = [sys.executable, "-c", _BOOTSTRAP, module]
    return Child(command, {**env, "TWINSET_PATH": path}, pass_fds)


def connect_to_parent() -> Channel:
    mark_as_child()
    port, ours, theirs = os.environ.pop("TWINSET_PARENT").split(":")
    with contextlib.suppress(ConnectionError):
        connection = socket.create_connection(("127.0.0.1", int(port)))
        connection.sendall(_framed(ours))
        if hmac.compare_digest(_read(connection, len(_framed(theirs))), _framed(theirs)):
            return Channel(connection)
    sys.exit()


def mark_as_child() -> None:
    """This process works for another, which is the user's."""
    global _is_child
    _is_child = True


def parent_is_alive() -> bool:
    """Windows keeps giving the id of a parent that has ended, and is slow to look it up."""
    return sys.platform == "win32" or os.getppid() == _parent_id


def is_child() -> bool:
    return _is_child


def leave() -> NoReturn:
    """End this child and its own children now, even if its main thread is stuck."""
    close_children(grace=0.5)
    _flush()
    _remove_openmp_file(os.getpid())
    os._exit(0)


@atexit.register
def close_children(grace: float = _GRACE_SECONDS) -> None:
    children = list(_children)
    for child in children:
        child.hang_up()
    for child in children:
        child.close(grace)
