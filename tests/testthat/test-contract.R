frame <- data.frame(
  a = c(1L, NA, 3:6), b = 1:6 / 2, f = factor(c("p", "q")), s = letters[1:6]
)
twice <- function(x) list(row = x$row * 2L)
is_even <- function(x) x$row %% 2 == 0

map_style <- list(
  getitem = by_item,
  getbatch = by_batch,
  arrays = function() tensor_dataset(x = matrix(1:10, 5), s = letters[1:5]),
  table = function() table_dataset(frame),
  drop_missing = function() dataset_drop_missing(table_dataset(frame)),
  fill_missing = function() dataset_fill_missing(table_dataset(frame), 0),
  select = function() dataset_select(table_dataset(frame), c("a", "b"), "f"),
  as_index = function() dataset_as_index(by_batch(), "row", base = 0),
  map = function() dataset_map(numbers(5), twice),
  map_batches = function() dataset_map_batches(by_item(), twice),
  filter = function() dataset_filter(by_batch(9), is_even),
  split = function() dataset_split(numbers(10), c(0.5, 0.5))[[2]],
  concat = function() dataset_concat(by_batch(2), by_batch(3)),
  "mixed concat" = function() dataset_concat(numbers(2), by_batch(3))
)

seeking <- iterable_dataset(.iter = function() {
  row <- 0L
  structure(
    function() if (row < 8) list(row = row <<- row + 1L) else coro::exhausted(),
    state_dict = function() list(row = row),
    load_state_dict = function(state) row <<- state$row
  )
})

self_counting <- iterable_dataset(
  row = 0L,
  .iter = function() {
    function() {
      self$row <- (self$row + 1L) %% 9L
      if (self$row) list(row = self$row) else coro::exhausted()
    }
  },
  state_dict = function() list(row = self$row),
  load_state_dict = function(x, ...) self$row <- x$row
)

iterable <- list(
  plain = counter,
  "iterator with state" = seeking,
  "dataset with state" = self_counting,
  map = function() dataset_map(counter(), twice),
  filter = function() dataset_filter(counter(), is_even),
  concat = function() dataset_concat(counter(4), seeking())
)

for (kind in names(map_style)) {
  test_that(paste("map-style:", kind), expect_map_style(map_style[[kind]]()))
}

for (kind in names(iterable)) {
  test_that(paste("iterable:", kind), expect_iterable(iterable[[kind]]()))
}
