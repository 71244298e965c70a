# Finds all that an R object holds and that its code uses.

# Returns the `values` that were reached, by name; those that are `globals`; and
# the `packages` and `namespaces` that the code calls. Something that cannot
# leave this process is an error, unless `lenient`. With `methods`, it also
# finds those of the session that a worker would lack.
find_dependencies <- function(x, lenient = FALSE, methods = FALSE) {
  found <- new.env(parent = emptyenv())
  found$lenient <- lenient
  found$values <- found$globals <- found$seen <- list()
  visit(x, "the dataset", found)
  if (methods) {
    visit_session_methods(found)
  }
  found
}

visit <- function(x, name, found) {
  if (found$lenient && !is.function(x)) {
    lapply(Filter(is.recursive, attributes(x)), visit, name, found)
  }
  if (!found$lenient && is.object(x)) {
    visit_class(x, name, found)
  }
  if (is.atomic(x) && !inherits(x, "connection")) {
    return()
  }
  if (is_torch_pointer(x)) {
    record(found, name, if (!found$lenient && is_tensor(x)) tensor_revision(x))
  } else if (cannot_travel(x)) {
    if (found$lenient) {
      return()
    }
    abort_argument(c(
      "{.field {name}} holds {.obj_type_friendly {x}}, which cannot leave R.",
      i = "Keep what it is made from, and make it where it is used."
    ))
  } else if (is.list(x)) {
    for (part in unclass(x)) {
      if (!missing(part)) visit(part, name, found)
    }
  } else if (is.function(x) || is.environment(x)) {
    visit_once(x, name, found)
  }
}

visit_class <- function(x, name, found) {
  found$classes <- union(found$classes, class(x))
  if (inherits(x, "data.table")) {
    # It changes in place, so comparing it with itself would show nothing.
    record(found, name, rlang::hash(x))
  } else if (typeof(x) == "S4" && !is.environment(x)) {
    found$namespaces <- union(found$namespaces, attr(class(x), "package"))
    lapply(attributes(x), visit, name, found)
  }
}

cannot_travel <- function(x) {
  inherits(x, c("connection", "python.builtin.object")) ||
    typeof(x) == "externalptr"
}

record <- function(found, name, value) {
  found$values <- c(found$values, rlang::set_names(list(value), name))
}

visit_once <- function(x, name, found) {
  if (any(vapply(found$seen, rlang::is_reference, NA, x))) {
    return()
  }
  found$seen <- c(found$seen, list(x))
  if (is.function(x)) {
    visit_function(x, found)
  } else if (inherits(x, "twinset_handle")) {
    record(found, name, if (found$lenient) x else core_call("revision", x))
  } else if (!nzchar(environmentName(x))) {
    visit_environment(x, found)
  }
}

visit_environment <- function(env, found) {
  # These change as twinset works, and say nothing about the data.
  incidental <- c(".handle", ".class", ".place", "clone")
  for (name in setdiff(sort(names(env), method = "radix"), incidental)) {
    value <- if (bindingIsActive(name, env)) {
      activeBindingFunction(name, env)
    } else {
      bound_value(name, env)
    }
    record(found, name, value)
    visit(value, name, found)
  }
}

# A function's frame may have an argument that is missing or cannot be computed.
bound_value <- function(name, env) {
  tryCatch(get(name, env, inherits = FALSE), error = function(e) NULL)
}

visit_function <- function(f, found) {
  env <- environment(f)
  if (is.null(env) || isNamespace(env)) {
    return()
  }
  used <- names_used(f)
  for (name in intersect(used$texts, names(options()))) {
    record(found, name, getOption(name))
    if (!found$lenient && is_from_script(getOption(name))) {
      found$options[name] <- list(getOption(name))
      visit(getOption(name), name, found)
    }
  }
  visit_s3_methods(env, found)
  found$namespaces <- union(found$namespaces, used$namespaces)
  dots <- if (used$dots) home_of("...", env, "any")
  if (!is.null(dots)) {
    values <- tryCatch(eval(quote(list(...)), dots), error = function(e) NULL)
    record(found, "dots", values)
    visit(values, "dots", found)
  }
  for (mode in c("function", "any")) {
    for (name in used[[mode]]) {
      visit_name(name, home_of(name, env, mode), found)
    }
  }
}

