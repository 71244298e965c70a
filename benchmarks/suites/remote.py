"""Saved tokens on S3: SeaweedFS on loopback, behind a proxy that delays each request by 20 ms."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import twinset as ts
from timing import report

sys.path.append(str(Path(__file__).parents[2] / "tests" / "python"))
from stores import Proxy, s3_uri, seaweed

LENGTH, BATCH = 2048, 16
SIZES = {"32 MB": 2**12, "1 GB": 2**17}
#: Run in a new process with an empty cache. Waiting is the time that the process does not compute.
CLIENT = f"""
import json, sys, time, twinset as ts
ts.DataLoader(ts.TableDataset({{"a": [1]}}), output="numpy").peek()
address, state, whole = json.loads(sys.argv[1])
start, computed = time.perf_counter(), time.process_time()
loader = ts.DataLoader(ts.read(address), {BATCH}, order="sharded", seed=1, output="numpy")
if state:
    loader.load_state_dict(state)
batches = iter(loader)
next(batches)
first = time.perf_counter() - start
waiting = max(0.0, first - (time.process_time() - computed))
count = 1 + sum(1 for _ in batches) if whole else 1
print(json.dumps([first, waiting, count / (time.perf_counter() - start)]))
"""


class Tokens(ts.Dataset):
    def __init__(self, rows: int) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return self.rows

    def getbatch(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        return {"ids": (indices[:, None] + np.arange(LENGTH)).astype(np.int32)}


def client(
    address: str, state: object = None, whole: bool = False, room: int = 10**10
) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"TWINSET_CACHE_DIR": cache, "TWINSET_CACHE_BYTES": str(room)}
        command = [sys.executable, "-c", CLIENT, json.dumps([address, state, whole])]
        return json.loads(subprocess.check_output(command, env=env))


def measure(port: int, proxy: Proxy, name: str, rows: int) -> None:
    saved = Tokens(rows).save(s3_uri(port, name))
    loader = ts.DataLoader(saved, BATCH, order="sharded", seed=1, output="numpy")
    state = loader.state_dict() | {"position": rows // 2}
    title = f"{name} of tokens from a store with 20 ms of delay"
    for what, given in (("first batch", None), ("resume", state)):
        total, waiting, _ = np.median([client(proxy.uri(name), given) for _ in range(3)], axis=0)
        values = {"in all": total, "waiting": waiting, "limit": 1.0}
        report(f"{title}, {what}", "s", values, ("waiting", "limit", "<=", 1))
    proxy.counts.clear()
    stored = rows * LENGTH * 4
    speed = client(proxy.uri(name), whole=True, room=stored // 10)[2]
    values = {"read": proxy.counts["bytes"] / 1e6, "tokens": stored / 1e6}
    title = f"{title}, an epoch through a cache of a tenth"
    report(title, "MB", values, ("read", "tokens", "<=", 1.1))
    report(title, "count", {"requests": proxy.counts["requests"], "batches a second": speed})


with tempfile.TemporaryDirectory() as scratch:
    os.environ["TWINSET_CACHE_DIR"] = f"{scratch}/cache"
    with seaweed(Path(scratch)) as port, Proxy(port, delay=0.02) as proxy:
        for name, rows in SIZES.items():
            measure(port, proxy, name, rows)
