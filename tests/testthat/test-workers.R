local_loader <- function(..., env = parent.frame()) {
  loader <- arrays(...)
  withr::defer(loader$close(), env)
  loader
}

test_that("batches and random numbers do not depend on the workers", {
  noisy <- dataset_map(items_from(function(i) runif(1), 7), ~ c(.x, rnorm(1)))
  alone <- arrays(noisy, shuffle = TRUE, seed = 1)
  expected <- c(coro::collect(alone), coro::collect(alone))
  expect_identical(anyDuplicated(unlist(expected)), 0L)
  loader <- local_loader(noisy, shuffle = TRUE, seed = 1, num_workers = 2)
  head <- c(coro::collect(loader), coro::collect(loader, 1))
  loader$load_state_dict(loader$state_dict())
  expect_identical(c(head, coro::collect(loader)), expected)
})

test_that("a stream gives each item once", {
  stream <- dataset_map(counter(), function(x) c(x, noise = runif(1)))
  expected <- coro::collect(arrays(stream, seed = 1))
  loader <- local_loader(stream, seed = 1, num_workers = 3)
  expect_identical(coro::collect(loader), expected)
  expect_identical(rows_in(local_loader(counter(), num_workers = 1)), 1:10)
})

test_that("workers last through breaks, and end on closing", {
  loader <- arrays(items_from(function(i) Sys.getpid(), 99), num_workers = 2)
  pids <- unique(unlist(replicate(10, coro::collect(loader, 2))))
  expect_length(pids, 2)
  loader$close()
  expect_false(any(tools::pskill(pids, 0)))
})

test_that("globals and packages are found, and changes are noticed", {
  values <- in_new_r(function() {
    eval(envir = globalenv(), quote({
      library(twinset)
      library(tools)
      offset <- 10
      unused <- stdin()
      helper <- function(i) i + offset + nchar(file_ext("a.b"))
      ds <- dataset(
        scale = 1,
        .getitem = function(i) helper(i) * self$scale,
        .length = function() 2
      )()
      loader <- dataloader(ds, 2, num_workers = 1, output = "array")
      first <- coro::collect(loader)
      offset <- 20
      second <- coro::collect(loader)
      ds$scale <- 2
      c(first, second, coro::collect(loader))
    }))
  })
  expect_identical(values, list(c(12, 13), c(22, 23), c(44, 46)))
})

test_that("workers can be set up as in R torch", {
  ds <- items_from(function(i) {
    found <- lapply(tolower(c("SEAT", "LISTED")), get, globalenv())
    c(found, "package:tools" %in% search())
  }, 2)
  listed <- "yes"
  loader <- dataloader(
    ds,
    num_workers = 2, worker_globals = "listed", worker_packages = "tools",
    worker_init_fn = function(id) assign("seat", id, globalenv()),
    output = "array"
  )
  withr::defer(loader$close())
  expect_identical(coro::collect(loader)[[2]], list(2L, "yes", TRUE))
})

test_that("a field that cannot travel is named", {
  ds <- by_item()
  ds$log <- withr::local_connection(file(tempfile(), "w"))
  expect_error(coro::collect(arrays(ds, num_workers = 1)), "log holds")
})

test_that("faults in workers", {
  marker <- withr::local_tempfile()
  ds <- items_from(n = 6, function(i) {
    if (i == 2 && !file.exists(marker) && file.create(marker)) {
      tools::pskill(Sys.getpid(), tools::SIGKILL)
    }
    if (i == 3) warning("odd")
    if (i == 4) rlang::abort("bad", "mine")
    i
  })
  iter <- dataloader_make_iter(local_loader(ds, 1, num_workers = 1))
  expect_identical(c(dataloader_next(iter), dataloader_next(iter)), 1:2)
  expect_true(file.exists(marker))
  expect_warning(dataloader_next(iter), "odd")
  error <- expect_error(dataloader_next(iter), "bad\n.* row 4", class = "mine")
  expect_match(error$traceback, "f(i)", fixed = TRUE)

  slow <- items_from(function(i) Sys.sleep(60))
  expect_error(arrays(slow, num_workers = 1, timeout = 100)$peek(), "timed out")
})

test_that("workers have the session's S3 methods and options", {
  values <- in_new_r(function() {
    eval(envir = globalenv(), quote({
      assign("as.double.tens", function(x, ...) unclass(x) * 10)
      options(offset = 1)
      ds <- twinset::dataset(.length = \() 2, .getitem = function(i) {
        as.numeric(structure(i, class = "tens")) + getOption("offset", 0)
      })()
      loader <- twinset::dataloader(ds, 2, num_workers = 1, output = "array")
      first <- loader$peek()
      options(offset = 2)
      list(first, loader$peek())
    }))
  })
  expect_identical(values, list(c(11, 21), c(12, 22)))
})

# Runs `code` as a script, which may call `both(ds)` for the values of an epoch
# without a worker and with one that lasts.
in_script <- function(code) {
  in_new_r(code = substitute(code), f = function(code) {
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

test_that("a worker follows the session's settings, set or removed", {
  seen <- in_script({
    ds <- dataset(.length = \() 1, .getitem = function(i) {
      option <- getOption(tolower("CHOICE"), list("none"))[[1]]
      locale <- Sys.getlocale("LC_TIME")
      c(Sys.getenv("PART", "none"), option, RNGkind()[[1]], locale)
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
  expect_identical(seen, lapply(list(
    c("none", "none", "Mersenne-Twister", "C"),
    c("test", "b", "Wichmann-Hill", "C"),
    c("none", "none", "Wichmann-Hill", "C")
  ), \(x) list(x, x)))
})

test_that("a worker has the methods of packages' classes", {
  lapply(c("data.table", "tibble", "hms"), skip_without)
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
  rest <- c("tbl_df", "00:01:01")
  expect_identical(seen[[1]], rep(list(c("1, 3", rest)), 2))
  expect_identical(seen[[2]], rep(list(c("9, 3", rest)), 2))
})

test_that("a worker has the script's S4 and registered S3 methods", {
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
  expect_identical(seen[[1]], rep(list(c(20, 77, 0.5)), 2))
  expect_identical(seen[[2]], rep(list(c(-2, 5, 0.5)), 2))
})

test_that("in mclapply a loader starts workers of its own", {
  skip_on_os("windows")
  seen <- in_script({
    ds <- dataset(.length = \() 6, .getitem = \(i) c(i, Sys.getpid()))()
    loader <- dataloader(ds, 6, num_workers = 1, output = "array")
    pass <- function(...) coro::collect(loader)[[1]]
    c(list(pass()), parallel::mclapply(1:2, pass, mc.cores = 2), list(pass()))
  })
  expect_identical(lapply(seen, \(x) x[, 1]), rep(list(1:6), 4))
  workers <- vapply(seen, \(x) x[1, 2], 0L)
  expect_identical(match(workers, workers), c(1L, 2L, 3L, 1L))
})

test_that("each part of a loader keeps its own globals in a worker", {
  seen <- in_script({
    pi <- 3
    shift <- 10
    ds <- dataset(.length = \() 1, .getitem = \(i) pi)()
    dataloader(
      dataset_map(ds, \(x) x + shift),
      num_workers = 1, worker_packages = "stats", output = "array"
    )$peek()
  })
  expect_identical(seen, 13)
})
