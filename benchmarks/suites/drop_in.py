"""Datasets that were written for torch, through its loader and through twinset's."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.utils import data

import twinset as ts
import workloads
from timing import medians, per_batch, report

ARRAYS = workloads.table(20_000)
X, Y = (torch.from_numpy(ARRAYS[name]) for name in "xy")


class Tensors(data.Dataset):
    def __len__(self) -> int:
        return len(Y)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return X[index], Y[index]


class NumpyValues(Tensors):
    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"x": ARRAYS["x"][index], "y": ARRAYS["y"][index]}


class RowByRow(Tensors):
    """The quickest method that twinset cannot run for a whole batch, and so its worst case."""

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        if index < 0:
            raise IndexError(index)
        return X[index], Y[index]


class Noisy(Tensors):
    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        return X[index] + torch.randn(32) / 10, Y[index]


class Iterable(data.IterableDataset):
    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        return ((X[index], Y[index]) for index in range(len(Y)))


def stack(items: list[tuple[torch.Tensor, ...]]) -> list[torch.Tensor]:
    return [torch.stack(field) for field in zip(*items, strict=True)]


def bare(dataset: Any, size: int, sampler: Any = None, **_: Any) -> Iterator[Any]:
    if isinstance(dataset, Iterable):
        items = iter(dataset)
    else:
        items = map(dataset.__getitem__, sampler or torch.randperm(len(dataset)).tolist())
    while batch := list(islice(items, size)):
        if isinstance(dataset, NumpyValues):
            yield {k: torch.from_numpy(np.array([item[k] for item in batch])) for k in "xy"}
        else:
            yield stack(batch)


SAMPLER = data.WeightedRandomSampler(np.ones(len(Y)), len(Y))
CASES = {
    "`__getitem__` of tensors": (Tensors(), {"shuffle": True}),
    "`__getitem__` of numpy values": (NumpyValues(), {"shuffle": True}),
    "`__getitem__` that tests its index": (RowByRow(), {"shuffle": True}),
    "`__getitem__` that draws": (Noisy(), {"shuffle": True}),
    "an iterable": (Iterable(), {}),
    "a `collate_fn`": (Tensors(), {"shuffle": True, "collate_fn": stack}),
    "an iterable and a `collate_fn`": (Iterable(), {"collate_fn": stack}),
    "torch's sampler": (Tensors(), {"sampler": SAMPLER}),
    "a `collate_fn`, row by row": (RowByRow(), {"shuffle": True, "collate_fn": stack}),
    "torch's sampler, row by row": (RowByRow(), {"sampler": SAMPLER}),
}

if __name__ == "__main__":
    torch.set_num_threads(1)
    for name, (dataset, options) in CASES.items():
        epochs, bound = {}, 1 / 1.5 if "numpy" in name else 1
        epochs["bare"] = per_batch(partial(bare, dataset, 64, **options))
        for size in (64, 8):
            for label, cls in (("twinset", ts.DataLoader), ("torch", data.DataLoader)):
                loader = cls(dataset, size, **options)
                epochs[f"{label} at {size}"] = per_batch(lambda loader=loader: loader)
        report(
            f"Python, {name}",
            "µs a batch",
            medians(epochs),
            ("twinset at 64", "torch at 64", "<=", round(bound, 3)),
            ("twinset at 8", "torch at 8", "<=", 1.5),
        )
