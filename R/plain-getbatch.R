# Most `.getbatch` methods on tensors only index, scale and reshape them, and
# may add noise. Such code gives new tensors whose shapes depend only on the
# number of rows. So once one batch has passed, a loader need not check the
# others of its size, copies only their `view_fields()`, and seeds them only if
# it `adds_noise()`. Those steps cost half as much as the method.

plain_operators <- c("(", "+", "-", "*", "/", "^")
view_methods <- c(
  "to", "view", "reshape", "permute", "transpose", "flatten", "squeeze",
  "unsqueeze", "contiguous"
)
plain_methods <- c(view_methods, "add", "sub", "mul", "div")
dtype_functions <- "^torch_(float|double|half|long|u?int|bool)[0-9]*$"
noise_functions <- "^torch_randn?_like$"

adds_noise <- function(method) {
  any(grepl(noise_functions, all.names(body(method))))
}

is_plain_getbatch <- function(dataset) {
  method <- .subset2(dataset, ".getbatch")
  home <- environment(method)
  steps <- steps_of(method)
  syntax <- c("{", "<-", "list", "c", ":", "[", "$", plain_operators)
  if (!length(steps) || !identical(home$self, dataset) ||
        !all(vapply(syntax, is_from_base, NA, home)) ||
        has_dollar(dataset, home)) {
    return(FALSE)
  }
  # `made` names the variables that hold new tensors.
  scope <- list(home = home, arguments = names(formals(method)), made = NULL)
  for (step in steps[-length(steps)]) {
    name <- if (is_call_to(step, "<-")) deparse1(step[[2L]])
    if (is.null(name) || !is.symbol(step[[2L]]) ||
          name %in% c("self", scope$arguments) ||
          !is_new_tensor(step[[3L]], scope)) {
      return(FALSE)
    }
    scope$made <- c(scope$made, name)
  }
  result <- steps[[length(steps)]]
  is_call_to(result, "list") && all_are(is_new_tensor, result, 1L, scope)
}

steps_of <- function(method) {
  code <- body(method)
  if (is_call_to(code, "{")) as.list(code)[-1L] else list(code)
}

# The positions of the fields that may be a slice of a tensor, or share one with
# an earlier field. `torch_save()` would write other values for them.
view_fields <- function(method) {
  steps <- steps_of(method)
  made <- list()
  for (step in steps[-length(steps)]) {
    made[as.character(step[[2L]])] <- list(viewed_by(step[[3L]], made))
  }
  viewed <- lapply(as.list(steps[[length(steps)]])[-1L], viewed_by, made)
  taken <- \(k) any(viewed[[k]] %in% c(NA, unlist(viewed[seq_len(k - 1L)])))
  Filter(taken, seq_along(viewed))
}

# The variables whose memory a new tensor may share, and NA if it is a slice.
viewed_by <- function(x, made) {
  if (is.symbol(x)) {
    c(as.character(x), made[[as.character(x)]])
  } else if (is_call_to(x, "[")) {
    # R torch gathers whole rows first, even in `self$x[i, 2]`.
    whole <- as.character(as.list(x)[-(1:3)]) %in% c("", "..", "FALSE")
    if (!is_call_to(x[[2L]], "$") || !all(whole)) NA
  } else if (is_call_to(x, "(")) {
    viewed_by(x[[2L]], made)
  } else if (is.call(f <- x[[1L]]) && as.character(f[[3L]]) %in% view_methods) {
    viewed_by(f[[2L]], made)
  }
}

is_call_to <- function(x, names) {
  is.call(x) && is.symbol(x[[1L]]) && any(as.character(x[[1L]]) == names)
}

# Whether `test` holds for all parts of a call but those at `skipped`.
all_are <- function(test, call, skipped, scope) {
  all(vapply(as.list(call)[-skipped], test, NA, scope))
}

is_new_tensor <- function(x, scope) {
  if (!is.call(x)) {
    return(is.symbol(x) && as.character(x) %in% scope$made)
  }
  if (is_call_to(x, "[")) {
    indexed <- length(x) > 2L && is_tensor(stored_field(x[[2L]], scope)) &&
      is.symbol(x[[3L]]) &&
      identical(as.character(x[[3L]]), scope$arguments[1L])
    return(
      if (indexed) all_are(is_subscript, x, 1:3, scope) else
        is_new_tensor(x[[2L]], scope) && all_are(is_subscript, x, 1:2, scope)
    )
  }
  if (is_call_to(x, plain_operators)) {
    new <- vapply(as.list(x)[-1L], is_new_tensor, NA, scope)
    return(any(new) && all_are(is_constant, x, c(1L, which(new) + 1L), scope))
  }
  method <- x[[1L]]
  if (!is_call_to(method, "$")) {
    return(
      length(x) == 2L && is_from_torch(method, noise_functions, scope) &&
        is_new_tensor(x[[2L]], scope)
    )
  }
  as.character(method[[3L]]) %in% plain_methods &&
    is_new_tensor(method[[2L]], scope) && all_are(is_constant, x, 1L, scope)
}

# A stored tensor is none, since the shape could depend on its values.
is_subscript <- function(x, scope) {
  is.atomic(x) || (is.symbol(x) && as.character(x) %in% c("", "..")) ||
    (is_call_to(x, ":") && is.numeric(x[[2L]]) && is.numeric(x[[3L]]))
}

is_constant <- function(x, scope) {
  if (!is.call(x)) {
    return(is.atomic(x))
  }
  if (is_call_to(x, c("c", plain_operators))) {
    return(all_are(is_constant, x, 1L, scope))
  }
  field <- stored_field(x, scope)
  is_tensor(field) || (is.numeric(field) && is_plain(field)) ||
    (length(x) == 1L && is_from_torch(x[[1L]], dtype_functions, scope))
}

# Whether the code `f` names a function of R torch that matches `pattern`.
is_from_torch <- function(f, pattern, scope) {
  name <- sub("^torch::", "", deparse1(f))
  grepl(pattern, name) &&
    (is.call(f) ||
       identical(get0(name, scope$home), asNamespace("torch")[[name]]))
}

# The value of `self$name`, unless reading it would run code.
stored_field <- function(x, scope) {
  if (is_call_to(x, "$") && is_stored_field(x, scope$home$self)) {
    .subset2(scope$home$self, as.character(x[[3L]]))
  }
}
