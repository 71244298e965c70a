"""torch's generators on GPUs. They exist once CUDA has started, which seeding must not cause."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any


class GpuStates:
    """A private state for each GPU's generator.

    They are swapped in and out. Seeding the generators themselves would make cuDNN set up the
    dropout of a recurrent network again in each step.
    """

    def __init__(self, seed: int) -> None:
        torch = sys.modules["torch"]
        self._generators = torch.cuda.default_generators
        self._own = [torch.Generator(each.device).manual_seed(seed) for each in self._generators]
        self._outer: list[Any] = []

    def enter(self) -> None:
        self._outer = [each.graphsafe_get_state() for each in self._generators]
        self._use(self._own)

    def leave(self) -> None:
        self._use(self._outer)
        self._outer = []

    def _use(self, states: list[Any]) -> None:
        for generator, state in zip(self._generators, states, strict=False):
            generator.graphsafe_set_state(state)


@functools.cache
def on_start(callback: Callable[[], None]) -> None:
    """Have torch call it when CUDA starts, after it has applied the seeds that were set before."""
    waiting = getattr(sys.modules["torch"].cuda, "_queued_calls", [])
    # torch adds those seeds to the list just before it runs through it.
    waiting.append((lambda: waiting.append((callback, [])), []))
