# The datasets and loaders that the stored samples from R come from. See
# README.md.

# All that a stored dataset gives: a batch, items and a cache's source rows.
contents <- function(dataset) {
  n <- length(dataset)
  rows <- if (n) seq(1, n, by = 1 + n %/% 8)
  list(
    rows = n,
    batch = dataset[seq_len(n)],
    # Release 0.1.0 gave the names of an array's columns only in batches.
    items = rapply(
      lapply(rows, function(row) dataset[[row]]), unname, "matrix",
      how = "replace"
    ),
    indices = dataset$indices
  )
}

frame <- function() {
  frame <- data.frame(
    double = c(0.1, NA, NaN),
    integer = c(NA, -1L, .Machine$integer.max),
    logical = c(TRUE, NA, FALSE),
    text = c("NA", NA, "gr\u00fc\u00df"),
    factor = factor(c("z", NA, "a"), c("z", "unused", "a")),
    ordered = ordered(c("lo", "hi", "lo"), c("lo", "hi")),
    date = as.Date(c("1969-12-31", NA, "2020-02-29")),
    time = .POSIXct(c(0, 1.5e9 + 0.25, NA), "Europe/Paris"),
    gap = as.difftime(c(1.5, NA, -2), units = "mins"),
    big = bit64::as.integer64(c("9007199254740993", NA, "-1")),
    raw = as.raw(c(0, 1, 255))
  )
  frame$ragged <- list(1:2, integer(), 3L)
  frame
}

arrays <- function() {
  tensor_dataset(
    matrix = matrix(1:6 / 4, 3, dimnames = list(letters[1:3], c("u", "v"))),
    array = array(1:12, c(3, 2, 2), list(NULL, c("a", "b"), c("c", "d"))),
    factor = factor(c("b", "a", "b")),
    big = bit64::as.integer64(1:3),
    code = c(2L, 1L, 3L)
  )
}

nested_items <- dataset(
  "nested_items",
  .length = function() 3,
  .getitem = function(i) {
    list(
      x = i / 2, ids = seq_len(i + 1), bytes = as.raw(c(0, i)),
      parts = list(i == 2, list(name = letters[i], m = diag(2) * i)),
      label = factor(letters[i], letters[3:1])
    )
  }
)

# Each function writes a saved dataset or a cache to a path.
datasets <- list(
  r_table = function(path) save_dataset(table_dataset(frame()), path),
  r_arrays = function(path) {
    save_dataset(dataset_as_index(arrays(), "code"), path)
  },
  r_cache = function(path) {
    dataset_cache(nested_items(), path, function(item) item$x != 1)
  }
)

numbers <- function(n = 22, start = 0) tensor_dataset(x = start + seq_len(n))

noisy <- dataset(
  "noisy",
  .length = function() 22,
  .getitem = function(i) list(x = i, noise = sample.int(99, 1))
)

counting <- iterable_dataset(
  "counting",
  initialize = function(n = 22, start = 0) self$rows <- start + seq_len(n),
  .iter = function() as_iterator(self$rows)
)

# Draws from R's generator, at the start and on the way.
shuffling <- iterable_dataset(
  "shuffling",
  inherit = counting,
  .iter = function() {
    rows <- as_iterator(sample(self$rows))
    function() {
      row <- rows()
      if (coro::is_exhausted(row)) row else row * 100 + sample.int(99, 1)
    }
  }
)

cursor <- function(rows) {
  at <- 0
  structure(
    function() {
      if (at == length(rows)) coro::exhausted() else rows[[at <<- at + 1]]
    },
    state_dict = function() list(at = at),
    load_state_dict = function(state) at <<- state$at
  )
}

# Its iterator has a state.
seeking <- iterable_dataset(
  "seeking",
  inherit = counting,
  .iter = function() cursor(self$rows)
)

# The dataset itself has a state.
keeping <- iterable_dataset(
  "keeping",
  inherit = counting,
  at = 0L,
  .iter = function() {
    function() {
      self$at <- (self$at + 1L) %% (length(self$rows) + 1L)
      if (self$at) self$rows[[self$at]] else coro::exhausted()
    }
  },
  state_dict = function() list(at = self$at, tag = "a", seen = c(0.5, 2)),
  load_state_dict = function(state) {
    stopifnot(identical(state[-1], list(tag = "a", seen = c(0.5, 2))))
    self$at <- state$at
  }
)

own_share <- iterable_dataset(
  "own_share",
  inherit = seeking, splits_by_rank = TRUE
)

sampler_of <- function(iterate) {
  sampler("own", initialize = function() NULL, .iter = iterate)()
}

# Functions that each make a loader.
loaders <- function(folder) {
  case <- function(data, ..., batch_size = 4) {
    call <- substitute(
      dataloader(data, batch_size, ..., seed = 7, output = "array")
    )
    function() eval(call)
  }
  by_chance <- function(row) stats::runif(1) < 0.7
  shuffled <- function(data) dataset_shuffle(data, 5)
  tokens <- function(row) rep(as.integer(row), 2 + row %% 3)
  sentences <- function() {
    table_dataset(list2DF(list(ids = lapply(1:22, tokens))))
  }
  list(
    sequential = case(numbers()),
    random = case(numbers(), shuffle = TRUE),
    table = case(table_dataset(frame()[rep(1:3, 5), ]), shuffle = TRUE),
    arrays = case(arrays(), shuffle = TRUE, batch_size = 1),
    user = case(noisy(), shuffle = TRUE),
    user_subset = case(dataset_subset(noisy(), 20:3), shuffle = TRUE),
    map = case(dataset_map(numbers(), \(item) item$x * 2), shuffle = TRUE),
    zip = case(
      dataset_round_robin_zip(a = noisy(), b = numbers(7)),
      shuffle = TRUE
    ),
    weighted = case(numbers(), sampler = weighted_sampler(1:22)),
    stratified = case(numbers(), sampler = stratified_sampler(gl(2, 11))),
    sampler = case(
      numbers(),
      sampler = sampler_of(\() as_iterator(sample(22)))
    ),
    sampler_state = case(numbers(), sampler = sampler_of(\() cursor(22:1))),
    batch_sampler = case(
      numbers(),
      batch_sampler = sampler_of(\() as_iterator(split(sample(20), 1:5))),
      batch_size = 1
    ),
    max_tokens = case(
      sentences(),
      max_tokens = 14, shuffle = TRUE, batch_size = 1
    ),
    stateless = case(counting()),
    shuffling = case(shuffling()),
    iterator_state = case(seeking()),
    dataset_state = case(keeping()),
    csv = case(stream_dataset(file.path(folder, "inputs", "a.csv"))),
    filter_stateless = case(shuffled(dataset_filter(counting(28), by_chance))),
    filter_stateful = case(shuffled(dataset_filter(seeking(28), by_chance))),
    pack = case(dataset_pack(dataset_map(seeking(), tokens), 3)),
    concat = case(dataset_concat(seeking(9), counting(9, 50), keeping(14, 99))),
    concat_shuffling = case(dataset_concat(shuffling(9), shuffling(17, 100))),
    concat_shuffled = case(
      dataset_concat(shuffled(seeking(9)), shuffled(seeking(17, 100)))
    ),
    mix = case(dataset_mix(a = seeking(), b = keeping(7, 100))),
    mix_stateless = case(dataset_mix(a = counting(), b = shuffling(7, 100))),
    rank = case(shuffled(seeking(41)), rank = 1, world_size = 2),
    own_share = case(own_share(), rank = 1, world_size = 2)
  )
}
