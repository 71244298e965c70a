#' A dataset of the rows of a table
#'
#' Items and batches are named lists. Columns keep their types: doubles stay
#' 64-bit as tensors, unless [dataset_select()] stacks them or is given a
#' `dtype`. A labelled column gives its values. A column of a class that
#' twinset does not know is an error only when it is read.
#'
#' @param data A data frame, or anything that
#'   [nanoarrow::as_nanoarrow_array_stream()] accepts.
#' @return A dataset. `table_dataset` is a generator, so it can be inherited.
#' @examplesIf twinset_ready()
#' table_dataset(iris)[c(1, 51)]
#' @include view.R dataset.R generator.R state.R
#' @export
table_dataset <- dataset(
  "table_dataset",
  inherit = view_class(NULL, iterable = FALSE),
  initialize = function(data) {
    if (is.data.frame(data)) {
      # A data.table can be changed in place, under the memory that is shared.
      in_place <- inherits(data, "data.table")
      self$data <- if (in_place) rlang::duplicate(data) else data
    } else {
      self$.adopted <- orphan(import_stream(data))
    }
    self$.core()
  },
  .core = function() {
    self$.adopted %||% follow_recipe(self, table_recipe(self$data))
  }
)

table_recipe <- function(data) {
  list("table", data, nrow(data))
}

import_stream <- function(data) {
  stream <- tryCatch(
    nanoarrow::as_nanoarrow_array_stream(data),
    error = function(e) NULL
  )
  if (is.null(stream) || stream$get_schema()$format != "+s") {
    abort_argument(
      "{.arg data} must be a table, not {.obj_type_friendly {data}}."
    )
  }
  if (identical(the$host, "parent")) {
    return(do.call(core_call, table_recipe(as.data.frame(stream))))
  }
  exported <- nanoarrow::nanoarrow_allocate_array_stream()
  nanoarrow::nanoarrow_pointer_export(stream, exported)
  core_call("table", nanoarrow::nanoarrow_pointer_addr_chr(exported))
}
