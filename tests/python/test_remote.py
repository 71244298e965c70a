"""S3, against SeaweedFS on loopback."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet
import pytest

import twinset as ts
from contract import check_iterable, load, numbers, plain, rows_in
from stores import Proxy, run_with_ray, s3_uri, seaweed
from twinset.store import credentials

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not installed")
    with seaweed(tmp_path_factory.mktemp("s3")) as found:
        yield found


@pytest.fixture
def s3(port):
    return pyarrow.fs.FileSystem.from_uri(s3_uri(port, ""))[0], lambda path: s3_uri(port, path)


@pytest.fixture
def proxy(port):
    with Proxy(port) as found:
        yield found


@pytest.fixture(scope="module")
def tokens(port):
    """About 25 MB, saved under a name with a space."""
    ids = np.arange(3000 * 2048, dtype=np.int32).reshape(-1, 2048)
    ts.TensorDataset(ids=ids).save(s3_uri(port, "my tokens"))
    return ids


def test_s3(s3, tmp_path, monkeypatch):
    system, uri = s3

    def put(name, values):
        pyarrow.parquet.write_table(pa.table({"n": values}), f"bucket/{name}", filesystem=system)

    put("t/0.parquet", [0, 1, 2]), put("t/1.parquet", [3, 4])
    assert plain(ts.read(uri("t"))[:]) == {"n": [0, 1, 2, 3, 4]}
    put("t/1.parquet", [5, 6])
    assert plain(ts.read(uri("t/*.parquet"))[:]) == {"n": [0, 1, 2, 5, 6]}
    check_iterable(ts.stream("bucket/t", filesystem=system))

    numbers(9).save(tmp_path / "saved")
    pyarrow.fs.copy_files(str(tmp_path / "saved"), "bucket/saved", destination_filesystem=system)
    with load(ts.read(uri("saved")), num_workers=1) as loader:
        assert rows_in(loader) == list(range(9))

    with system.open_output_stream("bucket/bad.jsonl") as file:
        file.write(b"{}\nnot json\n")
    with pytest.raises(ts.DataError, match=r"^s3://bucket/bad.jsonl, line 2"):
        ts.read(uri("bad.jsonl"))

    streamed = ts.stream(uri("t"))
    with load(streamed.map(lambda row: row["n"]), 5, num_workers=1) as loader:
        assert plain(list(loader)) == [[0, 1, 2, 5, 6]]
    packed = pickle.dumps(streamed)
    assert b"hidden" not in packed
    assert len(list(pickle.loads(packed))) == 5
    for name in [name for name in os.environ if name.startswith("TWINSET_URI_")]:
        monkeypatch.delenv(name)
    with pytest.raises(ts.ArgumentError, match=r"secrets of s3://user:\*\*\*@bucket"):
        list(pickle.loads(packed))


def check_epoch(dataset, tokens, **options):
    with load(dataset, 16, order="quasi_random", seed=1, **options) as loader:
        found = np.concatenate([batch["ids"] for batch in loader])
    assert np.array_equal(found[np.argsort(found[:, 0])], tokens)


@pytest.mark.parametrize("workers", [0, 2])
def test_an_epoch_reads_each_byte_once(proxy, tokens, monkeypatch, workers):
    monkeypatch.setenv("TWINSET_CACHE_BYTES", str(tokens.nbytes // 10))
    check_epoch(ts.read(proxy.uri("my tokens")).map(dict), tokens, num_workers=workers, window=512)
    assert proxy.counts["bytes"] < 1.05 * tokens.nbytes


def test_a_store_that_drops_cuts_refuses_and_stalls(proxy, tokens, monkeypatch):
    monkeypatch.setenv("TWINSET_REMOTE_TIMEOUT", "1")
    faults = {0: "drop", 1: "cut", 2: "busy"}
    proxy.fault = lambda n: "stall" if n % 50 == 49 else faults.get(n % 7)
    copy = ts.read(proxy.uri("my tokens")).save(proxy.uri("copy"))
    check_epoch(copy, tokens)


def test_a_replaced_object(s3, monkeypatch):
    system, uri = s3

    def put(value):
        table = pa.table({"n": np.full(3 * 10**6, value)})
        options = {"row_group_size": 10**5, "use_dictionary": False, "compression": "none"}
        pyarrow.parquet.write_table(table, "bucket/p [1].parquet", filesystem=system, **options)

    put(1)
    dataset = ts.read(uri("p [1].parquet"))
    assert dataset[0] == {"n": 1}
    put(2)
    with pytest.raises(ts.RemoteError, match=r"s3://bucket/p \[1\].parquet has changed"):
        dataset[2 * 10**6]
    assert ts.read(uri("p*[]].parquet"))[2 * 10**6] == {"n": 2}


def test_a_process_may_fork_or_end_with_requests_under_way(proxy, tokens):
    proxy.delay = 0.05
    script = """
