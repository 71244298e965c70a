# Python is the host, and runs this R through rpy2.

embed <- function(serve_in_python) {
  the$host <- "embedded"
  the$shares_memory <- TRUE
  the$exchange <- serve_in_python
  # R torch would break PyTorch, so stop any code that is about to load it.
  watch <- function(name, tracer) {
    suppressMessages(trace(name, tracer, print = FALSE, where = baseenv()))
  }
  watch("loadNamespace", bquote(.(refuse_torch)(as.character(package)[[1L]])))
  watch("source", bquote(if (!missing(file)) .(refuse_torch_in)(file)))
  invisible()
}

refuse_torch <- function(names) {
  if (the$host == "embedded" && "torch" %in% names) {
    # Not an error, which `requireNamespace()` would swallow.
    stop(rlang::cnd(
      "twinset_needs_process",
      message = paste(
        "This code uses R torch, which cannot share a process with PyTorch.",
        "Pass `process=True`."
      )
    ))
  }
}

# A method may name R torch long before it runs, so look at the code as well.
refuse_torch_in <- function(file) {
  if (isTRUE(the$scanning) && rlang::is_string(file) && file.exists(file)) {
    names <- all.names(parse(file, keep.source = FALSE, encoding = "UTF-8"))
    refuse_torch(sub("^(luz|torch[a-z]+)$", "torch", names))
  }
}
