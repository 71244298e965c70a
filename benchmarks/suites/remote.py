"""Saved tokens on S3: SeaweedFS on loopback, behind a proxy that delays each request by 20 ms."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.fs

import twinset as ts
from timing import report
from twinset.store import manifest

sys.path.append(str(Path(__file__).parents[2] / "tests" / "python"))
from stores import Proxy, s3_uri, seaweed

LENGTH, BATCH = 2048, 16
SIZES = {"32 MB": 2**12, "1 GB": 2**17}
#: Run in a new process with an empty cache. Waiting is the time that the process does not compute.
CLIENT = f"""
import json, sys, time, twinset as ts
ts.DataLoader(ts.TableDataset({{"a": [1]}}), output="numpy").peek()
address, options, state, whole = json.loads(sys.argv[1])
start, computed = time.perf_counter(), time.process_time()
loader = ts.DataLoader(ts.read(address), {BATCH}, order="sharded", seed=1, **options)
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
    address: str, state: object = None, whole: bool = False, room: int = 10**10, ranks: int = 1
) -> list[float]:
    options = {"output": "numpy", "rank": ranks // 2, "world_size": ranks}
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"TWINSET_CACHE_DIR": cache, "TWINSET_CACHE_BYTES": str(room)}
        command = [sys.executable, "-c", CLIENT, json.dumps([address, options, state, whole])]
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


def large_start(port: int, proxy: Proxy, name: str) -> None:
    """A manifest and a table of pages of the full size, in which every shard is the same file."""
    system, folder = pyarrow.fs.FileSystem.from_uri(s3_uri(port, ""))[0], f"bucket/{name}"
    with system.open_input_file(f"{folder}/{manifest.NAME}") as file:
        content = manifest.parse(file.read(), folder)
    shard, table = content["shards"][0], content["pages"]["file"]
    count = -(-(10**12) // (LENGTH * shard["rows"]))
    with system.open_input_file(f"{folder}/{table}") as file:
        sections = np.load(file)[: shard["pages"] + 2]
    with system.open_output_stream(f"{folder}/{table}") as file:
        shape = (count * len(sections), 3)
        header = {"descr": "<i8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for _ in range(count):
            file.write(sections.data)
        content["pages"]["bytes"] = file.tell()
    # With a checksum of its own, each counts as another file, and is opened and cached as one.
    content["shards"] = [shard | {"crc": number} for number in range(count)]
    content["rows"] = count * shard["rows"]
    with system.open_output_stream(f"{folder}/{manifest.NAME}") as file:
        file.write(json.dumps(manifest.sealed(content), indent=2).encode())
    total = np.median([client(proxy.uri(name), ranks=1024)[0] for _ in range(3)])
    title = "10^12 tokens saved on a store with 20 ms of delay, on 1,024 ranks"
    report(title, "s", {"first batch": total, "limit": 1.0}, ("first batch", "limit", "<=", 1))


with tempfile.TemporaryDirectory() as scratch:
    os.environ["TWINSET_CACHE_DIR"] = f"{scratch}/cache"
    with seaweed(Path(scratch)) as port, Proxy(port, delay=0.02) as proxy:
        for name, rows in SIZES.items():
            measure(port, proxy, name, rows)
        large_start(port, proxy, "1 GB")
