shifted <- dataset(
  initialize = function(shift) self$shift <- shift,
  .getitem = function(i) list(row = i + self$shift),
  .length = function() 4
)

test_that("a subset's dataset and indices can be set, as in R torch", {
  valid <- dataset_subset(shifted(100L), 3:4)
  loader <- arrays(dataset_map(valid, identity))
  twin <- valid$clone(deep = TRUE)
  twin$dataset$shift <- 10L
  expect_identical(c(rows_in(loader), twin[[1]]$row), c(103L, 104L, 13L))
  valid$dataset <- shifted(0L)
  valid$indices <- -1
  expect_identical(rows_in(loader), 2:4)
})

test_that("what cannot take effect is refused", {
  view <- dataset_map(shifted(1L), identity)
  expect_error(view$shift <- 0L, class = "twinset_argument_error")
  expect_error(view$dataset$shift <- 0L, class = "twinset_argument_error")
  expect_error(view[["indices"]] <- 1L, class = "twinset_argument_error")
  view$note <- "my own"
  expect_identical(view$note, "my own")
})

test_that("new rows and hooks reach the views of a dataset", {
  member <- by_batch(2)
  view <- dataset_concat(member, member)
  loader <- arrays(dataset_round_robin_zip(a = view), 9)
  expect_identical(loader$peek()$a$row, c(1:2, 1:2))
  member$n <- 3
  member$collater <- function(items) length(items)
  expect_identical(list(length(view), loader$peek()), list(6L, list(a = 6L)))
})

test_that("a split of a mix or a zip splits its members", {
  small <- tensor_dataset(row = 101:110)
  both <- list(a = numbers(50), b = small)
  mixed <- dataset_split(dataset_mix(both), c(x = 0.8, y = 0.2), seed = 1)
  zipped <- dataset_split(dataset_round_robin_zip(both), c(0.8, 0.2), seed = 1)
  held <- dataset_split(small, c(0.8, 0.2), seed = 1)[[2]][]$row
  expect_length(intersect(mixed$x[]$row, mixed$y[]$row), 0)
  expect_setequal(intersect(reread(mixed$y)[]$row, 101:110), held)
  expect_setequal(zipped[[2]][]$b$row, held)
})

test_that("fields of unequal rows are an error", {
  ds <- dataset_map_batches(table_dataset(airquality), function(b) {
    list(x = stats::model.matrix(~ Ozone + Wind, b), y = b$Temp)
  })
  cause <- "field `x` has 8 rows and field `y` has 10"
  expect_error(arrays(ds, 10)$peek(), cause, class = "twinset_data_error")
  expect_error(ds[1:10], cause)
  expect_error(arrays(dataset_select(ds, "x"), 10)$peek(), cause)
})

test_that("batches that differ in fields, types or labels are an error", {
  differing <- list(
    "`b` is absent" = function(i) c(list(a = i), if (i > 2) list(b = i)),
    "`a` is numbers .* text" = function(i) list(a = if (i > 2) "x" else 1),
    "numbers .* codes" = function(i) list(a = if (i > 2) factor("q") else i),
    "labelled [(]p[)]" = function(i) list(a = factor(if (i > 2) "q" else "p"))
  )
  for (cause in names(differing)) {
    loader <- arrays(items_from(differing[[cause]]), 2)
    expect_error(coro::collect(loader), cause, class = "twinset_data_error")
  }
  gaps <- items_from(function(i) list(a = if (i > 2) "x" else NA))
  expect_length(coro::collect(arrays(gaps, 2)), 2)
})

test_that("a replay must give the same items", {
  rows <- iterable_dataset(
    initialize = function(rows) self$rows <- rows,
    .iter = function() coro::as_iterator(self$rows)
  )
  loader <- arrays(rows(1:9), seed = 1)
  coro::collect(loader, 1)
  state <- loader$state_dict()
  expect_identical(arrays(rows(1:9))$load_state_dict(state)$peek(), 4:6)
  other <- arrays(rows(c(1L, 9:2)))$load_state_dict(state)
  expect_error(other$peek(), "gave other items", class = "twinset_state_error")
})

test_that("a generator that is handed out twice is an error", {
  running <- coro::generator(function() for (i in 1:9) coro::yield(i))()
  loader <- arrays(iterable_dataset(.iter = function() running)())
  coro::collect(loader, 1)
  expect_error(coro::collect(loader), "only once", class = "twinset_data_error")
})

test_that("a filter keeps the very rows that it was shown", {
  noisy <- dataset_map(counter(60), function(item) stats::runif(1))
  loader <- arrays(dataset_filter(noisy, function(x) x < 0.5), seed = 1)
  expect_lt(max(unlist(coro::collect(loader))), 0.5)
})

test_that("only a method that cannot tell runs with a plain `self`", {
  x <- matrix(1:200, 100)
  ds <- dataset(
    x = x, day = as.Date("2024-01-01"), calls = 0, .length = function() 100
  )()
  runs_plainly <- function(method) {
    environment(method) <- ds$.__enclos_env__
    !identical(with_plain_self(method, ds), method)
  }
  expect_true(runs_plainly(function(i) list(self$x[i, ], self$calls)))
  expect_false(runs_plainly(function(i) length(self)))
  expect_false(runs_plainly(function(i) list(self)))
  expect_false(runs_plainly(function(i) self$day + i))
  expect_false(runs_plainly(function(i) self$calls <- self$calls + 1))
  expect_false(runs_plainly(function(i) self$absent))
  plain <- dataset(
    x = x, .getitem = function(i) self$x[i, ], .length = function() 100
  )
  expect_identical(arrays(plain(), 100)$peek(), x)
  `$.masked` <- function(x, name) {
    if (name == "x") -.subset2(x, name) else .subset2(x, name)
  }
  masked <- dataset("masked", plain, .getitem = function(i) self$x[i, ])
  expect_identical(arrays(masked(), 100)$peek(), -x)
})

test_that("all batches have their fields and named columns in one order", {
  turning <- items_from(\(i) list(x = i, y = -i)[if (i > 2) 2:1 else 1:2])
  expect_named(coro::collect(arrays(turning, 2))[[2]], c("x", "y"))
  joined <- dataset_concat(
    tensor_dataset(x = cbind(a = 1, b = 2)),
    tensor_dataset(x = cbind(b = 4, a = 3))
  )
  expect_identical(coro::collect(arrays(joined, 1))[[2]]$x, cbind(a = 3, b = 4))
})
