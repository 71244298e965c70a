numbers <- function(n) tensor_dataset(row = seq_len(n))

by_item <- dataset(
  "by_item",
  initialize = function(n = 7) self$n <- n,
  .getitem = function(i) list(row = i, x = c(i, -i) / 2, tag = letters[[i]]),
  .length = function() self$n
)

by_batch <- dataset(
  "by_batch",
  initialize = function(n = 7) {
    self$n <- n
    self$calls <- NULL
  },
  .getbatch = function(i) {
    self$calls <- c(self$calls, length(i))
    list(row = i)
  },
  .length = function() self$n
)

counter <- iterable_dataset(
  "counter",
  initialize = function(n = 10) self$n <- n,
  .iter = function() {
    row <- 0L
    function() {
      if (row < self$n) list(row = row <<- row + 1L) else coro::exhausted()
    }
  }
)

# A dataset of whatever `f` returns for rows 1 to `n`.
items_from <- function(f, n = 4) {
  dataset(.getitem = function(i) f(i), .length = function() n)()
}

arrays <- function(dataset, batch_size = 3, ...) {
  dataloader(dataset, batch_size, ..., output = "array")
}

rows_in <- function(batches) {
  unlist(lapply(coro::collect(batches), `[[`, "row"))
}

reread <- function(x) unserialize(serialize(x, NULL))

python_file <- function(..., env = parent.frame()) {
  withr::local_tempfile(lines = c(...), fileext = ".py", .local_envir = env)
}

in_new_r <- function(f, ...) {
  callr::r(f, list(...), package = "twinset")
}

skip_without <- function(package) {
  # `skip_if_not_installed()` would load it.
  if (!nzchar(system.file(package = package))) {
    testthat::skip(paste(package, "is not installed"))
  }
}

local_folder <- function(env = parent.frame()) {
  withr::local_tempdir(.local_envir = env)
}
