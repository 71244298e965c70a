#' Choose rows
#'
#' The field `indices` of the result has the rows of the source that it kept.
#' A subset of a subset refers straight to the first source, its `dataset`. Both
#' fields can be set.
#' `dataset_filter()` and `dataset_drop_missing()` scan a map-style dataset at
#' once, and an iterable as it is read.
#'
#' @param dataset A dataset.
#' @param indices Positive, negative or logical indices.
#' @param f A function of an item that returns `TRUE` or `FALSE`.
#' @param batched Whether `f` gets a batch, and returns a logical value for each
#'   of its rows. That is much faster.
#' @param ... Names or positions of the fields in which to look for `NA` and
#'   `NaN`. By default, all.
#' @return A dataset.
#' @examplesIf twinset_ready()
#' ds <- table_dataset(airquality)
#' dataset_subset(ds, -(1:150))$indices
#' length(dataset_drop_missing(ds, "Ozone"))
#' length(dataset_filter(ds, function(row) row$Month == 5))
#' length(dataset_filter(ds, function(rows) rows$Wind > 10, batched = TRUE))
#' @export
dataset_subset <- function(dataset, indices) {
  check_map_dataset(dataset)
  new_subset(dataset, rows_of(dataset, indices))
}

#' @rdname dataset_subset
#' @export
dataset_filter <- function(dataset, f, batched = FALSE) {
  check_flag(batched)
  keep_rows(dataset, "filter", as_function(f), batched)
}

#' @rdname dataset_subset
#' @export
dataset_drop_missing <- function(dataset, ...) {
  fields <- as_fields(unname(list(...)))
  rlang::inject(keep_rows(dataset, "drop_missing", !!!fields))
}

check_flag <- function(x, arg = deparse1(substitute(x))) {
  if (!rlang::is_bool(x)) {
    abort_argument("{.arg {arg}} must be TRUE or FALSE, not {brief_call(x)}.")
  }
}

check_map_dataset <- function(dataset) {
  check_dataset(dataset)
  if (!is_map_dataset(dataset)) {
    abort_argument("This needs a map-style dataset, and not an iterable.")
  }
}

# Keeps the rows rather than the test, which must not run again after readRDS().
keep_rows <- function(dataset, verb, ...) {
  if (!is_map_dataset(dataset)) {
    return(apply_verb(dataset, verb, ...))
  }
  new_subset(dataset, core_call("passing", dataset, verb, list(...)))
}

new_subset <- function(dataset, rows) {
  ours <- c("twinset_view", "twinset_dataset", "dataset_subset", "R6")
  classes <- paste0(setdiff(class(dataset), ours), "_subset")
  if (inherits(dataset, "twinset_view") && !is.null(dataset$.rows) &&
        !any(hook_names %in% names(dataset))) {
    rows <- dataset$.rows[rows]
    dataset <- dataset$dataset
  } else if (is_core_subset(dataset)) {
    rows <- core_call("rows_named", dataset$.core(), "indices")[rows]
    dataset <- new_view("dataset_view", list("attribute", dataset, "dataset"))
  }
  about <- list(
    iterable = FALSE, batched = reads_batches(dataset),
    draws = isTRUE(dataset$.draws)
  )
  view <- new_view(classes, about = about)
  list2env(list(.recipe = NULL, dataset = dataset, .rows = rows), view)
}

is_core_subset <- function(dataset) {
  is.function(dataset$.core) && !inherits(dataset, "tensor_dataset") &&
    core_call("about", dataset)$subset
}

as_function <- function(f) {
  if (is.function(f)) f else rlang::as_function(f, env = globalenv())
}
