# Values on their way to and from the core. Vectors and lists are serialised as
# they are; this file covers the rest.

# Within one process, vectors of at least this length go through Arrow.
long_vector <- 2^15

lift <- function(x, owner = NULL) {
  if (is.null(x) || is.atomic(x)) {
    long <- length(x) >= long_vector && the$shares_memory
    return(if (long) lift_by_arrow(x) else x)
  }
  if (!is.list(x) || inherits(x, "python.builtin.object")) {
    return(lift_object(x, owner))
  }
  if (is.object(x)) {
    return(structure(lift(unclass(x), owner), class = oldClass(x)))
  }
  for (k in seq_along(x)) {
    part <- x[[k]]
    # Most parts stay as they are, and a call for each would show in a batch.
    if (if (is.atomic(part)) length(part) >= long_vector else !is.null(part)) {
      x[k] <- list(lift(part, owner))
    }
  }
  x
}

lift_object <- function(x, owner) {
  if (is_tensor(x)) {
    return(tensor_for_python(x))
  }
  if (is_sparse(x)) {
    return(lift(sparse_for_core(x)))
  }
  if (is.function(x) && !is.null(attr(x, "twinset_handle"))) {
    x <- attr(x, "twinset_handle")
  }
  if (inherits(x, "python.builtin.object")) {
    x <- adopt_reticulate_object(x)
  }
  if (inherits(x, "twinset_handle")) {
    return(new_link(python = handle_id(x)))
  }
  core <- if (is_any_dataset(x)) core_of(x)
  whole <- !is.null(core) && !any(unlist(own_hooks(x)))
  if (whole && (!is.null(owner) || !is.null(x$.adopted))) {
    return(lift_object(core, owner))
  }
  link <- c(id = register_object(x, owner), describe_object(x))
  link$given <- is.null(owner)
  link$core <- lift(core)
  do.call(new_link, link)
}

new_link <- function(...) {
  structure(list(...), class = "twinset_link")
}

describe_object <- function(x) {
  about <- if (is.function(x)) {
    list(kind = "function")
  } else if (is_map_dataset(x)) {
    hooks <- own_hooks(x)
    list(
      kind = "dataset", batched = reads_batches(x), hooks = hooks,
      address = rlang::obj_address(x),
      splits_by_rank = if (hooks$splits_by_rank) x$splits_by_rank,
      collater = if (hooks$collater) rlang::hash(deparse(x$collater))
    )
  } else if (is_iterable_dataset(x) || is_sampler(x)) {
    list(
      kind = "iterable",
      stateful = has_own_position(x),
      epochs = is.function(x$set_epoch),
      splits_by_rank = x$splits_by_rank
    )
  } else {
    list(kind = "object")
  }
  c(about, class = class(x)[[1L]])
}

adopt_reticulate_object <- function(x) {
  handle <- new_handle(the$python$hold(x))
  the$in_flight <- c(the$in_flight, handle)
  handle
}

# Python gets R's own memory. nanoarrow keeps the vector alive until Python
# releases it, and R copies it if it is modified before that.
lift_by_arrow <- function(x) {
  # Raw bytes are one value, unless they are an array, as of pixels.
  types <- c("logical", "integer", "double", "character")
  type <- match(typeof(x), c(types, if (is.array(x)) "raw"))
  if (is.na(type) || (type == 4L && !is_utf8(x))) {
    return(x)
  }
  array <- if (type == 4L) {
    nanoarrow::as_nanoarrow_array(as.vector(unclass(x)))
  } else {
    storage <- switch(typeof(x),
      double = nanoarrow::na_double(),
      raw = nanoarrow::na_uint8(),
      nanoarrow::na_int32()
    )
    buffers <- list(NULL, nanoarrow::as_nanoarrow_buffer(x))
    nanoarrow::nanoarrow_array_modify(
      nanoarrow::nanoarrow_array_init(storage),
      list(length = length(unclass(x)), null_count = 0, buffers = buffers)
    )
  }
  exported <- list(
    array = nanoarrow::nanoarrow_allocate_array(),
    schema = nanoarrow::nanoarrow_allocate_schema()
  )
  schema <- nanoarrow::infer_nanoarrow_schema(array)
  nanoarrow::nanoarrow_pointer_export(schema, exported$schema)
  nanoarrow::nanoarrow_pointer_export(array, exported$array)
  the$in_flight <- c(the$in_flight, exported)
  kept <- attributes(x)
  kept$names <- NULL
  if (length(kept$dimnames)) {
    kept$dimnames[1L] <- list(NULL)
  }
  structure(
    c(
      lapply(exported, nanoarrow::nanoarrow_pointer_addr_chr),
      list(type = c(10L, 13L, 14L, 16L, 24L)[[type]], rows = NROW(x)),
      list(attributes = kept)
    ),
    class = "twinset_arrow"
  )
}

is_utf8 <- function(x) {
  l10n_info()[["UTF-8"]] && all(validUTF8(x) & Encoding(x) %in% utf8_marks)
}

utf8_marks <- c("unknown", "UTF-8")

# Marks a vector as a column, so that Python keeps all that is known about it.
as_leaf <- function(x) {
  structure(list(x), class = "twinset_leaf")
}

# The hook of `unserialize()`, for what `Session` sends by name.
revive <- function(name) {
  id <- as.integer(name[[2L]])
  switch(name[[1L]],
    r = registered_object(id),
    tensor = receive_tensors(id, name[-(1:2)]),
    object = new_handle(id),
    dataset = adopt_dataset(orphan(new_handle(id))),
    "function" = python_function(orphan(new_handle(id))),
    vector = receive_vector(id, name[3:4], name[[5L]]),
    arrow = {
      note_unseen_memory(as.numeric(name[[5L]]))
      receive_array(id, name[3:4])
    }
  )
}

python_function <- function(handle) {
  force(handle)
  structure(
    function(...) {
      arguments <- split_arguments(list(...))
      core_run("call", handle, arguments$positional, arguments$named)
    },
    twinset_handle = handle
  )
}

split_arguments <- function(arguments) {
  named <- nzchar(rlang::names2(arguments))
  list(positional = unname(arguments[!named]), named = arguments[named])
}

receive_array <- function(id, addresses) {
  schema <- nanoarrow::nanoarrow_allocate_schema()
  array <- nanoarrow::nanoarrow_allocate_array()
  nanoarrow::nanoarrow_pointer_move(addresses[[1L]], schema)
  nanoarrow::nanoarrow_pointer_move(addresses[[2L]], array)
  the$released <- c(the$released, id)
  nanoarrow::nanoarrow_array_set_schema(array, schema, validate = FALSE)
  array
}

receive_vector <- function(id, addresses, attributes) {
  array <- receive_array(id, addresses)
  on.exit(nanoarrow::nanoarrow_pointer_release(array))
  kept <- unserialize(jsonlite::base64_dec(attributes))
  `attributes<-`(nanoarrow::convert_array(array), kept)
}
