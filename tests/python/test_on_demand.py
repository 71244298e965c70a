"""Remote data, through a file system that counts its reads and fails when it is told to."""

import decimal
import gzip
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import threading
import time
import zlib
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
from twinset.store import cache_folder, page_table, range_cache, requests, writer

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
    # There is room for only a few blocks, and one thread may evict those that others are writing.
    assert 0 < cached_bytes() <= room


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
def test_pages_are_fetched_in_parallel(saved, monkeypatch, read):
    monkeypatch.setattr("twinset.store.remote.PIECE_BYTES", 2**18)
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


def test_a_slow_link_gets_fewer_requests_at_once(saved, monkeypatch):
    monkeypatch.setattr(requests, "_threads", requests._Threads())
    first = requests._threads.window
    order_of(ts.read(uri(saved)))
    assert requests._threads.window > first
    monkeypatch.setattr(requests, "_QUICK_SECONDS", -1)
    for request in [requests.Request(lambda: 1, 1000) for _ in range(5)]:
        while not request.has_succeeded or requests._threads.serving:
            time.sleep(0.005)
    assert requests._threads.window == requests._LEAST_WINDOW


def test_a_stream_fetches_its_pages_together(many_pages):
    assert [row["n"] for row in ts.stream(uri(many_pages))] == list(range(8192))
    assert len(Counted.reads) < 2048 / 20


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


def kept(key, data, mapper=None):
    """What the cache gives for a range that the store would answer with `data`."""
    answer = {0: (data, zlib.crc32(data))}
    return bytes(range_cache.cached(key, 1, {0: (0, len(data))}, lambda _: answer, mapper)[0])


@pytest.mark.parametrize("maps", [False, True])
def test_the_cache_outlives_damage(tmp_path, monkeypatch, maps):
    home = Path(os.environ["TWINSET_CACHE_DIR"], "ranges")
    monkeypatch.setenv("TWINSET_CACHE_BYTES", "20000")
    mapper = range_cache.Mapper(5) if maps else None
    for damage in (b"", b"x" * 9, b"\xff" * 64, b"\x01" + bytes(11) + b"\x01" + bytes(50)):
        for n in range(30):
            assert kept(str(n), bytes([n]) * 5, mapper) == bytes([n]) * 5
        assert len(list(home.glob("??/*"))) <= 8
        assert kept("29", b"wrong", mapper) == bytes([29]) * 5
        for file in [*home.glob("??/*"), *[home / "journal"] * bool(damage)]:
            file.write_bytes(damage)
    (tmp_path / "file").touch()
    monkeypatch.setenv("TWINSET_CACHE_DIR", str(tmp_path / "file"))
    assert kept("a", b"a", mapper) == b"a"
    assert not (mapper and mapper.is_on)


def test_a_damaged_page_in_the_cache_is_fetched_again(saved):
    expected = epoch(load(ts.read(uri(saved)), 500))
    for file in Path(os.environ["TWINSET_CACHE_DIR"], "ranges").glob("??/*"):
        file.write_bytes(file.read_bytes()[:-1000] + b"changed!" + file.read_bytes()[-992:])
    Counted.reads.clear()
    assert epoch(load(ts.read(uri(saved)), 500)) == expected
    assert 0 < Counted.bytes_read() < size_of(saved) / 5


@pytest.fixture(scope="module")
def many_pages(tmp_path_factory):
    """2,048 pages of 4 rows, and 32 KiB each."""
    path, rows = tmp_path_factory.mktemp("pages"), np.arange(8192)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("twinset.graph.layout.PAGE_BYTES", 2**16 - 1)
        ts.TensorDataset(n=rows, bulk=np.broadcast_to(np.uint8(0), (8192, 8192))).save(path)
    return path


@pytest.mark.parametrize("room", ["5 MB", "1 GB"])
@pytest.mark.parametrize(("world_size", "window"), [(1, None), (1, 256), (3, None), (64, None)])
def test_a_ranks_neighbouring_pages_share_requests(
    many_pages, monkeypatch, room, world_size, window
):
    monkeypatch.setenv("TWINSET_CACHE_BYTES", room)
    options = {"order": "sharded", "window": window, "seed": 1, "world_size": world_size}
    options["rank"] = world_size // 2
    batches = iter(load(ts.read(uri(many_pages)), 4, **options))
    found = next(batches)["n"].tolist()
    assert sum(size for _, size in Counted.reads) < 250_000
    found += [n for batch in batches for n in batch["n"].tolist()]
    assert found == [n for b in load(ts.read(many_pages), 4, **options) for n in b["n"].tolist()]
    assert len(Counted.reads) < 2048 / world_size / 5 + 12
    pages = sum(size for name, size in Counted.reads if name.startswith("part-"))
    assert pages <= (1.3 if world_size > 1 else 1) * size_of(many_pages) / world_size


