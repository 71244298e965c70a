through_core <- function(x) arrays(tensor_dataset(x), NROW(x))$peek()[[1]]

test_that("vectors come back identical", {
  skip_if_not_installed("bit64")
  levels <- c("b", "a", "z")
  time <- as.POSIXct("2021-03-04 05:06:07", tz = "Asia/Tokyo") + 0.25
  latin1 <- iconv("caf\u00e9", "UTF-8", "latin1")
  cases <- list(
    c(TRUE, NA), c(1L, NA), c("NA", NA), c(NaN, NA, Inf), c(latin1, "\u4e16"),
    bit64::as.integer64(c("9007199254740993", NA, "1")), as.raw(c(0, 255)),
    factor(c("b", NA, "a"), levels), ordered(c("b", NA, "a"), levels),
    as.Date(c("1960-02-29", NA)), c(time, NA), .POSIXct(1.5), .POSIXct(1, ""),
    as.difftime(c(1.5, NA), units = "mins")
  )
  for (x in cases) {
    long <- rep(x, 2^15)
    expect_true(identical(through_core(x), x))
    expect_true(identical(through_core(long), long))
    expect_true(identical(table_dataset(data.frame(x = long))[]$x, long))
  }
})

test_that("arrays keep their subscripts and column names", {
  for (values in list(1:24, 1:24 / 2, as.raw(1:24), 1:24 > 7, c(NA, 2:24))) {
    x <- array(values, 2:4)
    expect_identical(through_core(x), x)
  }
  named <- matrix(1:4, 2, dimnames = list(NULL, c("a", "b")))
  expect_identical(through_core(named), named)
})

test_that("frames may have list, matrix and frame columns, or no rows", {
  frame <- data.frame(id = 1:3)
  frame$ragged <- list(1:2, NULL, 7L)
  frame$words <- list("a", c("b", "c"), character())
  frame$bytes <- list(raw(), as.raw(1:2), as.raw(3))
  frame$matrix <- matrix(c(1:5, NA) / 2, 3)
  names(frame)[[1]] <- "n\u00famero"
  expect_identical(table_dataset(frame)[], as.list(frame))
  frame$inner <- data.frame(a = 4:6)
  expect_identical(table_dataset(frame)[2:3]$inner, list(a = 5:6))
  expect_identical(table_dataset(iris[0, ])[], as.list(iris[0, ]))
  expect_length(coro::collect(arrays(table_dataset(iris[0, ]))), 0)
})

test_that("random frames survive a trip through Python code", {
  file <- python_file(
    "class Echo(list):",
    "    def echo(self, value): return value"
  )
  echo <- py_dataset(file, "Echo")()$echo
  set.seed(1)
  columns <- list(
    function(n) rnorm(n) * 10^sample(-300:300, n, TRUE),
    function(n) sample.int(.Machine$integer.max, n) * sample(c(-1L, 1L), 1),
    function(n) runif(n) < 0.5,
    function(n) intToUtf8(sample(32:50000, n, TRUE), multiple = TRUE),
    function(n) factor(sample(letters, n, TRUE), sample(letters)),
    function(n) .Date(sample(-5e4:5e4, n, TRUE) + 0),
    function(n) .POSIXct(round(runif(n, -1e9, 4e9) * 64) / 64, "Europe/Paris")
  )
  for (n in c(0, 1, 2, sample(3:60, 15), 7e4)) {
    frame <- lapply(sample(columns), function(make) {
      `is.na<-`(make(n), runif(n) < 0.2)
    })
    frame <- as.data.frame(frame, col.names = letters[1:7])
    expect_true(identical(echo(frame), frame))
    x <- array(rnorm(n * 6), c(n, 2, 3))
    expect_identical(echo(list(x = x, list("a"))[1]), list(x = x))
  }
})

test_that("int64 is integer, or an error that names the option", {
  skip_if_not_installed("bit64")
  file <- python_file(
    "import numpy as np, twinset",
    "def ids(): return twinset.TensorDataset(id=np.r_[0:20, 2**53 + 1, 0:20])"
  )
  loader <- arrays(py_dataset(file, "ids")(), 2)
  expect_identical(coro::collect(loader, 10)[[10]]$id, 18:19)
  expect_error(coro::collect(loader), "`id`.* row 21.*twinset.int64")
  withr::local_options(twinset.int64 = "integer64")
  ids <- coro::collect(loader)
  expect_s3_class(ids[[1]]$id, "integer64")
  expect_identical(as.character(ids[[11]]$id[[1]]), "9007199254740993")
})

test_that("what cannot cross is an error that names the field", {
  frame <- data.frame(ok = 1)
  for (odd in list(list(sum), as.POSIXlt(Sys.time()), "\xff", .Date(0.5))) {
    frame$odd <- odd
    ds <- table_dataset(frame)
    expect_error(ds[], "`odd`", class = "twinset_data_error")
    expect_identical(dataset_drop(ds, "odd")[], list(ok = 1))
  }
})

test_that("a large raw array crosses whole, in a dataset and in items", {
  pixels <- array(as.raw(seq_len(3 * 200 * 201) %% 251), c(3, 200, 201))
  whole <- tensor_dataset(x = pixels)
  expect_identical(dataloader(whole, 3, output = "array")$peek()$x, pixels)
  by_item <- dataset(
    .getitem = function(i) list(x = pixels[i, , ]),
    .length = function() 3
  )()
  saved <- save_dataset(by_item, tempfile())
  expect_identical(saved$.getitem(2)$x, pixels[2, , ])
  expect_identical(dataloader(saved, 3, output = "array")$peek()$x, pixels)
})

test_that("Arrow tables go in and come out", {
  stream <- nanoarrow::as_nanoarrow_array_stream(data.frame(a = c(1L, NA, 3L)))
  batch <- dataloader(table_dataset(stream), 2, output = "arrow")$peek()
  expect_s3_class(batch, "nanoarrow_array")
  expect_identical(as.data.frame(batch), data.frame(a = c(1L, NA)))
})
