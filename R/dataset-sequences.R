#' Sort or filter rows by their length
#'
#' A row's size is the length of its longest list. A dataset of your own gives
#' its sizes in a field or a method called `sizes`. No item is fetched. On a
#' [dataset_round_robin_zip()], these act on each member.
#'
#' @param dataset A map-style dataset.
#' @param limit The largest size to keep. A zip takes one for each member too.
#' @return The sizes, or a dataset. After filtering, its field `dropped` has
#'   the source rows that were too long.
#' @examplesIf twinset_ready()
#' ds <- table_dataset(data.frame(ids = I(list(1:3, 4L, 5:6))))
#' dataset_sizes(ds)
#' dataset_sort_by_size(ds)$indices
#' dataset_filter_by_size(ds, 2)$dropped
#' @export
dataset_sizes <- function(dataset) {
  check_map_dataset(dataset)
  core_call("sizes", dataset, owner = environment())
}

#' @rdname dataset_sizes
#' @export
dataset_sort_by_size <- function(dataset) {
  check_map_dataset(dataset)
  apply_verb(dataset, "sort_by_size")
}

#' @rdname dataset_sizes
#' @export
dataset_filter_by_size <- function(dataset, limit) {
  check_map_dataset(dataset)
  apply_verb(dataset, "filter_by_size", limit)
}

#' Shuffle an iterable
#'
#' Reads `buffer` rows at a time, and yields them in an order that the loader's
#' seed and epoch set.
#'
#' @param dataset An iterable dataset.
#' @param buffer How many rows to shuffle at a time.
#' @param interleave The files of [stream_dataset()] come in a new order in each
#'   epoch, and up to so many of them take turns to give a row. With 0, they are
#'   read one by one, in their own order.
#' @return An iterable dataset.
#' @examplesIf twinset_ready()
#' file <- tempfile(fileext = ".jsonl")
#' writeLines(c('{"ids": [1, 2, 3]}', '{"ids": [4, 5]}'), file)
#' stream_dataset(file) |>
#'   dataset_shuffle(100) |>
#'   coro::collect()
#' @export
dataset_shuffle <- function(dataset, buffer, interleave = 16) {
  apply_verb(checked_iterable(dataset), "shuffle", buffer, interleave)
}

#' Pack documents into rows of one length
#'
#' Joins the rows' token lists and cuts them into rows of `length`. Other fields
#' are left out. A map-style dataset needs [sizes][dataset_sizes()], and each
#' shuffled epoch joins its documents in a new order.
#'
#' @param dataset A dataset.
#' @param length The number of tokens in a row.
#' @param drop_last Whether to drop a last row that is shorter.
#' @param eos A token to put after each document, or a named list with one for
#'   each field. Masks get 1, and segment fields 0.
#' @param positions Whether to add `position_ids`, which count from 1 in each
#'   document and each row.
#' @return A dataset of the same kind.
#' @examplesIf twinset_ready()
#' documents <- table_dataset(data.frame(ids = I(list(1:3, 4:5))))
#' dataset_pack(documents, 4, eos = 9, positions = TRUE)[[2]]
#' @export
dataset_pack <- function(dataset, length, drop_last = FALSE, eos = NULL,
                         positions = FALSE) {
  check_dataset(dataset)
  if (anyNA(eos, recursive = TRUE)) {
    abort_argument("{.arg eos} must be a token, not `NA`.")
  }
  if (!is.null(names(eos))) {
    eos <- as.list(eos)
  }
  recipe <- list("pack", dataset, length, drop_last, eos, positions)
  new_view("dataset_pack", recipe)
}

checked_iterable <- function(dataset) {
  check_dataset(dataset)
  if (!is_iterable_dataset(dataset)) {
    abort_argument("This needs an iterable, and not a map-style dataset.")
  }
  dataset
}
