"""Shuffled rows of packed tokens through twinset, a bare loop, litdata or MosaicML streaming.

    token_loaders.py write NAME TOKENS.npy FOLDER
    token_loaders.py read NAME ADDRESS SCRATCH

`read` prints the microseconds that a batch takes in a first epoch, opening included, and in a
second. The peers need older versions of numpy and transformers, and so a Python of their own.
"""

import gc
import json
import os
import sys
import time
from pathlib import Path

import numpy as np
import torch

BATCH, LENGTH, CHUNK_BYTES = 16, 2048, 2**26


def twinset():
    import twinset as ts

    def write(tokens, folder):
        ts.TensorDataset(ids=tokens).save(folder)

    def read(address, scratch):
        return ts.DataLoader(ts.read(address), BATCH, order="sharded")

    return write, read


def bare():
    import pyarrow.fs

    def write(tokens, folder):
        os.mkdir(folder)
        for number, part in enumerate(np.array_split(tokens, 32)):
            part.tofile(f"{folder}/{number}.bin")

    def read(address, scratch):
        if "://" in address:
            pyarrow.fs.copy_files(address, scratch)
        files = Path(scratch if "://" in address else address).glob("*.bin")
        parts = [np.asarray(np.memmap(file, np.uint16, "r")).reshape(-1, LENGTH) for file in files]

        class Batches:
            def __iter__(self):
                for part in parts:
                    for rows in np.random.permutation(len(part)).reshape(-1, BATCH):
                        yield torch.from_numpy(part.take(rows, 0))

        return Batches()

    return write, read


def litdata():
    from litdata import StreamingDataLoader, StreamingDataset, TokensLoader
    from litdata.streaming import Cache, downloader

    # The store on loopback has no certificate.
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True

    def write(tokens, folder):
        cache = Cache(folder, chunk_bytes=CHUNK_BYTES, item_loader=TokensLoader())
        for number, row in enumerate(tokens):
            cache[number] = np.array(row)
        cache.done()
        cache.merge()

    def read(address, scratch):
        options = {"endpoint_url": os.environ["S3_ENDPOINT_URL"]}
        rows = StreamingDataset(
            address, scratch, TokensLoader(LENGTH), shuffle=True, storage_options=options
        )
        return StreamingDataLoader(rows, batch_size=BATCH)

    return write, read


def mosaic():
    from streaming import MDSWriter, StreamingDataset

    def write(tokens, folder):
        columns = {"ids": f"ndarray:{tokens.dtype}:{LENGTH}"}
        with MDSWriter(out=folder, columns=columns, size_limit=CHUNK_BYTES) as writer:
            for row in tokens:
                writer.write({"ids": np.array(row)})

    def read(address, scratch):
        places = {"remote": address, "local": scratch} if "://" in address else {"local": address}
        rows = StreamingDataset(**places, shuffle=True, batch_size=BATCH)
        return torch.utils.data.DataLoader(rows, BATCH)

    return write, read


if __name__ == "__main__":
    torch.set_num_threads(1)
    action, name, source, target = sys.argv[1:]
    write, read = {"twinset": twinset, "bare": bare, "litdata": litdata, "MosaicML": mosaic}[name]()
    if action == "write":
        write(np.load(source, mmap_mode="r"), target)
        sys.exit()
    # Otherwise the imports decide whose first epoch pays for a full collection of torch's objects.
    gc.collect()
    start, times = time.perf_counter(), []
    loader = read(source, target)
    for _ in range(2):
        count = sum(1 for _ in loader)
        times.append((time.perf_counter() - start) / count * 1e6)
        start = time.perf_counter()
    print(json.dumps(times))
