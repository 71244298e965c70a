import contextlib
import gc
import inspect
import pickle
import subprocess

import numpy as np
import pytest
import torch

import twinset as ts
import twinset_r
from contract import check_iterable, check_map_style, epoch, load, plain, rows_in
from twinset_r import grouping

DATASETS = """
    by_item <- dataset(
      "by_item",
      initialize = function(n = 7, na.rm = FALSE, scale = n / 2, ...) {
        self$n <- n
        self$weights <- c(scale, 1)
      },
      .getitem = function(i) list(x = c(i, 0.1), n = i, ok = i > 2, f = factor("b", c("a", "b"))),
      .length = function() self$n,
      grow = function(by = 1) self$n <- self$n + by
    )
    by_batch <- dataset(.getbatch = function(i) list(i - 1L), .length = function() 9)
    noisy <- dataset(.getitem = function(i) runif(1), .length = function() 8)
    verbs <- function() {
      table_dataset(data.frame(a = 1:9, b = c(NA, 2:9))) |>
        dataset_drop_missing() |>
        dataset_map(function(row) list(total = row$a + row$b))
    }
    arrays <- function() dataset_subset(tensor_dataset(matrix(1:12 / 10, 6), 1:6), -1)
    twice <- function(item) list(item[[1]] * 2L)
"""


@pytest.mark.parametrize("name", ["by_item", "by_batch", "verbs", "arrays"])
def test_map_style_contract(r, name):
    check_map_style(r(DATASETS)[name]())


def test_iterable_contract(r):
    code = "counter <- iterable_dataset(.iter = function() coro::as_iterator(lapply(0:7, list)))"
    check_iterable(r(code)["counter"]())


def test_a_generator_has_a_signature_and_its_instances_have_members(r):
    make = r(DATASETS)["by_item"]
    assert str(inspect.signature(make)) == "(n=7.0, na_rm=False, scale=<R: n/2>, *args, **kwargs)"
    dataset = make(4, na_rm=True)
    assert isinstance(dataset, ts.Dataset)
    assert (dataset.grow(by=2), len(dataset), dataset.weights.tolist()) == (6, 6, [2, 1])
    dataset.n = 3
    dataset.load_state_dict({"weights": np.array([5.0, 6.0])})
    assert (len(dataset), plain(dataset.state_dict())) == (3, {"weights": [5, 6]})
    assert "grow" in dir(dataset)
    assert not hasattr(dataset, "shrink")
    with pytest.raises(KeyError, match="It has: arrays, by_batch"):
        r(DATASETS)["nothing"]


def test_r_values_become_tensors_as_in_r_torch(r):
    names = r(DATASETS)
    for make in (ts.DataLoader, torch.utils.data.DataLoader):
        batch = next(iter(make(names["by_item"](), 2)))
        types = [torch.float32, torch.int64, torch.bool, torch.int64]
        assert [tensor.dtype for tensor in batch.values()] == types
        assert batch["f"].tolist() == [1, 1]
        assert [x.dtype for x in next(iter(make(names["arrays"](), 2)))] == types[:2]
    assert names["by_item"]()[:1]["x"].tolist() == [[1, 0.1]]


def test_at_most_one_crossing_a_batch(r):
    names = r(DATASETS)
    dataset = names["by_item"](300).subset(slice(200)).map(names["twice"]).map(names["twice"])
    batches = iter(load(dataset, 10))
    next(batches)
    session = names["twice"]._reference.session
    before = session.calls
    # `list()` would also ask R for the length.
    assert sum(1 for _ in batches) == 19
    assert 0 < session.calls - before <= 19


def test_functions_and_datasets_cross_both_ways(r):
    names = r(DATASETS + "apply <- function(ds, f) dataset_map(dataset_subset(ds, 3:2), f)")
    assert rows_in(load(ts.TensorDataset(np.arange(3)).map(names["twice"]))) == [0, 2, 4]
    assert names["by_batch"]().filter(lambda item: item[0] > 6).indices.tolist() == [7, 8]
    view = names["apply"](ts.TensorDataset(np.arange(5)), lambda item: (item[0] + 10,))
    gc.collect()
    names["twice"]((1,))
    assert rows_in(load(view)) == rows_in(load(pickle.loads(pickle.dumps(view)))) == [12, 11]


def test_workers_give_the_same_batches(r):
    dataset = r(DATASETS)["noisy"]().map(lambda x: (x, np.random.rand()))
    with load(dataset, seed=1, num_workers=2) as loader:
        assert epoch(loader) == epoch(load(dataset, seed=1))


def test_torchs_forked_workers_draw_different_numbers(write):
    dataset = twinset_r.source(write(DATASETS))["noisy"]()
    loader = torch.utils.data.DataLoader(dataset, 1, num_workers=2, multiprocessing_context="fork")
    assert len({float(x) for x in loader}) == 8


def test_errors_warnings_and_messages(r, capsys):
    names = r("""
        check <- function(i) if (i == 5) stop("no good") else i
        failing <- dataset(.getitem = function(i) check(i), .length = function() 9)
        ragged <- dataset(.getitem = function(i) list(v = 0:i), .length = function() 9)
        chatty <- function() { message("hello"); warning("careful"); 1 }
        call <- function(f) f()
    """)
    with pytest.raises(
        twinset_r.RError, match=r"check\(i\)`: no good\nWhile reading row 4"
    ) as info:
        list(load(names["failing"]()))
    assert (info.value.message, info.value.call, info.value.row) == ("no good", "check(i)", 4)
    with pytest.raises(ts.DataError, match=r"`v`.*\(2\) in row 0 and shape \(3\) in row 1"):
        list(load(names["ragged"]()))
    with pytest.warns(twinset_r.RWarning, match="careful"):
        assert names["chatty"]() == 1
    assert capsys.readouterr().err == "hello\n"
    with pytest.raises(ZeroDivisionError):
        names["call"](lambda: 1 / 0)


