# Evaluates the expressions that `twinset_r/deferred.py` writes down. The result
# has the `index` of its rows, and their `items`, their `batch`, the
# `members` of a zip, or a `value` that is ready for the user.

evaluate_rows <- function(expression) {
  first <- expression[[2L]]
  switch(expression[[1L]],
    fetch = fetch_rows(first, expression[[3L]], expression[[4L]]),
    keyed = fetch_by_keys(first, expression[[3L]], expression[[4L]]),
    items = list(items = first, index = expression[[3L]]),
    batch = list(batch = first, index = expression[[3L]]),
    formed = c(evaluate_rows(first), list(forms = expression[[3L]])),
    held = first,
    serialized = ,
    finished = unserialize_value(first),
    zip = list(
      members = lapply(first, evaluate_rows), index = expression[[3L]]
    ),
    join = join_rows(lapply(first, evaluate_rows)),
    apply_to_rows(expression[[1L]], evaluate_rows(first), expression[[3L]])
  )
}

compute_batches <- function(expressions, seeds) {
  with_rng(seeds[[1L]], lapply(seq_along(expressions), function(k) {
    if (k > 1L) {
      seed_rng(seeds[[k]])
    }
    batch_of(evaluate_rows(expressions[[k]]), check = FALSE)
  }))
}

apply_to_rows <- function(op, rows, f) {
  index <- rows$index
  switch(op,
    take = take_from(rows, f),
    collater = list(items = items_of(rows), by = f$collater, index = index),
    map = list(items = call_each(f, items_of(rows), index), index = index),
    to_many = list(
      items = call_each(\(item) as_items(f(item)), items_of(rows), index),
      index = index
    ),
    flatten = list(
      items = do.call(c, rows$items), index = rep(index, lengths(rows$items))
    ),
    map_batches = list(batch = f(batch_of(rows)), index = index),
    collate = list(value = f(as_fetched(rows))),
    collate_item = list(value = f(unmark(items_of(rows)[[1L]])))
  )
}

# What the function of `dataset_flat_map()` returned, as a list of items.
as_items <- function(x) {
  bare <- is.null(x) || is.atomic(x) || rlang::is_bare_list(x)
  if (!bare || !is.null(names(x)) || length(dim(x)) > 1L) {
    abort_data(paste(
      "The function of `dataset_flat_map()` must return an unnamed list of",
      "items. Wrap one item in `list()`, or `unname()` several."
    ))
  }
  as.list(x)
}

take_from <- function(rows, chosen) {
  n <- length(rows$index)
  rows$index <- rows$index[chosen]
  rows$forms$of <- rows$forms$of[chosen]
  if (has_items(rows)) {
    rows$items <- rows$items[chosen]
  } else if (is.null(rows$members)) {
    rows$batch <- map_columns(rows$batch, n, function(x) slice_rows(x, chosen))
  } else {
    rows$members <- lapply(rows$members, take_from, chosen)
  }
  rows
}

# What a `collate_fn` gets: the batch if there is one, and otherwise the items.
as_fetched <- function(rows) {
  itemised <- has_items(rows) || any(vapply(rows$members, has_items, NA))
  value <- if (itemised) items_of(rows) else batch_of(rows, check = FALSE)
  # Only what has come from the core can hold marks.
  if (is.null(rows$fetched)) unmark(value) else value
}

fetch_rows <- function(dataset, index, single) {
  if (if (single) !reads_items(dataset) else reads_batches(dataset)) {
    batch <- dataset$.getbatch(index)
    return(list(batch = batch, index = index, fetched = TRUE))
  }
  getitem <- dataset$.getitem
  if (length(index) >= 64L) {
    getitem <- with_plain_self(getitem, dataset)
  }
  list(items = call_each(getitem, index, index), index = index, fetched = TRUE)
}

