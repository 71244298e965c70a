"""Small messages among the ranks of a process group.

They go through the group's store and not through collectives. So they work under any backend, and
a rank can read what the others have posted without their taking part.
"""

from __future__ import annotations

import importlib.util
import json
import os
import sys
import time
import warnings
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any

from twinset.errors import WorkerError

#: After so many seconds, a rank says what it is waiting for.
_PATIENCE = 20.0
_named: Counter[str] = Counter()
#: The seeds that this process drew for splits while it could not reach any other rank.
lone_seeds: list[int] = []


class Peers:
    def __init__(self, store: Any, rank: int, size: int) -> None:
        self.store, self.rank, self.size = store, rank, size
        # torchrun's store outlasts a restart of the job.
        self._prefix = f"twinset/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/"

    def post(self, topic: str, value: object) -> None:
        self.store.append(self._prefix + topic, json.dumps([self.rank, value]) + "\n")
        self.store.add(f"{self._prefix}{topic}/count", 1)

    def collect(self, topic: str, purpose: str) -> list[Any]:
        """What each rank has posted, once all have."""
        key = self._prefix + topic

        def posted() -> dict[int, Any]:
            return dict(map(json.loads, self.store.get(key).splitlines()))

        def late() -> list[int]:
            return sorted(set(range(self.size)) - posted().keys())

        self._wait(lambda: self.store.add(f"{key}/count", 0) >= self.size, late, purpose)
        return [value for _, value in sorted(posted().items())]

    def forget(self, topic: str) -> None:
        for key in (topic, f"{topic}/count") if self.rank == 0 else ():
            self.store.delete_key(self._prefix + key)

    def seed(self, topic: str, drawn: int, leads: bool, purpose: str) -> int:
        """The seed that was drawn by the first rank that `leads`."""
        key = f"{self._prefix}{topic}/seed"
        if leads:
            self.store.compare_set(key, "", str(drawn))
        self._wait(lambda: self.store.check([key]), lambda: [0], purpose)
        return int(self.store.get(key))

    def _wait(self, done: Callable[[], bool], late: Callable[[], list[int]], purpose: str) -> None:
        start, pause, said = time.monotonic(), 2e-5, False
        while not done():
            time.sleep(pause := min(1.5 * pause, 0.02))
            waited = time.monotonic() - start
            over = waited > self.store.timeout.total_seconds()
            if over or (waited > _PATIENCE and not said):
                ranks, said = ", ".join(map(str, late()[:8])), True
                text = f"Rank {self.rank} has waited {waited:.0f} s for rank {ranks} {purpose}"
                if over:
                    raise WorkerError(text)
                warnings.warn(text, stacklevel=1)


def in_group(group: Any = None) -> Peers | None:
    """The ranks of `group`, by default of the whole job, or None if no process group is running."""
    module = sys.modules.get("torch.distributed")
    if not (module and module.is_available() and module.is_initialized()):
        return None
    group = module.group.WORLD if group is None else group
    # Only a torch that lacks the public method, as 2.6 does, is asked through the private one.
    public = hasattr(group, "get_group_store")
    store = (
        group.get_group_store()
        if public
        else module.distributed_c10d._get_process_group_store(group)
    )
    return Peers(store, module.get_rank(group), module.get_world_size(group))


def next_name(stem: str) -> str:
    """A name that is the same on all ranks that ask for names with this stem equally often."""
    _named[stem] += 1
    return f"{stem}/{_named[stem]}"


def caller() -> str:
    """The user's function that called twinset. Ranks match what they make by it."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(
        ("twinset.", "twinset_r.")
    ):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_code.co_name}"


def split_seed(drawn: int, may_import_torch: bool = True) -> int:
    """The seed of a split that was given none: in a job of several ranks, rank 0's."""
    env, peers = os.environ, in_group()
    name = next_name(f"split/{caller()}")
    if env.get("TORCHELASTIC_USE_AGENT_STORE") == "True" and int(env.get("WORLD_SIZE", 1)) > 1:
        # torchrun's own store is there before the group is, and the same after.
        if not (may_import_torch and importlib.util.find_spec("torch")):
            # Without torch to reach it, take a seed that every rank can work out alone.
            return zlib.crc32(name.encode())
        connect = importlib.import_module("torch.distributed").TCPStore
        store = connect(env["MASTER_ADDR"], int(env["MASTER_PORT"]), is_master=False)
        peers = Peers(store, int(env["RANK"]), int(env["WORLD_SIZE"]))
    if peers is None:
        lone_seeds.append(drawn)
        return drawn
    purpose = "to make the same split. For a split that only one rank makes, pass a `seed`."
    return peers.seed(name, drawn, peers.rank == 0, purpose)
