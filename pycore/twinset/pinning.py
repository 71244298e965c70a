"""Batches in page-locked memory, from which a copy to a GPU need not block."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from dataclasses import dataclass

from twinset.fetch.preparing import Run
from twinset.files.ahead import map_ahead
from twinset.values.column import is_off_cpu
from twinset.values.tree import Record, Tree, is_users_dataclass


@dataclass(slots=True)
class Pinned:
    """In place of what an output has prepared: its finished batches."""

    batches: list[Tree]


def can_pin() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_available())


def pin(batch: Tree) -> Tree:
    """Containers keep their class, and an object with a `pin_memory` method pins itself."""
    if is_off_cpu(batch):
        return batch
    if hasattr(batch, "pin_memory"):
        return batch.pin_memory()
    if is_users_dataclass(type(batch)):
        made = copy.copy(batch)
        for name, value in Record.of(batch).items():
            object.__setattr__(made, name, pin(value))
        return made
    if not isinstance(batch, Mapping | MutableSequence | tuple):
        return batch
    pairs = list(batch.items() if isinstance(batch, Mapping) else enumerate(batch))
    changed = {key: pinned for key, value in pairs if (pinned := pin(value)) is not value}
    if not changed:
        return batch
    if isinstance(batch, tuple):
        return getattr(batch, "_make", type(batch))((dict(pairs) | changed).values())
    if not isinstance(batch, MutableMapping | MutableSequence):
        return type(batch)(dict(pairs) | changed)  # type: ignore[call-arg]
    made = copy.copy(batch)
    for key, value in changed.items():
        made[key] = value
    return made


def pinned_ahead(runs: Iterator[Run], finish: Callable[[Run], Iterable[Tree]]) -> Iterator[Run]:
    """A thread finishes and pins the next run, while the user works on the current one."""
    cuda = sys.modules["torch"].cuda
    device = cuda.current_device()

    def pinned(run: Run) -> Run:
        # A new thread is on the first GPU, and would take memory there.
        cuda.set_device(device)
        if run.prepared is None:
            return run
        return run._replace(prepared=Pinned(list(map(pin, finish(run)))))

    return map_ahead(pinned, runs, 1)
