# R objects as bytes, for another process.

# A value, with its tensors and the Python objects behind it.
serialize_value <- function(x) {
  special <- list()
  seen <- list()
  hook <- function(reference) {
    if (!is_torch_pointer(reference) && !is_orphan_handle(reference)) {
      return(NULL)
    }
    # Two fields that held one tensor will hold one again.
    at <- Position(function(other) identical(other, reference), seen)
    if (is.na(at)) {
      at <- length(seen) + 1L
      seen[[at]] <<- reference
      special[[at]] <<- serialize_special(reference)
    }
    as.character(at)
  }
  body <- serialize(x, NULL, xdr = FALSE, refhook = hook)
  if (length(special)) {
    body <- serialize(new_parcel(body, special), NULL, xdr = FALSE)
  }
  body
}

new_parcel <- function(body, special) {
  structure(list(body = body, special = special), class = "twinset_parcel")
}

unserialize_value <- function(bytes) {
  x <- unserialize(bytes)
  if (!inherits(x, "twinset_parcel")) {
    return(x)
  }
  special <- lapply(x$special, unserialize_special)
  unserialize(x$body, refhook = function(at) special[[as.integer(at)]])
}

# A handle that no recipe can make again.
is_orphan_handle <- function(x) {
  inherits(x, "twinset_handle") && is_live(x) && isTRUE(x$orphan)
}

serialize_special <- function(x) {
  if (inherits(x, "twinset_handle")) {
    return(list(pickle = core_call("pickle", x)))
  }
  serialize_torch_pointer(x)
}

unserialize_special <- function(saved) {
  if (is.null(saved$pickle)) {
    return(unserialize_torch_pointer(saved))
  }
  handle <- list2env(saved, parent = emptyenv())
  orphan(structure(handle, class = "twinset_handle"))
}

orphan <- function(handle) {
  handle$orphan <- TRUE
  handle
}

# An object with the globals, packages and methods that it needs.
serialize_object <- function(x) {
  found <- find_dependencies(x, methods = TRUE)
  needs <- list(
    packages = intersect(rev(.packages()), found$packages),
    namespaces = intersect(loadedNamespaces(), c("bit64", found$namespaces)),
    settings = session_settings(),
    globals = c(names(globalenv()), names(found$globals))
  )
  parts <- list(x, found$globals, found$methods, found$options)
  object <- serialize_value(parts)
  serialize(list(needs, object), NULL, xdr = FALSE)
}

unserialize_object <- function(bytes) {
  parts <- unserialize(bytes)
  needs <- parts[[1L]]
  is_worker <- isTRUE(the$is_worker)
  if (is_worker) {
    apply_settings(needs$settings)
  }
  lapply(needs$namespaces, loadNamespace)
  for (package in needs$packages) {
    suppressPackageStartupMessages(
      library(package, character.only = TRUE, warn.conflicts = FALSE)
    )
  }
  object <- unserialize_value(parts[[2L]])
  globals <- object[[2L]]
  if (!is_worker) {
    globals <- globals[setdiff(names(globals), names(globalenv()))]
  }
  list2env(globals, globalenv())
  if (is_worker) {
    removed <- setdiff(as.character(the$sent_globals), needs$globals)
    rm(list = intersect(removed, names(globalenv())), envir = globalenv())
    the$sent_globals <- union(the$sent_globals, names(globals))
    install_methods(object[[3L]])
    options(as.list(object[[4L]]))
  }
  object[[1L]]
}

# A number that grows when `x`, anything that its code uses, or a setting of the
# session has changed. R copies a value before it modifies it, so comparing is
# nearly free.
revision_of <- function(x, id) {
  key <- as.character(id)
  used <- find_dependencies(x, methods = TRUE)$values
  values <- list(used, session_settings())
  known <- the$revisions[[key]]
  if (is.null(known) || !identical(attached(known$values), values)) {
    the$revision <- the$revision + 1L
    # The values may lead back to the loader, so they must not be held for good.
    entry <- the$objects[[id]]
    owner <- if (is.list(entry)) the$process else rlang::wref_key(entry)
    known <- list(number = the$revision, values = attach_to(owner, values))
    the$revisions[[key]] <- known
  }
  known$number
}
