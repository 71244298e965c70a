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
#' @examples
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

# One epoch. The core sends several batches at a time, each with the progress
# that the loader takes on when the user receives it.
new_pass <- function(loader) {
  token <- new.env(parent = emptyenv())
  # Unlike `loader`, this has no class for which `$` would look for methods.
  place <- loader$.place
  pin <- loader$pin_memory && loader$output == "torch" && can_pin()
  pull <- new_puller(loader$output == "torch")
  handle <- progress <- finish <- NULL
  queue <- list()
  after <- character()
  k <- 0L
  done <- FALSE

  refill <- function() {
    if (!is_live(handle)) {
      core <- loader_core(loader)
      handle <<- depend_on(core_call("begin", core), core)
      # Drawing the seed is the one change that a pass makes before it yields.
      control(loader, "_seed_if_needed", core = core)
    }
    queue <<- list()
    k <<- 0L
    run <- pull(handle, progress %||% place$progress, is.null(progress))
    finish <<- finisher(loader, run[[1L]])
    after <<- run[[3L]]
    queue <<- queued(run)
    done <<- !length(queue)
    if (done) {
      advance(after)
    }
  }

  advance <- function(to) {
    if (is.null(progress)) {
      place$newest <- token
    }
    progress <<- to
    if (identical(place$newest, token)) {
      place$progress <- to
    }
  }

  next_batch <- function() {
    if (!done && k == length(queue)) {
      refill()
    }
    if (done) {
      return(coro::exhausted())
    }
    batch <- if (is.null(finish)) queue[[k + 1L]] else finish(queue[[k + 1L]])
    k <<- k + 1L
    advance(after[[k]])
    if (pin) pin_tensors(batch) else batch
  }

  list2env(list(.next = next_batch, .length = loader$.length))
}

# Gives the function that fetches the run after `progress`. Only the core's own
# gathers come as "columns", so after those the next run may be asked for early.
# The core then writes its `tensors` while the user works on this one.
new_puller <- function(tensors) {
  ahead <- NULL
  # A pass that is abandoned must not keep its dataset in memory.
  reg.finalizer(environment(), function(e) await_tensors(e$ahead %||% e))
  function(handle, progress, first) {
    due <- ahead
    ahead <<- NULL
    if (!identical(list(due$handle, due$from), list(handle, progress))) {
      due <- pull_run(handle, progress, first, wait = !first)
    }
    run <- due$run
    if (tensors && run[[1L]] == "columns") {
      from <- run[[3L]][[length(run[[3L]])]]
      # An error is left for when that run is due.
      ahead <<- tryCatch(pull_run(handle, from), error = function(e) NULL)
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

# A run comes as "batches", as "columns" that are cut up, or as "work" for R.
queued <- function(run) {
  if (run[[1L]] == "columns") zip_cells(run[[2L]]) else run[[2L]]
}

# The function that makes a batch from an entry of the queue, if one is needed.
finisher <- function(loader, form) {
  if (form != "work") {
    return(NULL)
  }
  output <- loader$output
  single <- is.null(loader$batch_size) && is.null(loader$batch_sampler)
  function(work) {
    with_rng(
      work[[2L]], finish_rows(evaluate_rows(work[[1L]]), output, single)
    )
  }
}

peek_batch <- function(loader) {
  run <- control(loader, "peek")
  (finisher(loader, run[[1L]]) %||% identity)(queued(run)[[1L]])
}
