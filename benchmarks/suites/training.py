"""A real training run in Python, and how time and memory grow with the rows."""

import time
import tracemalloc
from typing import Any

import torch

import peers
import twinset as ts
import workloads
from timing import medians, per_batch, report, seconds
from twinset.fetch import background


def waiting(epoch: peers.Epoch) -> float:
    """The share of an epoch's time that the loop spends waiting for data, in percent."""
    layers = torch.nn.Linear(32, 128), torch.nn.ReLU(), torch.nn.Linear(128, 1)
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.Adam(model.parameters())
    waited, start = 0.0, time.perf_counter()
    asked = start
    for batch in epoch():
        waited += time.perf_counter() - asked
        loss = torch.nn.functional.mse_loss(model(batch["x"]), batch["x"].sum(1, keepdim=True))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        asked = time.perf_counter()
    return 100 * waited / (time.perf_counter() - start)


def training() -> None:
    arrays = workloads.table(300_000)
    others = peers.loaders(arrays, 256)
    epochs = {"twinset": lambda: ts.DataLoader(ts.TensorDataset(**arrays), 256, shuffle=True)}
    epochs |= {name: others[name] for name in ("torch", "torch with a BatchSampler")}
    values = medians({name: lambda e=epoch: waiting(e) for name, epoch in epochs.items()}, 3)
    report("Python, training a small network", "% of time waiting for data", values)


def hidden_gather() -> None:
    loader = ts.DataLoader(ts.TensorDataset(**workloads.images()), 128, shuffle=True)
    weights, usual = torch.rand(3072, 32), background.LEAST_SECONDS

    def waited(least: float) -> float:
        background.LEAST_SECONDS, total, asked = least, 0.0, time.perf_counter()
        for batch in loader:
            total += time.perf_counter() - asked
            batch["x"].flatten(1).float() @ weights
            asked = time.perf_counter()
        return total / len(loader) * 1e6

    values = medians({"without the thread": lambda: waited(1), "twinset": lambda: waited(usual)})
    report("Python, images behind a training step", "µs a batch of waiting", values, tuple(values))


def growth() -> None:
    loaders: dict[str, Any] = {
        name: ts.DataLoader(ts.TensorDataset(**workloads.table(n)), 256, shuffle=True)
        for name, n in (("10 million rows", 10**7), ("1 million rows", 10**6))
    }
    values = medians({name: per_batch(lambda x=each: x) for name, each in loaders.items()}, 3)
    report("Growth, time", "µs a batch", values, tuple(values))
    values = medians({name: lambda x=each: seconds(x.peek) * 1e3 for name, each in loaders.items()})
    report("Growth, first batch", "ms", values, tuple(values))
    for name, loader in loaders.items():
        tracemalloc.start()
        per_batch(lambda loader=loader: loader)()
        values[name] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    report("Growth, peak memory beyond the data", "MB", values, tuple(values))


torch.set_num_threads(1)
training()
hidden_gather()
growth()
