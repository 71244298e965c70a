# R is the host, and starts Python inside itself.

declare_python <- function() {
  if (the$host == "r" && !reticulate::py_available()) {
    reticulate::py_require(
      c("numpy>=1.26", "pyarrow>=17", "cloudpickle>=3"),
      python_version = ">=3.11"
    )
  }
}

start_python <- function() {
  # Starting Python draws random numbers in R.
  seed <- globalenv()$.Random.seed
  on.exit(restore_random_seed(seed))
  problem <- python_problem()
  if (!is.null(problem)) {
    cli::cli_abort("{problem}", class = errors("setup"), call = NULL)
  }
  # The folder stays on the path, because workers import from it too.
  path <- reticulate::import("sys", convert = FALSE)$path
  path$insert(0L, system.file("python", package = "twinset", mustWork = TRUE))
  hosted <- reticulate::import("twinset_r.transports.hosted")
  the$python <- hosted$HostedSession(serve)
  the$shares_memory <- TRUE
  the$exchange <- the$python$serve
  # R exits without shutting Python down.
  reg.finalizer(the, \(e) try(hosted$finish(), silent = TRUE), onexit = TRUE)
}

python_problem <- function() {
  found <- tryCatch(reticulate::py_config(), error = conditionMessage)
  if (is.character(found)) {
    return(paste(
      "Python could not be started. Set RETICULATE_PYTHON to a Python 3.11 or",
      "later that has numpy and pyarrow. reticulate said:", found
    ))
  }
  if (numeric_version(found$version) < "3.11") {
    return(sprintf(
      "twinset needs Python 3.11 or later, but %s is %s. Set %s to another.",
      found$python, found$version, "RETICULATE_PYTHON"
    ))
  }
  find_spec <- reticulate::import("importlib.util")$find_spec
  lacking <- Filter(function(x) is.null(find_spec(x)), c("numpy", "pyarrow"))
  if (length(lacking)) {
    sprintf(
      "Python lacks %s. Run: %s -m pip install %s",
      toString(lacking), shQuote(found$python), paste(lacking, collapse = " ")
    )
  }
}
