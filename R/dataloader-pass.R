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
new_progress <- function(text = NULL, env = new.env(FALSE, emptyenv())) {
  env$text <- text
  env$received <- 0L
  env$process <- the$process
  env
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
  core <- handle <- finish <- next_call <- answer <- NULL
  queue <- list()
  begun <- done <- last <- only <- FALSE
  check <- new_schema_check(loader, \() handle, \() only)
  finish_work <- new_finisher(loader, check)

  refill <- function() {
    live <- is_live(handle)
    # A pass that begins again keeps its core, even if the loader has changed.
    if (!live && !is_live(core)) {
      core <<- loader_core(loader)
    }
    source <- if (live) handle else core
    queue <<- list()
    call <- if (live && begun) next_call
    next_call <<- NULL
    if (!is.null(call)) {
      # If the read is cut short, the pass must begin again from its place.
      handle <<- NULL
      answer <<- answer_in_advance(call[[1L]], call[[2L]])
      handle <<- source
    }
    from <- as_place(if (begun) progress else place$newest)
    run <- pull(source, from, !begun, answer)
    # Kept until now, since a pull may be cut short before the core has it.
    answer <<- NULL
    if (!live) {
      handle <<- depend_on(run[[7L]], source)
    }
    finish <<- switch(run[[1L]], work = , repeated = finish_work)
    new_progress(run[[3L]], progress)
    queue <<- queued(run)
    done <<- !length(queue)
    last <<- run[[5L]]
    only <<- last && !begun
    next_call <<- run[[6L]]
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

# See `RPass.pull()`. The reader keeps an error for the core's own call.
answer_in_advance <- function(op, arguments) {
  tryCatch(run_operation(op, arguments), error = function(e) {
    assign("failure", e, envir = arguments[[1L]])
    NULL
  })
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
  function(source, from, first, answer) {
    due <- ahead
    ahead <<- NULL
    if (is.null(due) || !identical(due$asked, list(source, from))) {
      due <- pull_run(source, from, first, wait = !first, answer)
    }
    run <- due$run
    if (tensors && run[[1L]] == "columns" && !run[[5L]]) {
      end <- list(run[[3L]], run[[4L]], FALSE)
      # An error is left for when that run is due.
      ahead <<- tryCatch(
        pull_run(run[[7L]] %||% source, end),
        error = function(e) NULL
      )
    }
    if (length(the$filling)) {
      await_tensors(due)
    }
    run
  }
}

# `source` is the live handle of a pass, or that of a loader to begin one.
pull_run <- function(source, from, first = FALSE, wait = FALSE, answer = NULL) {
  pulled <- new.env(FALSE, emptyenv())
  pulled$asked <- list(source, from)
  numbers <- c(.subset2(source, "id"), from[[2L]], from[[3L]], first)
  later <- if (!wait) pulled
  pulled$run <- core_call("pull", numbers, from[[1L]], answer, later = later)
  pulled
}

# Gives the value of a batch that R has finished, with its fields in the order
# of the pass's first. The core compares the fields, whenever they are new. If
# this is the `only()` run, it has nothing to compare the first with.
new_schema_check <- function(loader, handle, only) {
  last <- order <- unsent <- NULL
  checks <- is.null(.subset2(loader, ".batch_sampler"))
  send <- function(x) core_call("check", handle(), x$fields, x$row)
  function(finished) {
    value <- finished$value
    if (!checks || is.null(finished$fields)) {
      return(value)
    }
    if (is.null(last) && only()) {
      unsent <<- finished[c("fields", "row")]
    } else if (!identical(finished$fields, last)) {
      if (!is.null(unsent)) {
        send(unsent)
        unsent <<- NULL
      }
      send(finished)
    }
    last <<- finished$fields
    order <<- order %||% if (is.list(value)) names(value)
    same <- identical(names(value), order) || !rlang::is_dictionaryish(value)
    if (same || is.null(order)) value else value[order]
  }
}

# A run comes as "batches", as "columns" that are cut up, as one batch with the
# "uneven" sizes of its parts, or as "work" for R, which may be "repeated".
queued <- function(run) {
  switch(run[[1L]],
    columns = zip_cells(run[[2L]]),
    uneven = cut_batch(run[[2L]][[1L]], run[[2L]][[2L]]),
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

# The batch of a run that has one.
only_batch <- function(loader, run) {
  batch <- queued(run)[[1L]]
  if (run[[1L]] == "work") new_finisher(loader)(batch) else batch
}
