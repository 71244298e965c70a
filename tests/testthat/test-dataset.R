both <- dataset(
  "both",
  .getitem = function(i) self$.getbatch(i),
  .getbatch = function(i) i * 10,
  .length = function() 4
)

test_that("loading the package and indexing do not start Python", {
  loaded <- callr::r(function() {
    library(twinset)
    tensor_dataset(1:3)[2:3]
    isNamespaceLoaded("reticulate")
  })
  expect_false(loaded)
})

test_that("generators are R6 classes with the arguments of initialize", {
  parent <- dataset(
    initialize = function(d, scale = d * 2) private$value <- c(d, scale),
    .getitem = function(i) private$value[[i]],
    .length = function() self$size,
    private = list(value = NULL),
    active = list(size = function() length(private$value))
  )
  child <- dataset("child", parent, .getitem = function(i) {
    super$.getitem(i) + 1
  })
  expect_named(formals(child), c("d", "scale"))
  expect_identical(child(d = 3)[1:2], c(4, 7))
  expect_identical(lapply(5, child)[[1]][[2]], 11)
  # Once R torch is loaded, this name brings the methods of a tensor.
  expect_identical(arrays(dataset("torch_tensor", child)(1))$peek(), c(2, 3))
})

test_that("generators print their class and methods", {
  expect_snapshot({
    by_item
    counter
  })
})

test_that("indices follow base R", {
  ds <- numbers(5)
  expect_identical(ds[-(1:3)]$row, 4:5)
  expect_identical(ds[c(TRUE, FALSE)]$row, c(1L, 3L, 5L))
  expect_identical(ds[integer()]$row, integer())
  expect_identical(by_item()[2], by_item()[[2]])
  expect_identical(by_batch()[[2]], list(row = 2L))
})

test_that("a subset checks its indices at once", {
  inner <- dataset_subset(numbers(20), 1:10)
  expect_error(dataset_subset(inner, 11:15), "Index 11 .* length is 10")
  for (index in list(0, NA, 1.5, c(1, -1), "a")) {
    expect_error(dataset_subset(inner, index), class = "twinset_row_error")
  }
  outer <- dataset_subset(inner, c(9, 2))
  expect_identical(outer$dataset[outer$indices], outer[])
})

test_that("arrays of unequal length are an error", {
  expect_error(tensor_dataset(1:5, matrix(0, 6, 2)), "has 5 .* has 6")
})

test_that("a last batch of one row keeps its dimension", {
  batches <- coro::collect(arrays(tensor_dataset(matrix(0, 11, 3)), 10))
  shapes <- lapply(batches, function(batch) dim(batch[[1]]))
  expect_identical(shapes, list(c(10L, 3L), c(1L, 3L)))
})

test_that(".getbatch survives nested subsets", {
  source <- by_batch(4e4)
  nested <- dataset_subset(dataset_subset(source, 1:3e4), 1:2e4)
  coro::collect(arrays(nested, 256, shuffle = TRUE))
  expect_identical(source$calls, c(rep(256L, 78), 32L))
})

test_that("the most derived method wins", {
  child <- dataset(NULL, both, .getitem = function(i) super$.getitem(i) + 1)()
  expect_null(child$.getbatch)
  expect_identical(arrays(child, 4)$peek(), c(11, 21, 31, 41))
  batched <- dataset(NULL, by_item, .getbatch = function(i) -i)()
  expect_identical(batched[[2]], -2L)
  shifted <- dataset(NULL, tensor_dataset, .getitem = function(i) {
    super$.getitem(i)[[1]] + 1L
  })
  expect_identical(arrays(shifted(1:3))$peek(), 2:4)
  expect_null(dataset_subset(by_item(), 1:2)$.getbatch)
})

test_that("a dataset's state is its arrays", {
  scaled <- dataset(initialize = function(x) {
    self$x <- x
    self$label <- "a"
  })
  target <- scaled(0)
  target$load_state_dict(scaled(diag(2))$state_dict())
  expect_identical(target$state_dict(), list(x = diag(2)))
  expect_error(target$load_state_dict(list(z = 1)), "z")

  ds <- numbers(3)
  loader <- arrays(dataset_subset(ds, 2:3))
  ds$load_state_dict(list(row = 7:9))
  expect_identical(rows_in(loader), 8:9)
})

test_that("large batches of items equal the items one by one", {
  ds <- dataset(
    x = 1:40, calls = 0L,
    .getitem = function(i) {
      self$calls <- self$calls + 1L
      list(self$x[i] + self$step, deparse(quote(self$x)))
    },
    .length = function() 40,
    active = list(step = function() 100L)
  )()
  expect_identical(ds[1:40], list(101:140, rep("self$x", 40)))
  expect_identical(ds$calls, 40L)
})
