#' Look at a dataset
#'
#' `dataset_fields()` gives the names of the fields, `dataset_column()` one
#' field of all rows, and `dataset_to_arrow()` all rows as a nanoarrow array.
#'
#' A dataset also works with `as.data.frame()`, `head()`, `tail()`, `summary()`
#' and `lapply()`, which goes over its items. `ds[i, j]` is a data frame of the
#' rows `i` and the fields `j`, and reads no others. `nrow()` is the length.
#' `ncol()` counts the fields, and is `NA` if only your own code could tell.
#'
#' @param dataset,x,object A dataset.
#' @param field A field's name or position.
#' @param n How many rows. If negative, how many to leave out.
#' @param row.names,optional,... Not used.
#' @return `summary()` gives a data frame with a row for each field, from one
#'   pass in bounded memory.
#' @examplesIf twinset_ready()
#' ds <- table_dataset(airquality)
#' dataset_fields(ds)
#' head(ds, 3)
#' ds[5:6, c("Ozone", "Wind")]
#' summary(ds)
#' mean(dataset_column(ds, "Wind"))
#' @export
dataset_fields <- function(dataset) {
  check_dataset(dataset)
  fields <- core_call("fields", dataset)
  if (is.character(fields)) fields else seq_along(fields)
}

#' @rdname dataset_fields
#' @export
dataset_column <- function(dataset, field) {
  check_dataset(dataset)
  read_frame(dataset, list(as_one_field(field)))[[1L]]
}

#' @rdname dataset_fields
#' @export
dataset_to_arrow <- function(dataset) {
  check_dataset(dataset)
  core_run("to_arrow", dataset)
}

# The first `limit` rows of the fields `fields`. By default, all of both.
read_frame <- function(dataset, fields = list(), limit = NULL) {
  core_run("frame", dataset, fields, limit)
}

#' @rdname dataset_fields
#' @export
as.data.frame.twinset_dataset <- function(
  x, row.names = NULL, optional = FALSE, ... # nolint: object_name.
) {
  read_frame(x)
}

#' @export
as.data.frame.twinset_iterable <- as.data.frame.twinset_dataset

# `NROW()` and R's viewers call this, so it runs none of a user's code for rows.
#' @export
dim.twinset_dataset <- function(x) {
  fields <- if (!is.null(core_of(x))) core_call("field_count", x)
  c(known_length(x), fields %||% NA)
}

#' @export
as.list.twinset_dataset <- function(x, ...) {
  rows <- seq_len(known_length(x))
  core <- core_of(x)
  blocks <- lapply(unname(split(rows, (rows - 1L) %/% 1024L)), function(block) {
    if (is.null(core)) {
      return(lapply(block, function(row) x[[row]]))
    }
    unmark(items_of(core_rows(x, block, TRUE)))
  })
  c(list(), unlist(blocks, recursive = FALSE))
}

#' @export
as.list.twinset_iterable <- function(x, ...) {
  coro::collect(x)
}

# Without this, `str()` and the panes that use it would go over the items.
#' @exportS3Method utils::str
str.twinset_dataset <- function(object, ...) {
  print(object)
  invisible()
}

#' @exportS3Method utils::str
str.twinset_iterable <- str.twinset_dataset

#' @rdname dataset_fields
#' @exportS3Method utils::head
head.twinset_dataset <- function(x, n = 6L, ...) {
  read_frame(x, limit = rows_wanted(x, n))
}

#' @exportS3Method utils::head
head.twinset_iterable <- head.twinset_dataset

#' @rdname dataset_fields
#' @exportS3Method utils::tail
tail.twinset_dataset <- function(x, n = 6L, ...) {
  check_map_dataset(x)
  n <- rows_wanted(x, n)
  frame_at(x, length(x) - n + seq_len(n))
}

#' @exportS3Method utils::tail
tail.twinset_iterable <- tail.twinset_dataset

#' @export
`[.twinset_iterable` <- function(x, ...) {
  abort_argument("An iterable has no row numbers. Use {.fn head}, or a loop.")
}

rows_wanted <- function(dataset, n) {
  total <- known_length(dataset)
  if (!is.numeric(n) || !is_count(min(abs(n), 2^53)) || length(n) != 1L) {
    abort_argument("{.arg n} must be a whole number, not {brief_call(n)}.")
  }
  if (n < 0 && is.null(total)) {
    abort_argument("A negative {.arg n} needs a dataset of known length.")
  }
  if (n < 0) max(0, total + n) else min(n, total, 2^53)
}

# What `ds[i, j]` gives. NULL stands for all rows, or for all fields.
frame_at <- function(dataset, rows = NULL, j = NULL) {
  fields <- list()
  if (!is.null(j)) {
    known <- dataset_fields(dataset)
    chosen <- if (is.character(j)) j else known[as_rows(j, length(known))]
    if (!length(chosen) || anyDuplicated(chosen)) {
      abort_argument("Choose at least one field, and none twice.")
    }
    fields <- lapply(chosen, as_field)
  }
  if (is.null(rows)) {
    return(read_frame(dataset, fields))
  }
  frame <- read_frame(new_subset(dataset, rows), fields)
  if (length(frame) && !anyDuplicated(rows)) {
    row.names(frame) <- if (max(rows, 0) < 2^31) as.integer(rows) else rows
  }
  frame
}

#' @rdname dataset_fields
#' @export
summary.twinset_dataset <- function(object, ...) {
  statistics <- dataset_statistics(object)
  rows <- Map(summary_rows, statistics, names(statistics))
  frame <- do.call(rbind, c(unname(rows), list(data.frame())))
  class(frame) <- c("twinset_summary", "data.frame")
  frame
}

#' @export
summary.twinset_iterable <- summary.twinset_dataset

# A field of arrays has a row for each position.
summary_rows <- function(entry, name) {
  number <- function(statistic) as.double(unlist(entry[[statistic]] %||% NA))
  n <- length(number("count"))
  levels <- entry[["levels"]]
  top <- if (any(entry$count > 0)) levels[which.max(number("frequencies"))]
  columns <- if (length(entry$columns) == n) entry$columns else seq_len(n)
  data.frame(
    count = number("count"), missing = number("missing"),
    mean = number("mean"), sd = number("sd"),
    min = number("min"), max = number("max"),
    levels = if (is.null(levels)) NA_integer_ else length(levels),
    top = c(as.character(top), NA)[[1L]],
    row.names = if (n == 1L) name else make.unique(paste0(name, ".", columns))
  )
}

#' @export
print.twinset_summary <- function(x, digits = 4L, ...) {
  cells <- lapply(x, function(column) {
    text <- vapply(column, format, "", digits = digits, scientific = 6L)
    ifelse(is.na(column), "", strtrim(text, 24L))
  })
  used <- vapply(cells, function(text) any(nzchar(text)), NA)
  print(data.frame(cells[used], row.names = row.names(x)), ...)
  invisible(x)
}
