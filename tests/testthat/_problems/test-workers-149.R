# Extracted from test-workers.R:149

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
seen <- in_script({
    ds <- dataset(.length = \() 1, .getitem = function(i) {
      option <- getOption(tolower("CHOICE"), list("none"))[[1]]
      c(Sys.getenv("PART", "none"), option, RNGkind()[[1]], Sys.getlocale("LC_TIME"))
    })()
    Sys.setlocale("LC_TIME", "C")
    first <- both(ds)
    Sys.setenv(PART = "test")
    options(choice = list("b"))
    RNGkind("Wichmann-Hill")
    second <- both(ds)
    Sys.unsetenv("PART")
    options(choice = NULL)
    list(first, second, both(ds))
  })
