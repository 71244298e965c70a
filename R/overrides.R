# Which of `.getitem` and `.getbatch` a dataset really has. The most derived
# definition wins. This works on instances, so it covers R torch's too.

reads_batches <- function(dataset) {
  depth <- method_depth(dataset, ".getbatch")
  depth == 0 || (depth < Inf && depth <= method_depth(dataset, ".getitem"))
}

reads_items <- function(dataset) {
  method_depth(dataset, ".getitem") <= method_depth(dataset, ".getbatch")
}

# How many classes up a method is defined. R6 gives each class in the chain its
# own enclosing environment.
method_depth <- function(dataset, name) {
  method <- .subset2(dataset, name)
  if (!is.function(method) || !is.null(attr(method, "twinset_derived"))) {
    return(Inf)
  }
  home <- environment(method)
  env <- .subset2(dataset, ".__enclos_env__")
  depth <- 0
  while (!is.null(env)) {
    if (identical(home, env)) {
      return(depth)
    }
    env <- env$super$.__enclos_env__
    depth <- depth + 1
  }
  0
}

# Under a child's `.getitem`, the parent's `.getbatch` is NULL, except to the
# parent's own `.getitem`, which the child may call and which may use it.
hide_inherited_getbatch <- function(dataset) {
  getbatch <- dataset$.getbatch
  if (is.null(getbatch) || reads_batches(dataset)) {
    return()
  }
  getitem <- dataset$.getitem
  running <- 0L
  rm(list = c(".getitem", ".getbatch"), envir = dataset)
  dataset$.getitem <- function(...) {
    running <<- running + 1L
    on.exit(running <<- running - 1L)
    getitem(...)
  }
  makeActiveBinding(".getbatch", function() if (running) getbatch, dataset)
}

hook_names <- c("sizes", "prefetch", "collater", "splits_by_rank")

# Which of the optional members a user has given a dataset.
own_hooks <- function(dataset) {
  own <- function(name) {
    ours <- inherits(dataset, c("twinset_dataset", "twinset_iterable")) &&
      exists(name, dataset, inherits = FALSE)
    # The core reaches the members of a Python dataset by itself.
    ours && (is.null(dataset$.instance) || !bindingIsActive(name, dataset)) &&
      !is_built_in(dataset[[name]])
  }
  takes_rows <- function(name) {
    own(name) && is.function(dataset[[name]]) &&
      length(formals(dataset[[name]])) > 0L
  }
  list(
    sizes = own("sizes"), splits_by_rank = own("splits_by_rank"),
    prefetch = takes_rows("prefetch"), collater = takes_rows("collater")
  )
}

# The handle of a dataset that the core can read by itself, or NULL if some
# method of a user's must run.
core_of <- function(dataset) {
  if (!is.function(dataset$.core)) {
    return(NULL)
  }
  followed <- the$followed
  key <- rlang::obj_address(dataset)
  if (!is.null(followed[[key]])) {
    return(followed[[key]]$core)
  }
  methods <- mget(
    c(".getitem", ".getbatch", ".iter", ".length"), dataset,
    ifnotfound = list(NULL)
  )
  if (all(vapply(methods, function(f) is.null(f) || is_built_in(f), NA))) {
    core <- dataset$.core()
    if (!is.null(followed)) {
      followed[[key]] <- list(core = core, dataset = dataset)
    }
    core
  }
}
