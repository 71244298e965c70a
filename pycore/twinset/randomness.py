"""Gives users' code its own random numbers while it loads a batch.

The global generators are seeded from the batch's key and put back afterwards. So a batch is the
same in any process, and the training loop's stream never notices the loader. Seeding costs more
than a gather, so a scope does it only once some code calls `seed_globals()`.
"""

from __future__ import annotations

import copy
import itertools
import sys
import threading
from contextvars import ContextVar
from typing import Any

import numpy as np

from twinset import generators
from twinset.gpu_generators import GpuStates, on_start
from twinset.hashing import derive
from twinset.seeds import seeds_for

#: Drawn seeds stay below this, so that every language holds them exactly.
SEED_LIMIT = 2**48

_copies = itertools.count()
_active: ContextVar[Scope | None] = ContextVar("twinset_scope", default=None)
#: Off for a loader on another thread than the main one, whose generators these are.
seeding: ContextVar[bool] = ContextVar("twinset_seeding", default=True)


class Scope:
    """A private random stream. With `lasting`, each entry goes on where the last one stopped."""

    _gpus: GpuStates | None = None

    def __init__(self, key: int, lasting: bool = False) -> None:
        self.key = key
        self.lasting = lasting
        self._seeds_given = 0
        self._outer: generators.States | None = None
        self._inner: generators.States | None = None

    def __enter__(self) -> Scope:
        self._parent = _active.get()
        _active.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        """It may be called again, if Ctrl-C has stopped it."""
        if self._outer is not None:
            if self.lasting and exception[0] is not KeyboardInterrupt:
                self._inner = generators.capture()
            generators.restore(self._outer)
            if self._gpus is not None:
                self._gpus.leave()
            self._outer = None
        _active.set(self._parent)

    def seed_globals(self) -> None:
        if self._outer is not None or not seeding.get():
            return
        self._outer = generators.capture()
        if self._inner is None:
            generators.seed(self.key)
        else:
            generators.restore(self._inner)
        if torch := sys.modules.get("torch"):
            if torch.cuda.is_initialized():
                self._seed_gpus(seeds_for(self.key)[1])
            else:
                on_start(_catch_up_gpus)

    def _seed_gpus(self, seed: int) -> None:
        if self._gpus is None or not self.lasting:
            self._gpus = GpuStates(seed)
        self._gpus.enter()

    def next_seed(self) -> int:
        self._seeds_given += 1
        return derive(self.key, self._seeds_given)


def _catch_up_gpus() -> None:
    """CUDA has started in the middle of a batch."""
    seeded, scope = [], _active.get()
    while scope is not None:
        seeded += [scope] if scope._outer is not None else []
        scope = scope._parent
    for scope in reversed(seeded):
        # The code that is running may have called `torch.manual_seed` itself.
        own = sys.modules["torch"].initial_seed()
        scope._seed_gpus(own if scope is seeded[0] else seeds_for(scope.key)[1])


def active_scope() -> Scope | None:
    """The scope of the batch being loaded, from which code in another language takes seeds."""
    return _active.get()


def leave_scopes_within(outer: Scope | None) -> None:
    """After Ctrl-C, which may have come while a scope was being entered or left."""
    while (scope := _active.get()) is not outer and scope is not None:
        scope.__exit__(KeyboardInterrupt)


def seed_globals() -> None:
    """Call this before running users' Python code. Outside a loader it does nothing."""
    if scope := _active.get():
        scope.seed_globals()


def on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def draw_seed(from_torch: bool) -> int:
    """From numpy's or torch's global generator. Off the main thread, from a copy."""
    torch, main = sys.modules.get("torch"), on_main_thread()
    if from_torch and torch:
        copied = None if main else torch.Generator().set_state(torch.get_rng_state())
        seed = int(torch.randint(SEED_LIMIT, (), generator=copied, device="cpu"))
    else:
        source: Any = np.random if main else copy.deepcopy(np.random.mtrand._rand)
        seed = int(source.randint(SEED_LIMIT, dtype=np.int64))
    return seed if main else derive(seed, next(_copies)) % SEED_LIMIT
