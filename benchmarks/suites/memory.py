"""Shuffled batches of data in memory, in Python."""

from typing import Any

import numpy as np
import pyarrow as pa
import torch

import peers
import twinset as ts
import workloads
from timing import medians, per_batch, report

PEER_BATCHES = 100


def ours(dataset: Any, size: int) -> peers.Epoch:
    return lambda: ts.DataLoader(dataset, size, shuffle=True)


def variants(arrays: dict[str, Any]) -> dict[str, Any]:
    if "x" not in arrays:
        return {"twinset": ts.TableDataset(arrays)}
    whole = ts.TensorDataset(**arrays)
    first, second = (workloads.RANDOM.permutation(len(whole)) for _ in range(2))
    datasets = {"twinset": whole, "two subsets": whole.subset(first).subset(second)}
    if arrays["x"].ndim == 2:
        columns = {f"x{i}": np.ascontiguousarray(column) for i, column in enumerate(arrays["x"].T)}
        table = ts.TableDataset(pa.table({**columns, "y": arrays["y"]}))
        datasets["32 Arrow columns"] = table.select(x=list(columns), y="y")
    return datasets


def compare(name: str, make: Any, size: int) -> None:
    small = make(2000)
    checked = {label: ours(dataset, size) for label, dataset in variants(small).items()}
    for label, epoch in (checked | peers.loaders(small, size)).items():
        peers.check_rows(label, epoch, small)

    arrays = make()
    own = {label: per_batch(ours(dataset, size)) for label, dataset in variants(arrays).items()}
    own["bare"] = per_batch(lambda: workloads.bare_loop(arrays, size))
    limit = PEER_BATCHES if "x" in arrays else PEER_BATCHES // 10
    others = {
        label: per_batch(epoch, limit) for label, epoch in peers.loaders(arrays, size).items()
    }
    others["torch, tuned"] = per_batch(peers.loaders(arrays, size)["torch, tuned"])
    values = medians(own | others)
    best = min(others, key=values.__getitem__)
    if "x" not in arrays:
        return report(name, "µs a batch", values, ("twinset", "bare"), (best, "twinset"))
    report(
        name,
        "µs a batch",
        values,
        ("twinset", "bare", "<=", 1.25),
        (best, "twinset", ">=", 2),
        ("torch", "twinset"),
        ("two subsets", "bare", "<=", 2),
    )


def first_epoch(name: str, arrays: dict[str, Any], size: int) -> None:
    """A `TableDataset` copies numpy's arrays, which torch's loader reads where they are."""
    epochs = {
        "twinset": lambda: ours(ts.TableDataset(arrays), size)(),
        "torch, tuned": peers.loaders(arrays, size)["torch, tuned"],
        "bare": lambda: workloads.bare_loop(arrays, size),
    }
    values = medians({label: per_batch(epoch) for label, epoch in epochs.items()})
    report(f"{name}, first epoch", "µs a batch", values, ("torch, tuned", "twinset"))


torch.set_num_threads(1)
compare("Python, table", workloads.table, 256)
compare("Python, images", workloads.images, 128)
compare("Python, 200 mixed columns", workloads.wide, 256)
first_epoch("Python, 200 mixed columns", workloads.wide(), 256)
