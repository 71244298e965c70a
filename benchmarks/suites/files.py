"""Saved datasets and caches, with the operating system's cache warm."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import datasets
import numpy as np
import torch

import peers
import twinset as ts
import workloads
from timing import medians, per_batch, report, seconds
from twinset.store import writer

LIMIT = 100_000_000
EPOCH_UNDER_LIMIT = """
import json, sys, time, twinset as ts
def counter(file, name):
    return next(int(row.split()[1]) for row in open(f"/proc/self/{file}") if row.startswith(name))
ts.DataLoader(ts.TableDataset({"a": [1]}), output="numpy").peek()
idle, read = counter("status", "VmRSS"), counter("io", "rchar")
start = time.perf_counter()
dataset = ts.read(sys.argv[1], os_cache=False, memory_limit=int(sys.argv[2]))
loader = ts.DataLoader(dataset, 256, order=sys.argv[3], output="numpy")
rows = sum(len(batch["y"]) for batch in loader)
assert rows == len(dataset)
speed = rows / (time.perf_counter() - start)
peak = (counter("status", "VmHWM") - idle) * 1024
print(json.dumps([speed, peak, counter("io", "rchar") - read]))
"""


OWN_MEMORY = """
import sys, twinset as ts
def own():
    return next(int(row.split()[1]) for row in open("/proc/self/status") if "RssAnon" in row)
ts.DataLoader(ts.TableDataset({"a": [1]}), output="numpy").peek()
idle, dataset = own(), ts.read(sys.argv[1], os_cache=sys.argv[2] == "True")
loader = ts.DataLoader(dataset, 256, order=sys.argv[3], output="numpy")
print((max(own() for _ in loader) - idle) * 1024)
"""


def shuffled_from_disk(folder: Path) -> None:
    arrays = workloads.table()
    usual, writer.SHARD_BYTES = writer.SHARD_BYTES, 2**25
    saved = ts.TensorDataset(**arrays).save(folder / "ours")
    writer.SHARD_BYTES = usual
    peers.hugging_face(arrays).save_to_disk(folder / "theirs", num_shards=5)
    theirs = peers.hugging_face_epoch(datasets.load_from_disk(folder / "theirs"), 256)
    peers.check_rows("saved", lambda: ts.DataLoader(saved, 256, shuffle=True), arrays)
    values = medians(
        {
            "saved": per_batch(lambda: ts.DataLoader(saved, 256, shuffle=True)),
            "in memory": per_batch(lambda: ts.DataLoader(ts.TensorDataset(**arrays), 256, True)),
            "Hugging Face": per_batch(theirs, 100),
        }
    )
    targets = ("saved", "in memory", "<=", 1.5), ("Hugging Face", "saved", ">=", 30)
    report("Python, table shuffled from 5 shards", "µs a batch", values, *targets)


def tokens_from_disk(folder: Path) -> None:
    in_memory = ts.TableDataset({"ids": workloads.token_rows(200_000)})
    sources = {"saved": in_memory.save(folder / "tokens"), "in memory": in_memory}
    values = medians(
        {name: per_batch(lambda d=d: ts.DataLoader(d, 64, True)) for name, d in sources.items()}
    )
    report("Python, tokens shuffled from 2 shards", "µs a batch", values, (*values, "<=", 1.5))


class Rows(ts.Dataset):
    """Its fingerprint does not grow with its length, as that of arrays would."""

    def __init__(self, n: int) -> None:
        self.n = n

    def __len__(self) -> int:
        return self.n

    def getbatch(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        return {"x": np.zeros((len(indices), 32), np.float32), "y": indices}


def opening(folder: Path) -> None:
    actions = {}
    for name, n in (("10 million rows", 10**7), ("10,000 rows", 10**4)):
        Rows(n).cache(folder / name)
        actions[name] = lambda n=n, name=name: seconds(lambda: Rows(n).cache(folder / name)) * 1e3
    report("Opening a cache", "ms", medians(actions, 21), (*actions, "<=", 2))


def under_a_limit(folder: Path) -> None:
    path = folder / "large"
    Rows(10 * LIMIT // 136).save(path)
    stored = sum(file.stat().st_size for file in path.iterdir())

    def epoch(order: str) -> list[float]:
        command = [sys.executable, "-c", EPOCH_UNDER_LIMIT, path, str(LIMIT), order]
        return json.loads(subprocess.check_output(command))

    runs = np.median([[epoch("sequential"), epoch("quasi_random")] for _ in range(7)], axis=0) / 1e6
    (in_turn, _, _), (speed, peak, read) = runs.tolist()
    memory = {"quasi-random": peak, "limit": LIMIT / 1e6}
    title = "1 GB with `os_cache=False`"
    report(f"{title}, peak over idle", "MB", memory, ("quasi-random", "limit", "<=", 1.25))
    sizes = {"read": read, "stored": stored / 1e6}
    report(f"{title}, a quasi-random epoch", "MB", sizes, ("read", "stored", "<=", 1.1))
    speeds = {"quasi-random": speed, "sequential": in_turn}
    report(title, "million rows a second", speeds, (*speeds, ">=", 0.7))


def modes_and_orders(folder: Path) -> None:
    """Mapped pages belong to the system's cache, so only the process's own memory counts."""
    values = {}
    for order in ("sequential", "quasi_random", "random"):
        for mode in ("True", "False"):
            command = [sys.executable, "-c", OWN_MEMORY, folder / "large", mode, order]
            values[f"{order}, os_cache={mode}"] = int(subprocess.check_output(command)) / 1e6
    report("1 GB by mode and order", "MB", values)


torch.set_num_threads(1)
with tempfile.TemporaryDirectory() as scratch:
    for measure in (shuffled_from_disk, tokens_from_disk, opening, under_a_limit, modes_and_orders):
        measure(Path(scratch))
