import gzip
import json
import os
from itertools import islice

import numpy as np
import pytest

import kinds
import twinset as ts
from contract import check_iterable, check_resume, epoch, load, plain, rows_in
from twinset.files import records


@pytest.fixture
def documents(tmp_path):
    """600 rows in two files. Their tokens, end to end, count up from 0."""
    ends = np.cumsum([0, *np.random.default_rng(0).integers(0, 4, 600)])
    lines = [
        json.dumps({"row": n, "ids": list(range(ends[n], ends[n + 1]))}) + "\n" for n in range(600)
    ]
    (tmp_path / "1.jsonl").write_text("".join(lines[:350]))
    (tmp_path / "2.jsonl.gz").write_bytes(gzip.compress("".join(lines[350:]).encode()))
    return tmp_path


@pytest.mark.parametrize("source", [kinds.Counter, kinds.Seeking])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_shuffle_buffer_resumes_at_every_step(source, batch_size):
    def make():
        return load(
            source(12).map(lambda item: (*item, np.random.rand())).shuffle(5), batch_size, seed=1
        )

    check_resume(make)
    loader = make()
    first, second = ([row for rows, _ in epoch(loader) for row in rows] for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(12))
    assert first != second
    assert first == [0, 1, 4, 3, 2, 7, 8, 5, 9, 6, 11, 10]


def test_pack(documents):
    packed = ts.stream(documents).pack(7)
    rows = [item["ids"].tolist() for item in packed]
    tokens = [token for row in rows for token in row]
    assert tokens == list(range(len(tokens)))
    assert {len(row) for row in rows[:-1]} == {7}
    assert len(list(ts.stream(documents).pack(7, drop_last=True))) == len(rows) - 1
    check_iterable(ts.stream(documents).select("ids").pack(100))
    with pytest.raises(ts.DataError, match="list of tokens"):
        list(kinds.Counter().pack(2))


def pipeline(folder):
    odd = ts.stream(folder).filter(lambda item: item["row"] % 5 > 0)
    return odd.shuffle(90).map(lambda item: {"ids": item["ids"] * 2}).pack(11).shuffle(8)


def test_a_whole_pipeline_resumes_with_a_small_state(documents, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 2000)
    check_resume(lambda: load(pipeline(documents), 9, seed=1))
    loader = load(pipeline(documents), 9, seed=1)
    next(iter(loader))
    assert len(json.dumps(loader.state_dict())) < 1500


def test_workers_and_ranks(documents):
    expected = epoch(load(pipeline(documents), 4, seed=1))
    with load(pipeline(documents), 4, seed=1, num_workers=2) as loader:
        assert epoch(loader) == expected
    shares = [load(pipeline(documents), 2, seed=1, rank=r, world_size=2) for r in (0, 1)]
    joined = [plain(a)["ids"] + plain(b)["ids"] for a, b in islice(zip(*shares, strict=True), 5)]
    assert joined == [batch["ids"] for batch in expected[:5]]


@pytest.mark.parametrize(
    ("name", "header", "line"), [("a.jsonl", "", '{{"n": {}}}'), ("a.csv", "n\n", "{}")]
)
def test_resume_seeks(tmp_path, name, header, line):
    text = header + "".join(line.format(n) + "\n" for n in range(1000))
    (tmp_path / name).write_text(text, newline="")
    first = load(ts.stream(tmp_path).select("n"), 100)
    list(islice(first, 9))
    (tmp_path / name).write_text("\0" * 500 + text[500:], newline="")
    second = load(ts.stream(tmp_path).select("n"), 100)
    second.load_state_dict(first.state_dict())
    assert rows_in(second) == list(range(900, 1000))
    state = first.state_dict()
    (tmp_path / name).write_text(text[:-20], newline="")
    with pytest.raises(ts.StateError, match="checksum"):
        second.load_state_dict(state)


@pytest.mark.linux
def test_files_are_closed_on_early_exit(documents, monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 200)

    def is_open():
        links = (os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))
        return any(link.startswith(str(documents)) for link in links)

    for source in (ts.stream(documents), load(ts.stream(documents).shuffle(5))):
        for _ in source:
            assert is_open()
            break
        assert not is_open()


@pytest.mark.linux
def test_a_record_past_the_limit_is_refused_without_reading_on(tmp_path):
    with open(tmp_path / "a.txt", "wb") as file:
        file.write(b"short\nlong")
        file.truncate(2**40)
    with pytest.raises(ts.DataError, match=r"line 2.*`max_record_bytes`"):
        list(ts.stream(tmp_path))


def test_another_buffer_is_another_order():
    first = load(kinds.Counter().shuffle(4), seed=1)
    with pytest.raises(ts.StateError, match=r"buffer=4\) in the state and shuffle\(buffer=5"):
        load(kinds.Counter().shuffle(5)).load_state_dict(first.state_dict())
