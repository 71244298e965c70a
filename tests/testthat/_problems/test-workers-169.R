# Extracted from test-workers.R:169

# setup ------------------------------------------------------------------------
library(testthat)
test_env <- simulate_test_env(package = "twinset", path = "..")
attach(test_env, warn.conflicts = FALSE)

# prequel ----------------------------------------------------------------------
local_loader <- function(..., env = parent.frame()) {
  loader <- arrays(...)
  withr::defer(loader$close(), env)
  loader
}
in_script <- function(code) {
  in_new_r(args = list(substitute(code)), function(code) {
    library(twinset)
    loaders <- NULL
    assign("both", envir = globalenv(), function(ds) {
      loaders <<- loaders %||% lapply(0:1, function(workers) {
        dataloader(ds, NULL, num_workers = workers, output = "array", seed = 1)
      })
      lapply(loaders, function(loader) unlist(coro::collect(loader)))
    })
    eval(code, globalenv())
  })
}

# test -------------------------------------------------------------------------
lapply(c("data.table", "tibble", "hms"), skip_if_not_installed)
seen <- in_script({
    table <- data.table::data.table(a = 1:2, b = 3:4)
    saveRDS(tibble::tibble(a = 1:2), file <- tempfile())
    time <- hms::hms(61)
    ds <- dataset(.length = \() 1, .getitem = function(i) {
      c(toString(table[i]), class(readRDS(file)[i, "a"])[[1]], format(time))
    })()
    first <- both(ds)
    data.table::set(table, 1L, "a", 9L)
    list(first, both(ds))
  })
