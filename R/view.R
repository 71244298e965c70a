# R objects for datasets that the core reads. Each has a `.core()` method that
# gives the handle, and rebuilds it if need be.

core_rows <- function(self, index, single) {
  if (!is.null(parent <- parent_in_r(self))) {
    return(fetch_rows(parent, rows_of(parent, self$.rows[index]), single))
  }
  work <- core_run("fetch", self$.core(), index, single, draws = self$.draws)
  evaluate_rows(work[[1L]])
}

map_view_methods <- function() {
  list(
    .getitem = built_in(function(index) {
      unmark(items_of(core_rows(self, as_one_row(self, index), TRUE))[[1L]])
    }),
    .getbatch = built_in(function(index) {
      rows <- as_rows(index, view_length(self))
      unmark(batch_of(core_rows(self, rows, FALSE)))
    }),
    .length = built_in(function() view_length(self))
  )
}

view_length <- function(self) {
  rows <- .subset2(self, ".rows")
  if (is.null(rows)) core_call("length", self$.core()) else length(rows)
}

# The source of a subset, if R reads that by itself and so needs no core.
parent_in_r <- function(self) {
  parent <- if (!is.null(.subset2(self, ".rows"))) .subset2(self, "dataset")
  in_python <- !is.null(.subset2(parent, ".class"))
  if (!in_python && !inherits(parent, "twinset_view")) parent
}

as_one_row <- function(self, index) {
  row <- as_rows(index, view_length(self))
  if (length(row) != 1L) {
    abort_row("{.code .getitem} takes one row, not {length(row)}.")
  }
  row
}

iterable_view_methods <- function() {
  list(
    .iter = built_in(function() {
      core <- self$.core()
      reader <- depend_on(core_run("open", core, draws = self$.draws), core)
      function() {
        work <- if (!is.null(reader)) core_run("read", reader)
        if (is.null(work)) {
          reader <<- NULL
          return(coro::exhausted())
        }
        unmark(items_of(evaluate_rows(work[[1L]]))[[1L]])
      }
    }),
    .length = built_in(function() {
      core_call("length", self$.core()) %||% NA_integer_
    })
  )
}

# The class of core-backed datasets of one kind. `...` has its other members.
view_class <- function(name, iterable, ..., active = NULL) {
  methods <- if (iterable) iterable_view_methods() else map_view_methods()
  root <- if (iterable) iterable_root() else dataset_root()
  new_class(name, root, c(methods, rlang::list2(...)), NULL, active, topenv())
}

# Made once, because R6 classes are slow to make.
plain_view_class <- function(iterable) {
  key <- if (iterable) "iterable_view" else "map_view"
  if (is.null(the[[key]])) {
    the[[key]] <- view_class(
      NULL, iterable,
      .core = function() {
        self$.adopted %||% follow_recipe(self, recipe_of(self))
      },
      active = list(
        indices = function(value) {
          if (!missing(value)) {
            self$.rows <- rows_of(self$dataset, value)
          }
          self$.rows %||% core_call("rows_named", self$.core(), "indices")
        },
        dropped = function() core_call("rows_named", self$.core(), "dropped")
      )
    )
  }
  the[[key]]
}

view_settings <- c(
  "dataset", "datasets", "indices", "dropped", "set_epoch", "interleave",
  "buffer", "length", "drop_last", "weights", "temperature", "stop", "eval_key"
)

# Whether a dataset that `x` is made from has a field `name` with another value.
changes_below <- function(x, name, value) {
  if (inherits(x, "twinset_view")) {
    x <- recipe_of(x)
  }
  if (is_any_dataset(x)) {
    return(name %in% names(x) && !identical(x[[name]], value))
  }
  rlang::is_bare_list(x) && any(vapply(x, changes_below, NA, name, value))
}

# A subset follows its fields, which the user may set as in R torch.
recipe_of <- function(view) {
  view$.recipe %||% list("subset", view$dataset, view$.rows)
}

