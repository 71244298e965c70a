"""The same data, in R as the host and in Python."""

from itertools import islice

import numpy as np
import pytest

import twinset as ts
import twinset_r
from contract import epoch, load, numbers, plain, rows_in


def test_both_languages_see_the_same_batches(rscript):
    in_r = rscript("""
        ds <- tensor_dataset(0:4999)
        rows <- function(ds, ...) {
          loader <- dataloader(ds, 64, seed = 2^40, output = "array", ...)
          unlist(c(coro::collect(loader), coro::collect(loader)))
        }
        list(
          rows(ds, shuffle = TRUE),
          rows(ds, shuffle = TRUE, rank = 1, world_size = 3),
          rows(ds, sampler = weighted_sampler(1:5000)),
          rows(ds, sampler = stratified_sampler(factor(1:5000 %% 3))),
          rows(dataset_split(ds, c(0.1, 0.9), seed = 3)[[1]])
        )
    """)
    data = numbers(5000)
    loaders = [
        load(data, 64, seed=2**40, shuffle=True),
        load(data, 64, seed=2**40, shuffle=True, rank=1, world_size=3),
        load(data, 64, seed=2**40, sampler=ts.WeightedSampler(np.arange(1, 5001))),
        load(data, 64, seed=2**40, sampler=ts.StratifiedSampler(np.arange(5000) % 3)),
        load(data.split([0.1, 0.9], seed=3)[0], 64),
    ]
    assert in_r == [rows_in(loader) + rows_in(loader) for loader in loaders]


@pytest.mark.parametrize(
    "definition",
    [
        "tensor_dataset(0:19)",
        "dataset(.getitem = function(i) list(sample.int(1e6, 1)), .length = function() 20)()",
        "iterable_dataset(.iter = function() coro::as_iterator(lapply(sample(20), list)))()",
    ],
)
def test_each_resumes_what_the_other_saved(rscript, write, tmp_path, definition):
    file, state = write(f"ds <- {definition}"), tmp_path / "state.json"
    dataset = twinset_r.source(file)["ds"]
    options = {"shuffle": isinstance(dataset, ts.Dataset), "batch_size": 3}
    whole = load(dataset, seed=9, **options)
    expected = [row for _ in range(4) for row in rows_in(whole)]

    first = load(dataset, seed=9, **options)
    head = rows_in(first) + rows_in(islice(first, 2))
    first.save_state(state)
    middle = rscript(
        """
        source(arguments[[1]])
        loader <- dataloader(ds, 3, inherits(ds, "dataset"), output = "array")
        loader$load_state(arguments[[2]])
        rows <- unlist(c(coro::collect(loader), coro::collect(loader, 1)))
        loader$save_state(arguments[[2]])
        rows
        """,
        file,
        state,
    )
    last = load(dataset, **options)
    last.load_state(state)
    assert last.epoch == 2
    assert head + middle + rows_in(last) + rows_in(last) == expected


def test_a_state_fits_the_same_table_made_in_the_other_language(rscript, tmp_path):
    table = ts.TableDataset({"n": [1, None, 3, 4], "s": ["a", "b", None, "a"]}).select("s")
    loader = load(table, 1, shuffle=True)
    batches = iter(loader)
    next(batches)
    loader.save_state(tmp_path / "state.json")
    code = """
        frame <- data.frame(n = c(1, NA, 3, 4), s = factor(c("a", "b", NA, "a")))
        loader <- dataloader(table_dataset(frame), shuffle = TRUE, output = "array")
        vapply(coro::collect(loader$load_state(arguments)), \\(b) as.character(b$s), "")
    """
    assert rscript(code, tmp_path / "state.json") == rows_in(epoch(batches))


def test_stored_datasets_open_in_the_other_language(rscript, tmp_path):
    ts.TableDataset({"ids": [[0, 5, 2]], "y": [0]}).as_index("ids").cache(tmp_path / "python")
    code = """
        labelled <- dataset(
          .getitem = function(i) list(x = diag(2) * i, y = i, f = factor("b", c("a", "b"))),
          .length = function() 4
        )
        odd <- function(item) item$y %% 2 == 1
        dataset_cache(dataset_as_index(labelled(), "y"), file.path(arguments, "r"), odd)
        read_dataset(file.path(arguments, "python"))[[1]]
    """
    assert rscript(code, tmp_path) == {"ids": [1, 6, 3], "y": 0}
    cached = ts.read(tmp_path / "r")
    batch = ts.DataLoader(cached, 2).peek()
    assert plain([cached.indices, batch["y"], batch["f"]]) == [[0, 2], [0, 2], [1, 1]]
    assert (str(batch["x"].dtype), plain(batch["x"][1])) == ("torch.float32", [[3, 0], [0, 3]])


def test_python_caches_an_r_dataset(r, tmp_path, capsys):
    code = "ds <- dataset(.getitem = function(i) i * {}, .length = function() 3)()"
    for factor in (2, 2, 3):
        assert r(code.format(factor))["ds"].cache(tmp_path / "cache")[2] == 3 * factor
    assert capsys.readouterr().err.count("Rebuilding") == 1
