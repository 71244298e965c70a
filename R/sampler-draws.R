# A sampler's draws on their way to the core and back to a dataset. See
# `twinset_r/samplers.py`.

# Up to `n` draws, as `list(rows, sizes, others)`: all rows, from 0, with how
# many each draw has, or else each draw by itself. An error waits until the
# draws before it are used, and only an empty answer means the end.
draw_rows <- function(reader, n, count, of_batches, keyed) {
  draws <- list()
  if (is.null(reader$failure) && !isTRUE(reader$ended)) {
    draws <- tryCatch(read_items(reader, n, count, NULL), error = function(e) {
      reader$failure <- e
      reader$partial
    })
    reader$ended <- length(draws) < n
  }
  rows <- unlist(draws, recursive = of_batches, use.names = FALSE)
  sizes <- if (are_rows(rows)) lengths(draws)
  plain <- length(sizes) && length(rows) == sum(sizes) &&
    (of_batches || all(sizes == 1L)) && !any(vapply(draws, is.object, NA))
  others <- if (!plain) encode_draws(reader, draws, of_batches, keyed)
  if (!plain && !length(others) && !is.null(reader$failure)) {
    stop(reader$failure)
  }
  list(if (plain) rows - 1L, if (plain && of_batches) sizes, others)
}

are_rows <- function(x) {
  is.numeric(x) && !is.object(x) && !anyNA(x) &&
    all(x >= 1 & x <= 2^53 & x == trunc(x))
}

encode_draws <- function(reader, draws, of_batches, keyed) {
  encoded <- vector("list", length(draws))
  for (k in seq_along(draws)) {
    draw <- without_tensors(draws[[k]])
    if (!keyed && !are_rows(unlist(draw))) {
      reader$failure <- rlang::catch_cnd(sampled_rows(draw))
      return(encoded[seq_len(k - 1L)])
    }
    encoded[[k]] <- if (!keyed) {
      rows <- sampled_rows(draw)
      if (of_batches || length(rows) != 1L) as.list(rows) else rows
    } else if (of_batches) {
      unname(lapply(draw, encode_key))
    } else {
      encode_key(draw)
    }
  }
  encoded
}

without_tensors <- function(draw) {
  if (rlang::is_bare_list(draw)) {
    return(lapply(draw, without_tensors))
  }
  if (is_tensor(draw)) as.array(draw$cpu()) else draw
}

encode_key <- function(key) {
  if (are_rows(key) && length(key) == 1L) {
    as.vector(key) - 1
  } else if (are_rows(key) && is.null(attributes(key))) {
    as.list(key - 1)
  } else {
    serialize(key, NULL, version = 2L)
  }
}

decode_keys <- function(keys) {
  lapply(keys, function(key) if (is.raw(key)) unserialize(key) else unlist(key))
}

# The rows of one draw, from 0.
sampled_rows <- function(draw) {
  rows <- unlist(without_tensors(draw), use.names = FALSE)
  if (!are_rows(rows)) {
    abort_row(c(
      "A sampler must give whole numbers from 1, not {brief_call(rows)}.",
      i = "Only a dataset's own `.getitem` or `.getbatch` can take other keys."
    ))
  }
  as.double(rows) - 1
}

# What `ds[key]` gives in R torch for each key, or for all if they are scalars.
fetch_by_keys <- function(dataset, keys, single) {
  keys <- decode_keys(keys)
  index <- seq_along(keys)
  scalars <- all(vapply(keys, rlang::is_scalar_atomic, NA))
  batched <- reads_batches(dataset)
  if (batched && scalars && !single) {
    return(list(batch = dataset$.getbatch(do.call(c, keys)), index = index))
  }
  read <- if (batched && !scalars) dataset$.getbatch else dataset$.getitem
  list(items = lapply(keys, read), index = index)
}

# Whether an iterator uses only packages and plain values in a frame of its own,
# as `coro::as_iterator(rows)` does. The training loop can then neither change
# its draws nor see them, so it makes no difference when they are made.
is_self_contained <- function(iterator, sampler) {
  frame <- environment(iterator)
  outer <- environment(sampler$.iter)
  shared <- c(list(outer), rlang::env_parents(outer))
  # One with a class, such as a generator, keeps its variables elsewhere.
  if (is.object(iterator) || is.null(frame) ||
        any(vapply(shared, identical, NA, frame))) {
    return(FALSE)
  }
  is_own <- function(name) {
    home <- frame
    while (!identical(home, emptyenv()) && !rlang::env_has(home, name)) {
      home <- parent.env(home)
    }
    if (!identical(home, frame)) {
      of_package <- "^(imports:|package:|base$)"
      return(isNamespace(home) || grepl(of_package, environmentName(home)))
    }
    !bindingIsActive(name, frame) &&
      !rlang::env_binding_are_lazy(frame, name) && is_plain_data(frame[[name]])
  }
  used <- names_used(iterator)
  !used$dots && all(vapply(c(used$any, used$`function`), is_own, NA))
}

is_plain_data <- function(x) {
  is.null(x) || is.atomic(x) ||
    (rlang::is_bare_list(x) && all(vapply(x, is_plain_data, NA)))
}
