"""What a cache's build touched, each with a stamp that a later load compares."""

from __future__ import annotations

import ast
import hashlib
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from twinset import resources
from twinset.saving import source_code
from twinset.saving.file_stamps import FileStamps
from twinset.saving.watching import Touch

_SYSTEM = ("/proc/", "/sys/", "/dev/")
_NAMES = {"code": "module", "variable": "environment variable", "path": "file"}


class Inputs:
    def __init__(self, cache: Path) -> None:
        self._files = FileStamps(cache)
        self._stamps: dict[Touch, str] = {}
        self._written: set[str] = {str(cache)}

    def add(self, touched: Iterable[Touch]) -> None:
        for touch in self._unknown(touched):
            self._stamps[touch] = self._stamp(*touch)

    def lacks(self, touched: Iterable[Touch]) -> str | None:
        """The name of a file that is read now, and that the build did not read."""
        files = (name for kind, name in self._unknown(touched) if kind == "file")
        return next(filter(os.path.isfile, files), None)

    def _unknown(self, touched: Iterable[Touch]) -> list[Touch]:
        """What the code itself writes, such as a log or a temporary file, is no input."""
        found = sorted(set(touched) - self._stamps.keys())
        self._written.update(os.path.abspath(name) for kind, name in found if kind == "written")
        return [touch for touch in found if self._is_input(*touch)]

    def encoded(self) -> str:
        stamps = [[*touch, stamp] for touch, stamp in self._stamps.items()]
        listed = {os.path.abspath(name) for kind, name in self._stamps if kind == "folder"}
        written = sorted(path for path in self._written if os.path.dirname(path) in listed)
        return json.dumps({"stamps": stamps, "written": written})

    def first_change(self, encoded: str | bytes) -> str | None:
        """Stamps the inputs of an earlier build again, and names the first that differs."""
        earlier = json.loads(encoded)
        self._written.update(earlier["written"])
        for kind, name, stamp in earlier["stamps"]:
            self._stamps[kind, name] = self._stamp(kind, name)
            if self._stamps[kind, name] != stamp:
                return f"the {_NAMES.get(kind, kind)} {name}"
        return None

    def is_written(self, name: str) -> bool:
        path = Path(os.path.abspath(name))
        return not self._written.isdisjoint(map(str, [path, *path.parents]))

    def has_written_in(self, folder: str) -> bool:
        start = os.path.abspath(folder) + os.sep
        return any(path.startswith(start) for path in self._written)

    def _is_input(self, kind: str, name: str) -> bool:
        if kind not in ("file", "folder", "path"):
            return kind != "written"
        path = os.path.abspath(name)
        system = path.startswith(_SYSTEM) and not path.startswith("/dev/shm/")
        return not (
            system
            or self.is_written(path)
            or "\0" in name
            or source_code.is_installed(path + os.sep)
        )

    def _stamp(self, kind: str, name: str) -> str:
        if kind == "file":
            return self._files.of_file(name)
        if kind == "path":
            return "folder" if os.path.isdir(name) else str(os.path.exists(name))
        if kind == "library":
            return source_code.version(name)
        try:
            if kind == "folder":
                paths = (os.path.abspath(os.path.join(name, n)) for n in self._files.names_in(name))
                found: object = [os.path.basename(p) for p in paths if p not in self._written]
            else:
                found = _variable(name) if kind == "variable" else _code(name)
        except OSError:
            return "unreadable"
        return hashlib.sha256(ascii(found).encode()).hexdigest()[:24]


def _variable(name: str) -> str | bytes | None:
    value = resources.variable(name)
    return value if value is None or sys.platform == "win32" else os.fsencode(value)


def _code(file: str) -> str | bytes:
    """Without comments and line numbers."""
    content = Path(file).read_bytes()
    try:
        return ast.dump(ast.parse(content))
    except (SyntaxError, ValueError):
        return content
