# Extracted from test-workers.R:191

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
    setClass("Tens", representation(v = "numeric"))
    setGeneric("scaled", function(x) standardGeneric("scaled"))
    factor <- 10
    setMethod("scaled", "Tens", function(x) x@v * factor)
    setMethod("length", "Tens", function(x) 77L)
    .S3method("as.double", "half", function(x, ...) unclass(x) / 2)
    tens <- new("Tens", v = 2)
    ds <- dataset(.length = \() 1, .getitem = function(i) {
      c(scaled(tens), length(tens), as.double(structure(1, class = "half")))
    })()
    first <- both(ds)
    setMethod("scaled", "Tens", function(x) -x@v)
    setMethod("length", "Tens", function(x) 5L)
    list(first, both(ds))
  })
