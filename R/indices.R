# R's ways to name rows, as positive positions.

rows_of <- function(dataset, i) {
  unknown <- is_built_in(dataset$.length) && !is.function(dataset$.core)
  as_rows(i, if (unknown) .Machine$integer.max else known_length(dataset))
}

as_rows <- function(i, n) {
  if (is_tensor(i)) {
    i <- as.array(i$cpu())
  }
  i <- unmark(if (is.list(i)) unlist(i) else i) %||% integer()
  if (inherits(i, "integer64")) {
    i <- as.double(i)
  }
  if (!is.numeric(i) && !is.logical(i)) {
    abort_row("Indices must be numbers, not {.obj_type_friendly {i}}.")
  }
  if (anyNA(i)) {
    abort_row("An index is NA. The length is {plain(n)}.")
  }
  if (is.logical(i)) {
    if (length(i) > n) {
      abort_row("The mask has {length(i)} entries, but the length is {n}.")
    }
    return(seq_len(n)[i])
  }
  check_positions(i, n)
  if (length(i) && i[[1L]] < 0) {
    return(seq_len(n)[i])
  }
  if (n <= .Machine$integer.max) as.integer(i) else as.double(i)
}

check_positions <- function(i, n) {
  wrong <- i[i == 0 | abs(i) > n | i != trunc(i)]
  if (length(wrong)) {
    wrong <- wrong[[1L]]
    why <- if (wrong != trunc(wrong)) "not a whole number" else "out of range"
    abort_row(
      paste0("Index {plain(wrong)} is ", why, ": the length is {plain(n)}.")
    )
  }
  if (any(i < 0) && any(i > 0)) {
    abort_row("Indices must be all positive or all negative.")
  }
}

is_position <- function(i, n) {
  is.numeric(i) && length(i) == 1L && !is.object(i) && !is.na(i) &&
    i >= 1 && i <= n && i == trunc(i)
}

is_count <- function(x) {
  is.numeric(x) && length(x) == 1L && isTRUE(x >= 0 & x <= 2^53 & x == trunc(x))
}

plain <- function(number) {
  format(number, scientific = FALSE, digits = 15L)
}
