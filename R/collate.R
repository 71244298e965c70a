# R items into an R batch, by the rules of `twinset/values/collate.py`.

collate <- function(items, index, path = list()) {
  if (!length(items)) {
    return(list())
  }
  model <- items[[1L]]
  if (is_gap(model)) {
    model <- Find(Negate(is_gap), items) %||% Find(Negate(is.null), items)
  }
  if (is.atomic(model) && !is.null(model)) {
    stack_vectors(items, model, index, path)
  } else if (is_tensor(model)) {
    if (!all(vapply(items, is.object, NA))) {
      check_present(items, index, path)
      check_alike(items, index, path)
    }
    stack_tensors(items, index, path)
  } else if (has_fields(model, path)) {
    collate_fields(items, index, path)
  } else {
    if (is.null(model) && !length(path)) {
      check_present(items, index, path)
    }
    as_objects(items, index, path)
  }
}

# NULL and R's bare NA are missing values of whatever type the other rows have.
is_gap <- function(x) {
  is.null(x) || (is.logical(x) && length(x) && !is.object(x) && all(is.na(x)))
}

check_present <- function(items, index, path) {
  is_absent <- function(x) is.null(x) || identical(x, NA)
  row <- match(TRUE, vapply(items, is_absent, NA))
  if (!is.na(row)) {
    abort_data(
      paste(
        "Cannot batch {field}: it is missing in row {row}, and only a scalar",
        "can be."
      ),
      field = path, row = index[[row]]
    )
  }
}

# Text vectors and objects stay a list. A row of numbers among them is an error.
as_objects <- function(items, index, path) {
  other <- !vapply(items, is.character, NA)
  if (any(other)) {
    stacks <- function(x) is_tensor(x) || (is.atomic(x) && !is_gap(x))
    if (any(vapply(items[other], stacks, NA))) {
      known <- !vapply(items, is_gap, NA)
      check_alike(items[known], index[known], path, list(describe_type))
    }
  }
  I(items)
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
  same <- is.list(values) && !anyNA(items) &&
    all(lengths(items) == length(first)) &&
    identical(names(values), rep(keys, length(items)))
  if (!same) {
    check_present(items, index, path)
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
  batch <- vector("list", length(keys))
  for (k in seq_along(keys)) {
    field <- values[seq.int(k, by = length(keys), length.out = length(items))]
    batch[[k]] <- collate(field, index, c(path, keys[[k]]))
  }
  names(batch) <- names(first)
  batch
}

stack_vectors <- function(items, first, index, path) {
  flat <- unlist(items, recursive = FALSE, use.names = FALSE)
  scalars <- length(flat) == length(items) && !is.list(flat) && !is.object(flat)
  if (scalars && identical(as.list(flat), items)) {
    return(flat)
  }
  sizes <- lengths(items)
  if (is.character(first) && !all(vapply(items[sizes != 1L], is.null, NA))) {
    return(as_objects(items, index, path))
  }
  labels <- item_labels(first)
  if (!are_alike(items, flat, sizes)) {
    items <- fill_gaps(items, first, index, path)
    check_alike(items, index, path)
    each <- lapply(items, item_labels)
    labels <- Find(Negate(is.null), each)
    items <- match_columns(items, each, path)
    flat <- unlist(items, recursive = FALSE, use.names = FALSE)
  }
  if (is.object(flat)) {
    # A factor, whose levels are restored below.
    flat <- unlist(lapply(items, unclass), use.names = FALSE)
  }
  shape <- dim(first) %||% if (length(first) != 1L) length(first)
  if (!is.null(shape)) {
    dim(flat) <- c(shape, length(items))
    axes <- c(length(shape) + 1L, seq_along(shape))
    flat <- if (length(shape) == 1L) t(flat) else aperm(flat, axes)
    if (!is.null(labels)) {
      dimnames(flat) <- c(list(NULL), labels)
    }
  }
  if (is.object(first) && !is_plain_numbers(first)) {
    attributes(flat) <- c(attributes(flat), meaning(first))
  }
  flat
}

# A quick test that no name or class differs, and `unlist()` coerced nothing.
are_alike <- function(items, flat, sizes) {
  if (is.list(flat) || is.character(flat) || any(sizes != sizes[[1L]])) {
    return(FALSE)
  }
  if (is.null(attributes(items[[1L]])) && length(flat)) {
    # Only NULLs come back if each item has such a class, and no attributes.
    classes <- if (is.numeric(flat)) c("numeric", "integer") else class(flat)
    return(is.null(rapply(items, attributes, classes, deflt = NA)))
  }
  length(unique(lapply(items, attributes))) == 1L &&
    (is.object(items[[1L]]) || are_uncoerced(items, flat, sizes))
}

are_uncoerced <- function(items, flat, sizes) {
  if (is.double(flat)) {
    # A row that starts with a fraction was not logical or raw.
    heads <- flat[cumsum(sizes) - sizes + 1L]
    items <- items[is.na(heads) | heads == trunc(heads)]
  }
  fits <- switch(typeof(flat), logical = is.logical, raw = is.raw, is.numeric)
  all(vapply(items, fits, NA))
}

# Replaces each missing row with NAs of the type and shape of `model`.
fill_gaps <- function(items, model, index, path) {
  scalar <- length(model) == 1L && is.null(dim(model))
  if (!scalar || is.raw(model)) {
    check_present(items, index, path)
  }
  gaps <- which(vapply(items, is_gap, NA))
  fits <- vapply(items[gaps], describe_shape, "") == describe_shape(model)
  gaps <- gaps[fits | !lengths(items[gaps])]
  if (length(gaps) && !is.raw(model)) {
    is.na(model) <- seq_along(model)
    items[gaps] <- list(model)
  }
  items
}

# The names along each axis. A scalar's name and row names do not count.
item_labels <- function(x) {
  if (length(dim(x)) > 1L) {
    if (!is.null(dimnames(x))) column_labels(x)
  } else if (!is.null(names(x)) && (length(x) > 1L || is.array(x))) {
    list(names(x))
  }
}

# The attributes that give a vector's values their meaning, such as `levels`.
meaning <- function(x) {
  kept <- attributes(x)
  kept[setdiff(names(kept), c("names", "dim", "dimnames"))]
}

check_alike <- function(items, index, path,
                        describers = list(describe_type, describe_shape)) {
  for (describe in describers) {
    found <- vapply(items, describe, "")
    other <- match(TRUE, found != found[[1L]])
    if (!is.na(other)) {
      abort_unequal(items, other, index, path, describe)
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
  } else if (is.numeric(x)) {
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

abort_unequal <- function(items, other, index, path, describe) {
  advice <- if (identical(describe, describe_shape)) {
    paste(
      " To pad the rows that your code returns, give the loader's `pad` a",
      "value. After `dataset_pack()`, the last row is shorter unless you set",
      "its `drop_last`."
    )
  }
  problem <-
    "Cannot batch {field}: it has {a} in row {first} and {b} in row {second}."
  abort_data(
    paste0(problem, advice),
    field = path,
    a = describe(items[[1L]]), first = index[[1L]],
    b = describe(items[[other]]), second = index[[other]]
  )
}
