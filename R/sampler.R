#' Samplers
#'
#' `sampler()` defines your own. Its `.iter` returns an iterator of rows, or for
#' a `batch_sampler`, of vectors of rows. `.length` is optional. A loader
#' resumes it by drawing again from the start of the epoch, with the same random
#' numbers, and checks that the rows are the same.
#'
#' A dataset with its own `.getitem` or `.getbatch` gets each draw as it is, so
#' a draw may also be a name, a pair or a list. Other datasets take only rows.
#'
#' A loader draws one batch ahead. It is faster with an iterator that uses only
#' vectors that `.iter` made for it, such as `coro::as_iterator(rows)`. Nothing
#' can change those draws, so it makes them for many batches at once.
#'
#' `weighted_sampler()` draws rows with replacement. `stratified_sampler()`
#' visits each row once, with the classes in their overall proportions in each
#' batch.
#'
#' @inheritParams dataset
#' @param weights A weight for each row.
#' @param num_samples How many rows an epoch has. By default, as many as there
#'   are weights.
#' @param labels A class for each row.
#' @return `sampler()` returns a generator, and the others a sampler.
#' @examplesIf twinset_ready()
#' backwards <- sampler(
#'   "backwards",
#'   initialize = function(n) self$n <- n,
#'   .iter = function() coro::as_iterator(rev(seq_len(self$n))),
#'   .length = function() self$n
#' )
#' ds <- tensor_dataset(x = 1:3)
#' dataloader(ds, 3, sampler = backwards(3), output = "array")$peek()
#' only_third <- weighted_sampler(c(0, 0, 1))
#' dataloader(ds, 3, sampler = only_third, output = "array")$peek()
#' @export
sampler <- function(name = NULL, inherit = NULL, ..., private = NULL,
                    active = NULL, parent_env = parent.frame()) {
  root <- new_root("utils_sampler", "twinset_sampler", list(
    initialize = function(data_source) NULL,
    .iter = function() abort_argument("A sampler must define `.iter`.")
  ))
  new_generator(
    name, inherit, root, list(...), private, active, parent_env,
    slot = "Sampler", class = c("twinset_generator", "torch_sampler", name)
  )
}

#' @rdname sampler
#' @export
weighted_sampler <- function(weights, num_samples = NULL) {
  if (!is.numeric(weights) && !is.logical(weights) && !is_tensor(weights)) {
    abort_argument("{.arg weights} must be numbers.")
  }
  new_order("WeightedSampler", weights, num_samples)
}

#' @rdname sampler
#' @export
stratified_sampler <- function(labels) {
  if (is.null(labels) || !(is.atomic(labels) || is_tensor(labels))) {
    abort_argument("{.arg labels} must be a vector, with a label for each row.")
  }
  new_order("StratifiedSampler", labels)
}

new_order <- function(name, values, ...) {
  order <- new.env(parent = emptyenv())
  order$recipe <- list("make", name, list(as_leaf(values), ...), list())
  follow_recipe(order, order$recipe)
  structure(order, class = "twinset_order")
}

is_sampler <- function(x) {
  is.environment(x) && inherits(x, "utils_sampler")
}

# A sampler as the core takes it.
as_core_sampler <- function(x, arg) {
  if (inherits(x, "twinset_order")) {
    return(follow_recipe(x, x$recipe))
  }
  if (!is.null(x) && !is_sampler(x)) {
    abort_argument("{.arg {arg}} must be a sampler: see {.fn sampler}.")
  }
  x
}

#' @export
length.twinset_sampler <- length.twinset_iterable

#' @export
as_iterator.twinset_sampler <- as_iterator.twinset_iterable

#' @export
print.twinset_order <- function(x, ...) {
  cli::cat_line("<", x$recipe[[2L]], ">")
  invisible(x)
}
