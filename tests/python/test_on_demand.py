"""Remote data, through a file system that counts its reads and fails when it is told to."""

import gzip
import io
import json
import os
import pickle
import subprocess
import sys
import tarfile
import threading
import time
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

import twinset as ts
from contract import check_iterable, check_map_style, epoch, load, plain
from stores import Counted
from twinset.files import row_groups
from twinset.store import page_table, range_cache, requests, writer

ROWS = 4000


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(requests, "_FIRST_PAUSE", 0.001)
    monkeypatch.setattr(writer, "SHARD_BYTES", 2**21)
    monkeypatch.setattr(row_groups, "COPIED_BYTES", 0)
    monkeypatch.setattr(Counted, "before", None)
    Counted.reads.clear()
    Counted.writes.clear()
    yield
    # What was being read ahead must not count in the next test.
    while requests._threads.serving:
        time.sleep(0.005)


def table(rows=ROWS):
    random = np.random.default_rng(0)
    ids = [random.integers(2**31, size=200 + n % 100) for n in range(rows)]
    return pa.table({"n": np.arange(rows), "ids": ids})


def uri(path):
    return f"counted://{path}"


def size_of(folder):
    return sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())


def cached_bytes():
    return size_of(Path(os.environ["TWINSET_CACHE_DIR"], "ranges"))


def order_of(dataset, **options):
    loader = load(dataset, 64, seed=1, **options)
    return [n for batch in loader for n in batch["n"].tolist()]


@pytest.fixture
def saved(tmp_path):
    ts.TableDataset(table()).save(tmp_path / "saved")
    return tmp_path / "saved"


