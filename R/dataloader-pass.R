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
  pin <- loader$pin_memory && loader$output == "torch" && can_pin()
  handle <- progress <- NULL
  queue <- list()
  after <- character()
  k <- 0L
  done <- FALSE

  refill <- function() {
    if (!is_live(handle)) {
      core <- loader_core(loader)
      handle <<- core_call("begin", core)
      handle$loader <- attach_to(handle, core)
    }
    first <- is.null(progress)
    # Drawing the seed is the one change that a pass makes before it yields.
    if (first) {
      control(loader, "_seed_if_needed")
    }
    run <- core_call("pull", handle, progress %||% loader$.progress, first)
    queue <<- run[[1L]]
    after <<- run[[2L]]
    k <<- 0L
    done <<- !length(queue)
    if (done) {
      advance(run[[3L]])
    }
  }

  advance <- function(to) {
    if (is.null(progress)) {
      loader$.newest <- token
    }
    progress <<- to
    if (identical(.subset2(loader, ".newest"), token)) {
      assign(".progress", to, loader)
    }
  }

  next_batch <- function() {
    if (!done && k == length(queue)) {
      refill()
    }
    if (done) {
      return(coro::exhausted())
    }
    entry <- queue[[k + 1L]]
    batch <- entry[[1L]]
    if (!is.null(entry[[2L]])) {
      batch <- finish_batch(loader, entry)
    }
    k <<- k + 1L
    advance(after[[k]])
    if (pin) pin_tensors(batch) else batch
  }

  list2env(list(.next = next_batch, .length = loader$.length))
}

# An entry is a batch, or the work and the seed that give one.
finish_batch <- function(loader, entry) {
  work <- entry[[2L]]
  if (is.null(work)) {
    return(entry[[1L]])
  }
  single <- is.null(.subset2(loader, "batch_size")) &&
    is.null(.subset2(loader, "batch_sampler"))
  with_stream(
    work[[2L]],
    finish_rows(evaluate_rows(work[[1L]]), .subset2(loader, "output"), single)
  )
}
