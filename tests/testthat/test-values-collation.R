batches_from <- function(batch) {
  dataset(.getbatch = function(i) batch, .length = function() 1)()
}

test_that("a bare NA takes the type of the other rows", {
  values <- list(
    .Date(2), .POSIXct(1, "Asia/Tokyo"), ordered("b", c("b", "a")),
    as.difftime(2, units = "mins"), 1L, "a"
  )
  for (value in values) {
    for (gap in 1:2) {
      ds <- items_from(function(i) list(v = if (i == gap) NA else value), 2)
      expect_identical(ds[]$v, value[replace(c(1, 1), gap, NA)])
    }
    parts <- list(batches_from(list(v = NA)), batches_from(list(v = value)))
    expect_identical(do.call(dataset_concat, parts)[]$v, value[c(NA, 1)])
  }
})

test_that("a missing item or tensor is an error that names the row", {
  ds <- items_from(function(i) if (i > 1) list(x = i))
  expect_error(ds[], "missing in row 1", class = "twinset_data_error")
  expect_error(arrays(ds, 1)$peek(), "missing in row 1")
  skip_if_not_installed("torch")
  for (gap in list(NULL, NA)) {
    for (row in 1:2) {
      ds <- items_from(function(i) {
        list(x = if (i == row) gap else torch::torch_ones(1))
      })
      expect_error(ds[], paste("`x`.*missing in row", row))
    }
  }
})

test_that("columns are matched by name, in the core and in R", {
  by_row <- function(batch) items_from(function(i) list(x = batch$x[1, ]), 1)
  in_core <- function(batch) tensor_dataset(x = batch$x)
  a <- list(x = cbind(age = 30, income = 5000))
  b <- list(x = cbind(income = 7000, age = 40))
  other <- list(x = cbind(age = 1, height = 2))
  expected <- cbind(age = c(30, 40), income = c(5000, 7000))
  makers <- list(in_core, batches_from, by_row)
  for (first in makers) {
    for (second in makers) {
      expect_identical(dataset_concat(first(a), second(b))[]$x, expected)
      expect_error(dataset_concat(first(a), second(other))[], "`x`.*names")
    }
  }
})

test_that("the fields of R batches are matched by name", {
  a <- batches_from(list(p = 1, q = 2))
  b <- batches_from(list(q = 4, p = 3))
  expect_identical(dataset_concat(a, b)[], list(p = c(1, 3), q = c(2, 4)))
  expect_error(dataset_concat(a, batches_from(list(p = 1, r = 2)))[], "fields")
})

test_that("an NA level stays a level", {
  f <- addNA(factor(c("a", NA, "b", "a")))
  is.na(f) <- 4
  ds <- table_dataset(data.frame(f))
  expect_identical(ds[]$f, f)
  expect_length(dataset_drop_missing(ds), 3)
  for (saved in list(ds, items_from(function(i) list(f = f[i])))) {
    folder <- withr::local_tempfile()
    save_dataset(saved, folder)
    expect_identical(read_dataset(folder)[]$f, f)
  }
})

test_that("a category equals its label", {
  file <- python_file(
    "import pandas as pd, twinset",
    "def table(): return twinset.TableDataset(pd.DataFrame(",
    "  {'s': ['x', 'y', 'x'], 'b': [True, False, True], 'n': [2., .5, 2.]}",
    ").astype('category'))"
  )
  ds <- py_dataset(file, "table")()
  tests <- list(
    function(row) row$s == "x", function(row) row$s %in% "x",
    function(row) row$b == TRUE, function(row) row$n == 2
  )
  for (test in tests) {
    expect_length(dataset_filter(ds, test), 2)
    expect_identical(dataset_map_batches(ds, test)[], c(TRUE, FALSE, TRUE))
  }
})

test_that("names of tokens do not label the saved rows of others", {
  vocabulary <- c(a = 1L, b = 2L, c = 3L)
  rows <- list(c("a", "b"), c("c", "b", "a"), c("b", "c"))
  ds <- items_from(function(i) list(x = vocabulary[rows[[i]]]), 3)
  saved <- dataset_cache(ds, withr::local_tempfile(), key = "tokens")
  expect_identical(saved[]$x, list(1:2, 3:1, 2:3))
})