@pytest.fixture
def parquet(tmp_path):
    (tmp_path / "t").mkdir()
    for n in range(2):
        part = table().slice(n * ROWS // 2, ROWS // 2)
        pyarrow.parquet.write_table(
            part, tmp_path / f"t/{n}.parquet", row_group_size=250, use_dictionary=False
        )
    return tmp_path / "t"


def test_a_row_costs_one_page(saved):
    assert plain(ts.read(uri(saved))[3000]) == plain(ts.read(saved)[3000])
    assert Counted.bytes_read() < 150_000


def test_the_contract(tmp_path):
    check_map_style(ts.TensorDataset(x=np.arange(9)).save(uri(tmp_path / "a")))
    check_iterable(ts.stream(uri(tmp_path / "a")))


@pytest.mark.parametrize("os_cache", [True, False])
@pytest.mark.parametrize("order", ["sequential", "random", "quasi_random", "sharded"])
def test_data_ten_times_the_cache_are_read_once(saved, monkeypatch, order, os_cache):
    monkeypatch.setenv("TWINSET_CACHE_BYTES", str(room := size_of(saved) // 10))
    options = {
        "order": order,
        "window": None if order in ("sequential", "random") else 500,
        "seed": 1,
    }
    remote = epoch(load(ts.read(uri(saved), os_cache), 64, **options))
    assert remote == epoch(load(ts.read(saved), 64, **options))
    assert Counted.bytes_read() <= 1.01 * size_of(saved)
    assert room / 2 < cached_bytes() <= room


@pytest.mark.parametrize(
    "view",
    [
        lambda ds: ds.subset(np.arange(0, ROWS, 3)),
        lambda ds: ts.concat([ds, ds]),
        lambda ds: ts.mix({"a": ds, "b": ds}),
        lambda ds: ds.drop("ids"),
    ],
)
@pytest.mark.parametrize("order", ["quasi_random", "sharded"])
def test_views_have_the_order_of_a_local_copy(saved, view, order):
    options = {"order": order, "window": 500}
    remote, local = view(ts.read(uri(saved))), view(ts.read(saved))
    assert order_of(remote, **options) == order_of(local, **options)
    assert (
        load(remote, seed=1, **options).state_dict() == load(local, seed=1, **options).state_dict()
    )


@pytest.mark.parametrize("read", [lambda p: order_of(ts.read(p)), lambda p: list(ts.stream(p))])
def test_pages_are_fetched_in_parallel(saved, read):
    inside, most, enough = set(), [], threading.Event()

    def wait(path):
        inside.add(threading.get_ident())
        most.append(len(inside))
        if most[-1] >= 8:
            enough.set()
        enough.wait(0.5)
        inside.discard(threading.get_ident())

    Counted.before = wait
    assert len(read(uri(saved))) == ROWS
    assert max(most) >= 8


def test_processes_share_what_they_fetch(saved):
    script = f"""
import time, stores, twinset as ts
stores.Counted.before = lambda path: time.sleep(0.02)
assert len(ts.read({uri(saved)!r})[:]["n"]) == {ROWS}
print(stores.Counted.bytes_read())
"""
    command, folder = [sys.executable, "-c", script], Path(__file__).parent
    runs = [subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) for _ in range(3)]
    assert sum(int(run.communicate()[0]) for run in runs) <= 1.01 * size_of(saved)


def test_the_cache_outlives_damage(tmp_path, monkeypatch):
    home = Path(os.environ["TWINSET_CACHE_DIR"], "ranges")
    monkeypatch.setenv("TWINSET_CACHE_BYTES", "20000")
    for damage in (b"", b"x" * 9, b"\xff" * 64):
        for n in range(30):
            assert range_cache.cached(str(n), 5, lambda n=n: bytes([n]) * 5) == bytes([n]) * 5
        assert len(list(home.glob("??/*"))) <= 8
        assert range_cache.cached("29", 5, lambda: b"wrong") == bytes([29]) * 5
        for file in [*home.glob("??/*"), *[home / "journal"] * bool(damage)]:
            file.write_bytes(damage)
    (tmp_path / "file").touch()
    monkeypatch.setenv("TWINSET_CACHE_DIR", str(tmp_path / "file"))
    assert range_cache.cached("a", 1, lambda: b"a") == b"a"


def test_failed_and_stalled_requests_are_made_again(saved, monkeypatch):
    monkeypatch.setenv("TWINSET_REMOTE_TIMEOUT", "0.3")
    dataset, seen, over = ts.read(uri(saved)), [], threading.Event()

    def misbehave(path):
        seen.append(path)
        if len(seen) % 20 == 0:
            over.wait()
        elif len(seen) % 5 == 0:
            raise ConnectionResetError

    Counted.before = misbehave
    assert order_of(dataset) == list(range(ROWS))
    over.set()


def test_a_store_that_is_down_is_no_bad_row(saved):
    def fail(path):
        raise ConnectionResetError("it is down")

    dataset = ts.read(uri(saved))
    dataset[0]
    Counted.before = fail
    with pytest.raises(ts.RemoteError, match=r"read counted://.*part-.*10 attempts: it is down"):
        order_of(dataset.skip_errors(0.99))
    Counted.before = None
    assert order_of(dataset) == list(range(ROWS))


def test_a_changed_shard_is_an_error(saved):
    dataset, shard = ts.read(uri(saved)), min(saved.glob("part-*"))
    data = shard.read_bytes()
    shard.write_bytes(data[:5000] + b"changed!" + data[5008:])
    with pytest.raises(ts.StorageError, match="truncated or altered"):
        dataset[0]
    shard.write_bytes(data[:5000])
    with pytest.raises(ts.RemoteError, match="it has 5,000 bytes"):
        dataset[500]
    ts.TensorDataset(n=np.arange(3)).save(uri(saved), overwrite=True)
    with pytest.raises(ts.RemoteError, match="is missing"):
        dataset[3000]


def test_sizes_read_no_page(saved):
    expected = [200 + n % 100 for n in range(ROWS)]
    assert ts.read(uri(saved)).sizes().tolist() == expected
    assert Counted.bytes_read() < 3 * ROWS


def test_sizes_follow_the_columns(tmp_path):
    rows = pa.table({"a": [[1], None, [1] * 300], "b": [[1, 2], [], [1]]})
    ts.TableDataset(rows).save(tmp_path / "a")
    for columns, sizes in ((None, [2, 0, 300]), (["b"], [2, 0, 1])):
        assert ts.read(tmp_path / "a", columns=columns).sizes().tolist() == sizes


def test_a_long_table_of_pages_is_read_in_parts(saved, monkeypatch):
    options = {"order": "quasi_random", "window": 500}
    expected = order_of(ts.read(saved), **options)
    monkeypatch.setattr(page_table, "WHOLE_PAGES", 1)
    dataset = ts.read(uri(saved))
    load(dataset, **options)
    assert [name for name, _ in Counted.reads] == ["_manifest.json"]
    assert order_of(dataset, **options) == order_of(ts.read(saved), **options) == expected
    [file] = saved.glob("_pages-*")
    np.save(file, np.load(file) + 1)
    with pytest.raises(ts.StorageError, match="contradicts the manifest"):
        ts.read(saved)[0]


def test_names_with_spaces_and_globs(tmp_path):
    memory = fsspec.filesystem("memory")
    for name in ("a 1", "a 2", "a 3", "b#%"):
        (tmp_path / f"{name}.csv").write_text(f"n\n{name[-1]}\n")
        memory.pipe(f"{tmp_path}/{name}.csv", f"n\n{name[-1]}\n".encode())
    for start in (tmp_path.as_uri(), f"counted://{tmp_path}", f"memory://{tmp_path}"):
        assert plain(ts.read(f"{start}/a [13].csv")[:]) == {"n": [1, 3]}
        # This store keeps its files on the disk, where Windows refuses to look for such a name.
        if not (os.name == "nt" and start.startswith("counted")):
            assert plain(ts.read(f"{start}/a ?.csv")[:]) == {"n": [1, 2, 3]}
        assert ts.read(f"{start}/b#%.csv")[0] == {"n": "%"}
    assert list(ts.stream(f"{tmp_path}/a 2.csv", filesystem=memory)) == [{"n": 2}]
    assert len(ts.TensorDataset(x=np.arange(3)).save(f"{tmp_path}/my set", filesystem=memory)) == 3
    memory.rm(str(tmp_path), recursive=True)
    with pytest.raises(ts.ArgumentError, match="Neither Arrow nor fsspec"):
        ts.read("nosuch://a/b")


def test_saving_writes_the_manifest_last_and_keeps_no_copy(tmp_path, saved):
    copy = ts.read(saved).save(uri(tmp_path / "copy"))
    assert Counted.writes[-1] == "_manifest.json"
    assert (
        plain(copy[::97]) == plain(ts.read(tmp_path / "copy")[::97]) == plain(ts.read(saved)[::97])
    )
    assert size_of(Path(os.environ["TWINSET_CACHE_DIR"], "uploads")) == 0
    with pytest.raises(ts.StorageError, match="already holds"):
        copy.save(uri(tmp_path / "copy"))
    with pytest.raises(ts.StorageError, match="not twinset's"):
        copy.save(uri(tmp_path))
    assert len(copy.subset([1]).save(uri(tmp_path / "copy"), overwrite=True)) == 1
    assert len(list((tmp_path / "copy").glob("part-*"))) == 1


@pytest.mark.parametrize("failing", ["part-00002", "_pages", "_manifest"])
def test_a_failed_save_leaves_what_was_there(tmp_path, saved, failing):
    ts.TensorDataset(n=np.arange(3)).save(place := uri(tmp_path / "copy"))

    def fail(path):
        if failing in path and Counted.writes:
            raise ConnectionResetError

    Counted.writes.clear()
    Counted.before = fail
    with pytest.raises(ts.RemoteError, match="Cannot write"):
        ts.read(saved).save(place, overwrite=True)
    Counted.before = None
    assert plain(ts.read(place)[:]) == {"n": [0, 1, 2]}


def test_types_may_widen_after_shards_have_left(tmp_path):
    rows = ts.as_dataset(range(3000)).map(lambda n: {"x": np.full(200, n if n < 2900 else 0.5)})
    assert rows.save(uri(tmp_path / "a"))[[7, 2999]]["x"][:, 0].tolist() == [7, 0.5]
    content = json.loads((tmp_path / "a/_manifest.json").read_text())
    assert len(list(tmp_path.glob("a/part-*"))) == len(content["shards"])


def test_a_cache_on_a_store_resumes_and_loads_elsewhere(tmp_path, saved, monkeypatch, capsys):
    class Log:
        rows, broken = [], True

        def __twinset_fingerprint__(self):
            return 0

    def double(row, log=Log()):  # noqa: B008
        log.rows.append(int(row["n"]))
        assert not (log.broken and row["n"] == 3000)
        return {"n": row["n"] * 2}

    def build():
        return ts.read(uri(saved)).map(double).cache(uri(tmp_path / "cache"))

    with pytest.raises(AssertionError):
        build()
    with pytest.raises(ts.DataError, match="no finished dataset"):
        ts.read(uri(tmp_path / "cache"))
    Log.broken = False
    Log.rows.clear()
    assert build()[:]["n"].tolist() == list(range(0, 2 * ROWS, 2))
    assert len(Log.rows) < ROWS / 2
    Log.rows.clear()
    monkeypatch.setenv("TWINSET_CACHE_DIR", str(tmp_path / "elsewhere"))
    assert build().indices[-1] == ROWS - 1
    assert len(Log.rows) <= 8


def test_parquet_costs_only_the_needed_columns_and_row_groups(parquet):
    assert plain(ts.read(uri(parquet))[3000]) == plain(ts.read(parquet)[3000])
    assert Counted.bytes_read() < size_of(parquet) / 6
    assert [row["n"] for row in ts.stream(uri(parquet), columns=["n"])] == list(range(ROWS))
    assert ts.read(uri(parquet), columns=["n"])[:]["n"].tolist() == list(range(ROWS))
    assert Counted.bytes_read() < size_of(parquet) / 30


@pytest.mark.parametrize("order", ["sequential", "random", "quasi_random"])
def test_parquet_has_the_order_of_local_files(parquet, order):
    remote, local = (load(ts.read(p), 64, order=order, seed=1) for p in (uri(parquet), parquet))
    assert remote.state_dict() == local.state_dict()
    assert epoch(remote) == epoch(local)
    assert Counted.bytes_read() < 1.1 * size_of(parquet)


def test_parquet_too_large_for_a_copy(parquet, monkeypatch):
    monkeypatch.setenv("TWINSET_CACHE_BYTES", str(size_of(parquet) // 10))
    dataset = ts.read(uri(parquet))
    found = order_of(dataset, order="quasi_random", window=1000)
    assert found != sorted(found) == list(range(ROWS))
    assert Counted.bytes_read() < 1.1 * size_of(parquet)
    assert pickle.loads(pickle.dumps(dataset))[17]["n"] == 17
    assert dataset.sizes()[:2].tolist() == [200, 201]


@pytest.mark.parametrize("source", [ts.read, ts.stream])
def test_a_changed_parquet_file_is_an_error(parquet, monkeypatch, source):
    batches = iter(load(source(uri(parquet)), 10))

    def change(path):
        os.utime(path, ns=(1, 1))

    Counted.before = change
    with pytest.raises(ts.RemoteError, match=r"\.parquet has changed"):
        list(batches)


def test_a_compressed_stream(tmp_path):
    texts = [os.urandom(500).hex() for _ in range(8000)]
    (file := tmp_path / "a.txt.gz").write_bytes(gzip.compress("\n".join(texts).encode(), 1))
    assert [row["text"] for row in ts.stream(uri(file))] == texts
    assert Counted.bytes_read() < 1.1 * file.stat().st_size


@pytest.mark.parametrize("size", [3000, 150_000])
def test_tar_shards(tmp_path, monkeypatch, size):
    (folder := tmp_path / "shards").mkdir()
    for shard in range(3):
        with tarfile.open(folder / f"{shard}.tar", "w") as archive:
            for n in range(2_000_000 // size):
                for suffix, data in (
                    ("bin", os.urandom(size)),
                    ("cls", b"3"),
                    ("txt", b"a" * (n % 3)),
                ):
                    member = tarfile.TarInfo(f"{shard}-{n}.{suffix}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
    monkeypatch.setenv("TWINSET_CACHE_BYTES", str(size_of(folder) // 10))
    ts.read(uri(folder))
    assert Counted.bytes_read() < 1.1 * size_of(folder)
    remote, local = ts.read(uri(folder)), ts.read(folder)
    assert remote[20] == local[20]
    assert Counted.bytes_read() < 200_000
    options = {"order": "quasi_random", "seed": 1}
    assert epoch(load(remote, 8, **options)) == epoch(load(local, 8, **options))
    assert Counted.bytes_read() < size_of(folder)
    assert pickle.loads(pickle.dumps(remote))[5] == local[5]
    remote = ts.read(uri(folder))
    os.utime(folder / "0.tar", ns=(1, 1))
    monkeypatch.setenv("TWINSET_CACHE_DIR", str(tmp_path / "elsewhere"))
    with pytest.raises(ts.RemoteError, match=r"0\.tar has changed"):
        epoch(load(remote.skip_errors(0.9)))


@pytest.mark.parametrize("room", ["1", "1 GB"])
def test_parquet_has_the_values_of_local_files(tmp_path, monkeypatch, room):
    for year, kind in ((2023, pa.int8()), (2024, pa.float64())):
        rows = {
            "n": pa.array([1, None, 3] * 20, kind),
            "level": pa.array([str(year), None, "a"] * 20).dictionary_encode(),
            "point": [{"x": 1, "tags": ["a"]}, None, {"x": None, "tags": []}] * 20,
            "pair": pa.array([[1, 2], None, [3, 4]] * 20, pa.list_(pa.int32(), 2)),
            **{f"text {n}": ["a", "", None] * 20 for n in range(30)},
        }
        (folder := tmp_path / f"t/year={year}").mkdir(parents=True)
        pyarrow.parquet.write_table(pa.table(rows), folder / "a.parquet", row_group_size=25)
    monkeypatch.setenv("TWINSET_CACHE_BYTES", room)
    remote, local = ts.read(uri(tmp_path / "t")), ts.read(tmp_path / "t")
    Counted.reads.clear()
    rows = [119, 0, 61, 1, 26]
    assert remote.subset(rows).to_arrow() == local.subset(rows).to_arrow()
    assert len(Counted.reads) <= 4
    assert remote.to_arrow() == local.to_arrow()
    assert ts.stream(uri(tmp_path / "t")).to_arrow() == ts.stream(tmp_path / "t").to_arrow()


@pytest.mark.parametrize("name", ["a.arrow", "a.csv", "a.npy"])
def test_other_formats(tmp_path, name):
    values = np.arange(400_000)
    with pa.ipc.new_file(tmp_path / "a.arrow", pa.schema({"n": pa.int64()})) as file:
        file.write_table(pa.table({"n": values}), 2**16)
    pyarrow.csv.write_csv(pa.table({"n": values}), tmp_path / "a.csv")
    np.save(tmp_path / "a.npy", values)
    for source in (ts.read, ts.stream):
        remote, local = (load(source(p), 10**5) for p in (uri(tmp_path / name), tmp_path / name))
        assert epoch(remote) == epoch(local)
    assert Counted.bytes_read() < 1.2 * (tmp_path / name).stat().st_size
