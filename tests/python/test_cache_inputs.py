"""A cache is rebuilt when anything that its build touched has changed, and only then."""

import decimal
import functools
import glob
import importlib
import os
import random
import secrets
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.fs
import pytest

import twinset as ts

#: No load computes this row again.
ODD = 77


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("in77").mkdir()
    Path("in77/a").write_text("one")


def rows(function):
    return ts.as_dataset(range(100)).map(function)


def only_odd(read):
    """`read` gets the name of a folder that the code does not spell out."""
    return rows(lambda row: str(read(f"in{row}")) if row == ODD else "")


def in_thread(folder):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(Path(folder, "a").read_text).result()


def arrow_reads(path):
    """Arrow opens the file in C++, and gets its path as a second argument."""
    return pyarrow.fs.LocalFileSystem().open_input_file(path).read()


def child_reads(path):
    code = 'import sys; print("a b", open(sys.argv[1]).read())'
    return subprocess.check_output([sys.executable, "-c", code, path])


def rewrite():
    Path("in77/a").write_text("two")


def add():
    Path("in77/b").touch()


@pytest.mark.parametrize(
    ("read", "change", "reason"),
    [
        (lambda folder: Path(folder, "a").read_text(), rewrite, "file in77/a"),
        (lambda folder: np.loadtxt(folder + "/a", str), rewrite, "in77/a"),
        (in_thread, rewrite, "file in77/a"),
        (lambda folder: arrow_reads(os.path.join(folder, "a")), rewrite, "file in77/a"),
        (lambda folder: child_reads(folder + "/a"), rewrite, "file in77/a"),
        pytest.param(
            lambda folder: pa.OSFile(folder + "/a").read(),
            rewrite,
            "file in77/a",
            marks=pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring"),
        ),
        (lambda folder: len(os.listdir(folder)), add, "folder in77"),
        (lambda folder: len(glob.glob(folder + "/?")), add, "folder in77"),
        (lambda folder: os.path.exists(folder + "/b"), add, "file in77/b"),
        (lambda folder: Path(folder, "b").is_file(), add, "file in77/b"),
    ],
)
def test_files_and_folders(read, change, reason, capsys):
    dataset = only_odd(read)
    before = dataset.cache("cache")[ODD]
    dataset.cache("cache")
    assert "Rebuilding" not in capsys.readouterr().err
    change()
    assert dataset.cache("cache")[ODD] == dataset[ODD] != before
    assert f"{reason} changed" in capsys.readouterr().err.replace(os.sep, "/")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("streamed", [False, True])
def test_workers_and_streams(workers, streamed, monkeypatch):
    class Lines(ts.IterableDataset):
        def __iter__(self):
            yield from (Path(f"in{n}/a").read_text() if n == ODD else "" for n in range(100))

    source = Lines() if streamed else only_odd(lambda folder: Path(folder, "a").read_text())
    dataset = source.map(lambda text: text and text + os.environ["ENDING"])
    for text, ending in (("one", "!"), ("two", "!"), ("two", "?")):
        Path("in77/a").write_text(text)
        monkeypatch.setenv("ENDING", ending)
        assert dataset.cache("cache", num_workers=workers)[ODD] == text + ending


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_reader_in_c_is_seen_in_every_build(workers):
    def item(row):
        # The same call takes other values too.
        for step in (lambda row: f"in{row}/a", pa.OSFile) if row == ODD else ():
            row = step(row)
        return row.read() if isinstance(row, pa.OSFile) else b""

    for text in ("one", "two", "three"):
        Path("in77/a").write_text(text)
        assert rows(item).cache("cache", num_workers=workers)[ODD] == text.encode()
    assert sys.monitoring.get_tool(4) is None


def test_a_variable_is_not_stored(monkeypatch):
    monkeypatch.setenv("TOKEN", "opensesame")
    rows(lambda row: len(os.getenv("TOKEN"))).cache("cache")
    assert not any(b"opensesame" in file.read_bytes() for file in Path("cache").iterdir())


def test_a_module_that_is_imported_by_a_computed_name(monkeypatch, capsys):
    dataset = only_odd(lambda name: importlib.import_module(name + "_module").K)
    for code, value, rebuilds in (("K = 1", "1", 0), ("K = 1  # one", "1", 0), ("K = 2", "2", 1)):
        Path("in77_module.py").write_text(code)
        monkeypatch.delitem(sys.modules, "in77_module", raising=False)
        importlib.invalidate_caches()
        importlib.import_module("in" + f"{ODD}_module")
        assert dataset.cache("cache")[ODD] == value
        assert capsys.readouterr().err.count("Rebuilding") == rebuilds


def test_imports_in_functions_and_modules_as_values():
    Path("pk/q").mkdir(parents=True)
    Path("pk/q/a.py").write_text(
        "import pk.other as cfg\n"
        "def of(module): return module.K\n"
        "def f(row):\n"
        "    from .. import sub\n"
        "    return sub.K + of(cfg) * cfg.J if row == 77 else 0\n"
    )
    code = (
        "import twinset, pk.q.a; print(twinset.as_dataset(range(100)).map(pk.q.a.f).cache('c')[77])"
    )
    for sub, other in ((1, 10), (2, 10), (2, 20)):
        Path("pk/sub.py").write_text(f"K = {sub}")
        Path("pk/other.py").write_text(f"K, J = {other}, 1")
        assert int(subprocess.check_output([sys.executable, "-B", "-c", code])) == sub + other


