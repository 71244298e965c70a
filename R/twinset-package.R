#' @details
#' Start with `vignette("twinset")`. Make a dataset with [table_dataset()],
#' [read_dataset()] or [dataset()], and load it with [dataloader()].
#' @keywords internal
#' @importFrom R6 R6Class
#' @importFrom rlang %||%
#' @importFrom utils packageVersion
"_PACKAGE"

#' @importFrom coro as_iterator
#' @export
coro::as_iterator

#' @importFrom coro loop
#' @export
coro::loop

#' @importFrom coro yield
#' @export
coro::yield

# What belongs to this R process. `.onLoad()` fills it.
the <- new.env(parent = emptyenv())

.onLoad <- function(libname, pkgname) {
  # Serialising copies an environment, so only live handles point to this one.
  the$process <- new.env(parent = emptyenv())
  the$host <- "r"
  the$objects <- list()
  the$free_ids <- integer()
  the$revisions <- list()
  the$revision <- 0L
  the$tensor_revisions <- new.env(parent = emptyenv())
  the$unseen_bytes <- the$largest_bytes <- the$stranded_bytes <- 0
  delayedAssign("torch", torch_calls(), assign.env = the)
  delayedAssign("torch_rng", torch_rng(), assign.env = the)
  # Under a Python host, reticulate must not even be loaded.
  setHook(packageEvent("reticulate", "onLoad"), function(...) declare_python())
  if (isNamespaceLoaded("reticulate")) {
    declare_python()
  }
}

utils::globalVariables(
  c("self", "private", "super", ".__class__", ".__new__", "..")
)
