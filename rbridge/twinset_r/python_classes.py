"""Python dataset classes for R's `py_dataset()`."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import importlib.util
import inspect
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from twinset.dataset import Dataset
from twinset.errors import ArgumentError, shown
from twinset.fetch import pickling
from twinset.iterable import IterableDataset

#: An instance that pickles to at most this size is saved with its R object, as it is.
_SNAPSHOT_BYTES = 2**24
#: Members that the R class defines itself, and so does not forward.
_RESERVED = {*dir(Dataset), *dir(IterableDataset), "clone", "initialize", "print"}


class PythonClass:
    def __init__(self, source: str, name: str) -> None:
        module = _load(source)
        if not callable(getattr(module, name, None)):
            raise ArgumentError(f"{source} defines no class or function called {shown(name)}.")
        self._make = getattr(module, name)

    def about(self) -> dict[str, object]:
        """What R needs to write the class. Each parameter is (name, form, default)."""
        make = self._make
        try:
            signature = inspect.signature(make)
        except ValueError:
            signature = inspect.signature(lambda *arguments: None)
        if isinstance(make, type):
            torch_iterable = any(cls.__name__ == "IterableDataset" for cls in make.__mro__)
            iterable = torch_iterable or not (
                hasattr(make, "__getitem__") and hasattr(make, "__len__")
            )
            methods = [name for name, is_method in _members(make).items() if is_method]
        else:
            iterable, methods = "Iterable" in str(signature.return_annotation), []
        parameters = tuple(map(_parameter, signature.parameters.values()))
        return {"parameters": parameters, "iterable": iterable, "methods": methods}

    def create(self, arguments: Sequence[object], named: dict[str, object]) -> object:
        # R names every argument, which Python's positional-only parameters do not allow.
        leading = []
        with contextlib.suppress(ValueError):
            for parameter in inspect.signature(self._make).parameters.values():
                by_position = parameter.kind is parameter.POSITIONAL_ONLY or (
                    arguments and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
                )
                if not (by_position and parameter.name in named):
                    break
                leading.append(named.pop(parameter.name))
        return self._make(*leading, *arguments, **named)


def _parameter(parameter: inspect.Parameter) -> tuple[str, str, object]:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        return "...", "none", None
    default = parameter.default
    if default is parameter.empty:
        return parameter.name, "none", None
    if default is None or type(default) in (bool, int, float, str):
        return parameter.name, "value", default
    return parameter.name, "code", repr(default)


def _load(source: str) -> ModuleType:
    if not source.endswith(".py"):
        if os.getcwd() not in sys.path:
            sys.path.append(os.getcwd())
        return importlib.import_module(source)
    path = Path(source)
    # The folder stays on the path, so that the file's own imports also work later and in workers.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    code = path.read_bytes()
    name = f"_twinset_{path.stem}_{hashlib.sha256(os.fsencode(path) + code).hexdigest()[:8]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = source
    exec(compile(code, source, "exec", dont_inherit=True), vars(module))
    with contextlib.suppress(ImportError):
        importlib.import_module("cloudpickle").register_pickle_by_value(module)
    return module


def act(instance: object, action: str, *arguments: Any) -> Any:
    if action == "members":
        return _members(instance)
    if action == "get":
        return getattr(instance, arguments[0])
    if action == "set":
        return setattr(instance, *arguments)
    if action == "snapshot":
        return _snapshot(instance)
    name, given, named = arguments
    return getattr(instance, name)(*given, **dict(named or {}))


def _members(instance: object) -> dict[str, bool]:
    """Whether each public name is a method. No property is evaluated."""
    names = {name for name in dir(instance) if not name.startswith("_")} - _RESERVED
    names |= {name for name in ("state_dict", "load_state_dict") if hasattr(instance, name)}
    return {
        name: inspect.isroutine(inspect.getattr_static(instance, name, None))
        for name in sorted(names)
    }


class _Bounded(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _SNAPSHOT_BYTES:
            raise OverflowError
        return super().write(data)


def _snapshot(instance: object) -> bytes | None:
    stream = _Bounded()
    try:
        pickling.Pickler(stream, 5).dump(instance)
    except Exception:
        return None
    return stream.getvalue()
