# R torch's arguments for setting up workers.

find_listed_globals <- function(globals, env) {
  if (!is.character(globals)) {
    return(globals)
  }
  unknown <- Filter(function(name) !exists(name, env), globals)
  if (length(unknown)) {
    cli::cli_abort(
      "{.arg worker_globals} names {.val {unknown}}, which cannot be found.",
      class = c(errors("argument"), "runtime_error"), call = NULL
    )
  }
  mget(globals, env, inherits = TRUE)
}

# The function that each worker runs first, or NULL if it needs none.
worker_start <- function(arguments) {
  needs <- arguments[c("worker_packages", "worker_globals", "worker_init_fn")]
  if (any(lengths(needs) > 0L)) {
    do.call(new_worker_start, unname(needs), quote = TRUE)
  }
}

new_worker_start <- function(packages, globals, init) {
  list(packages, globals, init)
  function(id) {
    for (package in packages) {
      library(package, character.only = TRUE)
    }
    list2env(as.list(globals), globalenv())
    if (!is.null(init)) {
      init(id)
    }
    NULL
  }
}
