#' Step through a loader by hand
#'
#' After an error or an interrupt, an iterator goes on with the batch that was
#' due.
#'
#' @param dataloader A [dataloader()].
#' @param iter An iterator from `dataloader_make_iter()`.
#' @param completed What to return when the epoch is over.
#' @param x Any object.
#' @return An iterator, a batch, or whether `x` is a loader.
#' @examplesIf twinset_ready()
#' dl <- dataloader(tensor_dataset(x = 1:3), batch_size = 2, output = "array")
#' iter <- dataloader_make_iter(dl)
#' while (!is.null(batch <- dataloader_next(iter))) print(batch$x)
#' @export
dataloader_make_iter <- function(dataloader) {
  dataloader$.iter()
}

#' @rdname dataloader_make_iter
#' @export
dataloader_next <- function(iter, completed = NULL) {
  batch <- iter$.next()
  if (coro::is_exhausted(batch)) completed else batch
}

#' @rdname dataloader_make_iter
#' @export
is_dataloader <- function(x) {
  inherits(x, "dataloader")
}

# Where a pass stands: the core's `text` for its current run, and how many of
# the run's batches the user has received. See `twinset_r/loader.py`.
new_progress <- function(text = NULL, env = new.env(parent = emptyenv())) {
  list2env(list(text = text, received = 0L, process = the$process), env)
}

as_place <- function(progress) {
  read_back <- !identical(progress$process, the$process)
  list(progress$text, progress$received, read_back)
}

# Hands out the batches of the core's pass, which sends several at a time.
new_pass <- function(loader) {
  # Unlike `loader`, this has no class for which `$` would look for methods.
  place <- loader$.place
  pin <- loader$pin_memory && loader$output == "torch" && can_pin()
  pull <- new_puller(loader$output == "torch")
  progress <- new_progress()
  handle <- finish <- NULL
  finish_work <- new_finisher(loader, new_schema_check(loader, \() handle))
  queue <- list()
  begun <- done <- last <- FALSE

  refill <- function() {
    if (!is_live(handle)) {
      core <- loader_core(loader)
      handle <<- depend_on(core_call("begin", core), core)
    }
    queue <<- list()
    run <- pull(handle, as_place(if (begun) progress else place$newest), !begun)
    finish <<- if (run[[1L]] %in% c("work", "repeated")) finish_work
    new_progress(run[[3L]], progress)
    queue <<- queued(run)
    done <<- !length(queue)
    last <<- run[[5L]]
  }

  next_batch <- function() {
    if (!done && progress$received >= length(queue)) {
      if (last) done <<- TRUE else refill()
    }
    if (!done) {
      k <- progress$received + 1L
      batch <- if (is.null(finish)) queue[[k]] else finish(queue[[k]])
      progress$received <- k
    }
    if (!begun) {
      place$newest <- progress
      begun <<- TRUE
    }
    if (done) coro::exhausted() else if (pin) pin_tensors(batch) else batch
  }

  list2env(list(.next = next_batch, .length = loader$.length))
}

# Gives the function that fetches the run after a place. Only the core's own
# gathers come as "columns", so after those the next run may be asked for early.
# The core then writes its `tensors` while the user works on this one.
new_puller <- function(tensors) {
  ahead <- NULL
  # Held here, the blocks last as long as the pass.
  list2env(list(spare = spare_blocks()), environment())
  # A pass that is abandoned must not keep its dataset in memory.
  reg.finalizer(environment(), function(e) await_tensors(e$ahead %||% e))
  function(handle, from, first) {
    due <- ahead
    ahead <<- NULL
    if (!identical(list(due$handle, due$from), list(handle, from))) {
      due <- pull_run(handle, from, first, wait = !first)
    }
    run <- due$run
    if (tensors && run[[1L]] == "columns" && !run[[5L]]) {
      end <- list(run[[3L]], run[[4L]], FALSE)
      # An error is left for when that run is due.
      ahead <<- tryCatch(pull_run(handle, end), error = function(e) NULL)
    }
    await_tensors(due)
    run
  }
}

pull_run <- function(handle, from, first = FALSE, wait = FALSE) {
  pulled <- list2env(list(handle = handle, from = from), parent = emptyenv())
  later <- if (!wait) pulled
  pulled$run <- core_call("pull", handle, from, first, later = later)
  pulled
}

