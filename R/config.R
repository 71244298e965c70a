#' Report the set-up
#'
#' Starts Python if it can, and says what is in use and what to fix.
#'
#' `twinset_ready()` guards examples, vignettes and tests. During `R CMD check`
#' it lets reticulate download nothing, so it is `FALSE` there unless Python is
#' running or `RETICULATE_PYTHON` names one.
#'
#' @return `twinset_config()` returns a list, which prints as a report. Its
#'   `problems` are empty if twinset can run. `twinset_ready()` returns whether
#'   it can.
#' @examples
#' if (twinset_ready()) twinset_config()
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
  if (isNamespaceLoaded("torch") && !torch::torch_is_installed()) {
    advice <- "R torch lacks its libraries. Run torch::install_torch()."
    config$problems <- c(config$problems, advice)
  }
  structure(config, class = "twinset_config")
}

#' @rdname twinset_config
#' @export
twinset_ready <- function() {
  if (!is.null(the$exchange)) {
    return(TRUE)
  }
  may_start <- !is_being_checked() || nzchar(Sys.getenv("RETICULATE_PYTHON")) ||
    reticulate::py_available()
  may_start && !length(twinset_config()$problems)
}

is_being_checked <- function() {
  nzchar(Sys.getenv("_R_CHECK_PACKAGE_NAME_"))
}

#' @export
print.twinset_config <- function(x, ...) {
  facts <- unlist(x[names(x) != "problems"])
  cli::cat_line(format(paste0(names(facts), ":")), " ", facts)
  cli::cat_line(if (length(x$problems)) x$problems else "Nothing to fix.")
  invisible(x)
}
