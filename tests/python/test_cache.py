import dataclasses
import decimal
import gc
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kinds
import twinset as ts
from contract import check_map_style, load, numbers, rows_in
from stores import run_with_ray

SCRIPT = """
import json, os, signal, sys, time
import twinset as ts
import helpers

class Lines(ts.Dataset):
    def __init__(self, path):
        self.path, self.tags = path, {"a", "b", "c"}
    def __len__(self):
        return 100
    def getitem(self, index):
        os.write(2, b"<item>")
        time.sleep(float(os.getenv("PAUSE", 0)))
        if index == 50 and os.access(f"die-at-{index}", os.F_OK):
            os.remove(f"die-at-{index}")
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return index, open(self.path).read()

def make_filter(step):
    def keep(item):
        os.write(2, b"<filter>")
        return helpers.divides(step, item[0]) and item[0] < 10
    return keep

if os.getenv("FULL"):
    import resource
    resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))
keep = None if os.getenv("ALL") else make_filter(2)
cached = Lines("source.txt").cache(sys.argv[1], keep, int(os.getenv("WORKERS", 0)))
print(json.dumps([cached.indices.tolist(), cached[:][0].tolist(), cached[0][1]]))
"""


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    (tmp_path / "job.py").write_text(SCRIPT)
    (tmp_path / "helpers.py").write_text("def divides(a, b): return b % a == 0")
    (tmp_path / "source.txt").write_text("one")

    def start(folder="cache", **env):
        return subprocess.Popen(
            [sys.executable, "job.py", folder],
            env=os.environ | {name: str(value) for name, value in env.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def finish(process):
    out, log = process.communicate(timeout=120)
    return json.loads(out or "null"), log


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_a_load_computes_few_rows_whatever_the_workers_or_the_folder(job):
    built, log = finish(job(WORKERS=2))
    assert built == [[0, 2, 4, 6, 8], [0, 2, 4, 6, 8], "one"]
    assert (log.count("<item>"), log.count("<filter>")) == (108, 108)
    shutil.move("cache", "moved")
    assert finish(job("moved")) == (built, "<item><filter>" * 8)


def test_it_rebuilds_and_says_why(job, tmp_path):
    finish(job())
    for file, old, new, reason, expected in [
        ("job.py", "< 10", "< 7", "`filter`", [0, 2, 4, 6]),
        ("job.py", "make_filter(2)", "make_filter(3)", "`filter.step`", [0, 3, 6]),
        ("helpers.py", "== 0", "== 1", "`helpers.divides`", [1, 4]),
        ("source.txt", "one", "two", "the file source.txt", [1, 4]),
        ("job.py", "return index,", "return index + 0,", "`Lines.getitem", [1, 4]),
    ]:
        edit(tmp_path / file, old, new)
        result, log = finish(job())
        assert result[0] == expected
        assert reason in log.splitlines()[0]
    assert result[2] == "two"
    assert len(list((tmp_path / "cache").glob("_pages*"))) == 1


def test_of_two_builders_one_builds(job):
    results, logs = zip(*map(finish, [job(ALL=1, PAUSE=0.01), job(ALL=1, PAUSE=0.01)]), strict=True)
    assert results[0][1] == results[1][1] == list(range(100))
    assert "".join(logs).count("<item>") == 100 + 2 * 8


def test_a_killed_build_serves_nothing_and_resumes(job):
    Path("die-at-50").touch()
    assert finish(job(ALL=1))[0] is None
    with pytest.raises(ts.DataError, match="no finished dataset"):
        ts.read("cache")
    result, log = finish(job(ALL=1))
    assert result[:2] == [list(range(100))] * 2
    # The last shard may still have been in the writing.
    assert 50 <= log.count("<item>") < 90


def test_a_failed_build_is_not_resumed_after_a_change(tmp_path, monkeypatch):
    def item(row):
        if row == 12 and decimal.getcontext().prec == 5:
            raise KeyError(row)
        return decimal.getcontext().prec

    dataset = ts.as_dataset(range(16)).map(item)
    with decimal.localcontext(prec=5), pytest.raises(KeyError):
        dataset.cache(tmp_path)
    with decimal.localcontext(prec=6):
        assert list(dataset.cache(tmp_path)) == [6] * 16


@pytest.mark.linux
def test_a_disk_that_takes_no_more_is_a_clear_error(job):
    assert "StorageError: Cannot write to" in finish(job(FULL=1))[1]
    assert finish(job())[0][0] == [0, 2, 4, 6, 8]


def test_contract_and_indices(tmp_path):
    cached = numbers(20).subset(slice(5, 20)).cache(tmp_path, kinds.is_even)
    check_map_style(cached)
    assert cached.indices.tolist() == rows_in(load(cached)) == list(range(6, 20, 2))
    assert len(numbers(9).cache(tmp_path, lambda item: False)) == 0


def test_data_and_upstream_files_are_in_the_key(tmp_path):
    values = np.arange(10**5)
    ts.TensorDataset(values).cache(tmp_path / "a")
    values[54_321] = -1
    assert ts.TensorDataset(values).cache(tmp_path / "a")[54_321] == (-1,)
    for text in ("x\n1\n", "x\n2\n"):
        (tmp_path / "in.csv").write_text(text)
        for source in (ts.read, ts.stream):
            cached = source(tmp_path / "in.csv").cache(tmp_path / source.__name__)
            assert cached[0] == {"x": int(text[2])}


def test_a_reader_outlives_a_rebuild(tmp_path):
    old = numbers(5).cache(tmp_path)
    numbers(7).cache(tmp_path)
    with load(old, num_workers=1) as loader:
        assert rows_in(loader) == [0, 1, 2, 3, 4]
    del old, loader
    gc.collect()
    numbers(8).cache(tmp_path)
    assert not (tmp_path / ".twinset-retired").exists()


def test_what_has_no_fingerprint_needs_a_key(tmp_path):
    dataset = kinds.ByItem()
    dataset.database = sqlite3.connect(":memory:")
    with pytest.raises(ts.ArgumentError, match=r"`dataset.database`.*Pass a `key`"):
        dataset.cache(tmp_path)
    generations = []
    for key in ("v1", "v1", "v2"):
        dataset.cache(tmp_path, key=key)
        generations += [file.name for file in tmp_path.glob("_pages*")]
    assert generations[0] == generations[1] != generations[2]
    dataset.database.close()


def test_only_its_own_folder(tmp_path):
    numbers(3).save(tmp_path / "saved")
    for folder in (tmp_path, tmp_path / "saved"):
        before = sorted(tmp_path.rglob("*"))
        with pytest.raises(ts.StorageError, match="Choose"):
            numbers(3).cache(folder)
        assert sorted(tmp_path.rglob("*")) == before


@dataclasses.dataclass
class Example:
    ids: list
    extra: object


class Note:
    def __init__(self, text):
        self.text = text


def test_objects_are_read_as_their_fields(tmp_path):
    rows = ts.as_dataset(range(9))
    cached = rows.map(lambda row: Example([row] * row, Note(str(row)))).cache(tmp_path)
    assert (type(cached[2]), cached[2].extra.text) == (Example, "2")
    assert ts.read(tmp_path)[2] == {"ids": [2, 2], "extra": {"text": "2"}}
    with pytest.raises(ts.DataError, match=r"`extra.text` holds a set in row 3"):
        rows.map(lambda row: Example([], Note({1} if row >= 3 else ""))).cache(tmp_path)


@pytest.mark.slow
def test_ray_builds_the_same_shards(tmp_path):
    pytest.importorskip("ray")
    script = """
import sys, numpy as np, ray, twinset as ts
ray.init(num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
noisy = ts.TensorDataset(np.arange(900)).map(lambda item: (item[0], np.random.rand(3)))
for engine in ("ray", "processes"):
    noisy.cache(f"{sys.argv[1]}/{engine}", lambda item: item[0] % 3 > 0, engine=engine)
"""
    run_with_ray(script, tmp_path)
    shards = [
        [file.read_bytes() for file in sorted(tmp_path.glob(f"{engine}/*.arrow"))]
        for engine in ("ray", "processes")
    ]
    assert len(shards[0]) > 1
    assert shards[0] == shards[1]


@pytest.mark.slow
def test_ray_reports_the_files_that_it_read(tmp_path):
    pytest.importorskip("ray")
    script = """
import sys, pathlib, ray, twinset as ts
ray.init(num_cpus=1, include_dashboard=False, _node_ip_address="127.0.0.1")
stem = sys.argv[1] + "/row"
rows = ts.as_dataset(range(99)).map(lambda row: open(stem + str(row)).read() if row == 50 else "")
for text in ("one", "two"):
    pathlib.Path(stem + "50").write_text(text)
    assert rows.cache(sys.argv[1] + "/cache", engine="ray")[50] == text
"""
    run_with_ray(script, tmp_path)


@pytest.mark.parametrize(
    "source",
    [
        lambda: ts.read("list.csv", os_cache=False).map(lambda row: Path(row["p"]).read_text()),
        lambda: ts.stream("list.csv").map(lambda row: Path(row["p"]).read_text()),
        lambda: numbers(1).map(lambda row: (Path("data") / f"{row[0]}.txt").read_text()),
        lambda: numbers(1).map(lambda row, name="data/{}.txt": Path(name.format(*row)).read_text()),
    ],
)
def test_files_that_columns_and_templates_name_are_in_the_key(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    Path("list.csv").write_text("p\ndata/0.txt\n")
    for text in ("one", "two"):
        Path("data/0.txt").write_text(text)
        assert source().cache("cache")[0] == text


def test_what_does_not_matter_is_not_in_the_key(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    draw, pattern, words = np.random.rand, re.compile("a+"), ["the", ".", ".."]
    dataset = numbers(2).map(lambda item: (draw(), bool(pattern.match(words[1]))))
    for log in ("a.log", "b.log"):
        dataset.cache("cache")
        draw(), Path(log).touch()
    assert capsys.readouterr().err == ""


@pytest.mark.linux
def test_a_mapped_file_that_was_replaced_is_not_cached(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(4)), np.save(tmp_path / "b.npy", np.ones(4))
    dataset = ts.read(tmp_path / "a.npy")
    (tmp_path / "b.npy").replace(tmp_path / "a.npy")
    with pytest.raises(ts.DataError, match="has changed"):
        dataset.cache(tmp_path / "cache")


def test_empty_and_nested_lists(tmp_path):
    items = [
        {"ids": [7] * (n % 3), "spans": [[1], [2] * (n % 3)], "boxes": [{"x": n}] * (n % 3)}
        for n in range(16)
    ]
    cached = ts.as_dataset(items).cache(tmp_path / "a")
    saved = ts.as_dataset(items).save(tmp_path / "b")
    assert list(cached) == list(saved) == items
    assert cached[[1]]["ids"][0].dtype == np.int64
