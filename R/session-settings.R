# The settings of an R session that can change what code computes. A worker
# takes them over before each pass.

session_settings <- function() {
  list(
    libraries = .libPaths(),
    rng = RNGkind(),
    folder = getwd(),
    options = travelling_options(),
    variables = travelling_variables(),
    locale = vapply(locale_categories, Sys.getlocale, ""),
    torch_dtype = if (isNamespaceLoaded("torch")) default_torch_type()
  )
}

locale_categories <- c("LC_COLLATE", "LC_CTYPE", "LC_MONETARY", "LC_TIME")

# Any option may change what code computes, but some only steer the session.
travelling_options <- function() {
  local <- c("echo", "warn", "verbose", "warning.expression", "width", "device")
  all <- options()
  Filter(is_plain_data, all[setdiff(names(all), local)])
}

is_plain_data <- function(x) {
  is.atomic(x) || (is.list(x) && all(vapply(unclass(x), is_plain_data, NA)))
}

travelling_variables <- function() {
  all <- as.list(Sys.getenv())
  own <- c("R_SESSION_TMPDIR", "OMP_NUM_THREADS", "TWINSET_SEAT")
  all[setdiff(names(all), own)]
}

apply_settings <- function(settings) {
  .libPaths(settings$libraries)
  suppressWarnings(do.call(RNGkind, as.list(settings$rng)))
  setwd(settings$folder)
  present <- names(travelling_variables())
  Sys.unsetenv(setdiff(present, names(settings$variables)))
  do.call(Sys.setenv, settings$variables)
  Map(Sys.setlocale, locale_categories, settings$locale)
  current <- options()[names(settings$options)]
  options(settings$options[!mapply(identical, settings$options, current)])
  removed <- setdiff(as.character(the$sent_options), names(settings$options))
  options(rlang::rep_named(removed, list(NULL)))
  the$sent_options <- names(settings$options)
  dtype <- settings$torch_dtype %||% "float32"
  if (dtype != "float32" || isNamespaceLoaded("torch")) {
    set_default_torch_type(dtype)
  }
}
