#' Combine datasets
#'
#' `dataset_concat()` joins datasets end to end. `dataset_mix()` interleaves
#' them in exact proportions. Their members must have the same fields, types and
#' levels.
#'
#' `dataset_round_robin_zip()` makes items with one item of each member. Shorter
#' members repeat, up to the longest, and in a shuffled loader each has an order
#' of its own in each epoch. A member's `collater` method collates its items.
#'
#' @param ... Datasets, or one list of them. A zip and a mix need names.
#' @param eval_key A member to give alone, at its own length.
#' @param weights The members' shares, in order or by name. By default equal.
#' @param temperature Makes shares follow length to the power `1 / temperature`.
#' @param stop With `"all"`, an epoch ends once every row has come, and members
#'   that run out start again. With `"first"`, it ends when one runs out.
#' @return A dataset.
#' @examplesIf twinset_ready()
#' a <- tensor_dataset(x = 1:4)
#' b <- tensor_dataset(x = 11:12)
#' dataset_concat(a, b)[]
#' dataset_mix(a = a, b = b, weights = c(2, 1))[]
#' dataset_round_robin_zip(a = a, b = b)[3]
#' @export
dataset_concat <- function(...) {
  members <- unname(member_list(...))
  # So that a loop can add one member at a time, without a limit.
  depth <- function(x) if (inherits(x, "dataset_concat")) x$.depth else 0L
  members <- do.call(c, lapply(members, function(x) {
    deep <- depth(x) >= 20L && !any(hook_names %in% names(x))
    if (deep) x$.recipe[[3L]][[1L]] else list(x)
  }))
  view <- make_view("dataset_concat", "concat", as.list(members))
  view$.depth <- 1L + max(vapply(members, depth, 0L))
  view
}

#' @rdname dataset_concat
#' @export
dataset_round_robin_zip <- function(..., eval_key = NULL) {
  make_view("dataset_zip", "round_robin_zip", member_list(...), eval_key)
}

#' @rdname dataset_concat
#' @export
dataset_mix <- function(..., weights = NULL, temperature = NULL, stop = "all") {
  weights <- if (!is.null(weights)) as.list(weights)
  make_view("dataset_mix", "mix", member_list(...), weights, temperature, stop)
}

member_list <- function(...) {
  members <- rlang::list2(...)
  if (length(members) == 1L && rlang::is_bare_list(members[[1L]])) {
    members <- members[[1L]]
  }
  lapply(members, check_dataset, arg = "...")
  members
}
