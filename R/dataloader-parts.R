# A loader's `sampler`, `batch_sampler` and `collate_fn`, where its user gave
# none. The core says what they give: see `twinset_r/parts.py`.

part_names <- c("sampler", "batch_sampler", "collate_fn")

# The active binding of a part. What the user gave is in the field `.<name>`.
part_binding <- function(name) {
  rlang::new_function(
    rlang::pairlist2(value = ),
    bquote(if (missing(value)) {
      loader_part(self, .(name))
    } else {
      set_loader_part(self, .(name), value)
    })
  )
}

loader_part <- function(loader, name) {
  given <- .subset2(loader, paste0(".", name))
  if (!is.null(given) && !inherits(given, "twinset_order")) {
    return(given)
  }
  batches <- !is.null(loader$batch_size) || !is.null(loader$max_tokens)
  if (name == "batch_sampler" && !(batches && is_map_dataset(loader$dataset))) {
    return(NULL)
  }
  place <- loader$.place
  place[[name]] <- place[[name]] %||% switch(name,
    sampler = row_sampler(loader),
    batch_sampler = batch_sampler_of(loader),
    collate_fn = default_collate(loader)
  )
  part <- place[[name]]
  if (name == "sampler") {
    # Code that was written for R torch tells the order by these classes.
    in_turn <- is.null(given) && !loader$shuffle &&
      identical(loader$order %||% "sequential", "sequential")
    order <- if (in_turn) "sequential" else "random"
    class(part)[[1L]] <- paste0("utils_sampler_", order)
  }
  part
}

set_loader_part <- function(loader, name, value) {
  # R assigns the part back after `loader$sampler$x <- value`.
  if (is.null(value) || !identical(value, loader$.place[[name]])) {
    assign(paste0(".", name), value, loader)
  }
}

row_sampler <- function(loader) {
  sampler(
    "utils_sampler_sequential",
    .iter = function() {
      next_batch <- sampled_batches(loader, "sampler")
      rows <- list()
      k <- 0L
      function() {
        if (k == length(rows)) {
          batch <- next_batch()
          if (coro::is_exhausted(batch)) {
            return(batch)
          }
          rows <<- batch
          k <<- 0L
        }
        rows[[k <<- k + 1L]]
      }
    },
    .length = function() {
      if (is_map_dataset(loader$dataset)) control(loader, "rows")
    },
    set_epoch = function(epoch) loader$set_epoch(epoch),
    active = list(data_source = function() loader$dataset)
  )(NULL)
}

batch_sampler_of <- function(loader) {
  sampler(
    "utils_sampler_batch",
    .iter = function() sampled_batches(loader, "batch_sampler"),
    .length = function() length(loader),
    set_epoch = function(epoch) loader$set_epoch(epoch),
    active = list(
      sampler = function() loader$sampler,
      batch_size = function() loader$batch_size,
      drop_last = function() loader$drop_last
    )
  )(NULL)
}

# An iterator of the rows of each batch.
sampled_batches <- function(loader, part) {
  handle <- depend_on(control(loader, part), loader_core(loader))
  waiting <- list()
  function() {
    if (!length(waiting)) {
      waiting <<- core_call("sampled", handle)
    }
    if (!length(waiting)) {
      return(coro::exhausted())
    }
    rows <- waiting[[1L]]
    waiting <<- waiting[-1L]
    if (is.list(rows)) decode_keys(rows) else rows
  }
}

# Takes what a user's `collate_fn` would get: items, or a `.getbatch`'s result.
default_collate <- function(loader) {
  function(batch) {
    dataset <- loader$dataset
    rows <- new.env(parent = emptyenv())
    if (is.null(loader$batch_size) && is.null(loader$.batch_sampler)) {
      rows$items <- list(batch)
    } else if (is_map_dataset(dataset) && reads_batches(dataset)) {
      rows$batch <- batch
    } else {
      rows$items <- batch
    }
    n <- length(rows$items)
    if (is.null(rows$items)) {
      n <- row_count(if (rlang::is_bare_list(batch)) batch[[1L]] else batch)
    }
    rows$index <- seq_len(n)
    only_batch(loader, control(loader, "collate", rows, n))
  }
}
