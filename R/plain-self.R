# `self` has a class, so at each `self$x` R searches in vain for an S3 method.
# That is a third of what a typical `.getitem` costs. A method that only reads
# plain vectors, with the base functions below, cannot tell its `self` from an
# environment without a class. So it runs with one. Its code stays as it is.

plain_calls <- c(
  "{", "(", "if", "return", "<-", "=", "list", "c", "[", "[[", ":",
  "+", "-", "*", "/", "as.integer", "as.numeric"
)

with_plain_self <- function(method, dataset) {
  home <- environment(method)
  if (!identical(home$self, dataset) || length(formals(method)) != 1L ||
        !"self" %in% all.names(body(method)) ||
        isdebugged(method) || has_dollar(dataset, home)) {
    return(method)
  }
  plain <- new.env(parent = emptyenv())
  if (reads_plainly(body(method), home, plain)) {
    environment(method) <- list2env(list(self = plain), parent = home)
  }
  method
}

has_dollar <- function(dataset, home) {
  methods <- paste0("$.", c(class(dataset), "default"))
  any(methods %in% names(baseenv()$.__S3MethodsTable__.)) ||
    any(vapply(methods, exists, NA, home))
}

# Also copies the fields that the code reads to `plain`.
reads_plainly <- function(x, home, plain) {
  if (!is.call(x)) {
    name <- if (!missing(x) && is.symbol(x)) as.character(x)
    return(!length(name) || !nzchar(name) || is_plain(get0(name, home)))
  }
  name <- if (is.symbol(x[[1L]])) as.character(x[[1L]]) else "not a name"
  if (!name %in% c("$", plain_calls) || !is_from_base(name, home)) {
    return(FALSE)
  }
  if (name == "$") {
    field <- as.character(x[[3L]])
    stored <- identical(x[[2L]], quote(self)) &&
      exists(field, home$self, inherits = FALSE) &&
      !bindingIsActive(field, home$self)
    plain[[field]] <- if (stored) .subset2(home$self, field)
    return(stored && is_plain(plain[[field]]))
  }
  (!name %in% c("<-", "=") || is.symbol(x[[2L]])) &&
    all(vapply(as.list(x)[-1L], reads_plainly, NA, home, plain))
}

is_from_base <- function(name, home) {
  identical(get(name, home, mode = "function"), baseenv()[[name]])
}

# No method can be dispatched on it or on a part of it.
is_plain <- function(x) {
  !is.object(x) && (is.null(x) || is.atomic(x))
}

# Whether `.getbatch` is just `list(x = self$x[i, ], y = self$y[i])`, with
# tensor fields. For several rows, it then draws no random number, and gives new
# tensors with equally many rows. So a loader need not seed, copy or check.
only_indexes_tensors <- function(dataset) {
  method <- .subset2(dataset, ".getbatch")
  home <- environment(method)
  code <- body(method)
  if (rlang::is_call(code, "{", 1L)) {
    code <- code[[2L]]
  }
  identical(home$self, dataset) && rlang::is_call(code, "list", ns = "") &&
    all(vapply(c("{", "list", "[", "$"), is_from_base, NA, home)) &&
    !has_dollar(dataset, home) &&
    all(vapply(as.list(code)[-1L], indexes_tensor, NA, method, dataset))
}

indexes_tensor <- function(x, method, dataset) {
  if (!rlang::is_call(x, "[", ns = "") || !rlang::is_call(x[[2L]], "$")) {
    return(FALSE)
  }
  field <- as.character(x[[2L]][[3L]])
  subscripts <- vapply(as.list(x)[-(1:2)], deparse1, "")
  identical(x[[2L]][[2L]], quote(self)) && field %in% names(dataset) &&
    !bindingIsActive(field, dataset) && is_tensor(.subset2(dataset, field)) &&
    identical(unname(subscripts[1L]), names(formals(method))[1L]) &&
    all(subscripts[-1L] %in% c("", "..", "FALSE"))
}
