import subprocess

import pytest

from processes import all_gone

RSS_IN_R = """rss <- function() scan("/proc/self/statm", quiet = TRUE)[[2]] * 4096 / 2^20"""


def test_r_workers_do_not_outlive_a_killed_r(write):
    script = """
        library(twinset)
        ds <- dataset(.length = function() 9, .getitem = function(i) {
          if (i > 2) Sys.sleep(600)
          Sys.getpid()
        })()
        loop(for (pid in dataloader(ds, num_workers = 2, output = "array")) cat(pid, "\\n"))
    """
    with subprocess.Popen(["Rscript", write(script)], stdout=subprocess.PIPE) as host:
        pids = [int(host.stdout.readline()) for _ in range(2)]
        host.kill()
    assert all_gone(pids)


@pytest.mark.slow
def test_memory_is_flat_over_100_000_batches_in_python(python, write):
    r_code = """
        by_batch <- dataset(.getbatch = function(i) list(i, "a"[i / i]), .length = function() 2e4)()
        endless <- iterable_dataset(.iter = function() function() runif(20))()
    """
    script = """
        import itertools, json, sys, twinset, twinset_r
        names, sizes = twinset_r.source(sys.argv[1]), []
        for name in ["by_batch", "endless"] * 6:
            for _ in itertools.islice(twinset.DataLoader(names[name], 2, output="numpy"), 10_000):
                pass
            sizes.append(int(open("/proc/self/statm").read().split()[1]) * 4096 / 2**20)
        print(json.dumps(sizes))
    """
    sizes = python(script, write(r_code))
    assert sizes[-1] - sizes[1] < 10


@pytest.mark.slow
def test_memory_is_flat_over_100_000_batches_in_r(rscript, write):
    python_class = "def rows(): return [(i, [0.5] * 20) for i in range(20_000)]"
    code = f"""
        {RSS_IN_R}
        loader <- dataloader(py_dataset(arguments, "rows")(), 2, output = "array")
        replicate(12, {{ loop(for (batch in loader) NULL); gc(); rss() }})
    """
    sizes = rscript(code, write(python_class, ".py"))
    assert sizes[-1] - sizes[1] < 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output", "workers"), [("array", 0), ("arrow", 0), ("array", 2), ("torch", 0), ("torch", 2)]
)
def test_500_batches_of_8_mb_in_r_need_no_gc(rscript, request, output, workers):
    if output == "torch":
        request.getfixturevalue("r_torch")
    code = f"""
        {RSS_IN_R}
        ds <- table_dataset(data.frame(x = I(matrix(0.5, 8, 2^17))))
        ds <- dataset_subset(ds, rep(1:8, 500))
        if ({workers}) ds <- dataset_map_batches(ds, identity)
        sizes <- NULL
        loader <- dataloader(ds, 8, num_workers = {workers}, output = "{output}")
        loop(for (batch in loader) sizes <- c(sizes, rss()))
        sizes
    """
    sizes = rscript(code)
    assert len(sizes) == 500
    # The batches add up to 4,000 MB. Up to three rounds of 256 MB may await collection.
    assert max(sizes) - sizes[0] < 1200
