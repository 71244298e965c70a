# Shuffled batches of data in memory, in R. The rows for tensors need R torch.
library(twinset)
source("timing.R")
set.seed(1)

ours <- function(dataset, size, output = "torch") {
  loader <- dataloader(dataset, size, shuffle = TRUE, output = output)
  function() loader
}

theirs <- function(dataset, size) {
  loader <- torch::dataloader(dataset, size, shuffle = TRUE)
  function() loader
}

# An epoch must hold each row once, with its own values. `y` numbers the rows.
check_rows <- function(make, x) {
  batches <- coro::collect(make())
  rows <- lapply(batches, function(batch) as.integer(batch$y))
  stopifnot(identical(sort(unlist(rows)), seq_len(nrow(x))))
  for (k in c(1, 2, length(rows))) {
    expected <- as.numeric(matrix(x, nrow(x))[rows[[k]], ])
    given <- batches[[k]]$x
    given <- if (is.array(given)) given else given$to(torch::torch_double())
    stopifnot(all.equal(as.numeric(given), expected, tolerance = 1e-6))
  }
}

as_arrays <- function(x, y) {
  loaders <- list(
    twinset = ours(tensor_dataset(x = x, y = y), 256, "array"),
    "base R" = function() {
      bare_loop(nrow(x), 256L, \(i) list(x = x[i, , drop = FALSE], y = y[i]))
    }
  )
  lapply(loaders, check_rows, x)
  values <- medians(lapply(loaders, per_batch))
  report(
    "R, table as arrays", "µs a batch", values,
    list("base R", "twinset", ">=", 1)
  )
}

as_tensors <- function(name, array, dtype, size, least) {
  y <- seq_len(nrow(array))
  tensors <- list(
    x = torch::torch_tensor(array, dtype = dtype), y = torch::torch_tensor(y)
  )
  sources <- list(
    "from tensors" = do.call(tensor_dataset, tensors),
    "from arrays" = tensor_dataset(x = array, y = y)
  )
  sources$"from a file" <- save_dataset(sources[[1]], tempfile())
  loaders <- lapply(sources, ours, size)
  loaders$"R torch" <- theirs(do.call(torch::tensor_dataset, tensors), size)
  lapply(loaders, check_rows, array)
  values <- medians(lapply(loaders, per_batch))
  targets <- lapply(names(sources), function(x) list("R torch", x, ">=", least))
  do.call(report, c(list(name, "µs a batch", values), targets))

  bare <- function() tensor_loop(tensors, size)
  # Now R must also collect the batches of earlier epochs on the way.
  in_a_row <- lapply(c(loaders[c(1, 4)], bare = bare), function(make) {
    function() mean(replicate(10, per_batch(make)()))
  })
  report(
    paste0(name, ", 10 epochs in a row"), "µs a batch", medians(in_a_row, 3),
    list("R torch", "from tensors", ">=", 3)
  )
}

# Each contender first copies the array, into rows and into the tensors' type.
first_epoch <- function(name, array, dtype, size) {
  y <- seq_len(nrow(array))
  tensors <- function() {
    list(x = torch::torch_tensor(array, dtype), y = torch::torch_tensor(y))
  }
  values <- medians(rounds = 5, lapply(FUN = per_batch, list(
    twinset = function() ours(tensor_dataset(x = array, y = y), size)(),
    "R torch" = function() {
      theirs(do.call(torch::tensor_dataset, tensors()), size)()
    },
    bare = function() tensor_loop(tensors(), size)
  )))
  report(
    paste0(name, ", first epoch"), "µs a batch", values,
    list("R torch", "twinset")
  )
}

by_item <- function(x, y) {
  members <- list(
    initialize = function() {
      self$x <- x
      self$y <- y
    },
    .getitem = function(i) list(x = self$x[i, ], y = self$y[i]),
    .length = function() length(self$y)
  )
  stacked <- function(rows) {
    items <- lapply(rows, function(i) list(x = x[i, ], y = y[i]))
    list(
      torch::torch_tensor(do.call(rbind, lapply(items, `[[`, "x"))),
      torch::torch_tensor(vapply(items, `[[`, 1L, "y"))
    )
  }
  values <- medians(list(
    bare = per_batch(function() bare_loop(length(y), 256L, stacked), 200),
    twinset = per_batch(ours(do.call(dataset, members)(), 256), 200),
    "R torch" = per_batch(theirs(do.call(torch::dataset, members)(), 256), 200)
  ))
  report(
    "R, table by `.getitem`", "µs a batch", values,
    list("R torch", "twinset", ">=", 2.5)
  )
}

# Seconds in a new R, which starts `python` if it needs one.
in_new_r <- function(code, python = Sys.getenv("RETICULATE_PYTHON")) {
  timed <- call("seconds", substitute(code))
  function() {
    callr::r(
      function(timed, seconds) eval(timed), list(timed, seconds),
      env = c(RETICULATE_PYTHON = python)
    )
  }
}

first_batch <- function() {
  # reticulate runs conda twice before it starts a conda Python, but not before
  # it starts a virtual environment that was made from one.
  python <- reticulate::py_exe()
  venv <- tempfile()
  options <- c("--without-pip", "--system-site-packages")
  system2(python, c("-m", "venv", options, shQuote(venv)))
  start_with <- function(python) {
    in_new_r(python = python, {
      library(twinset)
      data <- tensor_dataset(matrix(runif(32000), 1000))
      dataloader(data, 256, TRUE, output = "array")$peek()
    })
  }
  values <- medians(rounds = 5, list(
    "loading reticulate" = in_new_r(loadNamespace("reticulate")),
    venv = start_with(reticulate::virtualenv_python(venv)),
    conda = start_with(python)
  ))
  report(
    "R, from `library(twinset)` to the first batch", "s", values,
    list("venv", "loading reticulate", "<=", 1.6),
    list("conda", "loading reticulate")
  )
}

x <- matrix(runif(32e6), ncol = 32)
as_arrays(x, seq_len(1e6))
first_batch()
if (requireNamespace("torch", quietly = TRUE)) {
  as_tensors("R, table as tensors", x, torch::torch_float(), 256, 4)
  first_epoch("R, table from an array", x, torch::torch_float(), 256)
  by_item(x, seq_len(1e6))
  pixels <- array(rep_len(as.raw(0:250), 5e4 * 3072), c(5e4, 3, 32, 32))
  as_tensors("R, images as tensors", pixels, torch::torch_uint8(), 128, 4)
  first_epoch("R, images from an array", pixels, torch::torch_uint8(), 128)
} else {
  message("R torch is not installed, so its rows are left out.")
}
