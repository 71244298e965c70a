#' Join datasets end to end
#'
#' @param ... Datasets, or one list of them, with the same fields, types and
#'   levels. They must be all map-style or all iterable.
#' @return A dataset.
#' @examples
#' dataset_concat(tensor_dataset(1:2), tensor_dataset(7:9))[]
#' @export
dataset_concat <- function(...) {
  make_view("dataset_concat", "concat", unname(member_list(...)))
}

member_list <- function(...) {
  members <- rlang::list2(...)
  if (length(members) == 1L && rlang::is_bare_list(members[[1L]])) {
    members <- members[[1L]]
  }
  lapply(members, check_dataset, arg = "...")
  members
}
