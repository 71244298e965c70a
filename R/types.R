# R's names for the types of columns, and the core's.
type_names <- c(
  character = "string", factor = "category", logical = "bool",
  integer = "int32", integer64 = "int64", numeric = "float64",
  Date = "date", POSIXct = "timestamp"
)

as_types <- function(types) {
  if (length(types) && !rlang::is_named(types)) {
    abort_argument("{.arg types} must name the column of each type.")
  }
  if (length(types)) {
    lapply(types, as_type)
  }
}

as_type <- function(type) {
  if (rlang::is_string(type, names(type_names))) type_names[[type]] else type
}
