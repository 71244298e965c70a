"""Random access and streams agree on what the usual writers make."""

import datetime
import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import pytest

import twinset as ts
from contract import check_iterable, load, read_every_way
from twinset.files import ipc, ipc_sizes


def write_arrow(table, path, rows=None):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table, rows)


WRITERS = {"parquet": pyarrow.parquet.write_table, "arrow": write_arrow}


def coded(*values):
    return pa.array(values).dictionary_encode()


def ranked(code, *levels):
    return pa.DictionaryArray.from_arrays([code], levels, ordered=True)


SHARDS = {
    "no values": (pa.nulls(1), ["a"], pa.nulls(1)),
    "empty": (pa.array([], pa.float64()), ["a"], pa.array([], pa.int8())),
    "large": (["a"], pa.array(["b"], pa.large_string()), pa.array(["c"], pa.string_view())),
    "numbers": (pa.array([1], pa.int8()), [300], [0.5]),
    "lists": ([[]], [[1]], pa.array([[2.5, None]], pa.large_list(pa.float64()))),
    "key order": ([{"a": 1, "b": "x"}], [{"b": "y", "a": 2.5}]),
    "levels": (coded("dog", "cat"), pa.nulls(1), coded("ant", "dog")),
    "levels and text": (coded("dog"), ["ant"]),
    "ordered levels": (ranked(1, "low", "high"), ranked(1, "low", "mid", "high")),
    "levels in a struct": [pa.StructArray.from_arrays([coded(x, "b")], ["y"]) for x in "ac"],
    "levels in a list": [pa.ListArray.from_arrays([0, 2], coded(x, "b")) for x in "ac"],
    "units": [pa.array([datetime.datetime(2020, 1, 1)], pa.timestamp(u)) for u in ("ms", "us")],
}


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("case", SHARDS)
def test_shards_that_differ_compatibly(tmp_path, case, suffix):
    tables = [pa.table({"x": column}) for column in SHARDS[case]]
    (tmp_path / "t").mkdir()
    for number, table in enumerate(tables):
        WRITERS[suffix](table, tmp_path / "t" / f"{number}.{suffix}")
    assert read_every_way(tmp_path / "t").to_pylist() == [
        row for t in tables for row in t.to_pylist()
    ]


def test_a_level_has_one_code_in_all_row_groups(tmp_path):
    frame = pl.DataFrame({"y": pl.Series(list("bbacab"), dtype=pl.Categorical)})
    frame.write_parquet(tmp_path / "a.parquet", row_group_size=2)
    codes = [[int(row["y"]) for row in source(tmp_path)] for source in (ts.read, ts.stream)]
    assert codes == [[0, 0, 1, 2, 1, 0]] * 2
    check_iterable(ts.stream(tmp_path))


def test_an_empty_row_group(tmp_path):
    table = pa.table({"n": [1]})
    with pyarrow.parquet.ParquetWriter(tmp_path / "a.parquet", table.schema) as writer:
        for part in (table, table[:0], table):
            writer.write_table(part)
    assert read_every_way(tmp_path / "a.parquet").to_pydict() == {"n": [1, 1]}


def test_pandas_shards_without_rows_or_values(tmp_path):
    (tmp_path / "t").mkdir()
    for number, columns in enumerate([{}, {"s": [np.nan]}, {"s": ["a"]}, {"s": []}]):
        pd.DataFrame(columns).to_parquet(tmp_path / "t" / f"{number}.parquet")
    assert read_every_way(tmp_path / "t").to_pydict() == {"s": [None, "a"]}
    assert len(ts.read(tmp_path / "t/3.parquet")) == len(list(ts.stream(tmp_path / "t/3.*"))) == 0


@pytest.mark.parametrize("source", [ts.read, ts.stream])
def test_shards_that_do_not_fit_are_named(tmp_path, source):
    for number, column in enumerate([["a"], [1]]):
        pyarrow.parquet.write_table(pa.table({"x": column}), tmp_path / f"{number}.parquet")
    with pytest.raises(ts.DataError, match=r"1\.parquet: Field `x` has int64"):
        list(source(tmp_path))


