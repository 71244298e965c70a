#' Use a Python dataset class
#'
#' Makes a generator like those of [dataset()] from a Python class: one of
#' twinset's, one with `__len__` and `__getitem__`, or an iterable. Rows count
#' from 1. The instance's fields and methods are members of the R object, and a
#' whole number such as `5` reaches Python as an `int`.
#'
#' [saveRDS()] keeps an instance of up to 16 MiB as it is. A larger one is made
#' again from its arguments, unless R has set a field or called a method on it,
#' in which case reading it back is an error.
#'
#' @param source The path of a `.py` file, or the name of a module.
#' @param name The class, or a function that returns a dataset.
#' @param process Whether the Python code runs in a process of its own. By
#'   default it does if it imports PyTorch, which cannot share one with R torch.
#' @return A generator.
#' @examplesIf twinset_ready()
#' file <- tempfile(fileext = ".py")
#' writeLines(c(
#'   "class Squares:",
#'   "    def __init__(self, n): self.n = n",
#'   "    def __len__(self): return self.n",
#'   "    def __getitem__(self, i): return i * i"
#' ), file)
#' py_dataset(file, "Squares")(5)[3:5]
#' @export
py_dataset <- function(source, name, process = NULL) {
  if (!rlang::is_string(source) || !rlang::is_string(name)) {
    abort_argument("{.arg source} and {.arg name} must each be one string.")
  }
  if (endsWith(source, ".py")) {
    if (!file.exists(source)) {
      abort_argument("{.file {source}} does not exist.")
    }
    source <- normalizePath(source)
  }
  found <- new.env(parent = emptyenv())
  found$recipe <- list("python_class", source, name, process)
  about <- core_call("class_about", follow_recipe(found, found$recipe))
  methods <- lapply(rlang::set_names(as.character(about$methods)), forwarder)
  parent <- view_class(
    NULL, about$iterable, !!!methods,
    .class = found, .core = function() python_instance(self)
  )
  define <- if (about$iterable) iterable_dataset else dataset
  define(
    name, parent,
    initialize = python_initialize(about$parameters),
    parent_env = topenv()
  )
}

# Passes on only the arguments that were given, so Python's defaults apply.
python_initialize <- function(parameters) {
  formals <- lapply(parameters, function(parameter) {
    switch(parameter[[2L]],
      none = rlang::missing_arg(),
      value = parameter[[3L]],
      code = call("python_default", parameter[[3L]])
    )
  })
  names(formals) <- vapply(parameters, `[[`, "", 1L)
  body <- quote(start_python_instance(self, environment()))
  rlang::new_function(formals[!duplicated(names(formals))], body)
}

start_python_instance <- function(self, frame) {
  given <- Filter(
    function(name) !eval(call("missing", as.name(name)), frame),
    setdiff(names(frame), "...")
  )
  dots <- if ("..." %in% names(frame)) eval(quote(list(...)), frame)
  self$.arguments <- split_arguments(c(mget(given, frame), dots))
  instance <- python_instance(self)
  about <- core_call("about", instance)
  if (about$iterable != is_iterable_dataset(self)) {
    abort_argument(c(
      "A Python function that returns an iterable must say so.",
      i = "Annotate its result, as in {.code -> Iterable}."
    ))
  }
  if (!about$batched && is_built_in(self$.getbatch)) {
    rm(".getbatch", envir = self)
  }
  self$.draws <- about$draws
  bind_members(self)
}

python_instance <- function(self) {
  handle <- self$.instance
  if (is_live(handle) || !is.null(handle$pickle)) {
    return(handle)
  }
  if (isTRUE(handle$changed)) {
    abort_state(c(
      "This Python dataset was changed, and was too large to save with it.",
      i = "Make it again, or save it with {.fn save_dataset}."
    ))
  }
  class <- follow_recipe(self$.class, self$.class$recipe)
  arguments <- self$.arguments
  handle <- orphan(
    core_call("instantiate", class, arguments$positional, arguments$named)
  )
  handle$pickle <- core_call("member", handle, "snapshot")
  self$.instance <- handle
  handle
}

# Runs something that may change the instance, and keeps its snapshot current.
change_instance <- function(self, ...) {
  handle <- python_instance(self)
  on.exit({
    handle$pickle <- core_call("member", handle, "snapshot")
    handle$changed <- TRUE
  })
  core_run("member", handle, ...)
}

forwarder <- function(name) {
  body <- bquote(call_python_method(self, .(name), list(...)))
  built_in(rlang::new_function(rlang::pairlist2(... = ), body))
}

call_python_method <- function(self, name, arguments) {
  arguments$.refer_to_state_dict <- NULL
  arguments <- split_arguments(arguments)
  change_instance(self, "call", name, arguments$positional, arguments$named)
}

bind_members <- function(self) {
  members <- core_call("member", python_instance(self), "members")
  lapply(setdiff(names(members), names(self)), function(name) {
    if (members[[name]]) {
      self[[name]] <- function(...) call_python_method(self, name, list(...))
      return()
    }
    makeActiveBinding(name, env = self, fun = function(value) {
      if (missing(value)) {
        core_call("member", python_instance(self), "get", name)
      } else {
        change_instance(self, "set", name, value)
      }
    })
  })
}
