import gzip
import json
import os
import pickle
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet
import pytest

import twinset as ts
from contract import check_iterable, check_map_style, load, plain
from twinset.files import loading


def write_ipc(table, path, compression):
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_file(path, table.schema, options=options) as writer:
        writer.write_table(table, max_chunksize=3)


ROWS = {"n": list(range(8)), "s": list("abcdefgh")}
WRITERS = {
    "a.parquet": lambda table, path: pyarrow.parquet.write_table(table, path, row_group_size=3),
    "a.feather": lambda table, path: write_ipc(table, path, "lz4"),
    "a.arrow": lambda table, path: write_ipc(table, path, None),
    "a.tsv": lambda table, path: table.to_pandas().to_csv(path, sep="\t"),
    "a.jsonl.gz": lambda table, path: table.to_pandas().to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_format(tmp_path, name):
    WRITERS[name](pa.table(ROWS), tmp_path / name)
    for os_cache in (True, False):
        check_map_style(ts.read(tmp_path, os_cache))
        assert plain(ts.read(tmp_path, os_cache)[:]) == ROWS
        assert ts.read(tmp_path / name, os_cache, columns=["s"])[7] == {"s": "h"}
    check_iterable(ts.stream(tmp_path))
    assert plain(load(ts.stream([tmp_path / name] * 2), 16).peek())["n"] == ROWS["n"] * 2
    with pytest.raises(ts.DataError, match="`z`"):
        ts.read(tmp_path, columns=["z"])[0]


@pytest.mark.parametrize(
    "form", [np.asarray, np.asfortranarray, lambda x: x.astype(">i4"), lambda x: x > 9]
)
def test_npy(tmp_path, form):
    array = form(np.arange(24).reshape(4, 3, 2))
    for part in (1, 2):
        np.save(tmp_path / f"{part}.npy", array)
    for os_cache in (True, False):
        assert plain(ts.read(tmp_path, os_cache)[[7, 0]]) == plain(array[[3, 0]])


def test_npy_is_never_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}]))
    with pytest.raises(ts.DataError, match="never unpickled"):
        ts.read(tmp_path)


def test_a_mapped_file_is_pickled_by_name(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(10**6))
    packed = pickle.dumps(ts.read(tmp_path))
    assert len(packed) < 5000
    assert pickle.loads(packed)[-1] == 10**6 - 1
    np.save(tmp_path / "a.npy", np.arange(3))
    with pytest.raises(ts.DataError, match="has changed"):
        pickle.loads(packed)


@pytest.mark.parametrize("os_cache", [True, False])
def test_parquet_partitions_and_levels(tmp_path, os_cache):
    for year, level in ((2023, "x"), (2024, "y")):
        (tmp_path / f"year={year}").mkdir()
        pd.DataFrame({"f": pd.Categorical([level])}, [7]).to_parquet(
            tmp_path / f"year={year}/0.parquet"
        )
    assert plain(ts.read(tmp_path, os_cache)[:]) == {"f": [0, 1], "year": [2023, 2024]}


@pytest.mark.parametrize("source", [ts.read, ts.stream])
def test_unicode_separators_are_not_line_ends(tmp_path, source):
    lines = ["a\u2028b", "c\u2029d", "2020-01-01"]
    (tmp_path / "a.txt").write_bytes("\r\n".join(lines).encode())
    records = (json.dumps({"text": line}, ensure_ascii=False) for line in lines)
    (tmp_path / "a.jsonl").write_bytes("\r\n".join(records).encode())
    for name in ("a.txt", "a.jsonl"):
        assert [item["text"] for item in source(tmp_path / name)] == lines


@pytest.mark.parametrize("source", [ts.read, ts.stream])
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"a": 1', "not a line of JSON"),
        ("[1]", "JSON object"),
        ("null", "JSON object"),
        ('{"a": "text"}', "changed from number to string"),
        ('{"a": 9007199254740993}', "9007199254740993"),
    ],
)
def test_a_bad_record_has_its_file_and_line(tmp_path, source, line, message):
    (tmp_path / "a.jsonl").write_text(f'{{"a": 0.5}}\n\n{line}\n{{"a": 1}}\n')
    with pytest.raises(ts.DataError, match=f"a.jsonl, line 3: .*{message}"):
        list(source(tmp_path))


def test_json_keeps_what_was_written(tmp_path):
    (tmp_path / "a.jsonl").write_text(
        '{"day": "2020-01-01", "odd": 1}\n{"in": {"k": [1]}, "odd": []}'
    )
    rows = ts.read(tmp_path, columns=["day", "in"])
    assert [plain(row) for row in rows] == [
        {"day": "2020-01-01", "in": {"k": None}},
        {"day": None, "in": {"k": [1]}},
    ]


