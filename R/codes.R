# Codes carry a class through users' functions, so that they are still known
# as codes, and shifted back, if they go on to Python. Arithmetic drops it.
unmark <- function(x) {
  if (is.list(x) && (!is.object(x) || identical(class(x), "AsIs"))) {
    x <- unclass(x)
    for (k in seq_along(x)) {
      part <- x[[k]]
      if (is.list(part) || is.object(part)) x[[k]] <- unmark(part)
    }
  } else if (inherits(x, "twinset_codes")) {
    oldClass(x) <- NULL
  }
  x
}

#' @export
Ops.twinset_codes <- function(e1, e2) {
  e1 <- unmark(e1)
  if (!missing(e2)) {
    e2 <- unmark(e2)
  }
  NextMethod()
}

#' @export
Math.twinset_codes <- function(x, ...) {
  x <- unmark(x)
  NextMethod()
}

#' @export
`[.twinset_codes` <- function(x, ...) {
  structure(NextMethod(), class = "twinset_codes")
}

#' @export
`[[.twinset_codes` <- `[.twinset_codes`

#' @export
as.data.frame.twinset_codes <- function(x, ..., nm = deparse1(substitute(x))) {
  as.data.frame.vector(x, ..., nm = nm)
}
