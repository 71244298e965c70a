"""Pre-training: a rank's share of a sharded epoch, and packed tokens against other loaders.

litdata and MosaicML streaming take part if TWINSET_TOKEN_PEERS is the path of a Python with them.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.fs

import twinset as ts
from timing import medians, per_batch, report, seconds
from twinset.store.generation import LocalGeneration

sys.path.append(str(Path(__file__).parents[2] / "tests" / "python"))
from stores import Proxy, s3_uri, seaweed

ROWS, LENGTH, BATCH = 2**17, 2048, 16
RANDOM = np.random.default_rng(0)
SCRIPT = Path(__file__).parents[1] / "token_loaders.py"
PEERS = os.environ.get("TWINSET_TOKEN_PEERS")
PYTHONS = dict.fromkeys(["twinset", "bare"], sys.executable) | dict.fromkeys(
    ["litdata", "MosaicML"] if PEERS else [], PEERS
)


def rank_of(size: int, dataset: ts.Dataset) -> ts.DataLoader:
    return ts.DataLoader(dataset, BATCH, order="sharded", seed=1, rank=size // 2, world_size=size)


def shares(folder: Path, amount: str) -> None:
    """Opening the data and starting the loader count too, and cost every rank the same."""

    def megabytes(size: int) -> float:
        loader = rank_of(size, ts.read(folder, os_cache=False))
        with mock.patch.object(
            LocalGeneration, "read_page", autospec=True, side_effect=LocalGeneration.read_page
        ) as read:
            sum(1 for _ in loader)
        return sum(int(own.page_bytes[page]) for (own, page), _ in read.call_args_list) / 1e6

    def milliseconds(size: int) -> float:
        start = time.process_time()
        sum(1 for _ in rank_of(size, ts.read(folder)))
        return (time.process_time() - start) * 1e3

    names = {"1 rank": 1, "of 8": 8, "of 64": 64}
    targets = [("1 rank", name, ">=", round(size / 1.3, 1)) for name, size in names.items()][1:]
    read = {name: megabytes(size) for name, size in names.items()}
    report(f"A rank's sharded epoch of {amount}, read", "MB", read, *targets)
    times = medians({name: lambda size=size: milliseconds(size) for name, size in names.items()})
    report(f"A rank's sharded epoch of {amount}, time", "ms of CPU", times, *targets)


def classes(folder: Path) -> None:
    """The rows are sorted into 1,000 classes."""
    rows = ts.read(folder).with_columns(label=np.arange(ROWS) * 1000 // ROWS).select("label")
    for size in (8, 64):
        counts = {}
        for order in ("sharded", "random"):
            loader = ts.DataLoader(rows, BATCH * size, order=order, seed=1, output="numpy")
            counts[order] = float(np.mean([len(set(labels)) for (labels,) in loader]))
        title = f"Sorted data, a global batch of {size} ranks"
        report(title, "classes", counts, ("sharded", "random", ">=", 0.9))


def packing(folder: Path, scratch: Path) -> None:
    offsets = np.append(0, RANDOM.integers(20, 1200, size=200_000).cumsum())
    lists = pa.LargeListArray.from_arrays(offsets, np.zeros(offsets[-1], np.uint16))
    documents = ts.TableDataset({"ids": lists}).save(scratch / "documents")
    datasets = {"packed as it loads": documents.pack(LENGTH, eos=1), "saved": ts.read(folder)}
    loaders = {name: rank_of(1, dataset) for name, dataset in datasets.items()}
    epochs = {name: per_batch(lambda loader=loader: loader) for name, loader in loaders.items()}
    report("Documents to packed rows", "µs a batch", medians(epochs), tuple(datasets))


def large_start(scratch: Path) -> None:
    with open(scratch / "large.bin", "wb") as file:
        file.truncate(2 * 10**12)

    def first_batch() -> None:
        tokens = ts.read(scratch / "large.bin", dtype="uint16")
        next(iter(rank_of(1024, tokens.windows(LENGTH + 1, step=LENGTH))))

    values = medians({"first batch": lambda: seconds(first_batch)}, 3) | {"limit": 1.0}
    report("10^12 tokens on 1,024 ranks", "s", values, ("first batch", "limit", "<=", 1))


def against_peers(title: str, address: Callable[[str], str], port: int) -> None:
    def epochs(name: str) -> list[float]:
        with tempfile.TemporaryDirectory() as cache:
            env = os.environ | {"TWINSET_CACHE_DIR": cache, "AWS_DEFAULT_REGION": "us-east-1"}
            env |= {"AWS_ACCESS_KEY_ID": "user", "AWS_SECRET_ACCESS_KEY": "hidden"}
            env |= {"AWS_EC2_METADATA_DISABLED": "true"}
            env |= dict.fromkeys(
                ["S3_ENDPOINT_URL", "AWS_ENDPOINT_URL"], f"http://127.0.0.1:{port}"
            )
            command = [PYTHONS[name], SCRIPT, "read", name, address(name), cache]
            return json.loads(subprocess.check_output(command, env=env).splitlines()[-1])

    rounds = np.median([[epochs(name) for name in PYTHONS] for _ in range(3)], axis=0)
    for which, times in zip(("first", "later"), rounds.T.tolist(), strict=True):
        values = dict(zip(PYTHONS, times, strict=True))
        peers = sorted(set(values) - {"twinset", "bare"}, key=values.get)
        targets = [(peer, "twinset", ">=", 2) for peer in peers[:1]]
        report(f"Packed tokens, {title}, {which} epoch", "µs a batch", values, *targets)


def main(scratch: Path) -> None:
    if not PEERS:
        print("Skipping the peers, since TWINSET_TOKEN_PEERS is not set.", file=sys.stderr)
    np.save(scratch / "tokens.npy", RANDOM.integers(50_000, size=(ROWS, LENGTH), dtype=np.uint16))
    for name, python in PYTHONS.items():
        command = [python, SCRIPT, "write", name, scratch / "tokens.npy", scratch / name]
        subprocess.run(command, check=True, stdout=sys.stderr)
    shares(scratch / "twinset", "0.5 GB")
    ts.concat([ts.read(scratch / "twinset")] * 8).save(scratch / "larger")
    shares(scratch / "larger", "4 GB")
    shutil.rmtree(scratch / "larger")
    classes(scratch / "twinset")
    packing(scratch / "twinset", scratch)
    large_start(scratch)
    (scratch / "store").mkdir()
    with seaweed(scratch / "store") as port, Proxy(port, delay=0.02) as proxy:
        against_peers("local", lambda name: str(scratch / name), proxy.server_port)
        for name in PYTHONS:
            pyarrow.fs.copy_files(str(scratch / name), s3_uri(port, name.lower()))

        def address(name: str) -> str:
            return proxy.uri(name) if name in ("twinset", "bare") else f"s3://bucket/{name.lower()}"

        against_peers("from a store with 20 ms of delay", address, proxy.server_port)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