@pytest.mark.parametrize("kind", ["table", "saved", "stream"])
def test_a_value_in_any_row_names_a_file_that_c_code_reads(kind):
    Path("list.txt").write_text("none\n" * ODD + "in77/a\n")
    source = ts.stream("list.txt") if kind == "stream" else ts.read("list.txt")
    source = source.save("saved") if kind == "saved" else source
    dataset = source.map(
        lambda row: (row["text"] != "none" and pa.OSFile(row["text"]).read()) or b""
    )
    for text in (b"one", b"two"):
        Path("in77/a").write_bytes(text)
        assert dataset.cache("cache")[ODD] == text


def test_a_file_that_was_read_before_the_build():
    read = functools.cache(lambda folder: Path(folder, "a").read_text())
    dataset = rows(lambda row: (read(f"in{ODD}") * (row == ODD),))
    dataset[0]
    for text in ("one", "one", "two"):
        Path("in77/a").write_text(text)
        assert dataset.cache("cache")[ODD] == (text,)
        read.cache_clear()


@pytest.mark.parametrize(
    "make",
    [
        rows,
        lambda f: rows(lambda row: random.random()).map(lambda x: f(x) + random.random()),
        lambda f: ts.TensorDataset(np.arange(100)).map_batches(lambda b: b[0] - b[0].mean() + f(0)),
        lambda f: ts.stream("in77/a", format="text").map(f),
    ],
)
def test_rows_that_are_computed_again_show_hidden_state(make, capsys):
    dataset = make(lambda row: decimal.getcontext().prec)
    for precision, rebuilds in ((5, 0), (5, 0), (6, 1)):
        with decimal.localcontext(prec=precision):
            dataset.cache("cache")
        assert capsys.readouterr().err.count("computed again") == rebuilds


def test_slow_rows_are_computed_again_less(capsys):
    dataset = ts.as_dataset(range(3)).map(lambda row: print("row") or time.sleep(0.51) or row)
    dataset.cache("cache")
    capsys.readouterr()
    dataset.cache("cache")
    assert capsys.readouterr().out == "row\n"


def logged(row):
    with open("log", "a") as log, tempfile.NamedTemporaryFile("w+", dir=".") as scratch:
        print(row, file=log)
        # Windows lets nobody open a temporary file a second time.
        text = scratch.read() if os.name == "nt" else Path(scratch.name).read_text()
        return text + str(len(os.listdir()) > 0)


def counting():
    calls = []
    return lambda row: calls.append(row) or row


@pytest.mark.parametrize(
    "make", [lambda: lambda row: secrets.token_hex(), lambda: logged, counting]
)
def test_no_needless_rebuild(make, capsys):
    dataset = rows(make())
    built = list(dataset.cache("cache"))
    for again in (dataset, dataset, rows(make())):
        Path("Thumbs.db").touch()
        assert list(again.cache("cache")) == built
    assert "Rebuilding" not in capsys.readouterr().err


def test_a_file_that_changes_during_the_build():
    def item(row):
        text = pa.OSFile("in77/a").read() if row == ODD else b""
        if row == 99:
            subprocess.run(
                [sys.executable, "-c", "open('in7' + '7/a', 'w').write('two')"], check=True
            )
        return text

    assert rows(item).cache("cache")[ODD] == b"one"
    assert rows(item).cache("cache")[ODD] == b"two"


def test_checking_does_not_disturb_a_filter_of_duplicates():
    for step in (3, 3, 4):
        seen = set()
        first = lambda x, seen=seen: not (x in seen or seen.add(x))  # noqa: E731
        cached = rows(lambda row, step=step: row // step).cache("cache", first)
        assert list(cached) == list(range(99 // step + 1))


def test_a_tokenizer_that_changes_as_it_is_used(capsys):
    tokenizers = pytest.importorskip("tokenizers")

    def new(*words):
        vocabulary = {word: number for number, word in enumerate(["?", *words])}
        made = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
        made.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        return made

    def cached(tokenizer):
        def encode(text):
            tokenizer.enable_truncation(2)
            return tokenizer.encode(text).ids

        return ts.as_dataset(["a a a"] * ODD + ["b"]).map(encode).cache("cache")

    tokenizer = new("a", "b")
    for each in (tokenizer, tokenizer, new("a", "b"), tokenizer):
        assert cached(each)[0] == [1, 1]
        tokenizer.enable_truncation(9)
    assert "Rebuilding" not in capsys.readouterr().err
    assert cached(new("a", "c", "b"))[ODD] == [3]


def test_wrapped_functions_are_put_back():
    before = os.path.exists, Path.is_file, type(os.environ).__getitem__
    with pytest.raises(ZeroDivisionError):
        rows(lambda row: 1 / row).cache("cache")
    assert before == (os.path.exists, Path.is_file, type(os.environ).__getitem__)