# One row of a subset goes straight to its source, as it does in R torch.
#' @export
`[.twinset_view` <- function(x, i, ...) {
  rows <- .subset2(x, ".rows")
  one <- nargs() == 2L && !missing(i) && is_position(i, length(rows))
  parent <- if (one) parent_in_r(x)
  if (is.null(parent) || rows[[i]] > .subset2(parent, ".length")()) {
    return(NextMethod())
  }
  row <- rows[[i]]
  batched <- !is.null(.subset2(x, ".getbatch"))
  read <- .subset2(parent, if (batched) ".getbatch" else ".getitem")
  if (is.null(read)) {
    return(NextMethod())
  }
  unmark(withCallingHandlers(read(row), error = function(e) blame_row(e, row)))
}

#' @export
`$<-.twinset_view` <- function(x, name, value) { # nolint: object_name.
  of_subset <- !is.null(x$.rows) && name %in% c("dataset", "indices")
  settable <- of_subset || startsWith(name, ".") || name %in% hook_names
  if (!settable && (name %in% view_settings || changes_below(x, name, value))) {
    abort_argument(c(
      "Setting {.field {name}} on a view would not change its rows.",
      i = "Set it on the dataset that the view was made from, or make another."
    ))
  }
  if (name == "dataset") {
    check_map_dataset(value)
  }
  assign(name, value, envir = x)
  x
}

#' @export
`[[<-.twinset_view` <- function(x, i, value) { # nolint: object_name.
  `$<-.twinset_view`(x, i, value)
}

# A dataset that the operation `recipe` makes in the core.
new_view <- function(class, recipe = NULL, adopted = NULL, about = NULL) {
  holder <- new.env(parent = emptyenv())
  about <- about %||%
    core_call("about", adopted %||% follow_recipe(holder, recipe))
  view <- plain_view_class(about$iterable)$new()
  view$.recipe <- recipe
  view$.handle <- holder$.handle
  view$.adopted <- adopted
  view$.draws <- about$draws
  if (!about$iterable && !about$batched) {
    rm(".getbatch", envir = view)
  }
  class(view) <- c(class, "twinset_view", class(view))
  view
}

adopt_dataset <- function(handle) {
  new_view("python_dataset", adopted = handle)
}

# The result of the core's method `verb` on `dataset`.
apply_verb <- function(dataset, verb, ...) {
  check_dataset(dataset)
  arguments <- split_arguments(list(...))
  recipe <- list("verb", dataset, verb, arguments$positional, arguments$named)
  new_view(paste0("dataset_", verb), recipe)
}

# The result of the core's function `.name`. The dots keep a user's argument,
# such as `na`, from matching these in part.
make_view <- function(.class, .name, ...) {
  arguments <- split_arguments(list(...))
  new_view(.class, list("make", .name, arguments$positional, arguments$named))
}

# Names stay as they are, and positions count from 0 in the core.
as_field <- function(field) {
  whole <- rlang::is_integerish(field, finite = TRUE) && is.numeric(field)
  if (whole && all(field >= 1 & field < 2^31)) {
    field <- as.integer(field) - 1L
  } else if (!is.character(field) || anyNA(field)) {
    abort_argument("A field is a name or a position, not {brief_call(field)}.")
  }
  if (length(field) == 1L) unname(field) else as.list(unname(field))
}

as_one_field <- function(field) {
  if (length(field) != 1L) {
    abort_argument("Give one field, not {length(field)}.")
  }
  as_field(field)
}

# One flat list, from a list of vectors of fields.
as_fields <- function(fields) {
  if (any(nzchar(rlang::names2(fields)))) {
    abort_argument("There is no argument {.arg {Find(nzchar, names(fields))}}.")
  }
  each <- lapply(fields, function(field) as.list(as_field(field)))
  c(list(), unlist(each, recursive = FALSE))
}
