# R6 classes behind constructor functions, as R torch makes them.

new_generator <- function(name, inherit, root, public, private, active,
                          parent_env, slot, class) {
  inherit <- attr(inherit, slot) %||% inherit %||% root
  if (!R6::is.R6Class(inherit)) {
    abort_argument("{.arg inherit} must be a generator.")
  }
  r6 <- new_class(name, rebase(inherit, root), public, private, active,
                  parent_env)
  # The call goes on as it was written, so that `missing()` and defaults work in
  # `initialize`. No argument can hide these two names.
  env <- rlang::env(baseenv(), .__class__ = r6, .__new__ = instantiate)
  generator <- rlang::new_function(
    formals(find_initialize(r6)) %||% list(),
    quote(.__new__(.__class__)),
    env
  )
  attr(generator, slot) <- r6
  class(generator) <- class
  generator
}

new_class <- function(name, inherit, public, private, active, parent_env) {
  # R6 looks its parent up by name, each time.
  env <- list2env(list(.__parent__ = inherit), parent = parent_env)
  r6 <- R6Class(
    name,
    public = public, private = private, active = active,
    lock_objects = FALSE, parent_env = env
  )
  r6$inherit <- as.name(".__parent__")
  r6
}

# A class that descends from R torch's root gets a twin that descends from ours.
rebase <- function(r6, root) {
  theirs <- root$get_inherit()$classname
  parent <- r6$get_inherit()
  if (identical(r6$classname, root$classname)) {
    return(r6)
  }
  if (is.null(parent) && identical(r6$classname, theirs)) {
    return(root)
  }
  rebased <- if (is.null(parent)) root else rebase(parent, root)
  if (identical(rebased, parent)) {
    return(r6)
  }
  public <- c(r6$public_fields, r6$public_methods)
  new_class(
    r6$classname, rebased, public[names(public) != "clone"],
    c(r6$private_fields, r6$private_methods), r6$active, r6$parent_env
  )
}

# A root class whose empty parent has R torch's name, so `inherits()` finds it.
new_root <- function(theirs, ours, public, active = NULL) {
  base <- R6Class(theirs, lock_objects = FALSE)
  new_class(ours, base, public, NULL, active, topenv())
}

find_initialize <- function(r6) {
  if (is.null(r6)) {
    return(function() NULL)
  }
  r6$public_methods$initialize %||% find_initialize(r6$get_inherit())
}

instantiate <- function(r6) {
  call <- sys.call(-1L)
  call[[1L]] <- call("$", r6, quote(new))
  object <- eval(call, parent.frame(2L))
  if (is_map_dataset(object)) {
    hide_inherited_getbatch(object)
  }
  object
}

# Marks a method as twinset's own, and not a user's override.
built_in <- function(method) {
  structure(method, twinset_built_in = TRUE)
}

is_built_in <- function(method) {
  isTRUE(attr(method, "twinset_built_in"))
}

#' @export
print.twinset_generator <- function(x, ...) {
  r6 <- attr(x, "Dataset") %||% attr(x, "Sampler")
  names <- methods <- character()
  while (!is.null(r6) && !startsWith(r6$classname %||% "", "twinset_")) {
    names <- c(names, r6$classname)
    methods <- c(methods, names(r6$public_methods))
    r6 <- r6$get_inherit()
  }
  cli::cat_line(c(
    sprintf("<%s> %s", class(x)[[2L]], paste(names, collapse = " < ")),
    paste("Arguments:", toString(names(formals(x)))),
    paste("Methods:", toString(setdiff(methods, c("clone", ".recipe"))))
  ))
  invisible(x)
}
