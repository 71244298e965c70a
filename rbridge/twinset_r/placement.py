"""Whether a Python class for `py_dataset()` runs in this process or, for PyTorch, in a child."""

from __future__ import annotations

import ast
import importlib.util
import pickle
from collections.abc import Sequence
from pathlib import Path

from twinset_r import python_classes
from twinset_r.conditions import NeedsOwnProcess
from twinset_r.python_classes import PythonClass
from twinset_r.remote import RemoteClass, RemoteInstance, find_remotely, restore_remotely


class FoundClass:
    """A class that moves to a process of its own as soon as it turns out to need PyTorch."""

    def __init__(self, source: str, name: str, process: bool | None) -> None:
        self._source, self._name, self._may_move = source, name, process is None
        remote = process or (process is None and _names_torch(source))
        self._class: PythonClass | RemoteClass
        try:
            self._class = find_remotely(source, name) if remote else PythonClass(source, name)
        except NeedsOwnProcess as error:
            self._move(error)

    def _move(self, error: NeedsOwnProcess) -> None:
        if not self._may_move:
            raise error
        self._class = find_remotely(self._source, self._name)

    def about(self) -> object:
        return self._class.about()

    def create(self, arguments: Sequence[object], named: dict[str, object]) -> object:
        try:
            return self._class.create(arguments, dict(named))
        except NeedsOwnProcess as error:
            self._move(error)
        return self._class.create(arguments, named)


def _names_torch(source: str) -> bool:
    """Whether the code imports torch anywhere, even inside a method that has yet to run."""
    path: str | None = source
    if not source.endswith(".py"):
        top = importlib.util.find_spec(source) if "." not in source and source != "torch" else None
        path = top.origin if top else None
    if path is None or not path.endswith(".py"):
        return False
    modules = []
    for node in ast.walk(ast.parse(Path(path).read_bytes(), path)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            modules.append(node.module or "")
    return any(module.split(".")[0] == "torch" for module in modules)


def act(instance: object, action: str, *arguments: object) -> object:
    if isinstance(instance, RemoteInstance):
        return instance.act(action, *arguments)
    return python_classes.act(instance, action, *arguments)


def restore(data: bytes) -> object:
    """Unpickle an object that an R object was serialised with."""
    try:
        return pickle.loads(data)
    except NeedsOwnProcess:
        return restore_remotely(data)
