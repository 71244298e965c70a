"""What the loader takes from torch.distributed, if a process group is running."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from twinset.arguments import whole_number
from twinset.errors import ArgumentError

_SEED_KEY = "twinset/seed"


def _distributed() -> Any:
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def resolve(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if world_size == 1 and rank is None:
        return 0, 1
    if (rank is None) != (world_size is None):
        raise ArgumentError("Give both `rank` and `world_size`, or neither.")
    if rank is None:
        group = _distributed()
        return (group.get_rank(), group.get_world_size()) if group else (0, 1)
    rank, world_size = whole_number("rank", rank), whole_number("world_size", world_size, 1)
    if rank >= world_size:
        raise ArgumentError(
            f"`rank` counts from 0 and must be below `world_size` ({world_size}), not {rank}."
        )
    return rank, world_size


def can_talk(world_size: int) -> bool:
    """Whether the loader's ranks are those of the process group."""
    group = _distributed()
    return world_size > 1 and group is not None and group.get_world_size() == world_size


def agreed_seed(world_size: int, draw: Callable[[], int]) -> int:
    """A seed that all ranks share: rank 0's first draw, or 0 where they cannot talk.

    It goes through the group's store, since a collective would hang a rank that asks alone.
    """
    if not can_talk(world_size):
        return 0
    group = _distributed()
    store = group.distributed_c10d._get_default_store()
    # Every rank draws, so that generators that were seeded alike stay in step.
    seed = draw()
    if group.get_rank() == 0:
        store.compare_set(_SEED_KEY, "", str(seed))
    return int(store.get(_SEED_KEY))


def gather(value: int) -> list[int]:
    """Every rank's `value`. All ranks must call this together."""
    group, torch = _distributed(), sys.modules["torch"]
    values = [
        torch.zeros(1, dtype=torch.int64, device="cpu") for _ in range(group.get_world_size())
    ]
    group.all_gather(
        values, torch.tensor([value], device="cpu"), group=_side_group(group.group.WORLD)
    )
    return [int(each) for each in values]


@functools.lru_cache(maxsize=1)
def _side_group(world: Any) -> Any:
    """The loader's own group, which keeps its messages apart from the model's."""
    return _distributed().new_group(backend="gloo")
