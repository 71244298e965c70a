#' Define an iterable dataset
#'
#' `.iter` returns a coro iterator: a function that gives the next item, or
#' [coro::exhausted()]. `.length` is optional.
#'
#' A loader resumes an iterable by reading it again from the start. To jump
#' instead, give the dataset its own `state_dict` and `load_state_dict`
#' methods, or give the iterator two functions as attributes of those names. A
#' `set_epoch` method is called before each pass.
#'
#' @inheritParams dataset
#' @return A function that makes datasets.
#' @examplesIf twinset_ready()
#' counter <- iterable_dataset(
#'   "counter",
#'   initialize = function(n) self$n <- n,
#'   .iter = function() coro::as_iterator(seq_len(self$n))
#' )
#' coro::collect(counter(3))
#' @export
iterable_dataset <- function(name = NULL, inherit = NULL, ..., private = NULL,
                             active = NULL, parent_env = parent.frame()) {
  new_generator(
    name, inherit, iterable_root(), list(...), private, active, parent_env,
    slot = "Dataset",
    class = c("twinset_generator", "iterable_dataset_generator")
  )
}

iterable_root <- function() {
  new_root("iterable_dataset", "twinset_iterable", c(state_methods(), list(
    .iter = function() abort_argument("An iterable must define `.iter`."),
    .length = built_in(function() NA_integer_)
  )))
}

is_iterable_dataset <- function(x) {
  is.environment(x) && inherits(x, "iterable_dataset")
}

#' @export
length.twinset_iterable <- function(x) {
  known_length(x) %||% NA_integer_
}

#' @export
as_iterator.twinset_iterable <- function(x) {
  as_iterator(x$.iter())
}

#' @export
print.twinset_iterable <- print.twinset_dataset

has_own_position <- function(x) {
  is.function(x$state_dict) && !is_built_in(x$state_dict) &&
    is.function(x$load_state_dict)
}

# One pass over an iterable or a sampler, with its own random numbers.
open_reader <- function(x, seed) {
  reader <- new.env(parent = emptyenv())
  iterator <- with_rng(seed, x$.iter(), reader)
  use_once(iterator)
  reader$iterator <- as_iterator(iterator)
  reader$state_dict <- attr(iterator, "state_dict")
  reader$load_state_dict <- attr(iterator, "load_state_dict")
  reader$sampler <- if (is_sampler(x)) x
  reader
}

read_rows <- function(reader, n, count, seed) {
  if (!is.null(reader$failure)) {
    stop(reader$failure)
  }
  items <- read_items(reader, n, count, seed)
  if (!is.null(reader$sampler)) {
    items <- lapply(items, sampled_rows)
  }
  list(items = items, index = count + seq_along(items))
}

# Up to `n` items. If the iterator fails, `reader$partial` has those before.
read_items <- function(reader, n, count, seed) {
  items <- vector("list", n)
  got <- 0L
  iterator <- reader$iterator
  end <- coro::exhausted()
  with_rng(seed, keeper = reader, withCallingHandlers(
    while (got < n) {
      item <- iterator()
      if (is.symbol(item) && identical(item, end)) break
      got <- got + 1L
      if (!is.null(item)) items[[got]] <- item
    },
    error = function(e) {
      reader$partial <- items[seq_len(got)]
      blame_row(e, count + got + 1)
    }
  ))
  if (got < n) items[seq_len(got)] else items
}

# A running generator that `.iter` hands out twice would go on where it stopped.
use_once <- function(iterator) {
  if (inherits(iterator, "coro_generator_instance")) {
    frame <- environment(iterator)
    if (isTRUE(frame$.twinset_used)) {
      abort_data(paste(
        "This iterator can be read only once, and an earlier pass has done so.",
        "Have `.iter` make a new one for each pass."
      ))
    }
    frame$.twinset_used <- TRUE
  }
}

# Equal for equal items. After the first 1,024 of a pass, as in Python, a sample
# counts. Reading a tensor is slow, so only those of the last item of every
# eighth batch count.
hash_items <- function(items, count) {
  n <- length(items)
  if (!n) {
    return("")
  }
  others <- if (count < 1024L) -n else seq_len(n %/% 32L) * 32L - 31L
  with_tensors <- count %/% n %% 8L == 0L
  paste(
    hash_value(items[others], function(x) ""),
    hash_value(items[[n]], function(x) {
      if (with_tensors && is_tensor(x)) rlang::hash(tensor_bytes(x)) else ""
    })
  )
}
