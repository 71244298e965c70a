"""Feeding a GPU: pinned batches from workers, and tensors that are on the device already."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils import data

import twinset as ts
from timing import medians, per_batch, report


class Images(data.Dataset):
    def __len__(self) -> int:
        return 64 * 60

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.full((3, 224, 224), float(index)), index


def training(loader: Any) -> Callable[[], Iterator[float]]:
    """Each step copies its batch, and then waits for about 10 ms of work on the GPU."""
    weights = torch.ones(6144, 6144, device="cuda")

    def steps() -> Iterator[float]:
        for x, _ in loader:
            yield (x.cuda(non_blocking=True).sum() + (weights @ weights).sum()).item()

    return steps


def compare(name: str, make: Callable[[Any], Any], **others: Any) -> None:
    epochs = {"twinset": make(ts.DataLoader), "torch": make(data.DataLoader)} | others
    times = medians({label: per_batch(epoch) for label, epoch in epochs.items()}, 3)
    report(f"GPU, {name}", "µs a batch", times, ("twinset", "torch", "<=", 1))


if __name__ == "__main__":
    if not torch.cuda.is_available():
        print("There is no GPU, so this suite is left out.")
        sys.exit()
    options = {"pin_memory": True, "num_workers": 8, "persistent_workers": True}
    x = torch.empty(64, 3, 224, 224).pin_memory()
    compare(
        "pinned images from 8 workers",
        lambda cls: training(cls(Images(), 64, **options)),
        bare=training([(x, None)] * 60),
    )
    table = torch.rand(50_000, 32), torch.arange(50_000)
    on_gpu = [tensor.cuda() for tensor in table]
    for name, tensors in (("a pinned table", table), ("a table on the device", on_gpu)):

        def make(cls: Any, tensors: Any = tensors) -> Any:
            loader = cls(data.TensorDataset(*tensors), 256, True, pin_memory=tensors is table)
            return lambda: loader

        def bare(tensors: Any = tensors) -> Iterator[Any]:
            for rows in torch.randperm(50_000, device=tensors[0].device).split(256):
                batch = [tensor.index_select(0, rows) for tensor in tensors]
                yield [tensor.pin_memory() for tensor in batch] if tensors is table else batch

        compare(name, make, bare=bare)
