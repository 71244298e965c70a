#' Leave out rows that cannot be loaded
#'
#' Rows for which an earlier step raises an error are left out of their batch.
#' The loader's `skipped` is a data frame with the `row` and the `cause` of each
#' in the latest pass. Saving and caching leave them out too.
#'
#' @param dataset A dataset.
#' @param limit How many rows may fail in an epoch, or what fraction of all
#'   rows. One more is an error.
#' @return A dataset.
#' @examplesIf twinset_ready()
#' roots <- tensor_dataset(x = c(4, -1, 9)) |>
#'   dataset_map(\(item) if (item$x < 0) stop("negative") else sqrt(item$x)) |>
#'   dataset_skip_errors(1)
#' loader <- dataloader(roots, batch_size = 3, output = "array")
#' coro::collect(loader)
#' loader$skipped
#' @export
dataset_skip_errors <- function(dataset, limit) {
  apply_verb(dataset, "skip_errors", limit)
}

skipped_rows <- function(loader) {
  found <- core_call("skipped", loader_core(loader))
  data.frame(row = found[[1L]], cause = found[[2L]])
}