import sys, torch, twinset as ts
dataset = ts.read(sys.argv[1])
batches = iter(ts.DataLoader(dataset, 1, order="quasi_random", window=16))
next(batches)
loader = torch.utils.data.DataLoader(dataset, 500, num_workers=2, multiprocessing_context="fork")
assert [int(batch["ids"][0, 0]) for batch in loader] == list(range(0, 3000 * 2048, 500 * 2048))
import os; os.environ["TWINSET_CACHE_DIR"] += "/other"
next(iter(ts.DataLoader(ts.read(sys.argv[1]), 1)))
"""
    subprocess.run([sys.executable, "-c", script, proxy.uri("my tokens")], check=True, timeout=120)


ON_RAY = """
import json, pathlib, sys, numpy as np, ray, twinset as ts
from twinset.store import writer
ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
folder, address = sys.argv[1:]
here, add = [], writer.Draft.add_flat
writer.Draft.add_flat = lambda self, flat, *a: here.append(len(flat.batch)) or add(self, flat, *a)
for name, last in (("even", 1), ("widening", 0.5)):
    rows = ts.as_dataset(range(4000)).map(
        lambda n, last=last: {"ids": np.full(n % 500, n if n < 3000 else last), "n": n}
    )
    keep = lambda row: row["n"] % 7 != 0
    usual = rows.cache(f"{folder}/{name}", keep)
    others = [f"{folder}/on-ray", "memory://cache"] if last == 1 else []
    for place in (address.replace("NAME", name), *others):
        here.clear()
        built = rows.cache(place, keep, 5, engine="ray")
        if last == 1:
            assert sum(here) == (len(usual) if "memory" in place else 438), (place, sum(here))
        assert np.array_equal(built.indices, usual.indices)
        assert np.array_equal(built.sizes(), usual.sizes())
        options = {"order": "quasi_random", "seed": 1, "output": "numpy"}
        loaders = [ts.DataLoader(each, 64, **options) for each in (built, usual)]
        assert all(np.array_equal(a["ids"], b["ids"]) for a, b in zip(*loaders, strict=True))
"""


def test_ray_tasks_write_the_shards_where_they_can(port, tmp_path):
    pytest.importorskip("ray")
    run_with_ray(ON_RAY, tmp_path, s3_uri(port, "ray-NAME"))


def test_the_pretraining_example_sees_each_token_once(port):
    script = Path(__file__).parents[2] / "examples" / "pretrain" / "demo.py"
    output = subprocess.check_output([sys.executable, script, s3_uri(port, "corpus")], text=True)
    tokens = re.search(r"(\d+) tokens with eos", output)[1]
    assert re.search(f"(?s)on 2 ranks.*was killed.*on 3 ranks.*Trained on {tokens} tokens", output)


@pytest.mark.parametrize(
    ("uri", "kept"),
    [
        ("https://hush@127.0.0.1/a.csv", "https://***@127.0.0.1/a.csv"),
        ("zip://a::http://me:hush@127.0.0.1/a", "zip://a::http://me:***@127.0.0.1/a"),
        ("http://127.0.0.1/a@b?v=1&auth=hush", "http://127.0.0.1/a@b?v=1&auth=***"),
        ("abfs://container@account/a", "abfs://container@account/a"),
    ],
)
def test_what_counts_as_a_secret(uri, kept, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    assert credentials.conceal(uri) == kept
    assert credentials.reveal(kept) == uri
