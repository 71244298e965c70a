# R is the host, and starts Python inside itself.

# The lowest versions, as in pyproject.toml. Only workers need cloudpickle, and
# zlib-ng only makes checksums faster.
python_packages <- c(
  numpy = if (.Platform$OS.type == "windows") "2" else "1.26",
  pyarrow = "18.1", cloudpickle = "3", zlib_ng = "0.5"
)

optional_packages <- c("cloudpickle", "zlib_ng")

requirements <- function(names = base::names(python_packages)) {
  paste0(sub("_", "-", names), ">=", python_packages[names])
}

declare_python <- function() {
  if (the$host == "r" && !reticulate::py_available()) {
    reticulate::py_require(requirements(), python_version = ">=3.11")
  }
}

start_python <- function() {
  # Starting Python draws random numbers in R.
  seed <- globalenv()$.Random.seed
  on.exit(restore_random_seed(seed))
  limit_threads_in_checks()
  announce_cache_folder()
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
  the$finish_filling <- the$python$finish_filling
  # R exits without shutting Python down.
  reg.finalizer(the, \(e) try(hosted$finish(), silent = TRUE), onexit = TRUE)
}

# Where the core and its workers keep local copies, unless TWINSET_CACHE_DIR
# says. Each function that takes a path announces it anew.
announce_cache_folder <- function() {
  if (the$host == "r") {
    folder <- file.path(tools::R_user_dir("twinset", "cache"), "data")
    Sys.setenv(TWINSET_HOST_CACHE_DIR = path.expand(folder))
  }
}

# CRAN allows two. The core and Arrow read the first variable, numpy the second.
limit_threads_in_checks <- function() {
  if (!tolower(Sys.getenv("_R_CHECK_LIMIT_CORES_")) %in% c("", "false")) {
    Sys.setenv(OMP_THREAD_LIMIT = "2", OPENBLAS_NUM_THREADS = "2")
  }
}

python_problem <- function() {
  found <- tryCatch(reticulate::py_config(), error = conditionMessage)
  if (is.character(found)) {
    return(paste(
      "Python could not be started. Set RETICULATE_PYTHON to a Python 3.11 or",
      "later that has numpy and pyarrow. reticulate said:", found
    ))
  }
  # reticulate made this Python before it knew what twinset needs.
  managed <- isTRUE(found$ephemeral)
  restart <- "Restart R, and call library(twinset) before Python starts."
  if (numeric_version(found$version) < "3.11") {
    return(paste(
      sprintf("twinset needs Python 3.11 or later, but %s is", found$python),
      paste0(found$version, "."),
      if (managed) restart else "Restart R with RETICULATE_PYTHON set to one."
    ))
  }
  if (managed && length(unmet <- unmet_packages())) {
    try(suppressWarnings(reticulate::py_require(requirements(unmet))), TRUE)
    reticulate::import("importlib")$invalidate_caches()
  }
  if (length(unmet <- setdiff(unmet_packages(), optional_packages))) {
    install <- sprintf(
      "Run %s -m pip install %s and restart R.",
      shQuote(found$python), paste(shQuote(requirements(unmet)), collapse = " ")
    )
    return(sprintf(
      "Python lacks %s. %s",
      toString(requirements(unmet)), if (managed) restart else install
    ))
  }
  other_core()
}

unmet_packages <- function() {
  is_met <- function(name, lowest) {
    version <- tryCatch(python_version_of(name), error = function(e) "0")
    utils::compareVersion(sub("[.]?[^0-9.].*", "", version), lowest) >= 0
  }
  names(which(!mapply(is_met, names(python_packages), python_packages)))
}

python_version_of <- function(module) {
  reticulate::import(module)$`__version__`
}

# A core that Python has imported already hides the one in this package.
other_core <- function() {
  modules <- reticulate::import("sys", convert = FALSE)$modules
  ours <- format(packageVersion("twinset"))
  if (reticulate::py_to_r(modules$`__contains__`("twinset"))) {
    theirs <- python_version_of("twinset")
    if (theirs != ours) {
      sprintf(
        paste(
          "Python has imported twinset %s, but the R package is %s. Install",
          "the same version of both, and restart R."
        ),
        theirs, ours
      )
    }
  }
}
