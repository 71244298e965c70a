# Records the files, folders and environment variables that R code touches while
# a cache is built. R has no hook for that, so base's own functions are wrapped
# for as long as a chunk of rows takes. Readers written in C, such as those of
# png, readr and data.table, pass their paths through `path.expand()`.

watched_calls <- list(
  file = quote(note_opened(description, open)),
  gzfile = quote(note_opened(description, open)),
  bzfile = quote(note_opened(description, open)),
  xzfile = quote(note_opened(description, open)),
  unz = quote(note_touched("file", description)),
  path.expand = quote(note_touched("file", path)),
  file.exists = quote(note_touched("path", c(...))),
  dir.exists = quote(note_touched("path", paths)),
  list.files = quote(note_listed(path, recursive)),
  dir = quote(note_listed(path, recursive)),
  list.dirs = quote(note_listed(path, recursive)),
  Sys.glob = quote(note_globbed(paths)),
  tempfile = quote(note_temporary(environment())),
  Sys.getenv = quote(note_variables(x, parent.frame()))
)

start_watching <- function() {
  the$unwatched <- the$unwatched %||% mget(names(watched_calls), baseenv())
  the$watchers <- the$watchers %||% Map(noting, the$unwatched, watched_calls)
  the$touched <- list()
  rebind_in_base(the$watchers)
}

# Returns the kinds and the names of what was touched.
stop_watching <- function() {
  rebind_in_base(the$unwatched)
  touched <- the$touched
  the$touched <- NULL
  kinds <- rep(vapply(touched, `[[`, "", 1L), lengths(touched) - 1L)
  found <- as.character(unlist(lapply(touched, `[`, -1L)))
  wanted <- !duplicated(paste(kinds, found)) & !is.na(found) & nzchar(found)
  paths <- kinds != "variable"
  found[paths] <- path.expand(found[paths])
  installed <- paste0(c(.libPaths(), R.home()), "/")
  for (home in installed) {
    wanted <- wanted & !startsWith(paste0(found, "/"), home)
  }
  list(kinds[wanted], found[wanted])
}

noting <- function(f, note) {
  note[[1L]] <- get(as.character(note[[1L]]))
  body(f) <- call("{", note, body(f))
  f
}

rebind_in_base <- function(functions) {
  # rlang's versions list all of base each time, and this runs often.
  lapply(names(functions), unlockBinding, baseenv())
  list2env(functions, baseenv())
  lapply(names(functions), lockBinding, baseenv())
  invisible()
}

note_touched <- function(kind, names) {
  if (is.character(names) && !is.null(the$touched)) {
    the$touched[[length(the$touched) + 1L]] <- c(kind, unname(unclass(names)))
  }
}

note_opened <- function(path, mode) {
  note_touched(if (any(grepl("^[wa]", mode))) "written" else "file", path)
}

note_temporary <- function(frame) {
  note <- as.call(list(note_touched, "written", quote(returnValue())))
  do.call(on.exit, list(note), envir = frame)
}

note_listed <- function(path, recursive) {
  if (isTRUE(recursive) && is.character(path)) {
    path <- c(path, the$unwatched$list.dirs(path))
  }
  note_touched("folder", path)
}

note_globbed <- function(patterns) {
  while (is.character(patterns) && length(patterns)) {
    patterns <- dirname(patterns[grepl("[*?[]", patterns)])
    note_touched("folder", the$unwatched$Sys.glob(patterns))
  }
}

# Packages look at many variables that have no bearing on their results.
note_variables <- function(names, caller) {
  if (!isNamespace(parent.env(caller))) note_touched("variable", names)
}
