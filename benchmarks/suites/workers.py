"""Workers in Python."""

import numpy as np
import torch

import twinset as ts
from timing import medians, per_batch, report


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


def warmed(loaders: dict[str, object]) -> dict[str, float]:
    actions = {name: per_batch(lambda loader=loader: loader) for name, loader in loaders.items()}
    medians(actions, rounds=1)
    return {name: value / 1e3 for name, value in medians(actions).items()}


if __name__ == "__main__":
    torch.set_num_threads(1)
    values = warmed({f"{n} workers": ts.DataLoader(Busy(), 16, num_workers=n) for n in (0, 2)})
    report("Python, CPU-bound items", "ms a batch", values, ("0 workers", "2 workers", ">=", 1.7))
    theirs = torch.utils.data.DataLoader(Large(), 16, num_workers=2, persistent_workers=True)
    values = warmed({"twinset": ts.DataLoader(Large(), 16, num_workers=2), "torch": theirs})
    report("Python, 1 MB items, 2 workers", "ms a batch", values, ("torch", "twinset", ">=", 1))
