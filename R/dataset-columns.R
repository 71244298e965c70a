#' Choose and prepare fields
#'
#' `dataset_select()` chooses fields, and stacks each vector of several into a
#' matrix. `dataset_fill_missing()` replaces `NA` and `NaN`.
#' `dataset_as_index()` marks a field as codes, such as labels or token ids,
#' which R then sees from 1 and Python from 0.
#'
#' @param dataset A dataset.
#' @param ... Names or positions of fields, with new names for all or for none.
#'   `list("a")` makes a matrix of one column.
#' @param dtype The type of stacked matrices, such as `"float64"`. The default
#'   is `"float32"`. An integer that the type cannot hold is an error.
#' @param value One value for all fields of its sort, numbers or text, or a
#'   named list with a value for each field.
#' @param field A field's name or position.
#' @param base The first code, as the field is stored: 0 or 1.
#' @return A dataset.
#' @examples
#' ds <- table_dataset(airquality) |>
#'   dataset_fill_missing(list(Ozone = 0)) |>
#'   dataset_select(x = c("Ozone", "Wind"), y = "Day") |>
#'   dataset_as_index("y", base = 1)
#' ds[4:5]
#' @export
dataset_select <- function(dataset, ..., dtype = NULL) {
  fields <- lapply(rlang::list2(...), function(field) {
    if (is.list(field)) lapply(unname(field), as_field) else as_field(field)
  })
  arguments <- split_arguments(fields)
  check_dataset(dataset)
  named <- c(arguments$named, list(dtype = dtype))
  recipe <- list("verb", dataset, "select", arguments$positional, named)
  new_view("dataset_select", recipe)
}

#' @rdname dataset_select
#' @export
dataset_fill_missing <- function(dataset, value) {
  if (!is.null(names(value))) {
    value <- as.list(value)
  }
  apply_verb(dataset, "fill_missing", value)
}

#' @rdname dataset_select
#' @export
dataset_as_index <- function(dataset, field, base = 1) {
  apply_verb(dataset, "as_index", as_field(field), base)
}
