import datetime
import errno
import gc
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pytest
import torch

import kinds
import twinset as ts
from contract import check_map_style, epoch, load, numbers, plain, rows_in
from twinset.store import writer
from twinset.store.atomic import write_json


@pytest.fixture(params=[True, False], ids=["mapped", "read"])
def os_cache(request):
    return request.param


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 2**19)


def mixed_table():
    return pa.table(
        {
            "n": [1, None, 3, 4],
            "f": pa.DictionaryArray.from_arrays([1, 0, None, 1], ["b", "a", "z"], ordered=True),
            "ragged": [[1], [], None, [2, 3]],
            "when": pa.array([0, 1, 2, None], pa.timestamp("us", "Asia/Tokyo")),
            "cube": pa.FixedSizeListArray.from_arrays(
                pa.FixedSizeListArray.from_arrays(np.arange(16.0), 2), 2
            ),
        }
    )


def test_contract(tmp_path, os_cache):
    kinds.ByItem().save(tmp_path)
    check_map_style(ts.read(tmp_path, os_cache))


def test_types_survive_and_plain_arrow_reads_them(tmp_path, os_cache):
    ts.TableDataset(mixed_table()).save(tmp_path)
    batch = load(ts.read(tmp_path, os_cache), 4, output="arrow").peek()
    assert pa.Table.from_batches([batch]).equals(mixed_table())
    assert pyarrow.dataset.dataset(tmp_path, format="arrow").to_table().equals(mixed_table())
    assert list(ts.read(tmp_path, columns=["ragged", "n"])[0]) == ["ragged", "n"]


