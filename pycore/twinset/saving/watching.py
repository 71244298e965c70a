"""Records what running code touches: files, folders, environment variables and modules.

Python's audit hooks report most of it. For the rest, a few functions are wrapped while a `Watch`
is open, and a path that the user's code builds or passes on counts as read if a file is there. Code
in another language or process reports by itself: see `enlist`.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import pathlib
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from types import FrameType
from typing import Any

from twinset.saving import calls, source_code
from twinset.store.requests import on_request_thread

#: A kind ("file", "folder", "path", "variable", "module" or "written") and a name.
Touch = tuple[str, str]

_EVENTS = {"open": "file", "sqlite3.connect": "file", "import": "module"}
_EVENTS |= {"os.listdir": "folder", "os.scandir": "folder", "tempfile.mkdtemp": "written"}
_WRITES = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_WRAPPED = [
    *((os.path, name, "path", 0) for name in ("exists", "isfile", "isdir")),
    *((pathlib.Path, name, "path", 0) for name in ("exists", "is_file", "is_dir")),
    (type(os.environ), "__getitem__", "variable", 1),
    # `importlib.import_module` calls this, also for a module that is loaded already.
    (importlib.import_module("importlib._bootstrap"), "_gcd_import", "module", 0),
]
_PATH_BUILDERS = [(os.path, "join"), (pathlib.PurePath, "__truediv__")]
_WORD = re.compile(r'"(?:\\.|[^"\\])*"|\S+', re.DOTALL)
_LONGEST_PATH = 1024
_open: list[Watch] = []
_lock = threading.Lock()
_wrappers = contextlib.ExitStack()


class Watch:
    """Within its block, `touched` gains what any thread touches."""

    def __init__(self) -> None:
        self.touched: set[Touch] = set()
        self.paths: set[str] = set()
        self.reporters: dict[object, Callable[[], Iterable[Touch]]] = {}

    def __enter__(self) -> Watch:
        with _lock:
            if not _open:
                _add_hook()
                for entry in _WRAPPED:
                    _wrappers.enter_context(_wrapping(*entry))
                for owner, name in _PATH_BUILDERS:
                    _wrappers.enter_context(
                        _replacing(owner, name, _building(getattr(owner, name)))
                    )
                calls.start(_note_path)
            _open.append(self)
        return self

    def __exit__(self, error: object, *details: object) -> None:
        with _lock:
            _open.remove(self)
            if not _open:
                _wrappers.close()
        for report in self.reporters.values():
            with contextlib.suppress(*[Exception] if error else []):
                self.touched.update(report())
        named = (os.path.expanduser(path) for path in self.paths)
        self.touched.update(("file", path) for path in named if os.path.isfile(path))
        modules = {touch for touch in self.touched if touch[0] == "module"}
        self.touched = self.touched - modules | {_located(name) for _, name in modules}
        for outer in _open:
            outer.touched |= self.touched


def rest() -> None:
    """Undo what outlasts a watch, once no more of them are due."""
    with _lock:
        if not _open:
            calls.stop()


def enlist(who: object, start: Callable[[], object], report: Callable[[], Iterable[Touch]]) -> None:
    """If a watch is open, have `who` start its own record, and report it when the watch ends."""
    if _open and not any(who in watch.reporters for watch in _open):
        _open[-1].reporters[who] = report
        start()


def _located(module: str) -> Touch:
    """A user's module counts by its code, and any other by its library's version."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if file and source_code.is_users(file, module):
        return "code", file
    return "library", module.split(".")[0] if file else "sys"


@functools.cache
def _add_hook() -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if _open and event in _EVENTS:
            writes = event == "open" and arguments[2] & _WRITES
            _note("written" if writes else _EVENTS[event], arguments[0] or ".")

        elif _open and event == "subprocess.Popen":
            command = arguments[1]
            if isinstance(command, str):
                # On Windows, the arguments have been joined into one line.
                command = [word.strip('"') for word in _WORD.findall(command)]
            for argument in command[1:]:
                _note_path(argument)

    sys.addaudithook(hook)


def _wrapping(owner: object, name: str, kind: str, position: int) -> AbstractContextManager[None]:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **named: Any) -> Any:
        if _open and len(arguments) > position:
            _note(kind, original(*arguments).__name__ if kind == "module" else arguments[position])
        return original(*arguments, **named)

    return _replacing(owner, name, wrapper)


def _building(original: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(original)
    def wrapper(*parts: object) -> object:
        path = original(*parts)
        if source_code.whose(sys._getframe(1).f_code.co_filename) == "user":
            _note_path(path)
        return path

    return wrapper


def _note_path(path: object) -> None:
    if _open and isinstance(path, str | os.PathLike) and not on_request_thread():
        text = os.fsdecode(path)
        if len(text) < _LONGEST_PATH:
            _open[-1].paths.add(str(text))


@contextlib.contextmanager
def _replacing(owner: object, name: str, wrapper: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, wrapper)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _note(kind: str, name: object) -> None:
    # What a remote store's client opens, such as its credentials, is no input.
    if not isinstance(name, str | bytes | os.PathLike) or on_request_thread():
        return
    if kind == "written" or _counts(kind, sys._getframe(2)):
        for watch in _open:
            watch.touched.add((kind, os.fsdecode(name)))


def _counts(kind: str, frame: FrameType | None) -> bool:
    """Whether it is part of computing rows, and not of twinset's or a library's housekeeping."""
    in_library = False
    while frame is not None:
        whose = source_code.whose(frame.f_code.co_filename)
        if whose == "user" or (whose == "twinset" and in_library):
            # Libraries look at many variables and modules that have no bearing on their results.
            return not in_library or kind not in ("variable", "module")
        if whose == "twinset" or (whose == "machinery" and kind != "module"):
            return False
        in_library |= whose == "library"
        frame = frame.f_back
    return kind not in ("variable", "module")
