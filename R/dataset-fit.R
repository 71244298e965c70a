#' Fit statistics, and apply them
#'
#' Compute `dataset_statistics()` on the training rows, and pass the result to
#' `dataset_standardize()`, `dataset_encode()` and [dataset_fill_missing()] for
#' every part. Then nothing about the held-out rows reaches the model.
#'
#' `dataset_standardize()` subtracts the mean and divides by the standard
#' deviation. A constant field becomes 0. `dataset_encode()` makes factors or
#' one-hot matrices. A value that is not among the levels is an error. Missing
#' values stay missing in both.
#'
#' The statistics are plain values, which Python takes too. Write them with
#' `jsonlite::write_json(statistics, path, auto_unbox = TRUE, digits = I(17))`:
#' by default, jsonlite rounds to four digits.
#'
#' @param dataset A dataset.
#' @param ... Names or positions of fields. By default, all that suit the verb.
#' @param categorical Fields of numbers that are labels, and so get levels.
#' @param statistics What `dataset_statistics()` gave. By default, the
#'   dataset's own are computed now.
#' @param one_hot Whether a field becomes a matrix with a column for each level.
#' @return `dataset_statistics()` gives a list with an entry for each field. An
#'   entry has `count` and `missing`, and then `mean`, `sd`, `min` and `max`, or
#'   `levels` and `frequencies`. The others give a dataset.
#' @examplesIf twinset_ready()
#' parts <- dataset_split(table_dataset(iris), c(0.8, 0.2), seed = 1)
#' statistics <- dataset_statistics(parts[[1]])
#' str(statistics$Sepal.Length)
#'
#' parts[[2]] |>
#'   dataset_standardize("Sepal.Length", statistics = statistics) |>
#'   dataset_encode("Species", statistics = statistics, one_hot = TRUE) |>
#'   dataset_select(x = c("Sepal.Length", "Species")) |>
#'   head(3)
#' @export
dataset_statistics <- function(dataset, ..., categorical = NULL) {
  check_dataset(dataset)
  labels <- as_fields(list(categorical %||% character()))
  nulls_as_na(core_run("statistics", dataset, as_fields(list(...)), labels))
}

#' @rdname dataset_statistics
#' @export
dataset_standardize <- function(dataset, ..., statistics = NULL) {
  apply_fitted(dataset, "standardize", list(...), statistics)
}

#' @rdname dataset_statistics
#' @export
dataset_encode <- function(dataset, ..., statistics = NULL, one_hot = FALSE) {
  apply_fitted(dataset, "encode", list(...), statistics, one_hot = one_hot)
}

# Keeps the statistics in the recipe, so that no worker computes them again.
apply_fitted <- function(dataset, verb, fields, statistics, ...) {
  check_dataset(dataset)
  fields <- as_fields(fields)
  statistics <- statistics %||% core_run("fit", dataset, verb, fields)
  apply_verb(dataset, verb, fields, statistics = statistics, ...)
}

nulls_as_na <- function(x) {
  if (is.list(x)) {
    x[] <- lapply(x, nulls_as_na)
  }
  x %||% NA_real_
}
