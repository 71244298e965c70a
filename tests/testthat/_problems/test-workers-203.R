# Extracted from test-workers.R:203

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
skip_on_os("windows")
seen <- in_script({
    ds <- dataset(.length = \() 6, .getitem = \(i) c(i, Sys.getpid()))()
    loader <- dataloader(ds, 6, num_workers = 1, output = "array")
    pass <- function(...) coro::collect(loader)[[1]]
    c(list(pass()), parallel::mclapply(1:2, pass, mc.cores = 2), list(pass()))
  })