@pytest.mark.skipif(os.name == "nt", reason="the cache is not mapped there")
def test_data_that_fit_in_the_cache_are_mapped_until_they_cannot_be(saved, monkeypatch):
    dataset, expected = ts.read(uri(saved)), order_of(ts.read(saved), order="sharded")
    before = len(range_cache._maps)
    assert order_of(dataset, order="sharded") == expected
    assert len(range_cache._maps) > before
    shutil.rmtree(os.environ["TWINSET_CACHE_DIR"])
    Counted.reads.clear()
    assert order_of(dataset, order="sharded") == expected
    assert not Counted.reads
    monkeypatch.setattr(range_cache, "_MOST_MAPS", len(range_cache._maps) + 2)
    assert order_of(ts.read(uri(saved)), order="sharded") == expected


@pytest.mark.skipif(os.name == "nt", reason="the cache is not mapped there")
@pytest.mark.parametrize("kind", ["xfs", "nfs4", "lustre"])
def test_a_cache_that_machines_may_share_is_not_mapped(saved, tmp_path, monkeypatch, kind):
    home, mounts = tmp_path.resolve() / "my home", tmp_path / "mounts"
    point = str(home).replace(" ", r"\040")
    mounts.write_text(f"a / ext4 rw 0 0\nb {point} autofs rw 0 0\nc {point} {kind} rw 0 0\n")
    monkeypatch.setattr(cache_folder, "_MOUNTS", mounts)
    monkeypatch.setenv("TWINSET_CACHE_DIR", str(home / "cache"))
    before, dataset = set(range_cache._maps), ts.read(uri(saved))
    assert order_of(dataset) == list(range(ROWS))
    assert cached_bytes() > size_of(saved) / 2
    assert bool(set(range_cache._maps) - before) == (kind == "xfs")


