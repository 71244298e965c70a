#' Define a map-style dataset
#'
#' Makes a generator, whose arguments are those of `initialize`. Define
#' `.length` and `.getitem`, `.getbatch` or both. `.getbatch` gets a vector of
#' rows and returns values with a batch dimension; it is the fast path. If a
#' child defines only one of the two, the other is derived from it, and not
#' inherited.
#'
#' `ds[[i]]` is an item. `ds[i]` is a batch, and takes positive, negative and
#' logical indices; without a `.getbatch`, one index gives the item. `ds[i, ]`
#' is a data frame: see [dataset_fields()].
#' `ds$state_dict()` lists the fields that are arrays, numeric vectors or
#' tensors, and `ds$load_state_dict(x, .refer_to_state_dict = FALSE)` sets them.
#'
#' @param name The class of the datasets.
#' @param inherit A generator from twinset, R torch or [py_dataset()].
#' @param ... Public methods and fields. Methods can use `self`, `private` and
#'   `super`.
#' @param private,active Lists of private members and of active bindings, as in
#'   [R6::R6Class()].
#' @param parent_env Where the methods look for other names.
#' @return A function that makes datasets.
#' @examplesIf twinset_ready()
#' squares <- dataset(
#'   "squares",
#'   initialize = function(n) self$n <- n,
#'   .getbatch = function(i) list(x = i, y = i^2),
#'   .length = function() self$n
#' )
#' squares(5)[c(2, 5)]
#' @export
dataset <- function(name = NULL, inherit = NULL, ..., private = NULL,
                    active = NULL, parent_env = parent.frame()) {
  new_generator(
    name, inherit, dataset_root(), list(...), private, active, parent_env,
    slot = "Dataset", class = c("twinset_generator", "dataset_generator")
  )
}

dataset_root <- function() {
  new_root("dataset", "twinset_dataset", c(state_methods(), list(
    .getitem = structure(
      function(index) {
        if (is.null(self$.getbatch)) {
          abort_argument("A dataset must define `.getitem` or `.getbatch`.")
        }
        split_batch(self$.getbatch(index), 1L)[[1L]]
      },
      twinset_derived = TRUE
    ),
    .length = built_in(function() {
      abort_argument("A map-style dataset must define `.length`.")
    })
  )))
}

is_map_dataset <- function(x) {
  is.environment(x) && inherits(x, "dataset")
}

is_any_dataset <- function(x) {
  is.environment(x) && inherits(x, c("dataset", "iterable_dataset"))
}

check_dataset <- function(x, arg = "dataset") {
  if (!is_any_dataset(x)) {
    abort_argument(c(
      "{.arg {arg}} must be a dataset, not {.obj_type_friendly {x}}.",
      i = if (is.function(x)) "Call the generator to make one.",
      i = if (is.data.frame(x)) "Wrap it in {.fn table_dataset}.",
      i = if (is_sparse(x) || is.array(x)) "Wrap it in {.fn tensor_dataset}."
    ))
  }
}

# The length, or NULL if an iterable or a sampler does not know it.
known_length <- function(x) {
  n <- if (is.function(x$.length)) x$.length()
  if (!is_map_dataset(x) && (is.null(n) || isTRUE(!is.finite(n)))) {
    return(NULL)
  }
  if (!is.numeric(n) || !is_count(trunc(n)) || n < 0) {
    abort_argument("`.length` must return a count, not {brief_call(n)}.")
  }
  # As in R torch, a fraction is cut off.
  as.vector(if (is.integer(n)) n else trunc(n))
}

#' @export
length.twinset_dataset <- function(x) {
  known_length(x)
}

#' @export
`[.twinset_dataset` <- function(x, i, j, drop = TRUE) {
  if (nargs() - (!missing(drop)) > 2L) {
    frame <- frame_at(
      x, if (!missing(i)) rows_of(x, i),
      if (!missing(j)) j %||% integer()
    )
    lone <- drop && !missing(j) && length(frame) == 1L
    return(if (lone) frame[[1L]] else frame)
  }
  rows <- if (missing(i)) seq_len(known_length(x)) else rows_of(x, i)
  if (reads_batches(x)) {
    batch <- x$.getbatch(rows)
    # As in R torch, one row may come without its dimension.
    return(if (length(rows) == 1L) batch else check_aligned(batch, rows))
  }
  single <- length(rows) == 1L && !missing(i) && !is.logical(i) && i[[1L]] > 0
  fetched <- fetch_rows(x, rows, FALSE)
  unmark(if (as.logical(single)) fetched$items[[1L]] else batch_of(fetched))
}

#' @export
`[[.twinset_dataset` <- function(x, i) {
  if (is.character(i)) {
    return(.subset2(x, i))
  }
  row <- rows_of(x, i)
  if (length(row) != 1L) {
    abort_row("{.code [[} takes one row, not {length(row)}.")
  }
  items_of(fetch_rows(x, row, TRUE))[[1L]]
}

#' @export
as_iterator.twinset_dataset <- function(x) {
  row <- 0L
  function() {
    if (row < length(x)) x[[row <<- row + 1L]] else coro::exhausted()
  }
}

#' @export
print.twinset_dataset <- function(x, ...) {
  cli::cat_line(core_call("summary", x, class(x)[[1L]]))
  invisible(x)
}
