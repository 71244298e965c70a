#' Choose rows
#'
#' The field `indices` of the result has the rows of the source that it kept.
#' A subset of a subset refers straight to the first source, its `dataset`. Both
#' fields can be set. A zip or a mix is split member by member.
#' `dataset_filter()` and `dataset_drop_missing()` scan a map-style dataset at
#' once, and an iterable as it is read.
#'
#' @param dataset A dataset.
#' @param indices Positive, negative or logical indices.
#' @param f A function of an item that returns `TRUE` or `FALSE`.
#' @param ... Names or positions of the fields in which to look for `NA` and
#'   `NaN`. By default, all.
#' @return A dataset, or for `dataset_split()` a list of them.
#' @examples
#' ds <- table_dataset(airquality)
#' dataset_subset(ds, -(1:150))$indices
#' length(dataset_drop_missing(ds, "Ozone"))
#' length(dataset_filter(ds, function(row) row$Month == 5))
#' lengths(dataset_split(ds, c(train = 0.8, test = 0.2), stratify = "Month"))
#' @export
dataset_subset <- function(dataset, indices) {
  check_map_dataset(dataset)
  new_subset(dataset, rows_of(dataset, indices))
}

#' @rdname dataset_subset
#' @export
dataset_filter <- function(dataset, f) {
  keep_rows(dataset, "filter", as_function(f))
}

#' @rdname dataset_subset
#' @export
dataset_drop_missing <- function(dataset, ...) {
  fields <- unname(do.call(c, lapply(list(...), as_field)))
  rlang::inject(keep_rows(dataset, "drop_missing", !!!fields))
}

#' @rdname dataset_subset
#' @param fractions Fractions that add up to 1, or counts that add up to the
#'   length. Their names become those of the parts.
#' @param seed Fixes the split, alike in R and Python. By default it is drawn
#'   from R's generator.
#' @param stratify A field's name, or a label for each row. Every part keeps
#'   their proportions.
#' @export
dataset_split <- function(dataset, fractions, seed = NULL, stratify = NULL) {
  check_map_dataset(dataset)
  if (length(stratify) == 1L) {
    stratify <- as_field(stratify)
  } else if (!is.null(stratify)) {
    stratify <- as_leaf(stratify)
  }
  seed <- as_seed(seed) %||% core_call("split_seed", draw_seed())
  how <- list(dataset, unname(unlist(fractions)), seed, stratify)
  rows <- rlang::exec(core_call, "split", !!!how)
  parts <- lapply(seq_along(fractions), function(k) {
    if (is.null(rows)) {
      return(new_view("dataset_part", c("part", how, k)))
    }
    new_subset(dataset, rows[[k]])
  })
  rlang::set_names(parts, names(fractions))
}

check_map_dataset <- function(dataset) {
  check_dataset(dataset)
  if (!is_map_dataset(dataset)) {
    abort_argument("This needs a map-style dataset, and not an iterable.")
  }
}

# Keeps the rows rather than the test, which must not run again after readRDS().
keep_rows <- function(dataset, verb, ...) {
  if (!is_map_dataset(dataset)) {
    return(apply_verb(dataset, verb, ...))
  }
  new_subset(dataset, core_call("passing", dataset, verb, list(...)))
}

new_subset <- function(dataset, rows) {
  ours <- c("twinset_view", "twinset_dataset", "dataset_subset", "R6")
  classes <- paste0(setdiff(class(dataset), ours), "_subset")
  if (inherits(dataset, "twinset_view") && !is.null(dataset$.rows) &&
        !any(hook_names %in% names(dataset))) {
    rows <- dataset$.rows[rows]
    dataset <- dataset$dataset
  } else if (is.function(dataset$.core) && core_call("about", dataset)$subset) {
    rows <- core_call("rows_named", dataset$.core(), "indices")[rows]
    dataset <- new_view("dataset_view", list("attribute", dataset, "dataset"))
  }
  view <- new_view(classes, list("subset", dataset, rows))
  list2env(list(.recipe = NULL, dataset = dataset, .rows = rows), view)
}

as_function <- function(f) {
  if (is.function(f)) f else rlang::as_function(f, env = globalenv())
}
