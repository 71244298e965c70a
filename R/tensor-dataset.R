#' A dataset of arrays or tensors
#'
#' The first dimension holds the rows. Tensors are not copied, and a
#' change to one takes effect from the next epoch. R arrays are copied once into
#' row order, when they are first loaded.
#'
#' @param ... Vectors, arrays, sparse matrices or R torch tensors, with equally
#'   many rows. They are the field `tensors` of the dataset. A sparse matrix
#'   stays sparse, and its batches are dense.
#' @return A dataset. `tensor_dataset` is a generator, so it can be inherited.
#' @examplesIf twinset_ready()
#' ds <- tensor_dataset(x = matrix(1:6, 3), y = c(0.5, 1.5, 2.5))
#' ds[2:3]
#' @include dataset.R generator.R state.R
#' @export
tensor_dataset <- dataset(
  "tensor_dataset",
  initialize = function(...) {
    self$tensors <- check_arrays(rlang::list2(...))
  },
  .getitem = built_in(function(index) {
    rows <- unlist(index)
    slice <- if (length(rows) == 1L) slice_item else slice_rows
    lapply(self$tensors, slice, rows)
  }),
  .getbatch = built_in(function(index) {
    lapply(self$tensors, slice_rows, unlist(index))
  }),
  .length = built_in(function() row_count(self$tensors[[1L]])),
  .core = function() {
    leaves <- lapply(check_arrays(self$tensors), as_core_leaf)
    names <- names(leaves)
    named <- is.null(names) || (all(nzchar(names)) && !anyDuplicated(names))
    if (named && !any(vapply(leaves, is.null, NA))) {
      follow_recipe(self, list("arrays", leaves))
    }
  },
  state_dict = function() {
    rlang::set_names(self$tensors, state_names(self$tensors))
  },
  load_state_dict = function(x, ..., .refer_to_state_dict = FALSE) {
    names <- state_names(self$tensors)
    check_state_names(x, names)
    tensors <- self$tensors
    tensors[match(names(x), names)] <-
      if (.refer_to_state_dict) x else copy_tensors(x)
    self$tensors <- check_arrays(tensors)
    invisible(NULL)
  }
)

state_names <- function(arrays) {
  names <- rlang::names2(arrays)
  ifelse(nzchar(names), names, seq_along(arrays))
}

check_arrays <- function(arrays) {
  if (!length(arrays)) {
    abort_argument("Give at least one array.")
  }
  for (k in seq_along(arrays)) {
    x <- arrays[[k]]
    known <- is_tensor(x) || rlang::is_vector(x) || is_sparse(x)
    if (!known || is.data.frame(x)) {
      abort_argument(c(
        "Field `{state_names(arrays)[[k]]}` must be an array or a tensor.",
        i = if (is.data.frame(x)) "For a data frame, use {.fn table_dataset}."
      ))
    }
  }
  rows <- vapply(arrays, row_count, 0)
  other <- match(TRUE, rows != rows[[1L]])
  if (!is.na(other)) {
    sides <- sprintf("field `%s` has %.0f", state_names(arrays), rows)
    rlang::abort(class = errors("argument"), call = NULL, sprintf(
      "The arrays must have equally many rows, but %s and %s.",
      sides[[1L]], sides[[other]]
    ))
  }
  arrays
}

# NULL for what only R can index.
as_core_leaf <- function(x) {
  if (is_tensor(x)) {
    return(lend_tensor(x))
  }
  plain <- !is.object(x) && !(is.character(x) && is.array(x))
  crosses <- is.atomic(x) && (plain || inherits(x, crossing_classes))
  if (is_sparse(x) || crosses) as_leaf(x)
}
