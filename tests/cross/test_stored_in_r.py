"""What releases stored still opens and resumes in R. See tests/stored/README.md."""

from pathlib import Path

import pytest

STORED = Path(__file__).parents[1] / "stored"

pytestmark = pytest.mark.parametrize(
    "folder", sorted(STORED.glob("version*")), ids=lambda folder: folder.name
)

# `check` gives "same", or else what went wrong, so that one run shows every sample that fails.
START = """
    source(arguments[1])
    folder <- arguments[2]
    record <- readRDS(file.path(folder, "r.rds"))
    found <- list()
    check <- function(value, expected) {
      tryCatch(
        if (identical(value, expected)) "same" else toString(all.equal(value, expected)),
        error = conditionMessage
      )
    }
"""


@pytest.fixture
def failures(rscript, folder):
    def failures(code):
        found = rscript(f"{START}{code}\nfound", STORED / "cases.R", folder)
        assert found
        return "\n".join(f"{name}: {result}" for name, result in found.items() if result != "same")

    return failures


def test_datasets_open_whole(failures):
    code = """
        for (name in names(record$datasets)) for (os_cache in c(TRUE, FALSE)) {
          found[[paste(name, os_cache)]] <- check(
            contents(read_dataset(file.path(folder, "datasets", name), os_cache)),
            record$datasets[[name]]
          )
        }
    """
    failed = failures(code)
    assert not failed, failed


def test_states_finish_their_epochs(failures):
    code = """
        resumed <- function(name, state) {
          loader <- loaders(folder)[[name]]()
          loader$load_state_dict(state)
          loader
        }
        resumed_twice <- function(name, state) {
          loader <- resumed(name, state)
          first <- dataloader_next(dataloader_make_iter(loader))
          c(list(first), coro::collect(resumed(name, loader$state_dict())))
        }
        for (name in names(record$states)) for (epoch in record$states[[name]]) {
          for (step in names(epoch$states)) {
            state <- epoch$states[[step]]
            rest <- epoch$batches[seq_along(epoch$batches) > as.integer(step)]
            id <- paste0(name, "-epoch", state$epoch, "-batch", step)
            found[[id]] <- check(coro::collect(resumed(name, state)), rest)
            found[[paste(id, "twice")]] <- check(resumed_twice(name, state), rest)
          }
        }
    """
    failed = failures(code)
    assert not failed, failed