TEXT = pa.string_view()
LAYOUTS = {
    "views": pa.array([b"a", None, b"longer than twelve bytes"], pa.binary_view()),
    "list of views": pa.array([["a"], None, ["b", None]], pa.list_(TEXT)),
    "fixed list of views": pa.array([["a"], None, ["b"]], pa.list_(TEXT, 1)),
    "list view": pa.ListViewArray.from_arrays([1, 0, 0], [2, 0, 2], [7, 8, 9]),
    "large list view": pa.array([["a"], None, []], pa.large_list_view(TEXT)),
    "map": pa.array([[("a", "b")], None, []], pa.map_(TEXT, TEXT)),
    "runs": pc.run_end_encode(pa.array(["a", "a", None])),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(tmp_path, layout):
    table = pa.table({"x": LAYOUTS[layout]})
    write_arrow(table, tmp_path / "a.arrow")
    assert read_every_way(tmp_path / "a.arrow").to_pylist() == table.to_pylist()
    taken = load(ts.TableDataset(table.slice(1)), 9, output="arrow").peek()
    assert taken.to_pylist() == table.to_pylist()[1:]


@pytest.mark.parametrize("writer", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_polars(tmp_path, writer):
    moment = datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC)
    frame = pl.DataFrame(
        {
            "text": ["a", None],
            "words": [["a", "b"], None],
            "pair": pl.Series([["a", "b"], ["c", "d"]], dtype=pl.Array(pl.String, 2)),
            "records": [[{"s": "x"}], []],
            "size": pl.Series(["s", None], dtype=pl.Enum(["s", "m"])),
            "price": [decimal.Decimal("1.50"), None],
            "when": [moment, None],
            "wait": [datetime.timedelta(1), None],
            "nothing": [None, None],
        }
    )
    path = tmp_path / ("a.parquet" if "parquet" in writer else "a.arrow")
    getattr(frame, writer)(path)
    assert read_every_way(path).to_pylist() == frame.to_dicts()


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_named_index_is_a_column(tmp_path, suffix):
    frame = pd.DataFrame({"v": [7, 8, 9]}, pd.RangeIndex(100, 106, 2, name="id"))
    WRITERS[suffix](pa.Table.from_pandas(frame), tmp_path / f"a.{suffix}", 2)
    assert read_every_way(tmp_path / f"a.{suffix}").to_pydict() == {
        "v": [7, 8, 9],
        "id": [100, 102, 104],
    }
    assert ts.read(tmp_path / f"a.{suffix}", columns="id")[2] == {"id": 104}


def test_int96_times_neither_wrap_nor_lose_digits(tmp_path):
    far = pa.array([datetime.datetime(1500, 1, 1), datetime.datetime(9999, 12, 31)])
    table = pa.table({"far": far, "fine": pa.array([1, 2], pa.timestamp("ns"))})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", flavor="spark", store_schema=False)
    assert read_every_way(tmp_path / "a.parquet").columns == table.to_batches()[0].columns


def test_fixed_width_bytes_keep_their_zeros(tmp_path):
    np.save(tmp_path / "a.npy", np.array([b"ab\0cd", b"\0x"]))
    assert list(ts.read(tmp_path)[:]) == list(ts.stream(tmp_path)) == [b"ab\0cd", b"\0x"]


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_file_that_is_cut_short_is_named(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    WRITERS[suffix](pa.table({"x": list("abc")}), path)
    whole = path.read_bytes()
    for size in range(0, len(whole), 37):
        path.write_bytes(whole[:size])
        for source in (ts.read, ts.stream):
            with pytest.raises(ts.DataError, match=f"a.{suffix}: cannot read"):
                list(source(path))


def test_a_missing_struct_differs_from_one_of_missing_values(tmp_path):
    values = [{"w": "x"}, None, {"w": None}] * 2
    pyarrow.parquet.write_table(pa.table({"m": values}), tmp_path / "a.parquet", row_group_size=1)
    assert read_every_way(tmp_path / "a.parquet")["m"].to_pylist() == values
    shuffled = load(ts.stream(tmp_path).shuffle(4), 6, output="arrow").peek()
    assert shuffled["m"].null_count == 2


def test_a_missing_list_cannot_be_padded(tmp_path):
    pyarrow.parquet.write_table(pa.table({"e": [[1.5], None]}), tmp_path / "a.parquet")
    with pytest.raises(ts.DataError, match=r"row 1, and a list .* `drop_missing\(\)`"):
        load(ts.read(tmp_path), 2).peek()
    assert len(ts.read(tmp_path).drop_missing()) == 1


def test_missing_structs_survive_saving(tmp_path):
    # The first gap comes after some rows were written without a flag for it.
    structs = [{"w": "x", "in": {"n": 1}}] * 70_000 + [None, {"w": None, "in": None}]
    saved = ts.TableDataset(pa.table({"m": structs})).save(tmp_path / "a")
    for data in (saved, saved.cache(tmp_path / "b")):
        found = load(data.subset([0, 70_000, 70_001]), 3, output="arrow").peek()
        assert found["m"].to_pylist() == structs[-3:]


@pytest.mark.parametrize("source", [ts.read, ts.stream])
@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("in_levels", [False, True])
def test_a_compressed_batch_is_measured_first(tmp_path, monkeypatch, source, new, in_levels):
    column = pa.array(["a" * 10**6, "b"])
    table = pa.table({"x": column.dictionary_encode() if in_levels else column})
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with new(tmp_path / "a.arrow", table.schema, options=options) as writer:
        writer.write_table(table[1:])
        writer.write_table(table)
    monkeypatch.setattr(ipc_sizes, "_most_bytes", lambda: 1_001_000)
    assert len(list(source(tmp_path / "a.arrow"))) == 3
    monkeypatch.setattr(ipc_sizes, "_most_bytes", lambda: 999_000)
    with pytest.raises(ts.DataError, match=r"a\.arrow.*takes 1\.00 MB in memory"):
        list(source(tmp_path / "a.arrow"))


@pytest.mark.parametrize("cell", ["a" * 77, [1] * 77, {"s": [["a"]] * 77}])
def test_damaged_offsets_are_found_in_a_file_of_any_size(tmp_path, monkeypatch, cell):
    monkeypatch.setattr(ipc, "_CHECKED_BYTES", 0)
    write_arrow(pa.table({"x": [cell] * 3}), path := tmp_path / "a.arrow")
    good, bad = (np.array([0, middle, 154, 231], "<i4").tobytes() for middle in (77, 2**30))
    path.write_bytes(path.read_bytes().replace(good, bad))
    with pytest.raises(ts.DataError, match=r"a\.arrow.*[Oo]ffset"):
        ts.read(path)


SHORTENED = """
import subprocess, sys, numpy as np, twinset as ts
np.save(sys.argv[1], np.ones((4000, 2000), np.float32))
data, rows = ts.read(sys.argv[1]), np.arange(4000).repeat(4)
subprocess.Popen(["sh", "-c", 'sleep 0.2; : > "$0"', sys.argv[1]])
try:
    while True:
        data[rows]
except ts.DataError as error:
    print(error)
"""


@pytest.mark.linux
def test_a_mapped_file_that_is_shortened_during_a_batch(tmp_path):
    command = [sys.executable, "-c", SHORTENED, tmp_path / "a.npy"]
    assert "has changed" in subprocess.run(command, capture_output=True, text=True).stdout


@pytest.mark.parametrize("columns", [None, ["block"]])
def test_a_fixed_size_list_that_is_missing_in_some_row(columns, tmp_path):
    blocks = [[1.0, 2.0], None, [3.0, 4.0]]
    frame = pl.DataFrame({"block": pl.Series(blocks, dtype=pl.Array(pl.Float32, 2)), "y": range(3)})
    frame.write_parquet(file := tmp_path / "a.parquet")
    for dataset in (ts.read(file, columns=columns), ts.stream(file, columns=columns)):
        [batch] = ts.DataLoader(dataset, 3, output="arrow")
        assert batch.schema.names == (columns or frame.columns)
        assert batch["block"].to_pylist()[::2] == blocks[::2]
        assert batch["block"].to_pylist()[1] in (None, [None, None])
