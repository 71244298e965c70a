# Records the files, folders and environment variables that a user's R code
# touches while a cache is built. R has no hook for that, and a package must not
# change base or any other package. So while rows are computed, the functions
# that the code calls are masked by copies that note their paths first. What a
# package does inside such a call stays unseen.

start_watching <- function() {
  the$touched <- list()
}

# Returns the kinds and the names of what was touched.
stop_watching <- function() {
  touched <- the$touched
  the$touched <- NULL
  kinds <- rep(vapply(touched, `[[`, "", 1L), lengths(touched) - 1L)
  found <- as.character(unlist(lapply(touched, `[`, -1L)))
  wanted <- !is.na(found) & nchar(found, "bytes") %in% 1:1024 & validEnc(found)
  wanted[wanted] <- !duplicated(paste(kinds[wanted], found[wanted]))
  # Text that the locale cannot spell gives a warning, and names no file.
  suppressWarnings({
    paths <- wanted & kinds != "variable"
    found[paths] <- path.expand(found[paths])
    built <- wanted & kinds == "built"
    wanted[built] <- utils::file_test("-f", found[built])
  })
  kinds[built] <- "file"
  for (home in paste0(c(.libPaths(), R.home()), "/")) {
    wanted[wanted] <- !startsWith(paste0(found[wanted], "/"), home)
  }
  list(kinds[wanted], found[wanted])
}

# Runs one of `operations`, with masks in place if it computes rows for a cache.
run_operation <- function(op, arguments) {
  if (!is.null(the$touched) && op %in% computing_operations) {
    for (mask in unlist(lapply(code_in(arguments), masks_for), FALSE)) {
      remove <- insert_mask(mask$scope, mask$functions)
      do.call(on.exit, list(as.call(list(remove)), TRUE, after = FALSE))
    }
  }
  do.call(operations[[op]], arguments, TRUE)
}

computing_operations <- c("rows", "batches", "iterate", "read", "call")

code_in <- function(x) {
  if (is.function(x) || is.environment(x)) {
    list(x)
  } else if (is.list(x)) {
    unlist(lapply(Filter(is.recursive, unclass(x)), code_in), FALSE)
  }
}

# Puts `functions` between `scope` and its parent. Returns what undoes that.
insert_mask <- function(scope, functions) {
  if (identical(scope, globalenv())) {
    functions$.conflicts.OK <- TRUE # nolint: object_name_linter.
    base::attach(functions, name = "twinset:watching", warn.conflicts = FALSE)
    return(function() detach("twinset:watching"))
  }
  parent <- parent.env(scope)
  parent.env(scope) <- list2env(functions, parent = parent)
  function() parent.env(scope) <- parent
}

# For each scope of the code that `x` reaches, the functions to mask there.
# Finding that code is slow, so it is done once for each build.
masks_for <- function(x) {
  key <- rlang::obj_address(x)
  if (is.null(the$masks[[key]])) {
    seen <- find_dependencies(x, lenient = TRUE)$seen
    code <- Filter(\(f) is.function(f) && !is_from_package(f), seen)
    scopes <- lapply(code, \(f) outer_scope(environment(f)))
    groups <- split(seq_along(code), vapply(scopes, rlang::obj_address, ""))
    masks <- lapply(groups, \(k) new_mask(scopes[[k[[1L]]]], code[k]))
    # Holding `x` keeps its address from being reused.
    the$masks[[key]] <- list(x = x, masks = masks)
  }
  the$masks[[key]]$masks
}

forget_masks <- function() {
  the$masks <- the$noting <- NULL
}

is_from_package <- function(f) {
  env <- environment(f)
  is.null(env) || (!identical(env, globalenv()) && nzchar(environmentName(env)))
}

# The global environment, or else the last one before a package's.
outer_scope <- function(env) {
  while (!identical(env, globalenv())) {
    parent <- parent.env(env)
    if (nzchar(environmentName(parent)) && !identical(parent, globalenv())) {
      break
    }
    env <- parent
  }
  env
}

new_mask <- function(scope, code) {
  used <- lapply(code, \(f) names_used(f)[c("function", "any")])
  functions <- list("::" = noting_export)
  for (name in setdiff(unlist(used), c("", "::"))) {
    f <- get0(name, parent.env(scope))
    functions[[name]] <- noting(f, name)
  }
  list(scope = scope, functions = functions)
}