def test_a_package(tmp_path):
    assert len(twinset_r.package("twinset")["tensor_dataset"](np.zeros(3))) == 3
    with pytest.raises(twinset_r.RError, match="no package called"):
        twinset_r.package("no.such.package")


@pytest.mark.parametrize(
    "code", ["f <- function() torch::torch_ones(1)", "requireNamespace('torch')"]
)
def test_code_that_names_r_torch_gets_its_own_process(write, code):
    inner = write(f"pid <- Sys.getpid(); try({code}, silent = TRUE)")
    outer = write(f"source({str(inner)!r}, local = TRUE)")
    assert twinset_r.source(outer)["pid"] != twinset_r.source(write("pid <- Sys.getpid()"))["pid"]


def test_an_r_torch_file_works_beside_pytorch(write, r_torch, monkeypatch):
    # In an R of its own, since `library(torch)` would mask `dataset()` for the other tests.
    embedded = twinset_r.transports.session()
    monkeypatch.setattr(twinset_r.transports, "_sessions", {"embedded": embedded})
    names = twinset_r.source(
        write("""
        library(torch)
        rows <- dataset(
          initialize = function(n) self$x <- torch_arange(1, n * 2)$view(c(n, 2)),
          .getitem = function(i) {
            list(x = self$x[i, ], y = torch_tensor(i)$squeeze(), r = torch_rand(1))
          },
          .length = function() self$x$size(1)
        )
    """)
    )
    dataset = names["rows"](4)
    batch = ts.DataLoader(dataset, 2, seed=1).peek()
    assert (batch["x"].dtype, plain(batch["x"]), plain(batch["y"])) == (
        torch.float32,
        [[1, 2], [3, 4]],
        [1, 2],
    )
    with ts.DataLoader(dataset, 2, seed=1, num_workers=1) as loader:
        assert plain(loader.peek()) == plain(batch)
    dataset.load_state_dict({"x": np.ones((3, 2))})
    assert plain(dataset[2]["x"]) == [1, 1]


def test_pickles_work_in_a_new_process_that_exits_cleanly(write, python, tmp_path):
    loader = load(twinset_r.source(write(DATASETS))["verbs"](), shuffle=True)
    batches = iter(loader)
    next(batches)
    (tmp_path / "loader").write_bytes(pickle.dumps(loader))
    code = """
        import json, pickle, sys
        loader = pickle.load(open(sys.argv[1], "rb"))
        print(json.dumps([{"total": batch["total"].tolist()} for batch in loader]))
    """
    assert python(code, tmp_path / "loader") == epoch(batches)


def test_what_is_missing_comes_with_its_command(write, monkeypatch):
    from twinset_r import installation, transports

    monkeypatch.setattr(transports, "_sessions", {})
    arguments = [*installation.boot_arguments(), "absent.package"]
    monkeypatch.setattr(installation, "boot_arguments", lambda: arguments)
    with pytest.raises(twinset_r.SetupError, match=r'install.packages\(c\("absent.package"\)\)'):
        twinset_r.source(write("1"), process=True)


def test_the_bridge_lists_the_packages_imports():
    from twinset_r.installation import R_DEPENDENCIES

    code = "cat(packageDescription('twinset')$Imports)"
    imports = subprocess.check_output(["Rscript", "-e", code], text=True).split(",")
    assert {name.split()[0] for name in imports} - {"methods", "tools", "utils"} == set(
        R_DEPENDENCIES
    )


UNEVEN_BATCHES = """
    uneven <- function(odd) dataset(.length = function() 83, .getbatch = function(i) {
      x <- cbind(i + 0.5, -i)
      y <- i
      if (41 %in% i) {
        if (odd == "missing") y[[1]] <- NA
        if (odd == "error") stop("no good")
        if (odd == "type") y <- y + 0.5
        if (odd == "shape") x <- cbind(x, 0)
        if (odd == "factor") y <- factor(y)
      }
      list(x = x, more = list(y, y == 2, as.raw(i), runif(length(i))))
    })()
"""


@pytest.mark.parametrize("odd", ["none", "type", "shape", "factor", "missing", "error"])
@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_batches_that_share_a_crossing_are_as_they_would_be_alone(r, monkeypatch, odd, output):
    dataset = r(UNEVEN_BATCHES)["uneven"](odd)

    def received(group):
        monkeypatch.setattr(grouping, "GROUP_BATCHES", group)
        batches = []
        with contextlib.suppress(ts.DataError, twinset_r.RError):
            for batch in ts.DataLoader(dataset, 2, seed=1, output=output):
                fields = [batch["x"], *batch["more"]]
                batches.append([(field.dtype, field.tolist()) for field in fields])
        return batches

    monkeypatch.setattr(grouping, "_GROUP_SECONDS", 60)
    assert received(32) == received(1)
    assert len(received(32)) == (20 if odd in ("factor", "missing", "error") else 42)
