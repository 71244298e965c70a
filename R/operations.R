# What the core can ask of R. `serve()` calls these.

operations <- list(
  source = function(path, folder, scanning) {
    setwd(folder)
    the$scanning <- scanning
    on.exit(the$scanning <- FALSE)
    env <- new.env(parent = globalenv())
    source(path, local = env, encoding = "UTF-8", keep.source = FALSE)
    env
  },
  package = function(name, folder, scanning) {
    loadNamespace(name)
    needs <- utils::packageDescription(name)[c("Depends", "Imports")]
    refuse_torch(unlist(strsplit(as.character(needs), "[^[:alnum:].]+")))
    env <- new.env(parent = emptyenv())
    data <- ls(getNamespaceInfo(name, "lazydata"))
    lapply(c(getNamespaceExports(name), data), function(export) {
      delayedAssign(export, getExportedValue(name, export), assign.env = env)
    })
    env
  },
  identity = function(x) x,
  describe = function(x) c(describe_object(x), list(core = core_of(x))),
  names = function(x) if (is.environment(x)) ls(x) else character(),
  get = function(x, name) {
    if (is.environment(x) && exists(name, x, inherits = FALSE)) {
      list(get(name, x))
    }
  },
  set = function(x, name, value) {
    assign(name, value, envir = x)
    NULL
  },
  call = function(f, positional, named, seed) {
    # Called by name, so that an error's call does not hold the whole function.
    name <- attr(f, "Dataset")$classname %||% "f"
    env <- rlang::new_environment(rlang::set_names(list(f), name), globalenv())
    with_rng(seed, do.call(name, c(positional, named), envir = env))
  },
  formals = function(f) {
    given <- as.list(formals(args(f)))
    lapply(names(given), function(name) {
      c(list(name), describe_default(given[[name]]))
    })
  },
  state = function(x) {
    lapply(x$state_dict(), function(value) {
      if (is.atomic(value) && is.null(dim(value))) unname(value) else value
    })
  },
  load_state = function(x, state) {
    x$load_state_dict(like_fields(x, state), .refer_to_state_dict = TRUE)
    NULL
  },
  length = function(x) known_length(x),
  rows = function(expression, seed, holds, want, ...) {
    with_rng(seed, {
      rows <- evaluate_rows(expression)
      answer <- switch(want,
        items = items_of(rows),
        batch = batch_of(rows, check = FALSE),
        forms = forms_of_rows(rows),
        counts = lengths(rows$items),
        verdicts = verdicts_on(rows, ...),
        as_they_are = {
          itemised <- is.null(rows$batch) && is.null(rows$by)
          list(itemised, if (itemised) items_of(rows) else batch_of(rows))
        },
        serialized = serialize_value(rows),
        finished = serialize_value(finish_rows(rows, ...))
      )
      list(answer, if (holds) register_object(rows))
    })
  },
  batches = function(expressions, seeds) compute_batches(expressions, seeds),
  iterate = function(x, seed) {
    reader <- open_reader(x, seed)
    list(register_object(reader), is.function(reader$state_dict))
  },
  read = function(reader, n, count, seed, checks) {
    rows <- read_rows(reader, n, count, seed)
    hash <- if (checks) hash_items(rows$items, count) else ""
    list(register_object(rows), length(rows$index), hash)
  },
  draw = function(reader, ...) draw_rows(reader, ...),
  self_contained = function(reader) {
    is_self_contained(reader$iterator, reader$sampler)
  },
  position = function(x) x$state_dict(),
  seek = function(x, state) {
    x$load_state_dict(state)
    NULL
  },
  set_epoch = function(x, epoch) {
    x$set_epoch(epoch)
    NULL
  },
  sizes = function(x) {
    sizes <- x$sizes
    as_leaf(unname(if (is.function(sizes)) sizes() else sizes))
  },
  prefetch = function(x, rows) {
    x$prefetch(rows)
    NULL
  },
  fingerprint = function(x) fingerprint(x),
  watch = function() start_watching(),
  touched = function() stop_watching(),
  environment = function() as.list(Sys.getenv()),
  message = function(text) message(text),
  seed = function(seed) set.seed(seed),
  draw_seed = function(...) draw_seed(...),
  serialize = function(x) serialize_object(x),
  unserialize = function(bytes) register_object(unserialize_object(bytes)),
  revision = function(x, id) revision_of(x, id)
)

describe_default <- function(default) {
  if (missing(default) || identical(default, rlang::missing_arg())) {
    return(list("none", NULL))
  }
  negative <- rlang::is_call(default, "-", 1L) && is.numeric(default[[2L]])
  if (negative) {
    default <- -default[[2L]]
  }
  if (is.language(default) || anyNA(default)) {
    list("code", deparse1(default))
  } else {
    list("value", default)
  }
}

# Tensors reach Python as arrays, and must be tensors again when they return.
like_fields <- function(x, state) {
  current <- x$state_dict()
  for (name in intersect(names(state), names(current))) {
    if (is_tensor(current[[name]])) {
      state[[name]] <- tensor_like(state[[name]], current[[name]])
    }
  }
  state
}
