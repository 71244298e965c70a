"""torch's generators on GPUs. They exist once CUDA has started, which seeding must not cause."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

#: Each generator with its seed and its offset.
GpuStates = list[tuple[Any, int, int]]


def capture() -> GpuStates:
    return [
        (each, each.initial_seed(), each.get_offset())
        for each in sys.modules["torch"].cuda.default_generators
    ]


def restore(states: GpuStates) -> None:
    for generator, seed, offset in states:
        generator.manual_seed(seed).set_offset(offset)


def seed(states: GpuStates, value: int) -> None:
    for generator, _, _ in states:
        generator.manual_seed(value)


@functools.cache
def on_start(callback: Callable[[], None]) -> None:
    """Have torch call it when CUDA starts, after it has applied the seeds that were set before."""
    waiting = getattr(sys.modules["torch"].cuda, "_queued_calls", [])
    # torch adds those seeds to the list just before it runs through it.
    waiting.append((lambda: waiting.append((callback, [])), []))
