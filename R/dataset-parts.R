#' Split a dataset, or cut it into folds
#'
#' `dataset_split()` gives disjoint parts. `dataset_folds()` gives `k` pairs for
#' cross-validation, in which each row is held out once. A zip or a mix is split
#' member by member.
#'
#' @param dataset A map-style dataset.
#' @param fractions Fractions that add up to 1, or counts that add up to the
#'   length. Their names become those of the parts.
#' @param k The number of folds.
#' @param seed Fixes the parts, alike in R and Python. By default it is drawn
#'   from R's generator.
#' @param stratify,group Names of fields, or a label for each row. Every part
#'   keeps the proportions of `stratify`. The rows of one `group` all go to one
#'   part, so the sizes are only near those asked for.
#' @param shuffle If `FALSE`, the first rows go to the first part, as a series
#'   in time order needs. With `stratify`, the first rows of each class do.
#' @return A list of datasets. For folds, a list of lists of `train` and
#'   `held_out`.
#' @examplesIf twinset_ready()
#' ds <- table_dataset(airquality)
#' lengths(dataset_split(ds, c(train = 0.8, test = 0.2), stratify = "Month"))
#' dataset_split(ds, c(150, 3), shuffle = FALSE)[[2]]$indices
#'
#' folds <- dataset_folds(ds, 5, group = "Month")
#' unique(dataset_column(folds[[1]]$held_out, "Month"))
#' @export
dataset_split <- function(dataset, fractions, seed = NULL, stratify = NULL,
                          group = NULL, shuffle = TRUE) {
  check_flag(shuffle)
  sizes <- list(fractions = unname(unlist(fractions)))
  parts <- make_parts(dataset, sizes, seed, stratify, group, shuffle)
  rlang::set_names(parts, names(fractions))
}

#' @rdname dataset_split
#' @export
dataset_folds <- function(dataset, k, seed = NULL, stratify = NULL,
                          group = NULL) {
  parts <- make_parts(dataset, list(k = k), seed, stratify, group, TRUE)
  lapply(seq_len(k), function(fold) {
    list(train = parts[[2L * fold - 1L]], held_out = parts[[2L * fold]])
  })
}

make_parts <- function(dataset, sizes, seed, stratify, group, shuffle) {
  check_map_dataset(dataset)
  how <- c(sizes, list(
    stratify = as_grouping(stratify),
    group = as_grouping(group),
    seed = if (shuffle) as_seed(seed) %||% core_call("split_seed", draw_seed())
  ))
  rows <- core_call("split", dataset, how)
  lapply(seq_along(rows), function(k) {
    if (is.null(rows[[k]])) {
      return(new_view("dataset_part", list("part", dataset, how, k)))
    }
    new_subset(dataset, rows[[k]])
  })
}

# Several strings may name fields, or label each row. The core tells which.
as_grouping <- function(by) {
  if (is.null(by) || is.data.frame(by)) {
    by
  } else if (length(by) == 1L && !is.factor(by)) {
    as_field(by)
  } else if (is.character(by)) {
    as.vector(by)
  } else if (is.atomic(by) || is_tensor(by)) {
    as_leaf(by)
  } else {
    abort_argument("Give names or labels, not {.obj_type_friendly {by}}.")
  }
}

#' Cut a series into windows
#'
#' Each row of the result is a run of consecutive rows, so each field gains a
#' time dimension. Nothing is copied until a batch is read. Split the series
#' first: random parts of overlapping windows would share rows.
#'
#' @param dataset A map-style dataset, in time order.
#' @param length How many rows a window has.
#' @param step How many rows apart the windows start.
#' @param horizon If positive, an item is a list of two: the window, and this
#'   many rows after it.
#' @param group Names of fields, or a label for each row. A window has rows of
#'   one group only.
#' @return A dataset.
#' @examplesIf twinset_ready()
#' windows <- table_dataset(airquality) |>
#'   dataset_select(x = c("Wind", "Temp")) |>
#'   dataset_windows(3, horizon = 1, group = airquality$Month)
#' windows[[1]]
#' @export
dataset_windows <- function(dataset, length, step = 1, horizon = 0,
                            group = NULL) {
  check_map_dataset(dataset)
  apply_verb(dataset, "windows", length, step, horizon, as_grouping(group))
}
