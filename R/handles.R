# Objects that one side holds for the other.
#
# Neither garbage collector sees a cycle that runs through the other. So what R
# builds in the core only borrows R objects: they belong to an `owner`
# environment, which the handle of the thing built keeps.

register_object <- function(x, owner = NULL) {
  free <- the$free_ids
  id <- if (length(free)) free[[length(free)]] else length(the$objects) + 1L
  the$free_ids <- free[-length(free)]
  the$objects[[id]] <- if (is.null(owner)) list(x) else attach_to(owner, x)
  id
}

registered_object <- function(id) {
  entry <- the$objects[[id]]
  if (is.list(entry)) entry[[1L]] else attached(entry)
}

release_object <- function(id) {
  the$objects[id] <- list(NULL)
  the$revisions[[as.character(id)]] <- NULL
  the$free_ids <- c(the$free_ids, id)
}

# Keeps `x` for as long as `owner` lives, without `x` being serialised with it.
attach_to <- function(owner, x) {
  rlang::new_weakref(owner, list2env(list(x = x), parent = emptyenv()))
}

attached <- function(reference) {
  rlang::wref_value(reference)$x
}

# Keeps a Python object alive. A finaliser must not call Python, so the release
# goes with the next message.
new_handle <- function(id) {
  handle <- new.env(parent = emptyenv())
  handle$id <- id
  handle$process <- the$process
  class(handle) <- "twinset_handle"
  reg.finalizer(handle, release_handle)
  handle
}

release_handle <- function(handle) {
  the$released <- c(the$released, handle$id)
}

# For a handle whose object borrows the R objects that `source` owns.
depend_on <- function(handle, source) {
  handle$source <- attach_to(handle, source)
  handle
}

is_live <- function(handle) {
  !is.null(handle) && identical(handle$process, the$process)
}

# The id of a handle that has no recipe. It may have come with a pickle of its
# object, which `serialize_object()` and `py_dataset()` provide.
handle_id <- function(handle) {
  if (!is_live(handle)) {
    if (is.null(handle$pickle)) {
      abort_state("This object was saved without the Python object behind it.")
    }
    handle$restored <- core_call("unpickle", handle$pickle)
    handle$id <- handle$restored$id
    handle$process <- the$process
  }
  handle$id
}

# The core object that `recipe` makes, which is `list(op, ...)`. `holder` caches
# it until the recipe, or a dataset in it, changes, or until it is read back in
# another process.
follow_recipe <- function(holder, recipe) {
  if (is.null(the$followed)) {
    # A dataset comes up many times in one recipe, but is checked only once.
    the$followed <- new.env(parent = emptyenv())
    on.exit(the$followed <- NULL)
  }
  inputs <- list(recipe, input_handles(recipe))
  handle <- holder$.handle
  if (!is_live(handle) || !identical(attached(handle$inputs), inputs)) {
    declare_packages_for(recipe)
    owner <- new.env(parent = emptyenv())
    handle <- do.call(core_call, c(recipe, list(owner = owner)), quote = TRUE)
    handle$owner <- owner
    handle$inputs <- attach_to(owner, inputs)
    holder$.handle <- handle
  }
  handle
}

# The handles and hooks of the datasets in a recipe, to notice when they change.
input_handles <- function(x) {
  if (is_any_dataset(x)) {
    list(core_of(x), hook_names %in% names(x), .subset2(x, "splits_by_rank"))
  } else if (rlang::is_bare_list(x)) {
    lapply(x[vapply(x, is.recursive, NA)], input_handles)
  }
}