# Code does not name the S3 methods that it reaches, so take all visible ones.
visit_s3_methods <- function(env, found) {
  while (!nzchar(environmentName(env)) || identical(env, globalenv())) {
    if (any(vapply(found$scopes, identical, NA, env))) {
      return()
    }
    found$scopes <- c(found$scopes, env)
    for (name in sort(ls(env, pattern = "[.]."), method = "radix")) {
      if (is_s3_method(name, env)) {
        visit_name(name, env, found)
      }
    }
    env <- parent.env(env)
  }
}

is_s3_method <- function(name, env) {
  dots <- gregexpr(".", name, fixed = TRUE)[[1L]]
  generics <- setdiff(substring(name, 1L, dots - 1L), c("", "print", "plot"))
  known <- vapply(generics, exists, NA, env, mode = "function") |
    generics %in% c("Ops", "Math", "Summary")
  any(known) && is.function(bound_value(name, env))
}

visit_name <- function(name, home, found) {
  label <- if (is.null(home)) "base" else environmentName(home)
  if (startsWith(label, "package:")) {
    found$packages <- union(found$packages, sub("package:", "", label))
  } else if (label == "R_GlobalEnv" || !nzchar(label) || label %in% search()) {
    value <- bound_value(name, home)
    if (nzchar(label)) {
      found$globals[name] <- list(value)
    }
    record(found, name, value)
    visit(value, name, found)
  }
}

home_of <- function(name, env, mode) {
  while (!identical(env, emptyenv())) {
    if (exists(name, env, inherits = FALSE)) {
      if (mode == "any" || is.function(bound_value(name, env))) {
        return(env)
      }
    }
    env <- parent.env(env)
  }
}

# The free names of a function, by how it uses them. The analysis is slow, and
# runs before every epoch, so its results are kept.
names_used <- function(f) {
  code <- code_of(f)
  key <- rlang::hash(code)
  if (is.null(the$names_used[[key]])) {
    free <- suppressWarnings(codetools::findGlobals(f, merge = FALSE))
    all <- all.names(body(f))
    # `x <- f(x)` reads an outer `x`, although codetools counts it as local.
    reread <- read_before_set(body(f), names(formals(f)))
    texts <- text_constants(code)
    # Code can also reach a name through text, as in `get("x")` and "{x}".
    words <- setdiff(unlist(strsplit(c(texts, ""), "[^[:alnum:]._]+")), "")
    spelled <- if (any(all %in% lookups_by_text)) c(words, all)
    the$names_used[[key]] <- list(
      "function" = union(free$functions, intersect(words, texts)),
      any = setdiff(c(free$variables, reread, spelled), "..."),
      dots = any(grepl("^[.][.]([.]|[0-9]+)$", all)) &&
        !"..." %in% names(formals(f)),
      texts = texts,
      namespaces = all[which(all %in% c("::", ":::")) + 1L]
    )
  }
  the$names_used[[key]]
}

code_of <- function(f) {
  rlang::zap_srcref(call("function", formals(f), body(f)))
}

lookups_by_text <- c(
  "get", "get0", "mget", "glue", "str_glue", ".GlobalEnv", "globalenv", "parse"
)

read_before_set <- function(code, arguments) {
  known <- arguments
  reread <- character()
  walk <- function(x) {
    if (is.symbol(x)) {
      reread <<- c(reread, setdiff(as.character(x), c(known, "")))
    } else if (rlang::is_call(x, c("<-", "=", "for")) && is.symbol(x[[2L]])) {
      walk(x[[3L]])
      known <<- c(known, as.character(x[[2L]]))
      if (length(x) > 3L) walk(x[[4L]])
    } else if (rlang::is_call(x, c("$", "@"))) {
      walk(x[[2L]])
    } else if (is.call(x) && !rlang::is_call(x, c("function", "::", ":::"))) {
      lapply(as.list(x)[-1L], walk)
    }
  }
  walk(code)
  unique(reread)
}
