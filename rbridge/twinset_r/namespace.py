"""R files and packages, opened from Python."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from twinset_r import transports
from twinset_r.conditions import RError
from twinset_r.datasets import RObject


class Namespace(Mapping[str, Any]):
    """What an R file defines or a package exports, by name."""

    def __init__(self, environment: RObject, label: str) -> None:
        self._environment, self._label = environment._reference, label

    def __getitem__(self, name: str) -> Any:
        found = self._environment.ask("get", name)
        if not found:
            raise KeyError(f"{self._label} has no {name!r}. It has: {', '.join(self)}.")
        return found[0]

    def __iter__(self) -> Iterator[str]:
        return iter(self._environment.call("names").data)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<R names in {self._label}: {', '.join(self)}>"


def source(path: str | os.PathLike[str], process: bool | None = None) -> Namespace:
    """Run an R file, and give what it defines. Generators and functions become callables.

    R runs inside this process, unless the code uses R torch, which cannot share a process with
    PyTorch. `process=True` asks for a process of its own in any case.
    """
    file = Path(path).expanduser().resolve(strict=True)
    return _open("source", str(file), process)


def package(name: str, process: bool | None = None) -> Namespace:
    """What an installed R package exports. `process` is as in `source`."""
    return _open("package", name, process)


def _open(op: str, what: str, process: bool | None) -> Namespace:
    try:
        environment = transports.session(bool(process)).value(
            op, what, os.getcwd(), process is None
        )
    except RError as error:
        if process is not None or "twinset_needs_process" not in error.classes:
            raise
        return _open(op, what, True)
    return Namespace(environment, what)
