# The R half of the calls that `twinset_r/session.py` describes. `the$exchange`
# is the transport: it takes the bytes of a call and returns those of the reply.

# Runs an operation of `twinset_r/entry.py`. With `owner`, the R objects among
# the arguments are only lent, for as long as `owner` lives. For `later`, see
# `fill_tensors()`.
core_call <- function(op, ..., owner = NULL, later = NULL) {
  if (is.null(the$exchange)) {
    start_python()
  }
  arguments <- list(...)
  reply <- open_message(the$exchange(seal(op, lift(arguments, owner))), later)
  if (reply[[1L]] == "error") {
    raise_from_python(reply[[2L]])
  }
  reply[[2L]]
}

# Runs an operation of `operations` for Python.
serve <- function(request) {
  # A user's code may now change a dataset: see `follow_recipe()`.
  the$followed <- NULL
  notices <- NULL
  calls <- NULL
  notice <- function(kind, condition) {
    notices[[length(notices) + 1L]] <<- list(kind, conditionMessage(condition))
  }
  failed <- function(condition) {
    seal("error", lift(report_for_python(condition, calls)), notices)
  }
  tryCatch(
    withCallingHandlers(
      {
        message <- open_message(request)
        result <- run_operation(message[[1L]], message[[2L]])
        seal("value", lift(result), notices)
      },
      error = function(e) calls <<- sys.calls(),
      warning = function(w) {
        if (getOption("warn") < 2L) {
          notice("warning", w)
          tryInvokeRestart("muffleWarning")
        }
      },
      message = function(m) {
        if (the$host != "r") {
          notice("message", m)
          tryInvokeRestart("muffleMessage")
        }
      }
    ),
    error = failed,
    interrupt = failed,
    twinset_needs_process = failed
  )
}

seal <- function(op, payload, notices = NULL) {
  force(payload)
  released <- the$released
  the$released <- NULL
  message <- list(op, payload, released, notices, wants_integer64())
  serialize(message, NULL, xdr = FALSE, version = 2L, refhook = hide_reference)
}

# Environments and pointers in attributes are not data.
hide_reference <- function(x) ""

open_message <- function(bytes, later = NULL) {
  # Python has now read all that the last message pointed to.
  the$in_flight <- NULL
  outer <- the$unfilled
  the$unfilled <- NULL
  on.exit(the$unfilled <- outer)
  message <- unserialize(bytes, refhook = revive)
  if (!is.null(the$unfilled)) {
    fill_tensors(the$unfilled, later)
  }
  for (id in message[[3L]]) {
    release_object(id)
  }
  for (text in message[[4L]]) {
    rlang::warn(text, class = "twinset_python_warning")
  }
  message
}

wants_integer64 <- function() {
  choice <- getOption("twinset.int64")
  if (is.null(choice) || identical(choice, "integer")) {
    return(NULL)
  }
  if (!identical(choice, "integer64")) {
    abort_argument(
      '{.code options(twinset.int64)} must be "integer" or "integer64".'
    )
  }
  if (!isNamespaceLoaded("bit64")) {
    rlang::check_installed("bit64", "for 64-bit integers.")
  }
  TRUE
}
