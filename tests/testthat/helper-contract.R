# Checks that every kind of dataset must pass.

expect_resumes <- function(make_loader, epochs = 2) {
  whole <- make_loader()
  expected <- list()
  states <- list(whole$state_dict())
  for (epoch in seq_len(epochs)) {
    next_batch <- coro::as_iterator(whole)
    while (!coro::is_exhausted(batch <- next_batch())) {
      expected <- c(expected, list(batch))
      states <- c(states, list(whole$state_dict()))
    }
  }
  rests <- lapply(states, function(state) {
    resumed <- make_loader()
    resumed$load_state_dict(state)
    rest <- list()
    while (resumed$epoch < epochs) rest <- c(rest, coro::collect(resumed))
    rest
  })
  tails <- lapply(seq_along(states), function(k) {
    expected[seq_along(expected) >= k]
  })
  testthat::expect_gt(length(expected), epochs)
  testthat::expect_identical(rests, tails)
}

row_of <- function(batch, row) {
  lapply(batch, function(x) if (is.matrix(x)) x[row, ] else x[row])
}

expect_map_style <- function(ds) {
  n <- length(ds)
  rows <- seq_len(n)
  load <- function(...) dataloader(ds, 3, ..., output = "array")
  items <- lapply(rows, function(i) ds[[i]])
  nested <- dataset_subset(dataset_subset(ds, c(4, 1, 4)), 3:2)
  testthat::expect_identical(lapply(rows, row_of, batch = ds[rows]), items)
  testthat::expect_identical(nested[1:2], ds[c(4, 1)])
  testthat::expect_identical(nested[[2]], items[[1]])
  testthat::expect_identical(unserialize(serialize(ds, NULL))[rows], ds[rows])
  testthat::expect_identical(load()$peek(), ds[1:3])
  expect_resumes(function() load(shuffle = TRUE, seed = 5))
}

expect_iterable <- function(ds) {
  load <- function(size) dataloader(ds, size, seed = 5, output = "array")
  items <- coro::collect(ds)
  testthat::expect_identical(coro::collect(load(NULL)), items)
  copy <- unserialize(serialize(ds, NULL))
  testthat::expect_identical(coro::collect(copy), items)
  expect_resumes(function() load(3))
}
