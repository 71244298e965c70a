# R items into an R batch, by the rules of `twinset/values/collate.py`.

collate <- function(items, index, path = list()) {
  if (!length(items)) {
    return(list())
  }
  first <- items[[1L]]
  if (is_tensor(first)) {
    stack_tensors(items, index, path)
  } else if (has_fields(first, path)) {
    collate_fields(items, index, path)
  } else if (is.atomic(first) && !is.null(first)) {
    stack_vectors(items, index, path)
  } else {
    I(items)
  }
}

# A list with a class is an object, unless it is the whole item or has tensors.
has_fields <- function(x, path) {
  if (!is.list(x) || !is.object(x) || is.data.frame(x)) {
    return(is.list(x))
  }
  !inherits(x, c("AsIs", "POSIXlt")) &&
    (!length(path) || any(vapply(unclass(x), is_tensor, NA)))
}

# Whether a vector's class says nothing about what its numbers mean.
is_plain_numbers <- function(x) {
  all(oldClass(x) %in% c("AsIs", "table", "ts", "mts", "matrix", "array"))
}

collate_fields <- function(items, index, path) {
  if (is.object(items[[1L]])) {
    items <- lapply(items, unclass)
  }
  first <- items[[1L]]
  keys <- names(first)
  values <- unlist(items, recursive = FALSE)
  same <- is.list(values) && all(lengths(items) == length(first)) &&
    identical(names(values), rep(keys, length(items)))
  if (!same) {
    items <- lapply(seq_along(items), function(i) {
      item <- items[[i]]
      fits <- length(item) == length(first) && setequal(names(item), keys)
      if (!is.list(item) || !fits) {
        abort_unequal(items, i, index, path, describe_fields)
      }
      if (is.null(keys)) item else item[keys]
    })
    values <- unlist(items, recursive = FALSE)
  }
  names(values) <- NULL
  keys <- field_keys(first)
  batch <- lapply(seq_along(keys), function(k) {
    field <- values[seq.int(k, by = length(keys), length.out = length(items))]
    collate(field, index, c(path, keys[[k]]))
  })
  names(batch) <- names(first)
  batch
}

stack_vectors <- function(items, index, path) {
  first <- items[[1L]]
  sizes <- lengths(items)
  if (is.character(first) && any(sizes != 1L)) {
    return(I(items))
  }
  flat <- unlist(items, recursive = FALSE, use.names = FALSE)
  if (!is.list(flat) && !is.object(flat) && are_scalars(items, flat)) {
    return(flat)
  }
  plain <- !is.list(flat) && !is.character(flat) && all(sizes == sizes[[1L]]) &&
    length(unique(lapply(items, attributes))) == 1L
  if (!plain) {
    check_alike(items, index, path)
  }
  if (is.factor(flat)) {
    flat <- unlist(lapply(items, unclass), use.names = FALSE)
  }
  shape <- dim(first) %||% if (sizes[[1L]] != 1L) sizes[[1L]]
  if (!is.null(shape)) {
    dim(flat) <- c(shape, length(items))
    axes <- c(length(shape) + 1L, seq_along(shape))
    flat <- if (length(shape) == 1L) t(flat) else aperm(flat, axes)
  }
  if (!is_plain_numbers(first)) {
    attributes(flat) <- c(attributes(flat), meaning(first))
  }
  flat
}

are_scalars <- function(items, flat) {
  length(flat) == length(items) && identical(as.list(flat), items)
}

# The attributes that say what a vector's values are, as against its shape.
meaning <- function(x) {
  kept <- attributes(x)
  kept[setdiff(names(kept), c("names", "dim", "dimnames"))]
}

check_alike <- function(items, index, path) {
  for (describe in list(describe_shape, describe_type)) {
    found <- vapply(items, describe, "")
    # A bare NA stands for a missing number or a missing text.
    open <- !is.object(items[[1L]]) & vapply(items, identical, NA, NA)
    known <- which(!open | identical(describe, describe_shape))
    other <- known[found[known] != found[known[1L]]]
    if (length(other)) {
      abort_unequal(items, other[[1L]], index, path, describe, known[[1L]])
    }
  }
}

describe_shape <- function(x) {
  sprintf("shape (%s)", toString(dim(x) %||% length(x)))
}

describe_type <- function(x) {
  if (is.factor(x)) {
    sprintf("the levels (%s)", toString(levels(x)))
  } else if (!is_plain_numbers(x)) {
    paste("class", class(x)[[1L]], attr(x, "units"))
  } else if (is.numeric(x) || is.logical(x)) {
    "numbers"
  } else {
    paste("type", typeof(x))
  }
}

describe_fields <- function(x) {
  if (!is.list(x)) {
    describe_type(x)
  } else if (is.null(names(x))) {
    paste(length(x), "unnamed fields")
  } else {
    sprintf("the fields (%s)", toString(names(x)))
  }
}

abort_unequal <- function(items, other, index, path, describe, model = 1L) {
  abort_data(
    "Cannot batch {field}: it has {a} in row {first} and {b} in row {second}.",
    field = path,
    a = describe(items[[model]]), first = index[[model]],
    b = describe(items[[other]]), second = index[[other]]
  )
}
