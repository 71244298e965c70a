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