def wide_rows(count):
    rows = 2000
    random = np.random.default_rng(0)
    return pa.table(
        {
            "gaps": pa.nulls(rows),
            "level": pa.array(["a", None, "b", "a"] * (rows // 4)).dictionary_encode(),
            "image": [random.bytes(3000 + n) for n in range(rows)],
            "point": [{"x": 1, "tags": ["a"]}, None, {"x": None, "tags": []}, None] * (rows // 4),
            **{f"c{n}": np.arange(rows) + n for n in range(count)},
            "ids": [list(range(n % 7)) for n in range(rows)],
        }
    )


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("columns", [["c0"], ["ids", "c0"], ["point", "level", "gaps"]])
def test_a_saved_dataset_costs_only_the_needed_columns(tmp_path, count, columns):
    local = ts.TableDataset(wide_rows(count)).save(tmp_path / "a")
    remote = ts.read(uri(tmp_path / "a"), columns=columns)
    assert remote.to_arrow() == ts.read(tmp_path / "a", columns=columns).to_arrow()
    if count == 1 or "c0" in columns:
        assert Counted.bytes_read() < size_of(tmp_path / "a") / 10
    assert plain(pickle.loads(pickle.dumps(remote))[1999]) == plain(remote[1999])
    selected = [
        load(each.select("c0"), 64, seed=1) for each in (ts.read(uri(tmp_path / "a")), local)
    ]
    assert epoch(selected[0]) == epoch(selected[1])
    assert Counted.bytes_read() < size_of(tmp_path / "a") / 10 or count > 1
    assert selected[0].state_dict() == selected[1].state_dict()


def test_a_column_of_any_type_can_be_fetched_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("twinset.store.generation.GAP_BYTES", 0)
    monkeypatch.setattr(
        "twinset.store.generation.aligned", lambda size, *_: memoryview(bytearray(b"\xab" * size))
    )
    arrays = [
        pa.array([True, None, False]),
        pa.nulls(3),
        pa.array(["", "", ""]),
        pa.array([None, None, None], pa.int8()),
        pa.array([decimal.Decimal("1.5"), None, decimal.Decimal(2)]),
        pa.array([[], [], []], pa.list_(pa.int8())),
        pa.array([[{"a": "x"}], None, [None, {"a": None}]]),
        pa.array([[("k", 1)], [], None], pa.map_(pa.string(), pa.int8())),
        pa.array([b"ab", None, b"cd"], pa.binary(2)),
        pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int16(), 2)),
        pa.array(["b", "a", "b"]).dictionary_encode(),
        pa.array([1, 2, 3], pa.timestamp("ms")),
        pa.nulls(3),
    ]
    rows = pa.table({str(n): array for n, array in enumerate(arrays)})
    ts.TableDataset(rows).save(tmp_path / "a")
    for name in rows.column_names:
        remote, local = (ts.read(p, columns=[name]) for p in (uri(tmp_path / "a"), tmp_path / "a"))
        assert remote.to_arrow() == local.to_arrow()


def test_a_damaged_column_is_an_error(tmp_path):
    ts.TableDataset(wide_rows(1)).save(folder := tmp_path / "a")
    shard = min(folder.glob("part-*"))
    shard.write_bytes(shard.read_bytes().replace(np.arange(3, 6).tobytes(), bytes(24), 1))
    with pytest.raises(ts.StorageError, match="do not match their checksum"):
        ts.read(uri(folder), columns=["c0"])[0]
    assert plain(ts.read(uri(folder), columns=["ids"])[3]) == {"ids": [0, 1, 2]}
    [file] = folder.glob("_columns-*")
    np.save(file, np.load(file) + 1)
    with pytest.raises(ts.StorageError, match="contradicts the manifest"):
        ts.read(uri(folder), columns=["c0"])[1999]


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


def test_a_slow_store_holds_back_the_writer(tmp_path, saved, monkeypatch):
    monkeypatch.setattr("twinset.saving.chunking._CHUNK_BYTES", 2**17)
    monkeypatch.setattr(writer, "SHARD_BYTES", 2**19)
    uploads, counts = Path(os.environ["TWINSET_CACHE_DIR"], "uploads"), []

    def count(path):
        time.sleep(0.03)
        counts.append(len(list(uploads.glob("*/.twinset-draft-*/*.arrow"))))

    Counted.before = count
    ts.read(saved).save(uri(tmp_path / "copy"))
    assert len(list(tmp_path.glob("copy/part-*"))) > 8
    assert 1 < max(counts) <= 4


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


@pytest.fixture
def flat(tmp_path):
    """Four files of tokens, of which one is empty. They end within pages."""
    (tmp_path / "flat").mkdir()
    tokens = np.arange(5_000_000, dtype=np.uint32)
    for n, part in enumerate(np.split(tokens, [1_000_001, 1_000_001, 1_000_100])):
        part.tofile(tmp_path / f"flat/{n}.bin")
    return tmp_path / "flat"


@pytest.mark.parametrize("room", ["2 MB", "1 GB"])
@pytest.mark.parametrize("world_size", [1, 4])
def test_flat_files_are_read_by_page(flat, monkeypatch, room, world_size):
    monkeypatch.setenv("TWINSET_CACHE_BYTES", room)
    remote, local = (ts.read(f"{p}/*.bin", dtype="uint32") for p in (uri(flat), flat))
    assert (len(remote), remote[4_000_000]) == (5_000_000, 4_000_000)
    assert Counted.bytes_read() < 150_000
    options = {"order": "sharded", "seed": 1, "world_size": world_size, "rank": world_size // 2}
    loaders = [load(each.windows(513, step=512), 16, **options) for each in (remote, local)]
    assert all(np.array_equal(*pair) for pair in zip(*loaders, strict=True))
    # A run of two pages reaches into a third.
    assert Counted.bytes_read() < (1.55 if world_size > 1 else 1.01) * size_of(flat) / world_size
    assert loaders[0].state_dict() == loaders[1].state_dict()
    across = remote.windows(70_000, horizon=3)[990_000]
    assert np.array_equal(np.concatenate(across), np.arange(990_000, 1_060_003))


def test_a_changed_flat_file_is_an_error(flat):
    dataset = ts.read(f"{uri(flat)}/*.bin", dtype="uint32")
    os.utime(flat / "3.bin", ns=(1, 1))
    with pytest.raises(ts.RemoteError, match=r"3\.bin has changed"):
        dataset[4_000_000]


@pytest.mark.parametrize("os_cache", [True, False])
@pytest.mark.parametrize(
    "array",
    [
        np.arange(240_000.0).reshape(-1, 3, 4),
        np.arange(600_000, dtype=np.int16).reshape(-1, 300),
        np.arange(9, dtype=">i4"),
        np.asfortranarray(np.arange(12).reshape(4, 3)),
    ],
)
def test_remote_arrays_are_as_local_ones(tmp_path, array, os_cache):
    np.save(file := tmp_path / "a.npy", array)
    remote, local = ts.read(uri(file), os_cache), ts.read(file)
    assert plain(remote[3]) == plain(local[3])
    assert Counted.bytes_read() < 150_000
    loaders = [load(each, 500, order="quasi_random", seed=1) for each in (remote, local)]
    assert loaders[0].state_dict() == loaders[1].state_dict()
    assert epoch(loaders[0]) == epoch(loaders[1])
    assert remote.to_arrow() == local.to_arrow()
    assert plain(remote.windows(2)[1]) == plain(local.windows(2)[1])
    assert array.ndim == 1 or np.array_equal(remote.sizes(), local.sizes())


def test_the_contract_of_a_remote_array(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(18).reshape(9, 2))
    check_map_style(ts.read(uri(tmp_path / "a.npy")))


def shares(address, world_size, batch_size):
    """The rows of each rank and the bytes that it reads, on a machine of its own."""
    for rank in range(world_size):
        shutil.rmtree(Path(os.environ["TWINSET_CACHE_DIR"], "ranges"), ignore_errors=True)
        options = {"order": "sharded", "seed": 1, "rank": rank, "world_size": world_size}
        loader = load(ts.read(address), batch_size, **options)
        Counted.reads.clear()
        yield list(loader), Counted.bytes_read()


@pytest.mark.parametrize("world_size", [3, 8])
@pytest.mark.parametrize("size", [3000, 100_000])
def test_a_rank_reads_its_share_of_tar_shards(tmp_path, world_size, size):
    (folder := tmp_path / "shards").mkdir()
    rows = 4_000_000 // size
    for shard in range(5):
        with tarfile.open(folder / f"{shard}.tar", "w") as archive:
            for n in range(shard * rows, (shard + 1) * rows):
                member = tarfile.TarInfo(f"{n}.bin")
                member.size = size
                archive.addfile(member, io.BytesIO(n.to_bytes(size, "little")))
    found = []
    for batches, read in shares(uri(folder), world_size, 16):
        found += [int.from_bytes(data, "little") for batch in batches for data in batch["bin"]]
        assert read <= 1.3 * size_of(folder) / world_size
    assert sorted(found) == list(range(5 * rows))


@pytest.mark.parametrize("world_size", [3, 8])
@pytest.mark.parametrize("room", ["1 MB", "1 GB"])
def test_a_rank_reads_its_share_of_parquet_files(tmp_path, monkeypatch, world_size, room):
    monkeypatch.setenv("TWINSET_CACHE_BYTES", room)
    (folder := tmp_path / "t").mkdir()
    rows = table(12_000)
    for n in range(3):
        pyarrow.parquet.write_table(
            rows.slice(n * 4000, 4000), folder / f"{n}.parquet", 125, use_dictionary=False
        )
    found = []
    for batches, read in shares(uri(folder), world_size, 16):
        found += [n for batch in batches for n in batch["n"].tolist()]
        assert not Path(os.environ["TWINSET_CACHE_DIR"], "copies").exists()
        assert read <= 1.3 * size_of(folder) / world_size
    assert sorted(found) == list(range(12_000))


def test_a_share_of_parquet_that_outgrows_memory_gets_a_local_copy(parquet, monkeypatch):
    expected = order_of(ts.read(uri(parquet)).drop("ids"), order="sharded")
    monkeypatch.setattr("twinset.resources.memory", lambda: size_of(parquet))
    assert order_of(ts.read(uri(parquet)), order="sharded") == expected
    assert Path(os.environ["TWINSET_CACHE_DIR"], "copies").exists()
