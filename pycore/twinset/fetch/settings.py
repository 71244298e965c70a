"""What a dataset's code may depend on without holding it, for workers that are not forks."""

from __future__ import annotations

import contextlib
import importlib
import os
import pickle
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from twinset.fetch import pickling

#: The last one gives the environment variables. An R host appends its own, since `os.environ`
#: misses `Sys.setenv()`.
environments: list[Callable[[], Mapping[str, str]]] = [lambda: os.environ]

_WORKERS_OWN = ("TWINSET_SEAT", "TWINSET_PATH", "OMP_NUM_THREADS")
#: A module, a class in it or "", and a name in that.
Name = tuple[str, str, str]


def is_users(module: str | None) -> bool:
    """Whether a module is a script or a file of the user's, and not a library."""
    top = (module or "").partition(".")[0]
    if top in sys.stdlib_module_names or top in ("twinset", "twinset_r"):
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return not re.search(r"[/\\](site|dist)-packages[/\\]", file)


@dataclass
class Settings:
    folder: str
    environment: dict[str, str]
    path: list[str]
    torch_dtype: Any
    #: The revision and the pickle of each global and class attribute.
    values: dict[Name, tuple[object, bytes, list[pickle.PickleBuffer]]]

    @classmethod
    def here(cls, modules: Iterable[str]) -> Settings:
        """`modules` are those that the job's pickle refers to."""
        values = {}
        for name, value in _settings_of(modules):
            # What cannot travel stays as the worker's own import has made it.
            with contextlib.suppress(Exception):
                body, buffers = pickling.dumps(value)
                parts = list(map(pickle.PickleBuffer, buffers))
                values[name] = (pickling.checksum(body, buffers), body, parts)
        torch, path = sys.modules.get("torch"), list(map(os.path.abspath, sys.path))
        dtype = torch and torch.get_default_dtype()
        return cls(os.getcwd(), dict(environments[-1]()), path, dtype, values)

    def revision(self) -> object:
        checksums = {name: checksum for name, (checksum, *_) in self.values.items()}
        return self.folder, self.environment, self.path, self.torch_dtype, checksums

    def apply(self) -> None:
        os.chdir(self.folder)
        sys.path[:] = self.path
        own = {name: os.environ[name] for name in _WORKERS_OWN if name in os.environ}
        for name in os.environ.keys() - self.environment.keys():
            del os.environ[name]
        os.environ.update(self.environment | own)
        if self.torch_dtype is not None:
            sys.modules["torch"].set_default_dtype(self.torch_dtype)
        for (module, cls, name), (checksum, body, buffers) in self.values.items():
            holder = importlib.import_module(module)
            holder = getattr(holder, cls) if cls else holder
            # An equal value stays, since code may know it by its identity.
            with contextlib.suppress(Exception):
                if pickling.checksum(*pickling.dumps(vars(holder)[name])) == checksum:
                    continue
            setattr(holder, name, pickle.loads(body, buffers=buffers))


def _settings_of(modules: Iterable[str]) -> Iterator[tuple[Name, object]]:
    """All that the user's modules define, and the numbers and text of the libraries they use."""
    waiting, seen = sorted(modules), {"__main__"}
    for name in waiting:
        module, top = sys.modules.get(name), name.partition(".")[0]
        importable = getattr(module, "__spec__", None) and top not in sys.stdlib_module_names
        if name in seen or not importable or top in ("twinset", "twinset_r"):
            continue
        seen.add(name)
        users = is_users(name)
        holders = [("", module)] + [
            (key, value)
            for key, value in vars(module).items()
            if isinstance(value, type) and value.__module__ == name and users
        ]
        for cls, holder in holders:
            for key, value in list(vars(holder).items()):
                if _is_setting(key, value, users):
                    yield (name, cls, key), value
                if users and isinstance(value, types.ModuleType | type | types.FunctionType):
                    waiting += pickling.modules_of(value)


def _is_setting(name: str, value: object, users: bool) -> bool:
    if not users:
        return not name.startswith("_") and type(value) in (bool, int, float, str, type(None))
    if isinstance(value, types.FunctionType):
        return is_users(value.__globals__.get("__name__"))
    if isinstance(value, type):
        return value.__name__ != name and not name.startswith("_")
    descriptor = hasattr(type(value), "__get__") or isinstance(value, types.ModuleType)
    return not (name.startswith("__") or descriptor)
