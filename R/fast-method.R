# A quicker twin of a `.getitem` method.
#
# `self` has a class, so at each `self$x` R searches in vain for an S3 method.
# That is a third of what a typical `.getitem` costs. The twin reads the field
# directly, which is the same unless the class has a `$` method.

fast_method <- function(method, dataset) {
  if (is.primitive(method) || isdebugged(method) || has_dollar(dataset)) {
    return(method)
  }
  code <- list(formals(method), body(method))
  key <- rlang::hash(code)
  if (is.null(the$fast_methods[[key]])) {
    the$fast_methods[[key]] <- list(compile_twin(code[[1L]], code[[2L]]))
  }
  twin <- the$fast_methods[[key]][[1L]]
  if (is.null(twin) || !identical(environment(method)$self, dataset)) {
    return(method)
  }
  environment(twin) <- environment(method)
  twin
}

has_dollar <- function(dataset) {
  table <- baseenv()$.__S3MethodsTable__.
  for (name in paste0("$.", class(dataset))) {
    if (!is.null(table[[name]]) || !is.null(globalenv()[[name]])) {
      return(TRUE)
    }
  }
  FALSE
}

# Only the arguments of these are rewritten. Other functions may quote theirs.
ordinary_calls <- c(
  "{", "(", "if", "return", "list", "c", "[", "[[", "+", "-", "*", "/",
  "as.integer", "as.numeric", "torch_tensor"
)

compile_twin <- function(formals, body) {
  rewritten <- read_fields_directly(body)
  shadowed <- "self" %in% names(formals)
  if (identical(rewritten, body) || shadowed) {
    return(NULL)
  }
  compiler::cmpfun(rlang::new_function(formals, rewritten, globalenv()))
}

read_fields_directly <- function(x) {
  if (rlang::is_call(x, "$") && identical(x[[2L]], quote(self))) {
    return(call(".subset2", quote(self), as.character(x[[3L]])))
  }
  arguments <- if (rlang::is_call(x, c("<-", "="))) {
    3L
  } else if (rlang::is_call(x, ordinary_calls)) {
    seq_along(x)[-1L]
  }
  for (i in arguments) {
    if (is.call(x[[i]])) {
      x[[i]] <- read_fields_directly(x[[i]])
    }
  }
  x
}
