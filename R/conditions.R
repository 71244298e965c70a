# Classed conditions, and their passage to and from Python.

# R torch's classes come second, so that handlers written for it still fire.
errors <- function(kind) {
  theirs <- switch(kind,
    row = "index_error",
    setup = "runtime_error",
    "value_error"
  )
  c(sprintf("twinset_%s_error", kind), theirs, "twinset_error")
}

abort_argument <- function(message, ..., .envir = parent.frame()) {
  cli::cli_abort(
    message, ...,
    class = errors("argument"), call = NULL, .envir = .envir
  )
}

abort_row <- function(message, .envir = parent.frame()) {
  cli::cli_abort(message, class = errors("row"), call = NULL, .envir = .envir)
}

abort_state <- function(message, .envir = parent.frame()) {
  cli::cli_abort(message, class = errors("state"), call = NULL, .envir = .envir)
}

# A fault in a value. The template and its facts go along, so that Python can
# give the positions in its own base.
abort_data <- function(template, ...) {
  facts <- list(...)
  shown <- lapply(facts, format, scientific = FALSE)
  for (name in c("field", "other")) {
    path <- paste(facts[[name]], collapse = ".")
    shown[[name]] <- sub("^field ``$", "the value", sprintf("field `%s`", path))
  }
  verbs <- intersect(c("drop", "fill"), names(facts))
  shown[verbs] <- sprintf("`dataset_%s()`", shown[verbs])
  message <- template
  slots <- gregexpr("[{][a-z]+[}]", message)
  keys <- gsub("[{}]", "", regmatches(message, slots)[[1L]])
  regmatches(message, slots) <- list(as.character(shown[keys]))
  substr(message, 1L, 1L) <- toupper(substr(message, 1L, 1L))
  rlang::abort(
    message, errors("data"),
    template = template, facts = facts, call = NULL
  )
}

# Adds the row to an error in a user's code, which keeps its class.
blame_row <- function(condition, row) {
  if (is.null(condition[["row"]]) && is.character(condition$message)) {
    condition$twinset_message <- conditionMessage(condition)
    condition$row <- row
    condition$message[[1L]] <- sprintf(
      "%s\nWhile reading row %.0f.", condition$message[[1L]], row
    )
    stop(condition)
  }
}

report_for_python <- function(condition, calls) {
  if (inherits(condition, "interrupt")) {
    return(list(interrupt = TRUE))
  }
  if (!is.null(condition[["python"]])) {
    return(list(python = condition[["python"]]))
  }
  if (!is.null(condition[["template"]])) {
    return(list(template = condition$template, facts = condition$facts))
  }
  call <- conditionCall(condition)
  blamed <- !is.null(condition[["twinset_message"]])
  original <- new_link(id = register_object(condition), kind = "condition")
  list(
    message = paste(
      cli::ansi_strip(
        if (blamed) condition$twinset_message else conditionMessage(condition)
      ),
      collapse = "\n"
    ),
    call = if (!is.null(call)) brief_call(call),
    row = if (blamed) condition$row,
    classes = class(condition),
    calls = users_calls(calls),
    original = original
  )
}

brief_call <- function(call) {
  strtrim(deparse(call, nlines = 1L, width.cutoff = 120L), 160L)
}

# The stack, less the bridge above the user's code and the handlers below it.
users_calls <- function(calls) {
  lines <- vapply(calls, brief_call, "")
  start <- max(0L, grep("^do.call[(]operations", lines)) + 1L
  lines <- lines[-seq_len(start)]
  handlers <- grep("^([.]handleSimpleError|[(]function [(]e[)])", lines)
  lines <- lines[seq_len(min(handlers, length(lines) + 1L) - 1L)]
  ours <- "^(withCallingHandlers|with_rng|do.call[(]name|(evaluate|fetch)_r)"
  utils::tail(lines[!grepl(ours, lines)], 20L)
}

raise_from_python <- function(report) {
  if (isTRUE(report$interrupt)) {
    rlang::interrupt()
  }
  if (!is.null(report$original)) {
    stop(report$original)
  }
  rlang::abort(
    report$message, unique(c(report$classes, "twinset_error")),
    row = report$row, traceback = report$traceback, python = report$python,
    call = NULL, use_cli_format = FALSE
  )
}
