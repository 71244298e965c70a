"""Workers in Python."""

import multiprocessing
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch

import twinset as ts
from timing import medians, per_batch, report, seconds


class Busy:
    def __len__(self) -> int:
        return 1600

    def __getitem__(self, index: int) -> int:
        return sum(number * index % 7 for number in range(20_000))


class Large:
    def __len__(self) -> int:
        return 1600

    def __getitem__(self, index: int) -> np.ndarray:
        return np.full(2**18, index, np.float32)


class Paths:
    def __init__(self, n: int) -> None:
        self.paths = [f"photos/{number % 1000}/{number}.jpg" for number in range(n)]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[int, int]:
        return len(self.paths[index]), os.getpid()


def private_megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) / 1e3


def bare_start(dataset: Paths) -> float:
    """Milliseconds to fork twice, and to get the first child's batch through a pipe."""
    pipes = [multiprocessing.Pipe() for _ in range(2)]
    children = [
        multiprocessing.get_context("fork").Process(
            target=lambda end=end: end.send(np.array([dataset[row] for row in range(16)]))
        )
        for _, end in pipes
    ]
    taken = seconds(lambda: ([child.start() for child in children], pipes[0][0].recv()))
    for child in children:
        child.join()
    return taken * 1e3


def starts() -> None:
    classes = {"twinset": ts.DataLoader, "torch": torch.utils.data.DataLoader}

    def first_batch(loader: Any) -> float:
        # Held, so that stopping the workers is not timed.
        held = []
        return seconds(lambda: held.append(iter(loader)) or next(held[0])) * 1e3

    def memory(cls: Any) -> float:
        batches = iter(cls(few, 16, num_workers=2))
        return sum(map(private_megabytes, {int(next(batches)[1][0]) for _ in range(20)}))

    few, many, target = Paths(1000), Paths(10**6), ("twinset", "torch", "<=")
    values = {n: lambda c=c: first_batch(c(few, 16, num_workers=2)) for n, c in classes.items()}
    values["bare"] = lambda: bare_start(few)
    report("Python, first batch from 2 workers", "ms", medians(values), (*target, 2))
    values = {name: lambda cls=cls: memory(cls) for name, cls in classes.items()}
    report("Python, private memory of 2 workers", "MB", medians(values), (*target, 1.5))
    loaders = {name: cls(many, 16, shuffle=True, num_workers=2) for name, cls in classes.items()}
    values = {name: lambda loader=loader: first_batch(loader) for name, loader in loaders.items()}
    medians(values, rounds=1)
    report(
        "Python, a later epoch over a million paths", "ms to start", medians(values), (*target, 2)
    )


def warmed(loaders: dict[str, object]) -> dict[str, float]:
    actions = {name: per_batch(lambda loader=loader: loader) for name, loader in loaders.items()}
    medians(actions, rounds=1)
    return {name: value / 1e3 for name, value in medians(actions).items()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    starts()
    values = warmed({f"{n} workers": ts.DataLoader(Busy(), 16, num_workers=n) for n in (0, 2)})
    report("Python, CPU-bound items", "ms a batch", values, ("0 workers", "2 workers", ">=", 1.7))
    theirs = torch.utils.data.DataLoader(Large(), 16, num_workers=2, persistent_workers=True)
    values = warmed({"twinset": ts.DataLoader(Large(), 16, num_workers=2), "torch": theirs})
    report("Python, 1 MB items, 2 workers", "ms a batch", values, ("torch", "twinset", ">=", 1))
