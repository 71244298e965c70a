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
    (of_batches || all(sizes == 1L))
  others <- if (!plain) encode_draws(reader, draws, of_batches, keyed)
  if (!plain && !length(others) && !is.null(reader$failure)) {
    stop(reader$failure)
  }
  if (!isTRUE(reader$adapts)) {
    reader$inputs <- sampler_inputs(reader)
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

# Whether something else has changed the sampler since its last draw.
sampler_changed <- function(reader) {
  reader$adapts <- !identical(sampler_inputs(reader), reader$inputs)
  reader$adapts
}

# The sampler's fields and the variables that its `.iter` uses, two levels deep.
sampler_inputs <- function(reader) {
  iter <- reader$sampler$.iter
  reader$names <- reader$names %||% union("self", names_used(iter)$any)
  lapply(reader$names, \(name) contents(get0(name, environment(iter)), 2L))
}

contents <- function(x, depth) {
  if (is_tensor(x)) {
    return(list(x, tensor_version(x)))
  }
  if (!is.environment(x) || !depth || nzchar(environmentName(x))) {
    return(x)
  }
  names <- ls(x, sorted = FALSE)
  if (length(names) > 256L) {
    return(length(names))
  }
  stored <- !rlang::env_binding_are_active(x, names) &
    !rlang::env_binding_are_lazy(x, names)
  lapply(mget(names[stored], x), contents, depth - 1L)
}
