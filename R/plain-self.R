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
  any(rlang::env_has(baseenv()$.__S3MethodsTable__., methods)) ||
    any(rlang::env_has(home, methods, inherit = TRUE))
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
    stored <- is_stored_field(x, home$self)
    plain[[field]] <- if (stored) .subset2(home$self, field)
    return(stored && is_plain(plain[[field]]))
  }
  (!name %in% c("<-", "=") || is.symbol(x[[2L]])) &&
    all(vapply(as.list(x)[-1L], reads_plainly, NA, home, plain))
}

# Whether the call `a$name` reads a field of `self`, and so runs no code.
is_stored_field <- function(x, self) {
  name <- as.character(x[[3L]])
  identical(x[[2L]], quote(self)) && exists(name, self, inherits = FALSE) &&
    !bindingIsActive(name, self)
}

is_from_base <- function(name, home) {
  identical(get(name, home, mode = "function"), baseenv()[[name]])
}

# No method can be dispatched on it or on a part of it.
is_plain <- function(x) {
  !is.object(x) && (is.null(x) || is.atomic(x))
}
