# Makes the twinset R package loadable for a Python host. Python sources this
# file into an embedded R, or runs it as the script of a child R.

# Returns the problem as text, or nothing once the package is attached.
boot <- function(arguments) {
  version <- arguments[[1]]
  carried <- arguments[[2]]
  needed <- arguments[-(1:3)]
  found <- vapply(needed, function(name) system.file(package = name), "")
  if (!all(nzchar(found))) {
    quoted <- toString(dQuote(needed[!nzchar(found)], FALSE))
    return(sprintf(
      "R lacks packages that twinset needs. In R, run install.packages(c(%s)).",
      quoted
    ))
  }
  installed <- suppressWarnings(
    utils::packageDescription("twinset", fields = "Version")
  )
  if (!identical(installed, version)) {
    problem <- use_carried_package(carried, arguments[[3]])
    if (length(problem)) {
      return(problem)
    }
  }
  library(twinset, warn.conflicts = FALSE)
  character()
}

# The Python distribution carries the R code, which is installed once for each
# release of it and of R.
use_carried_package <- function(source, digest) {
  cache <- tools::R_user_dir("twinset", "cache")
  library <- file.path(cache, paste0("R-", getRversion(), "-", digest))
  if (!dir.exists(library)) {
    draft <- tempfile("draft-", cache)
    dir.create(draft, recursive = TRUE)
    on.exit(unlink(draft, recursive = TRUE))
    log <- suppressWarnings(system2(
      file.path(R.home("bin"), "R"),
      c("CMD", "INSTALL", "--no-docs", "-l", shQuote(draft), shQuote(source)),
      stdout = TRUE, stderr = TRUE
    ))
    if (!is.null(attr(log, "status"))) {
      lines <- c("The twinset R package could not be installed:", log)
      return(paste(lines, collapse = "\n"))
    }
    # If another process was faster, its copy stays.
    suppressWarnings(file.rename(draft, library))
  }
  .libPaths(c(library, .libPaths()))
  character()
}

run_child <- function() {
  parent <- strsplit(Sys.getenv("TWINSET_PARENT"), ":", fixed = TRUE)[[1]]
  Sys.unsetenv("TWINSET_PARENT")
  socket <- socketConnection(
    "127.0.0.1", as.integer(parent[[1]]),
    blocking = TRUE, open = "a+b", timeout = 1e8, options = "no-delay"
  )
  send <- function(bytes) {
    size <- as.raw(length(bytes) %/% 256^(0:7) %% 256)
    writeBin(c(size, bytes), socket)
  }
  send(charToRaw(parent[[2]]))
  # The parent proves itself too, before anything that it sends is run.
  proof <- charToRaw(parent[[3]])
  if (!identical(readBin(socket, "raw", 8L + length(proof))[-(1:8)], proof)) {
    quit("no")
  }
  problem <- boot(commandArgs(trailingOnly = TRUE))
  if (length(problem)) {
    send(charToRaw(paste0("p", problem)))
    # Closing first could discard the message.
    while (length(readBin(socket, "raw", 1024L))) NULL
  } else {
    getNamespace("twinset")$serve_parent(socket)
  }
}

if (sys.nframe() == 0L) {
  local({
    # The user's globals will live here, so take ours out of their way.
    ours <- list2env(as.list(globalenv()), parent = baseenv())
    rm(list = ls(globalenv()), envir = globalenv())
    for (name in ls(ours)) environment(ours[[name]]) <- ours
    invisible(ours$run_child())
  })
} else {
  boot
}
