"""Shuffled files, `flat_map`, flat files of tokens, and batches of streams by a budget."""

import io
import itertools
import sys
import tarfile
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import twinset as ts
from contract import check_resume, joined


def loader(dataset, *arguments, **options):
    return ts.DataLoader(dataset, *arguments, **{"seed": 1, "output": "numpy"} | options)


def column(batches, name="x"):
    return [batch[name].tolist() for batch in batches]


def shards(folder, suffix, sizes):
    """File k has the labels from 1000 k."""
    for number, size in enumerate(sizes):
        path, values = folder / f"{number}.{suffix}", range(1000 * number, 1000 * number + size)
        if suffix == "parquet":
            pq.write_table(pa.table({"label": pa.array(values, pa.int64())}), path, 3)
        elif suffix == "tar":
            with tarfile.open(path, "w") as archive:
                for value in values:
                    member = tarfile.TarInfo(f"{value}.cls")
                    member.size = len(str(value))
                    archive.addfile(member, io.BytesIO(str(value).encode()))
        else:
            head, line = ("label\n", "{}\n") if suffix == "csv" else ("", '{{"label": {}}}\n')
            path.write_text(head + "".join(map(line.format, values)))
    return ts.stream(folder / f"*.{suffix}")


BETWEEN = {
    "nothing": lambda rows: rows,
    "map and filter": lambda rows: rows.map(dict).filter(lambda row: row["label"] % 7 != 0),
    "skip_errors": lambda rows: rows.map(dict).skip_errors(1),
}


