#' Choose and prepare fields
#'
#' `dataset_select()` chooses fields, and stacks each vector of several into a
#' matrix with column names. `dataset_drop()` leaves fields out, and
#' `dataset_with_columns()` adds or replaces some.
#' `dataset_fill_missing()` replaces `NA` and `NaN`.
#' `dataset_as_index()` marks a field as codes, such as labels or token ids,
#' which R then sees from 1 and Python from 0.
#'
#' @param dataset,.dataset A dataset.
#' @param ... Names or positions of fields, with new names for all or for none.
#'   `list("a")` makes a matrix of one column. For `dataset_with_columns()`,
#'   named values: each has a value for each row, or is a function of the batch.
#'   A function runs when rows are read, and sees the fields before it.
#' @param dtype The type of stacked matrices, such as `"float64"` or
#'   `"integer"`. The default is `"float32"`. An integer that the type cannot
#'   hold is an error. A floating-point type also applies to a lone field of
#'   doubles.
#' @param value A number for all fields of numbers, a string for all fields of
#'   text, or a named list with a value for each field. A factor that the list
#'   names gains the value as a level.
#' @param statistics From [dataset_statistics()]. The other fields in them get
#'   their mean, which makes integers doubles, or their most frequent level.
#' @param field A field's name or position.
#' @param base The first code, as the field is stored: 0 or 1.
#' @return A dataset.
#' @examplesIf twinset_ready()
#' ds <- table_dataset(airquality) |>
#'   dataset_fill_missing(list(Ozone = 0)) |>
#'   dataset_select(x = c("Ozone", "Wind"), y = "Day") |>
#'   dataset_as_index("y", base = 1)
#' ds[4:5]
#'
#' table_dataset(airquality) |>
#'   dataset_with_columns(celsius = function(rows) (rows$Temp - 32) / 1.8) |>
#'   dataset_drop("Temp") |>
#'   head(2)
#' @export
dataset_select <- function(dataset, ..., dtype = NULL) {
  fields <- rlang::list2(...)
  if (!is_any_dataset(dataset) && any(vapply(fields, is_any_dataset, NA))) {
    abort_argument(c(
      "R takes a name such as {.arg data} as short for {.arg dataset}.",
      i = "Name the dataset too: {.code dataset_select(dataset = ds, ...)}."
    ))
  }
  fields <- lapply(fields, function(field) {
    if (is.list(field)) lapply(unname(field), as_field) else as_field(field)
  })
  arguments <- split_arguments(fields)
  check_dataset(dataset)
  named <- c(arguments$named, list(dtype = as_type(dtype)))
  recipe <- list("verb", dataset, "select", arguments$positional, named)
  new_view("dataset_select", recipe)
}

#' @rdname dataset_select
#' @export
dataset_drop <- function(dataset, ...) {
  apply_verb(dataset, "drop", as_fields(list(...)))
}

#' @rdname dataset_select
#' @export
dataset_with_columns <- function(.dataset, ...) {
  check_dataset(.dataset, ".dataset")
  values <- rlang::list2(...)
  if (!rlang::is_named(values) || anyDuplicated(names(values))) {
    abort_argument("Give at least one column, and each a name of its own.")
  }
  values <- lapply(values, as_new_column)
  recipe <- list("verb", .dataset, "with_columns", list(), values)
  new_view("dataset_with_columns", recipe)
}

as_new_column <- function(value) {
  if (is.function(value) || rlang::is_formula(value)) {
    as_function(value)
  } else if (!is.null(value)) {
    as_leaf(value)
  }
}

#' @rdname dataset_select
#' @export
dataset_fill_missing <- function(dataset, value = NULL, statistics = NULL) {
  if (!is.null(names(value))) {
    value <- as.list(value)
  }
  apply_verb(dataset, "fill_missing", value, statistics)
}

#' @rdname dataset_select
#' @export
dataset_as_index <- function(dataset, field, base = 1) {
  apply_verb(dataset, "as_index", as_field(field), base)
}
