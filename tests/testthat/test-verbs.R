test_that("select stacks, names and nests as asked", {
  ds <- table_dataset(data.frame(a = 1:2, b = c(0.1, 2), c = c(2^24 + 1, 0)))
  wide <- dataset_select(ds, x = c("a", "b"), y = 3, dtype = "float64")[]
  x <- cbind(a = 1:2, b = c(0.1, 2))
  expect_identical(wide, list(x = x, y = c(2^24 + 1, 0)))
  expect_identical(dim(dataset_select(ds, list("a"))[][[1]]), c(2L, 1L))
  expect_error(dataset_select(ds, "z"), "no field `z`")
  large <- table_dataset(data.frame(n = c(1L, 16777217L)))
  expect_error(dataset_select(large, list("n"))[], "16777217 in row 2")
})

test_that("dropping, filling and splitting", {
  ds <- table_dataset(airquality)
  complete <- which(complete.cases(airquality))
  expect_identical(dataset_drop_missing(ds)$indices, complete)
  expect_length(dataset_drop_missing(ds, c("Solar.R", "Wind")), 146)
  expect_identical(dataset_fill_missing(ds, c(Ozone = -1))[[5]]$Ozone, -1L)
  set.seed(1)
  parts <- dataset_split(table_dataset(iris), c(a = 0.8, b = 0.2), NULL, 5)
  expect_identical(tabulate(parts$b[]$Species), rep(10L, 3))
  expect_setequal(c(parts$a$indices, parts$b$indices), 1:150)
})

test_that("a random filter keeps its rows when it is read back", {
  kept <- dataset_filter(numbers(50), function(item) runif(1) < 0.5)
  expect_identical(reread(kept)[], kept[])
  expect_error(dataset_filter(numbers(2), ~NA), "row 1 it gave NA")
})

test_that("plain integers never shift, and codes do", {
  ids <- tensor_dataset(id = c(0L, 5L, 2L))
  codes <- dataset_as_index(ids, "id", base = 0)
  expect_identical(arrays(ids)$peek()$id, c(0L, 5L, 2L))
  expect_identical(arrays(codes)$peek()$id, c(1L, 6L, 3L))
  expect_identical(arrays(dataset_map(codes, identity))$peek(), codes[])
})

test_that("values pass from R code to R code untouched", {
  marker <- new.env()
  ds <- items_from(function(i) list(env = marker, f = sum)) |>
    dataset_subset(2:3) |>
    dataset_map(function(item) item["env"])
  expect_identical(arrays(ds)$peek(), list(env = list(marker, marker)))
})

test_that("user functions run once a batch, with exactly its rows", {
  sizes <- NULL
  note <- function(batch) {
    sizes <<- c(sizes, length(batch$row))
    batch
  }
  loader <- arrays(dataset_map_batches(numbers(100), note), 30)
  coro::collect(loader, 1)
  expect_identical(sizes, 30L)
  coro::collect(arrays(numbers(70), 30, collate_fn = note))
  expect_identical(sizes, c(30L, 30L, 30L, 10L))
  expect_identical(arrays(by_item(), 2, collate_fn = length)$peek(), 2L)
})

test_that("items that do not fit together are an error", {
  expect_snapshot(error = TRUE, {
    arrays(items_from(function(i) list(x = seq_len(2 + (i > 2)))))$peek()
    arrays(items_from(function(i) if (i == 2) "a" else 1))$peek()
    arrays(items_from(function(i) factor(i)))$peek()
    arrays(items_from(function(i) rlang::set_names(list(1), letters[i])))$peek()
  })
})

test_that("collation keeps types, shapes and names", {
  day <- as.Date("2020-01-01")
  item <- function(i) {
    fields <- list(d = day + i, f = factor("b", c("a", "b")), m = diag(2) * i)
    if (i == 2) rev(fields) else fields
  }
  batch <- arrays(items_from(item, 2))$peek()
  expect_identical(batch$d, day + 1:2)
  expect_identical(batch$f, factor(c("b", "b"), c("a", "b")))
  expect_identical(batch$m[2, , ], diag(2) * 2)
})

test_that("a user's error keeps its class and gains the row", {
  ds <- items_from(function(i) if (i == 3) rlang::abort("no", "mine") else i)
  for (view in list(ds, dataset_select(dataset_map(ds, list), 1))) {
    error <- tryCatch(coro::collect(arrays(view)), mine = identity)
    expect_match(conditionMessage(error), "no\nWhile reading row 3")
  }
})

test_that("a list column of n rows of n values is still a column", {
  square <- table_dataset(data.frame(ids = I(list(1:2, 3:4))))
  firsts <- dataset_map(square, function(item) item$ids[[1]])
  expect_identical(arrays(firsts)$peek(), c(1L, 3L))
})

test_that("an item may have a class, and its fields may be objects", {
  thing <- structure(list(a = 1), class = "thing")
  item <- function(i) {
    fields <- list(n = table(c(1, 1, 2)), thing = thing)
    structure(fields, class = "example")
  }
  expect_identical(
    arrays(items_from(item, 2))$peek(),
    list(n = cbind("1" = c(2L, 2L), "2" = 1L), thing = list(thing, thing))
  )
})
