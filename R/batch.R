# Taking rows from R batches, and joining them.

row_count <- function(x) {
  if (is_tensor(x)) {
    return(c(the$torch$shape(x), 0L)[[1L]])
  }
  named <- rlang::is_bare_list(x) && length(x) && !is.null(names(x))
  if (named) row_count(x[[1L]]) else NROW(x)
}

# Whether a list in a batch of `n` rows holds fields, or one value for each row.
holds_fields <- function(x, n, path) {
  if (is.data.frame(x)) {
    return(TRUE)
  }
  rlang::is_bare_list(x) && length(x) > 0L && (
    !is.null(names(x)) || !length(path) || length(x) != n ||
      all(vapply(x, row_count, 0) == n)
  )
}

# Applies `f` to each column, after checking that it has `n` rows.
map_columns <- function(batch, n, f, path = list(), in_frame = FALSE) {
  list_column <- in_frame && !is.data.frame(batch)
  if (!list_column && holds_fields(batch, n, path)) {
    keys <- field_keys(batch)
    fields <- lapply(seq_along(keys), function(k) {
      map_columns(batch[[k]], n, f, c(path, keys[[k]]), is.data.frame(batch))
    })
    return(rlang::set_names(fields, names(batch)))
  }
  if (row_count(batch) != n) {
    abort_data(
      "{field} has {has} rows, but the batch has {n} rows.",
      field = path, has = row_count(batch), n = n
    )
  }
  if (inherits(batch, "integer64")) {
    # Without its methods, indexing would drop the class.
    loadNamespace("bit64")
  }
  f(batch)
}

slice_rows <- function(x, rows) {
  if (is_tensor(x)) {
    return(tensor_rows(x, rows))
  }
  if (is_sparse(x)) {
    return(dense_rows(x, rows))
  }
  switch(min(length(dim(x)), 3L) + 1L,
    x[rows],
    x[rows],
    x[rows, , drop = FALSE],
    do.call(`[`, c(list(x, rows), lapply(dim(x)[-1L], seq_len), drop = FALSE))
  )
}

# One row, without the batch dimension but with all the others.
slice_item <- function(x, row) {
  if (is_tensor(x)) {
    return(tensor_row(x, row))
  }
  if (is_sparse(x)) {
    return(slice_item(dense_rows(x, row), 1L))
  }
  shape <- dim(x)[-1L]
  if (!length(shape)) {
    return(if (is.list(x)) x[[row]] else unname(x[row]))
  }
  if (length(shape) == 1L && shape != 1L) {
    return(x[row, ])
  }
  item <- slice_rows(x, row)
  dim(item) <- shape
  dimnames(item) <- dimnames(x)[-1L]
  item
}

split_batch <- function(batch, n) {
  zip_cells(map_columns(batch, n, function(column) {
    as_cells(lapply(seq_len(n), slice_item, x = column))
  }))
}

# A batch of arrays and tensors, as copies of so many rows in turn.
cut_batch <- function(batch, sizes) {
  zip_cells(map_columns(batch, sum(sizes), function(x) {
    if (is_tensor(x)) {
      return(as_cells(cut_tensor(x, sizes)))
    }
    slice <- function(n, end) slice_rows(x, end - n + seq_len(n))
    as_cells(Map(slice, sizes, cumsum(sizes)))
  }))
}

as_cells <- function(cells) `class<-`(cells, "twinset_cells")

# Turns a tree of columns, each cut by `as_cells()`, into a list of trees.
zip_cells <- function(x) {
  if (inherits(x, "twinset_cells")) {
    return(unclass(x))
  }
  if (inherits(x, "twinset_block")) {
    return(cut_block(x))
  }
  .mapply(list, lapply(x, zip_cells), NULL)
}

bind_batches <- function(batches, sizes, path = list()) {
  blank <- vapply(batches, is_blank, NA)
  model <- match(FALSE, blank, 1L)
  first <- batches[[model]]
  fields <- holds_fields(first, sizes[[model]], path)
  scalars <- !is_tensor(first) && !is.raw(first) && length(dim(first)) < 2L
  if (!fields && scalars) {
    batches[blank] <- lapply(sizes[blank], function(n) first[NA + seq_len(n)])
  }
  keys <- field_keys(first)
  if (fields && !is.null(names(first)) && !anyDuplicated(keys)) {
    batches <- lapply(batches, function(batch) {
      same <- length(batch) == length(keys) && setequal(names(batch), keys)
      if (same && !identical(names(batch), keys)) batch[keys] else batch
    })
  }
  describe <- if (fields) describe_fields else describe_column
  found <- unique(vapply(batches, describe, ""))
  if (length(found) > 1L) {
    abort_parts(path, found[[1L]], found[[2L]])
  }
  if (!fields) {
    return(bind_columns(batches, path))
  }
  bound <- lapply(seq_along(keys), function(k) {
    bind_batches(lapply(batches, .subset2, k), sizes, c(path, keys[[k]]))
  })
  rlang::set_names(bound, names(first))
}

# A column of NA or of NULL, which shows no type.
is_blank <- function(x) {
  if (inherits(x, "AsIs") && is.list(x)) {
    return(all(vapply(x, is.null, NA)))
  }
  !is.null(x) && is.null(dim(x)) && is_gap(x)
}

abort_parts <- function(path, a, b) {
  abort_data(
    "{field} has {a} in one part and {b} in another.",
    field = path, a = a, b = b
  )
}

# The names along each axis of an array, without those of its rows.
column_labels <- function(x) {
  labels <- if (is.array(x)) unname(dimnames(x)[-1L])
  if (any(lengths(labels))) c(list(NULL), labels)
}

# Puts each part's named columns in the order of the first part that has names.
match_columns <- function(parts, labels, path) {
  wanted <- Find(Negate(is.null), labels)
  for (k in which(lengths(labels) & !vapply(labels, identical, NA, wanted))) {
    subscripts <- Map(wanted, labels[[k]], f = function(a, b) {
      if (is.null(a) || is.null(b) || identical(a, b)) {
        return(rlang::missing_arg())
      }
      if (!setequal(a, b) || anyDuplicated(a)) {
        shown <- sprintf("the names (%s)", c(toString(a), toString(b)))
        abort_parts(path, shown[[1L]], shown[[2L]])
      }
      match(a, b)
    })
    parts[[k]] <- do.call(`[`, c(parts[k], subscripts, drop = FALSE))
  }
  parts
}

describe_column <- function(x) {
  shape <- dim(x)[-1L]
  paste0(describe_type(x), if (length(shape)) sprintf(" (%s)", toString(shape)))
}

bind_columns <- function(parts, path) {
  first <- parts[[1L]]
  if (is_tensor(first)) {
    return(bind_tensors(parts))
  }
  if (is.list(first)) {
    return(do.call(c, parts))
  }
  shape <- dim(first)[-1L]
  labels <- lapply(parts, column_labels)
  parts <- match_columns(parts, labels, path)
  flat <- lapply(parts, function(x) matrix(unclass(x), NROW(x), prod(shape)))
  bound <- do.call(rbind, flat)
  dim(bound) <- if (length(shape)) c(nrow(bound), shape)
  dimnames(bound) <- Find(Negate(is.null), labels)
  attributes(bound) <- c(attributes(bound), meaning(first))
  bound
}