# Gives the value of a batch that R has finished, with its fields in the order
# of the pass's first. The core compares the fields, whenever they are new.
new_schema_check <- function(loader, handle) {
  last <- order <- NULL
  checks <- is.null(loader$.batch_sampler)
  function(finished) {
    value <- finished$value
    if (!checks || is.null(finished$fields)) {
      return(value)
    }
    if (!identical(finished$fields, last)) {
      core_call("check", handle(), finished$fields, finished$row)
      last <<- finished$fields
    }
    order <<- order %||% if (is.list(value)) names(value)
    same <- identical(names(value), order) || !rlang::is_dictionaryish(value)
    if (same || is.null(order)) value else value[order]
  }
}

# A run comes as "batches", as "columns" that are cut up, or as "work" for R.
queued <- function(run) {
  switch(run[[1L]],
    columns = zip_cells(run[[2L]]),
    repeated = do.call(repeated_work, run[[2L]]),
    run[[2L]]
  )
}

# See `twinset_r/repeating.py`.
repeated_work <- function(template, path, parts, sizes, seeds) {
  ends <- cumsum(sizes)
  cells <- if (is.null(sizes)) zip_cells(parts)
  work <- vector("list", length(seeds))
  for (k in seq_along(seeds)) {
    template[[path]] <- if (is.null(sizes)) {
      cells[[k]]
    } else {
      parts[(ends[[k]] - sizes[[k]] + 1L):ends[[k]]]
    }
    work[[k]] <- list(template, seeds[[k]])
  }
  work
}

# The function that makes a batch from an entry of a run of "work".
new_finisher <- function(loader, check = function(x) x$value) {
  output <- loader$output
  single <- is.null(loader$batch_size) && is.null(loader$.batch_sampler)
  # The last batch from `.getbatch`, emptied, if it was a flat list of tensors.
  model <- NULL
  # The first such batch's dataset, size and views, if `is_plain_getbatch()`.
  plain <- size <- views <- NULL
  finish <- function(expression) {
    rows <- evaluate_rows(expression)
    if (!is.null(model) && is_like_model(rows$batch, model)) {
      return(clone_tensors(rows$batch))
    }
    value <- check(finish_rows(rows, output, single))
    model <<- if (!single) as_model(rows$batch, value)
    size <<- length(rows$index)
    # One row would be a view.
    quick <- !is.null(model) && expression[[1L]] == "fetch" && size > 1L &&
      is_plain_getbatch(expression[[2L]])
    plain <<- if (quick) expression[[2L]]
    views <<- if (quick) view_fields(.subset2(plain, ".getbatch"))
    value
  }
  function(work) {
    expression <- work[[1L]]
    if (!is.null(plain) && identical(expression[[2L]], plain) &&
          expression[[1L]] == "fetch" && length(expression[[3L]]) == size) {
      batch <- .subset2(plain, ".getbatch")(expression[[3L]])
      if (are_tensors(batch)) {
        if (length(views)) {
          batch[views] <- clone_tensors(batch[views])
        }
        return(batch)
      }
    }
    with_rng(work[[2L]], finish(expression))
  }
}

# R torch's methods are slow, and a pass's batches are nearly always alike. So
# one that is like the last gets only the checks that its values could fail.
as_model <- function(batch, value) {
  flat <- rlang::is_bare_list(batch) && length(batch) &&
    are_tensors(batch) && identical(names(batch), names(value))
  if (flat && !any(vapply(batch, needs_grad, NA))) lapply(batch, is.null)
}

are_tensors <- function(values) {
  for (x in values) {
    if (!is_tensor(x)) {
      return(FALSE)
    }
  }
  TRUE
}

is_like_model <- function(batch, model) {
  if (length(batch) != length(model) || !is.list(batch) ||
        !identical(attributes(batch), attributes(model))) {
    return(FALSE)
  }
  first <- NULL
  for (x in batch) {
    rows <- if (is_tensor(x)) dim(x)[1L] else NA
    if (is.na(rows) || (!is.null(first) && rows != first)) {
      return(FALSE)
    }
    first <- rows
  }
  TRUE
}

# The batch of a run that has one.
only_batch <- function(loader, run) {
  batch <- queued(run)[[1L]]
  if (run[[1L]] == "work") new_finisher(loader)(batch) else batch
}
