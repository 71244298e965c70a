# What a cache's key needs to know about an R object: by name, a hash of each
# value that it reaches, and the texts among them, which may name files.

fingerprint <- function(x) {
  # Each build starts here, and the code may have changed since the last.
  forget_masks()
  found <- find_dependencies(x, lenient = TRUE)
  packages <- unique(c(character(), found$packages, found$namespaces))
  versions <- lapply(rlang::set_names(sort(packages)), function(name) {
    installed <- name != "twinset" && nzchar(system.file(package = name))
    if (installed) unlist(packageVersion(name))
  })
  values <- c(if (is.function(x)) list(code = x), found$values)
  values <- c(values, list(packages = versions))
  groups <- split(values, factor(names(values), unique(names(values))))
  lapply(groups, function(group) fingerprint_value(unname(group)))
}

fingerprint_value <- function(value) {
  seen <- new.env(parent = emptyenv())
  stable <- stable_form(value, seen)
  if (!is.null(seen$unhashable)) {
    return(list(unhashable = seen$unhashable))
  }
  list(
    hash = hash_value(stable, hide_reference),
    texts = unname(Filter(validUTF8, unique(c(seen$texts, seen$constants)))),
    in_code = is.null(seen$texts), python = seen$python
  )
}

# Version 2 spells out ALTREP vectors, and its header has R's version.
hash_value <- function(x, refhook) {
  bytes <- serialize(x, NULL, version = 2L, refhook = refhook)
  bytes[1:14] <- as.raw(0L)
  rlang::hash(bytes)
}

# The value without what differs from session to session. Environments are left
# out, since `find_dependencies()` lists what is in them.
stable_form <- function(x, seen) {
  if (is_torch_pointer(x)) {
    return(serialize_torch_pointer(x))
  }
  if (inherits(x, "twinset_handle")) {
    seen$python <- c(seen$python, x)
  } else if (cannot_travel(x)) {
    seen$unhashable <- paste("an R", class(x)[[1L]])
  } else if (is.function(x) && !is.primitive(x)) {
    return(stable_code(x, seen))
  } else if (is.list(x)) {
    return(list(attributes(x), lapply(unclass(x), stable_form, seen)))
  } else if (!is.environment(x)) {
    texts <- if (is.character(x)) unique(as.vector(x)) else levels(x)
    # Like a table's column, a long vector may name files but not folders.
    long <- length(texts) > 32L || is.factor(x)
    slot <- if (long) "constants" else "texts"
    seen[[slot]] <- c(seen[[slot]], texts)
    return(x)
  }
  NULL
}

stable_code <- function(f, seen) {
  code <- code_of(f)
  seen$constants <- c(seen$constants, text_constants(code))
  deparse(code, control = c("keepNA", "keepInteger", "digits17"))
}

text_constants <- function(code) {
  if (is.call(code) || is.pairlist(code)) {
    unlist(lapply(as.list(code), \(x) if (!missing(x)) text_constants(x)))
  } else if (is.character(code)) {
    code
  }
}