call_each <- function(f, values, index) {
  results <- vector("list", length(index))
  i <- 1L
  withCallingHandlers(
    for (i in seq_along(index)) {
      result <- f(values[[i]])
      if (!is.null(result)) {
        results[[i]] <- result
      }
    },
    error = function(e) blame_row(e, index[[i]])
  )
  results
}

has_items <- function(rows) {
  !is.null(rows$items)
}

items_of <- function(rows) {
  if (!is.null(rows$members)) {
    return(.mapply(list, lapply(rows$members, items_of), NULL))
  }
  items <- rows$items %||% split_batch(rows$batch, length(rows$index))
  if (length(rows$forms)) restore_items(items, rows$forms) else items
}

# `check = FALSE` is for a batch that goes to the core, which checks it there.
batch_of <- function(rows, check = TRUE) {
  if (!is.null(rows$members)) {
    batches <- lapply(rows$members, batch_of)
    own <- vapply(rows$members, function(member) is.null(member$by), NA)
    check_aligned(batches[own], rows$index)
    batches
  } else if (!is.null(rows$by)) {
    rows$by(rows$items)
  } else if (has_items(rows)) {
    collate(rows$items, rows$index)
  } else if (check) {
    check_aligned(rows$batch, rows$index)
  } else {
    rows$batch
  }
}

join_rows <- function(parts) {
  indices <- lapply(parts, `[[`, "index")
  index <- unlist(indices)
  members <- lapply(parts, `[[`, "members")
  if (length(unique(lapply(members, names))) == 1L && length(members[[1L]])) {
    joined <- .mapply(function(...) join_rows(list(...)), members, NULL)
    names(joined) <- names(members[[1L]])
    return(list(members = joined, index = index))
  }
  if (any(vapply(parts, has_items, NA))) {
    items <- do.call(c, lapply(parts, items_of))
    return(list(items = items, by = parts[[1L]]$by, index = index))
  }
  batches <- lapply(parts, batch_of)
  list(batch = bind_batches(batches, lengths(indices)), index = index)
}

verdicts_on <- function(rows, f) {
  verdicts <- call_each(f, items_of(rows), rows$index)
  vapply(seq_along(verdicts), function(i) {
    verdict <- verdicts[[i]]
    verdict <- if (is_tensor(verdict)) as.array(verdict) else verdict
    if (!is.atomic(verdict) || !rlang::is_bool(as.vector(verdict))) {
      abort_data(
        "A filter must return TRUE or FALSE, but for row {row} it gave {what}.",
        row = rows$index[[i]], what = brief_call(verdict)
      )
    }
    verdict[[1L]]
  }, NA)
}

# The `value` that a loader yields for these rows, and a batch's `fields`.
# `value` is for a caller that has their unchecked batch already.
finish_rows <- function(rows, output, single, value = batch_of(rows, FALSE)) {
  if (is.null(rows$index)) {
    return(rows)
  }
  if (single) {
    value <- items_of(rows)[[1L]]
  } else if (!has_items(rows) && is.null(rows$members)) {
    check_aligned(value, rows$index)
  }
  # Collation has already copied the tensors in items.
  shared <- single || !has_items(rows)
  list(
    value = as_output(value, output == "torch", shared, rows$index, list()),
    fields = if (!single) batch_schema(value, length(rows$index)),
    row = rows$index[[1L]]
  )
}

as_output <- function(x, tensors, shared, index, path) {
  if (is.list(x) && has_fields(x, path)) {
    x <- c(unclass(x))
    keys <- field_keys(x)
    for (i in seq_along(x)) {
      at <- c(path, keys[[i]])
      x[i] <- list(as_output(x[[i]], tensors, shared, index, at))
    }
    return(x)
  }
  if (is_tensor(x)) {
    return(if (shared) own_tensor(x) else x)
  }
  if (is.list(x) || is.object(x)) {
    x <- unmark(x)
  }
  if (tensors && is.atomic(x)) as_tensor(x, index, path) else x
}

field_keys <- function(x) {
  names(x) %||% seq_along(x)
}
