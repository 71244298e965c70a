#' Transform items or batches
#'
#' `f` runs when the rows are read, once for each item or once for each batch.
#' What one R function returns reaches the next untouched.
#'
#' @param dataset A dataset.
#' @param f A function, or a formula such as `~ .x$a`.
#' @return A dataset.
#' @examplesIf twinset_ready()
#' ds <- tensor_dataset(x = 1:5)
#' dataset_map(ds, function(item) item$x * 10)[[2]]
#' dataset_map_batches(ds, function(batch) batch$x + 1L)[1:3]
#' @export
dataset_map <- function(dataset, f) {
  apply_verb(dataset, "map", as_function(f))
}

#' @rdname dataset_map
#' @export
dataset_map_batches <- function(dataset, f) {
  apply_verb(dataset, "map_batches", as_function(f))
}

#' Replace each item with any number of items
#'
#' `f` runs when the rows are read. The result is an iterable, since its length
#' is unknown. [save_dataset()] and [dataset_cache()] give it random access.
#'
#' @param dataset A dataset.
#' @param f A function of an item that returns an unnamed list or vector of
#'   items, or `NULL` for none.
#' @return An iterable dataset.
#' @examplesIf twinset_ready()
#' table_dataset(data.frame(text = c("to be", "or not"))) |>
#'   dataset_flat_map(function(row) {
#'     lapply(strsplit(row$text, " ")[[1]], function(word) list(word = word))
#'   }) |>
#'   coro::collect()
#' @export
dataset_flat_map <- function(dataset, f) {
  apply_verb(dataset, "flat_map", as_function(f))
}
