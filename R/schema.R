# What must agree among the fields of a batch, and among the batches of a pass.

# Each column of a batch of `n` rows, as `list(path, column)`.
batch_columns <- function(x, n, path = list()) {
  fields <- if (is.object(x)) has_fields(x, path) else holds_fields(x, n, path)
  if (!fields && !is.data.frame(x)) {
    return(list(list(path, x)))
  }
  columns <- list()
  keys <- field_keys(x)
  for (k in seq_along(keys)) {
    part <- .subset2(x, k)
    columns <- c(columns, batch_columns(part, n, c(path, keys[[k]])))
  }
  columns
}

# Gives back what a user's code returned, if its fields have equally many rows.
check_aligned <- function(batch, index) {
  first <- NULL
  for (column in batch_columns(batch, length(index))) {
    rows <- column_rows(column[[2L]], length(index))
    first <- first %||% if (length(rows)) list(column[[1L]], rows)
    if (length(rows) && rows != first[[2L]]) {
      abort_data(
        paste(
          "In the batch of row {row}, {field} has {m} rows and {other} has",
          "{n}. Every field needs one value for each row.",
          if (length(index) == 1L) "Index with `drop = FALSE`."
        ),
        row = c(index, 1L)[[1L]], field = first[[1L]], m = first[[2L]],
        other = column[[1L]], n = rows
      )
    }
  }
  batch
}

# NULL for an object that has no rows, in a batch of `n`.
column_rows <- function(x, n) {
  if (is_tensor(x)) {
    # `torch_tensor(5)` is how R torch's users write a scalar.
    shape <- the$torch$shape(x)
    scalar <- !length(shape) || (n > 1L && identical(shape, 1L))
    return(if (!scalar) shape[[1L]])
  }
  listed <- is.list(x) && (!is.object(x) || inherits(x, "AsIs"))
  if (listed || (is.atomic(x) && !is.null(x))) NROW(x)
}

# For each field, `list(path, sort, labels)` as in `twinset/values/schema.py`.
batch_schema <- function(batch, n) {
  lapply(batch_columns(batch, n), function(column) {
    x <- column[[2L]]
    labels <- if (is.atomic(x)) levels(x) %||% colnames(x)
    list(column[[1L]], column_sort(x), as.list(labels))
  })
}

class_sorts <- c(
  factor = "codes", twinset_codes = "codes",
  Date = "dates", POSIXct = "times", difftime = "durations"
)

column_sort <- function(x) {
  if (is.list(x)) {
    if (length(x)) column_sort(.subset2(x, 1L))
  } else if (is.character(x)) {
    "text"
  } else if (inherits(x, names(class_sorts))) {
    class_sorts[[intersect(class(x), names(class_sorts))[[1L]]]]
  } else if (is_tensor(x) || (is.atomic(x) && !is_unknown(x))) {
    if (is.logical(x)) "logicals" else "numbers"
  }
}

# A bare NA may stand for a value of any type.
is_unknown <- function(x) {
  !length(x) || (is.logical(x) && all(is.na(x)))
}
