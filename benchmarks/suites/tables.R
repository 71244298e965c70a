# Flights from a CSV file to tensors, and windows of a series, in R.
library(twinset)
source("timing.R")
set.seed(1)

numbers <- c("dep_delay", "distance", "hour", "month")
labels <- c("carrier", "origin")
columns <- c(numbers, labels, "arr_delay")

training_rows <- function(file) {
  flights <- dataset_drop_missing(read_dataset(file, columns = columns))
  dataset_split(flights, c(0.8, 0.2), seed = 1)[[1]]
}

prepared <- function(train) {
  statistics <- dataset_statistics(train)
  train |>
    dataset_standardize(numbers, "arr_delay", statistics = statistics) |>
    dataset_encode(labels, statistics = statistics, one_hot = TRUE) |>
    dataset_select(x = c(numbers, labels), y = "arr_delay", dtype = "float32")
}

by_model_matrix <- function(train) {
  factors <- as.data.frame(lapply(train[labels], factor))
  every_level <- lapply(factors, contrasts, contrasts = FALSE)
  one_hot <- model.matrix(~ . - 1, factors, contrasts.arg = every_level)
  list(
    x = cbind(scale(train[numbers]), one_hot),
    y = as.vector(scale(train$arr_delay))
  )
}

by_readr <- function(file) {
  flights <- readr::read_csv(
    file,
    col_select = !!columns, show_col_types = FALSE, progress = FALSE
  )
  flights <- flights[complete.cases(flights), ]
  train <- flights[sample.int(nrow(flights), 0.8 * nrow(flights)), ]
  tensors <- lapply(by_model_matrix(train), torch::torch_tensor)
  torch::dataloader(do.call(torch::tensor_dataset, tensors), 256, TRUE)
}

by_hand <- function(file) {
  flights <- na.omit(data.table::fread(file, select = columns))
  train <- as.data.frame(flights[runif(nrow(flights)) < 0.8, ])
  one_hot <- lapply(train[labels], function(x) {
    levels <- unique(x)
    diag(length(levels))[match(x, levels), ]
  })
  scaled <- lapply(train[c("arr_delay", numbers)], \(x) (x - mean(x)) / sd(x))
  ready <- list(do.call(cbind, c(scaled[-1], one_hot)), scaled[[1]])
  tensor_loop(lapply(ready, torch::torch_tensor), 256L)
}

epoch_ms <- function(make) {
  function() 1e3 * seconds(loop(for (batch in make()) NULL))
}

flights <- function() {
  file <- tempfile(fileext = ".csv")
  write.csv(nycflights13::flights, file, row.names = FALSE)
  train <- training_rows(file)
  ready <- prepared(train)[]
  stopifnot(all.equal(
    ready, by_model_matrix(as.data.frame(train)),
    tolerance = 1e-6, check.attributes = FALSE
  ))

  peer <- "readr, model.matrix() and R torch"
  actions <- list(
    epoch_ms(\() dataloader(prepared(training_rows(file)), 256, TRUE)),
    epoch_ms(\() by_readr(file)),
    epoch_ms(\() by_hand(file))
  )
  report(
    "R, flights from CSV to the end of a first epoch", "ms",
    medians(setNames(actions, c("twinset", peer, "bare")), 5),
    list(peer, "twinset", ">=", 2)
  )

  loaders <- list(
    twinset = dataloader(prepared(train), 256, TRUE),
    "a ready matrix" = dataloader(do.call(tensor_dataset, ready), 256, TRUE)
  )
  report(
    "R, flights in later epochs", "µs a batch",
    medians(lapply(loaders, \(loader) per_batch(\() loader))),
    list("twinset", "a ready matrix", "<=", 1.5)
  )
}

windows <- function() {
  series <- matrix(runif(7e5), ncol = 7)
  usual <- torch::dataset(
    initialize = function() self$series <- torch::torch_tensor(series),
    .getitem = function(i) {
      list(self$series[i:(i + 95), ], self$series[(i + 96):(i + 119), ])
    },
    .length = function() nrow(series) - 119
  )
  ours <- dataset_windows(tensor_dataset(series), 96, horizon = 24)
  stopifnot(identical(ours[[77]][[2]][[1]], series[173:196, ]))
  values <- medians(list(
    twinset = per_batch(\() dataloader(ours, 256, TRUE)),
    "R torch" = per_batch(\() torch::dataloader(usual(), 256, TRUE), 10)
  ), 3)
  report(
    "R, windows of 96 + 24 steps of 7 series", "µs a batch", values,
    list("R torch", "twinset", ">=", 5)
  )
}

if (requireNamespace("torch", quietly = TRUE)) {
  torch::torch_set_num_threads(1)
  flights()
  windows()
} else {
  message("R torch is not installed, so its rows are left out.")
}