# Stands in for `::`.
noting_export <- function(pkg, name) {
  name <- as.character(substitute(name))
  pkg <- as.character(substitute(pkg))
  key <- paste(pkg, name)
  if (is.null(the$noting[[key]])) {
    the$noting[[key]] <- list(noting(getExportedValue(pkg, name), name))
  }
  the$noting[[key]][[1L]] %||% getExportedValue(pkg, name)
}

# A copy of `f` that notes what it touches, or NULL if it takes no path.
noting <- function(f, name) {
  if (typeof(f) != "closure" || is.object(f)) {
    return(NULL)
  }
  is_base <- isBaseNamespace(environment(f))
  note <- if (is_base) base_notes[[name]]
  note <- note %||% path_note(names(formals(f)), name, is_base)
  if (!is.null(note)) {
    note[[1L]] <- get(as.character(note[[1L]]))
    body(f) <- call("{", note, body(f))
    f
  }
}

base_notes <- list(
  file = quote(note_opened(description, open)),
  gzfile = quote(note_opened(description, open)),
  bzfile = quote(note_opened(description, open)),
  xzfile = quote(note_opened(description, open)),
  unz = quote(note_touched("file", description)),
  file.exists = quote(note_touched("path", c(...))),
  dir.exists = quote(note_touched("path", paths)),
  file.size = quote(note_touched("file", c(...))),
  file.create = quote(note_touched("written", c(...))),
  list.files = quote(note_listed(path, recursive)),
  dir = quote(note_listed(path, recursive)),
  list.dirs = quote(note_listed(path, recursive)),
  Sys.glob = quote(note_globbed(paths)),
  Sys.getenv = quote(note_touched("variable", x)),
  tempfile = quote(note_result("written", environment())),
  file.path = quote(note_result("built", environment())),
  paste = quote(note_result("built", environment())),
  paste0 = quote(note_result("built", environment())),
  sprintf = quote(note_result("built", environment()))
)

# Any other function shows by its name and its arguments' what it does.
path_note <- function(arguments, name, is_base) {
  reads <- grepl("(^f?|_)read|load", name, ignore.case = TRUE)
  writes <- grepl("write|save|^(cat|sink|dput|dump|capture.output)$", name)
  paths <- grep("^(file|path|filename|con)s?$", arguments, value = TRUE)
  paths <- setdiff(c(paths, if (reads) arguments[1L]), c("...", NA))
  if (name %in% c("write.csv", "write.csv2") && identical(arguments, "...")) {
    quote(note_table_written(sys.call(), parent.frame()))
  } else if (length(paths)) {
    kind <- if (writes && !reads) "written" else "file"
    call("note_arguments", kind, paths, quote(environment()), !is_base)
  }
}

note_touched <- function(kind, names) {
  if (is.character(names) && !is.null(the$touched)) {
    the$touched[[length(the$touched) + 1L]] <- c(kind, unname(unclass(names)))
  }
}

note_arguments <- function(kind, arguments, frame, may_list) {
  for (name in arguments) {
    if (!eval(call("missing", as.name(name)), frame)) {
      paths <- frame[[name]]
      note_touched(kind, paths)
      if (may_list && kind == "file" && is.character(paths)) {
        note_touched("folder", paths[suppressWarnings(dir.exists(paths))])
      }
    }
  }
}

# `write.csv()` evaluates its call anew, so only a path without side effects
# can be computed here too.
note_table_written <- function(call, caller) {
  file <- match.call(utils::write.table, call, envir = caller)$file
  calls <- setdiff(all.names(file), all.vars(file))
  if (all(calls %in% c("$", "[", "[[", "paste0", "file.path", "sprintf"))) {
    note_touched("written", eval(file, caller))
  }
}

note_opened <- function(path, mode) {
  note_touched(if (any(grepl("^[wa]", mode))) "written" else "file", path)
}

note_result <- function(kind, frame) {
  note <- as.call(list(note_touched, kind, quote(returnValue())))
  do.call(on.exit, list(note), envir = frame)
}

note_listed <- function(path, recursive) {
  if (isTRUE(recursive) && is.character(path)) {
    path <- c(path, list.dirs(path))
  }
  note_touched("folder", path)
}

note_globbed <- function(patterns) {
  while (is.character(patterns) && length(patterns)) {
    patterns <- dirname(patterns[grepl("[*?[]", patterns)])
    note_touched("folder", Sys.glob(patterns))
  }
}