@pytest.mark.parametrize("between", BETWEEN)
@pytest.mark.parametrize("suffix", ["jsonl", "tar", "saved"])
def test_sorted_shards_are_mixed_anew_in_each_epoch(tmp_path, suffix, between):
    rows = shards(tmp_path, suffix.replace("saved", "csv"), [200] * 10)
    if suffix == "saved":
        rows.save(tmp_path / "saved")
        rows = ts.stream(tmp_path / "saved")
    rows = BETWEEN[between](rows)
    batches = loader(rows.shuffle(100), 50)
    epochs = [column(batches, "label") for _ in range(2)]
    for epoch in epochs:
        assert sorted(joined(epoch)) == joined(column(loader(rows, 50), "label"))
        assert np.mean([len({x // 1000 for x in batch}) for batch in epoch]) > 7
    batches = loader(rows.shuffle(1, interleave=1), 50)
    assert column(batches, "label") != column(batches, "label")
    in_order = column(loader(rows.shuffle(100, interleave=0), 50), "label")
    assert max(in_order[0]) < 1000


@pytest.mark.parametrize("interleave", [1, 3, 16])
@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet", "tar"])
def test_interleaved_files_resume_at_every_step(tmp_path, suffix, interleave):
    sizes = [7, 0, 1, 12, 3, 3, 0, 9]
    rows = shards(tmp_path, suffix, sizes).shuffle(4, interleave)
    assert len(set(joined(column(loader(rows, 3), "label")))) == sum(sizes)
    check_resume(lambda: loader(rows, 3), epochs=1)


def test_a_state_knows_how_files_were_interleaved(tmp_path):
    rows = shards(tmp_path, "csv", [5, 5])
    with pytest.raises(ts.StateError, match="interleave=16"):
        loader(rows.shuffle(4, 0)).load_state_dict(loader(rows.shuffle(4)).state_dict())


def chunks(row):
    for start in range(0, len(row["ids"]), 3):
        yield {"x": row["x"], "ids": row["ids"][start : start + 3]}


def documents(n=100):
    return ts.TableDataset({"x": range(n), "ids": [list(range(x % 8)) for x in range(n)]})


def test_flat_map_can_be_packed_saved_and_cached(tmp_path):
    pieces = documents().flat_map(chunks)
    expected = [list(range(x % 8))[at : at + 3] for x in range(100) for at in range(0, x % 8, 3)]
    assert column(pieces, "ids") == expected
    assert joined(column(pieces.pack(5), "ids")) == joined(expected)
    assert column(pieces.save(tmp_path / "saved"), "ids") == expected
    for _ in range(2):
        assert column(pieces.cache(tmp_path / "cache"), "ids") == expected


def test_a_random_flat_map_resumes_at_every_step():
    pieces = documents().flat_map(lambda row: [{"x": row["x"]}] * np.random.randint(3))
    check_resume(lambda: loader(pieces, 7), epochs=1)
    assert joined(column(loader(pieces, 7))) == joined(column(loader(pieces, 3)))


def test_a_flat_map_that_gives_other_rows_refuses_a_state():
    first, other = (loader(documents().flat_map(lambda row, n=n: [row["x"]] * n)) for n in (2, 3))
    next(iter(first))
    other.load_state_dict(first.state_dict())
    with pytest.raises(ts.StateError, match="96 rows where it made 64"):
        next(iter(other))


@pytest.mark.parametrize("value", [None, "text", {"x": 1}, 3])
def test_flat_map_refuses_a_lone_item(value):
    with pytest.raises(ts.DataError, match="list of items"):
        list(documents().flat_map(lambda row: value))


def test_flat_map_keeps_what_was_yielded_and_the_levels_of_a_field(tmp_path):
    def refilling(row):
        buffer = []
        for token in range(2):
            buffer[:] = [token]
            yield {"ids": buffer, "label": row["label"]}

    labelled = ts.TableDataset({"label": pa.array(["a"]).dictionary_encode()})
    table = labelled.flat_map(refilling).to_arrow()
    assert table.to_pydict() == {"ids": [[0], [1]], "label": ["a", "a"]}


def test_skip_errors_covers_a_flat_map():
    batches = loader(ts.as_dataset(["1 2", "x", "3"]).flat_map(numbers).skip_errors(1), 4)
    assert [batch.tolist() for batch in batches] == [[1, 2, 3]]
    assert [each.row for each in batches.skipped] == [1]


def numbers(text):
    return map(int, text.split())


@pytest.mark.parametrize("os_cache", [True, False])
@pytest.mark.parametrize("suffix", ["bin", "npy"])
def test_windows_of_flat_files(tmp_path, suffix, os_cache):
    tokens = np.arange(60_000, 60_050, dtype=np.uint16)
    for number, part in enumerate(np.split(tokens, [20, 20, 22])):
        path = tmp_path / f"{number}.{suffix}"
        part.tofile(path) if suffix == "bin" else np.save(path, part)
    options = {"dtype": np.uint16} if suffix == "bin" else {}
    flat = ts.read(tmp_path, os_cache, **options)
    assert list(ts.stream(tmp_path, **options)) == list(flat) == list(tokens)
    past, future = flat.windows(5, 3, horizon=2)[::-1]
    runs = np.lib.stride_tricks.sliding_window_view(tokens, 7)[::3][::-1]
    assert past.dtype == np.uint16
    assert np.array_equal(past, runs[:, :5])
    assert np.array_equal(future, runs[:, 5:])


@pytest.mark.parametrize(
    ("name", "dtype", "cause"),
    [
        ("a.bin", None, "Give a `dtype`"),
        ("a.bin", "int", "with its size"),
        ("a.bin", "uint32", "6 bytes are no whole number"),
        ("a.bin.gz", "uint16", "decompress"),
        ("a.csv", "uint16", "does not apply"),
    ],
)
def test_a_flat_file_needs_a_type_that_fits(tmp_path, name, dtype, cause):
    (tmp_path / name).write_bytes(b"123456")
    with pytest.raises(ts.TwinsetError, match=cause):
        ts.read(tmp_path / name, dtype=dtype)


@pytest.mark.parametrize("dtype", ["int64", np.int64, np.dtype(np.int64), ">u2"])
def test_a_type_may_be_spelled_as_in_numpy(tmp_path, dtype):
    np.arange(3, dtype=dtype).tofile(tmp_path / "a.bin")
    assert ts.read(tmp_path / "a.bin", dtype=dtype)[:].tolist() == [0, 1, 2]


@pytest.mark.skipif(sys.platform != "linux", reason="needs a sparse file")
def test_a_trillion_tokens_cost_only_their_pages(tmp_path):
    with (tmp_path / "tokens.bin").open("wb") as file:
        file.seek(2 * 10**12 - 2)
        file.write(b"\7\0")
    tracemalloc.start()
    windows = ts.read(tmp_path / "tokens.bin", dtype="uint16").windows(2000, 2000)
    pages = windows.__twinset__.layout().pages
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(windows) == pages.edges[-1] == 5 * 10**8
    assert len(pages) <= 2**20
    assert peak < 2**27
    assert windows[-1][-2:].tolist() == [0, 7]


@pytest.mark.parametrize("step", [1, 5, 300])
def test_a_window_lies_on_the_page_of_its_first_row(step):
    groups = np.repeat(np.arange(6), [2, 700, 1, 3, 290, 2])
    rows = ts.TensorDataset(x=np.zeros((len(groups), 512)))
    node = rows.windows(3, step, group=groups).__twinset__
    firsts = node.route(np.arange(len(node)))[0].rows[::3]
    expected = rows.__twinset__.layout().subset(firsts).pages.edges
    assert np.array_equal(node.layout().pages.edges, expected)


def tokenized(n=150):
    """The sizes are random, and exist only after the map."""
    rows = ts.as_dataset(range(n)).flat_map(lambda x: [x]).shuffle(20)
    return rows.map(lambda x: {"x": x, "ids": np.ones(np.random.randint(1, 9), int)})


@pytest.mark.parametrize("options", [{}, {"batch_size": 3}, {"batch_multiple": 2}])
def test_a_stream_gets_the_token_batches_of_its_rows_in_turn(options, tmp_path):
    documents().save(tmp_path / "saved")
    found, expected = (
        column(loader(opener(tmp_path / "saved"), max_tokens=20, **options))
        for opener in (ts.stream, ts.read)
    )
    assert found == expected


@pytest.mark.parametrize("n", [9, 64, 70, 131])
@pytest.mark.parametrize("world_size", [1, 2, 3, 5])
def test_ranks_get_equally_many_token_batches_of_a_stream(n, world_size):
    def rank(number, size=world_size):
        return loader(tokenized(n), max_tokens=32, rank=number, world_size=size)

    ranks = [list(rank(number)) for number in range(world_size)]
    assert all(0 < batch["ids"].size <= 32 for batch in joined(ranks))
    steps = [joined(column(step)) for step in zip(*ranks, strict=True)]
    assert joined(steps) == joined(column(rank(0, 1)))
    assert sorted(joined(steps)) == list(range(n))
    check_resume(lambda: rank(world_size - 1), epochs=1)
    if len(steps) > 2:
        next(iter(first := rank(0)))
        others = [rank(number, 2) for number in range(2)]
        for other in others:
            other.load_state_dict(first.state_dict())
        assert joined(joined(map(column, zip(*others, strict=True)))) == joined(steps[1:])


def test_workers_cut_the_same_token_batches():
    with loader(tokenized(), max_tokens=32, num_workers=2) as batches:
        assert column(batches) == column(loader(tokenized(), max_tokens=32))


def test_one_rank_s_state_resumes_the_token_batches_of_another_s_own_stream():
    def rank(number):
        rows = documents(100 + number).subset(slice(number, None, 3)).flat_map(lambda row: [row])
        rows.splits_by_rank = True
        return loader(rows, max_tokens=7 + 7 * number, rank=number, world_size=2)

    first, second = rank(0), rank(1)
    list(itertools.islice(first, 3))
    second.load_state_dict(first.state_dict())
    assert column(second) == column(rank(1))[3:]


def test_a_streamed_row_over_budget_is_named_after_earlier_batches():
    rows = ts.as_dataset(iter([[1] * (9 if x == 200 else 2) for x in range(300)]))
    batches = iter(loader(rows, max_tokens=8))
    assert len(list(itertools.islice(batches, 40))) == 40
    with pytest.raises(ts.DataError, match="Row 200 has 9 tokens"):
        list(batches)
    with pytest.raises(ts.DataError, match="list of tokens"):
        list(loader(ts.as_dataset(iter(range(5))), max_tokens=8))


@pytest.mark.parametrize("route", ["table", "saved", "items", "stream"])
def test_padding_on_the_left(route, tmp_path):
    rows = documents(3000)
    rows = {
        "table": lambda: rows,
        "saved": lambda: rows.save(tmp_path / "saved"),
        "items": lambda: rows.map(dict),
        "stream": lambda: rows.flat_map(lambda row: [row]),
    }[route]()
    for batch in loader(rows, 3, pad=-1, mask="ids", pad_side="left"):
        sizes = (batch["x"] % 8).tolist()
        expected = [[-1] * (max(sizes) - size) + list(range(size)) for size in sizes]
        assert batch["ids"].tolist() == expected
        assert np.array_equal(batch["ids_mask"], batch["ids"] >= 0)


def test_padding_on_the_left_of_any_axis():
    [batch] = loader([np.ones((2, 1)), np.ones((2, 3))], 2, pad_side="left")
    assert batch[0].tolist() == [[0, 0, 1]] * 2
    [batch] = loader([np.ones((1, 2)), np.ones((2, 2))], 2, pad_side="left")
    assert batch[0].tolist() == [[0, 0], [1, 1]]
    with pytest.raises(ts.ArgumentError, match="pad_side"):
        loader([1], pad_side="middle")


@pytest.mark.parametrize(
    "last", [[], [3], [3, -(2**31)], [2**31, 4], [True, False], [1.5], None, [np.int8(1)]]
)
def test_lists_of_integers_are_stored_as_any_list_is(last, tmp_path, monkeypatch):
    def stored(name):
        try:
            saved = ts.as_dataset([{"ids": [1, 2]}, {"ids": last}]).save(tmp_path / name)
        except ts.DataError as error:
            return str(error)
        return repr(list(saved)), saved.to_arrow()

    quick = stored("quick")
    monkeypatch.setattr("twinset.store.flatten.int_lists", lambda cells: None)
    assert quick == stored("plain")


def test_a_vector_of_one_length_does_not_count_as_tokens():
    wider = tokenized().map(lambda row: row | {"embedding": np.zeros(50)})
    assert column(loader(wider, max_tokens=32)) == column(loader(tokenized(), max_tokens=32))


def test_a_last_lone_row_is_measured_like_the_others():
    rows = [{"ids": np.ones(1 + x % 2), "embedding": np.zeros(50)} for x in range(65)]
    assert sum(len(b["ids"]) for b in loader(ts.as_dataset(iter(rows)), max_tokens=8)) == 65
