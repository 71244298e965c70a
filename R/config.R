#' Report the set-up
#'
#' Starts Python if it can, and says what is in use and what to fix.
#'
#' @return A list, which prints as a report. Its `problems` are empty if
#'   twinset can run.
#' @examples
#' twinset_config()
#' @export
twinset_config <- function() {
  packages <- c("twinset", "reticulate", "nanoarrow", "torch")
  config <- list(R = paste(getRversion(), "at", R.home()))
  for (name in packages) {
    installed <- nzchar(system.file(package = name))
    config[[name]] <- if (installed) format(packageVersion(name)) else "none"
  }
  config$output <- default_output()
  python <- tryCatch(core_call("versions"), error = conditionMessage)
  config <- if (is.list(python)) c(config, python) else config
  config$problems <- if (is.list(python)) character() else python
  structure(config, class = "twinset_config")
}

#' @export
print.twinset_config <- function(x, ...) {
  facts <- unlist(x[names(x) != "problems"])
  cli::cat_line(format(paste0(names(facts), ":")), " ", facts)
  cli::cat_line(if (length(x$problems)) x$problems else "Nothing to fix.")
  invisible(x)
}