def test_local_copies_are_fresh_and_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("TWINSET_CACHE_BYTES", "2 MB")
    copies = os.path.join(os.environ["TWINSET_CACHE_DIR"], "copies")

    def opened(first, rows=100_000):
        pyarrow.parquet.write_table(
            pa.table({"n": np.arange(rows) + first}), tmp_path / "a.parquet"
        )
        return ts.read(tmp_path, os_cache=False)

    held = opened(0)
    assert [opened(first)[0]["n"] for first in (1, 2, 3)] == [1, 2, 3]
    assert len(os.listdir(copies)) == 2
    assert held[-1]["n"] == 99_999
    with pytest.raises(ts.StorageError, match="TWINSET_CACHE_BYTES"):
        opened(0, 400_000)


def test_what_cannot_be_opened(tmp_path):
    with pytest.raises(FileNotFoundError, match="no data file"):
        ts.read(tmp_path / "*.csv")
    (tmp_path / "a.parquet").write_text("no")
    with pytest.raises(ts.DataError, match=r"a.parquet: cannot read"):
        ts.read(tmp_path)
    with pytest.raises(ts.ArgumentError, match="no option `sep`"):
        ts.read(tmp_path, sep=";")
    (tmp_path / "b.csv").write_text("x")
    with pytest.raises(ts.ArgumentError, match="differ in format"):
        ts.read(tmp_path)


def test_saved_folders_keep_their_nesting_and_lists_of_any_source_join(tmp_path):
    pyarrow.parquet.write_table(pa.table({"ids": [[1, 2]]}), tmp_path / "a.parquet")
    both = ts.concat([ts.read(tmp_path / "a.parquet"), ts.TableDataset({"ids": [[3]]})])
    both.select("ids").save(tmp_path / "saved")
    for source in (ts.read, ts.stream):
        assert [plain(item) for item in source([tmp_path / "saved"] * 2)] == [([1, 2],), ([3],)] * 2


def test_decoded_size_decides_what_stays_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "DECODED_BYTES", 2**20)
    copies = Path(os.environ["TWINSET_CACHE_DIR"], "copies")
    for lines, copied in ((100, False), (4000, True)):
        (tmp_path / "a.txt.gz").write_bytes(gzip.compress((b"a" * 1000 + b"\n") * lines))
        assert len(ts.read(tmp_path / "a.txt.gz")) == lines
        assert copies.exists() == copied


@pytest.mark.parametrize("rows", [10, 10**6])
@pytest.mark.parametrize("source", [ts.read, ts.stream])
@pytest.mark.linux
def test_a_file_that_is_rewritten_while_open(tmp_path, source, rows):
    np.save(tmp_path / "a.npy", np.zeros(10**6))
    os.utime(tmp_path / "a.npy", (1, 1))
    batches = iter(load(source(tmp_path / "a.npy"), 1000))
    next(batches)
    np.save(tmp_path / "a.npy", np.ones(rows))
    with pytest.raises(ts.DataError, match=r"a\.npy has changed"):
        assert not any(batch.any() for batch in batches)


def test_a_file_without_a_time_or_a_tag_is_read_again(tmp_path):
    class Timeless(pyarrow.fs.FSSpecHandler):
        def get_file_info(self, paths):
            found = super().get_file_info(paths)
            return [pyarrow.fs.FileInfo(each.path, each.type, size=each.size) for each in found]

    system = pyarrow.fs.PyFileSystem(Timeless(fsspec.filesystem("file")))
    for value in (1, 2):
        (tmp_path / "a.csv").write_text(f"n\n{value}\n")
        assert ts.read(tmp_path / "a.csv", filesystem=system)[0] == {"n": value}


def test_a_wide_table_takes_little_more_room_than_its_values(tmp_path):
    table = pa.table({f"c{n}": np.full(256, n + 0.5) for n in range(2000)})
    assert ts.TableDataset(table).save(tmp_path / "saved")[255]["c1999"] == 1999.5
    assert sum(file.stat().st_size for file in (tmp_path / "saved").iterdir()) < 1.3 * table.nbytes


@pytest.mark.parametrize("source", [ts.read, ts.stream])
@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("a.txt", {"skip": 1}),
        ("a.jsonl", {"date_format": "dmy"}),
        ("a.tar", {"types": {"label": "float32"}}),
        ("saved", {"na": [0]}),
        ("saved", {"colums": ["x"]}),
    ],
)
def test_an_option_is_never_ignored(tmp_path, source, name, option):
    ts.TableDataset({"x": [0]}).save(tmp_path / "saved")
    (tmp_path / name).touch()
    with pytest.raises(ts.ArgumentError, match=f"`{min(option)}` does not apply"):
        source(tmp_path / name, **option)