def test_items_keep_their_nesting_as_types_widen(tmp_path):
    def item(row):
        return {
            "late": None if row < 100 else datetime.date(2020, 1, 1),
            "pair": (row if row < 150 else 0.5, torch.ones(2, dtype=torch.int16)),
            "image": np.full((1 + row // 100, 1 + row // 150), row, np.uint8),
        }

    saved = ts.as_dataset(range(200)).map(item).save(tmp_path)
    for row in (0, 120, 199):
        assert plain(saved[row]) == plain(item(row))
    assert (saved[0]["pair"][1].dtype, saved[199]["image"].dtype) == (torch.int16, np.uint8)


def test_random_rows_across_pages_and_shards(tmp_path, os_cache, small_shards):
    random = np.random.default_rng(0)
    values = random.random((20_000, 9))
    gaps = pa.array(np.arange(20_000.0), mask=np.arange(20_000) == 15_000)
    source = ts.TensorDataset(values, gaps, [str(n) for n in range(20_000)])
    source.save(tmp_path)
    assert len(list(tmp_path.glob("*.arrow"))) > 2
    saved = ts.read(tmp_path, os_cache, None if os_cache else "400 kB")
    for size in (0, 1, 5, 3000):
        rows = random.integers(0, 20_000, size)
        assert repr(plain(saved[rows])) == repr(plain(source[rows]))


def test_an_empty_dataset(tmp_path):
    assert plain(ts.TableDataset({"a": [1]}).subset([]).save(tmp_path)[:]) == {"a": []}


def test_saving_destroys_nothing(tmp_path):
    old = numbers(3).save(tmp_path / "data")
    with pytest.raises(ts.StorageError, match="overwrite"):
        numbers(4).save(tmp_path / "data")
    with pytest.raises(ZeroDivisionError):
        numbers(999).map(lambda item: 1 / int(item[0] - 900)).save(tmp_path / "data", True)
    assert len(ts.read(tmp_path / "data")) == 3
    assert rows_in(load(old.map(kinds.double).save(tmp_path / "data", True))) == [0, 2, 4]
    assert rows_in(load(pickle.loads(pickle.dumps(old)))) == [0, 1, 2]
    with pytest.raises(ts.StorageError, match='holds "data", which is not twinset\'s'):
        numbers(3).save(tmp_path, overwrite=True)


@pytest.mark.skipif(os.name == "nt", reason="no signal can be sent to a thread")
@pytest.mark.parametrize("verb", ["save", "cache"])
def test_no_write_outlasts_an_interrupted_build(tmp_path, monkeypatch, verb):
    add, written = writer.Draft.add_flat, []

    def interrupted(*arguments):
        for _ in range(3):
            time.sleep(0.05)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.1)
        written.append(add(*arguments))

    build = getattr(ts.TensorDataset(n=np.arange(100)), verb)
    with monkeypatch.context() as patch:
        patch.setattr(writer.Draft, "add_flat", interrupted)
        with pytest.raises(KeyboardInterrupt):
            build(tmp_path)
    assert len(written) == 1
    assert plain(build(tmp_path)[:]) == {"n": list(range(100))}


@pytest.mark.skipif(os.name == "nt", reason="there are no forks")
def test_a_fork_does_not_keep_the_writers_lock(tmp_path):
    script = f"""
import multiprocessing, numpy as np, twinset as ts
pools = []
def start_pool(row):
    pools.append(multiprocessing.get_context("fork").Pool(1))
    return row
ts.TensorDataset(n=np.arange(1)).map(start_pool).save({str(tmp_path)!r})
ts.TensorDataset(n=np.arange(2)).save({str(tmp_path)!r}, overwrite=True)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
    assert len(ts.read(tmp_path)) == 2


def test_stray_files_are_ignored(tmp_path):
    numbers(3).save(tmp_path)
    for name in ("desktop.ini", "Thumbs.db", "._manifest.json", ".__manifest.json", ".DS_Store"):
        (tmp_path / name).touch()
    assert len(numbers(4).save(tmp_path, overwrite=True)) == 4


@pytest.mark.linux
def test_a_mount_without_locks_can_be_read(tmp_path, monkeypatch):
    def flock(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    numbers(3).cache(tmp_path)
    monkeypatch.setattr("fcntl.flock", flock)
    assert len(ts.read(tmp_path)) == len(numbers(3).cache(tmp_path)) == 3
    with pytest.raises(ts.StorageError, match=r"Cannot lock.*another disk"):
        numbers(4).cache(tmp_path)


def test_only_what_needs_it_has_the_new_format_version(tmp_path):
    for version, dataset in ((1, ts.TableDataset(mixed_table())), (2, ts.as_dataset([[1]]))):
        dataset.save(tmp_path, overwrite=True)
        assert json.loads((tmp_path / "_manifest.json").read_text())["version"] == version


def test_damage_is_a_clear_error(tmp_path, os_cache):
    numbers(50_000).save(tmp_path / "whole")

    def damaged(pattern, change):
        folder = shutil.copytree(tmp_path / "whole", tmp_path / str(len(list(tmp_path.iterdir()))))
        [file] = folder.glob(pattern)
        file.write_bytes(change(file.read_bytes()))
        return folder

    def flip(at):
        return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]

    for folder, cause in [
        (damaged("*.arrow", lambda data: data[:-9]), "truncated"),
        (damaged("*.arrow", flip(300_000)), r"part-00000.*altered"),
        (damaged("*.arrow", flip(50)), "altered"),
        (damaged("_pages*", flip(140)), "altered"),
        (damaged("*.json", lambda data: data.replace(b"50000", b"50001")), "altered"),
        (
            damaged("*.json", lambda data: json.dumps(json.loads(data) | {"version": 3}).encode()),
            "Upgrade",
        ),
    ]:
        with pytest.raises(ts.StorageError, match=cause):
            epoch(load(ts.read(folder, os_cache), 10_000))


@pytest.mark.parametrize("shape", [(), (3,), (32,), (25, 4), (3, 32, 32), (5000,)])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_rows_of_any_size_come_whole_from_many_pages(
    shape, dtype, tmp_path, os_cache, small_shards
):
    n = min(40_000, 2**21 // np.zeros(shape, dtype).nbytes) + 3
    x = np.random.default_rng(0).integers(0, 256, (n, *shape)).astype(dtype)
    ts.TensorDataset(name=[str(row) for row in range(n)], x=x, y=np.arange(n)).save(tmp_path)
    batches = list(load(ts.read(tmp_path, os_cache), 64, shuffle=True))
    gc.collect()
    assert sum(len(batch["y"]) for batch in batches) == n
    for batch in batches:
        assert np.array_equal(batch["x"], x[batch["y"]])
        assert batch["x"].flags.c_contiguous
        assert batch["x"].flags.writeable


def test_a_shards_widest_column_lies_on_one_grid(tmp_path):
    kind = pa.array(["a", "b"] * 2000).dictionary_encode()
    x = pa.FixedSizeListArray.from_arrays(np.zeros(4000 * 100, np.float32), 100)
    ts.TableDataset({"kind": kind, "text": [str(n) for n in range(4000)], "x": x}).save(tmp_path)
    shard = pa.py_buffer(next(tmp_path.glob("part-*")).read_bytes())
    pages = pa.ipc.open_file(shard).read_all()["x"].chunks[1:]
    assert len(pages) > 10
    assert {(page.values.buffers()[1].address - shard.address) % 400 for page in pages} == {0}


def test_a_small_file_is_replaced_once_its_reader_has_closed_it(tmp_path):
    write_json({"n": 1}, tmp_path / "a.json")
    closing = threading.Timer(0.2, (tmp_path / "a.json").open().close)
    closing.start()
    write_json({"n": 2}, tmp_path / "a.json")
    closing.join()
    assert json.loads((tmp_path / "a.json").read_text()) == {"n": 2}
