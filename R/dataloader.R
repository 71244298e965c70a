#' Load a dataset in batches
#'
#' Iterate with [coro::loop()] or [coro::collect()]. Each pass runs a new epoch,
#' except the first after a load, which finishes the saved one. With the same
#' `seed`, Python's loader gives the same batches.
#'
#' A loader has these members:
#'
#' * `state_dict()` and `load_state_dict(state)`, `save_state(path)` and
#'   `load_state(path)`: its position, which Python's loader can load too.
#' * `epoch`: how many epochs are finished.
#' * `set_epoch(epoch)`: run that epoch next. The first epoch is 0.
#' * `peek()`: the batch that a new pass would start with.
#' * `memory_needed()`: the bytes of a stored dataset that its order keeps.
#' * `skipped`: the rows that [dataset_skip_errors()] left out of the last pass.
#' * `close()`: stop the workers.
#' * `sampler`, `batch_sampler` and `collate_fn`: those that were given, or else
#'   the loader's own. Its samplers give this rank's rows in the next pass. Each
#'   time you iterate them again, they give those of a later epoch. Their
#'   `set_epoch()` is the loader's.
#'
#' @param dataset A dataset, of twinset or of R torch.
#' @param batch_size Rows in a batch, or `NULL` for single items. A fraction is
#'   cut off.
#' @param shuffle `TRUE` is short for `order = "random"`.
#' @param sampler,batch_sampler Sets the order, or the batches: see [sampler()].
#'   A sampler overrules `shuffle`, and a batch sampler also `sampler`,
#'   `batch_size` and `drop_last`.
#' @param num_workers How many processes load batches. It changes only speed.
#' @param collate_fn Makes a batch from a list of items or, if the dataset has a
#'   `.getbatch`, from what that returns. The loader yields its result as it is.
#' @param pin_memory Whether to pin tensors, where CUDA is available.
#' @param drop_last Whether to drop a last batch that is not full.
#' @param timeout Milliseconds to wait for a worker's batch, or -1 for no limit.
#' @param worker_init_fn Called in each worker with its number, from 1.
#' @param worker_globals,worker_packages Globals (names, or a named list) and
#'   packages for the workers, beyond those that the code visibly uses.
#' @param seed Fixes the order and the random numbers of the dataset's code. By
#'   default it is drawn at first need: from R torch's generator if the output
#'   is tensors, and otherwise from R's. A loader that does not shuffle leaves
#'   the next numbers of R torch's generator as they were.
#' @param order `"sequential"`, `"random"`, `"quasi_random"`, which shuffles
#'   about `window` rows at a time and reads each page of storage once, or
#'   `"sharded"`, in which each rank also reads only its own part of the pages.
#' @param window See `order`.
#' @param max_tokens Batches have as many rows as fit, counting each as the
#'   longest. A `batch_size` above 1 then caps the rows.
#' @param batch_multiple With `max_tokens`, the rows are a multiple of this.
#' @param pad List columns are padded with 0, or with this value, or with these
#'   values by field. Giving values, `mask` or `max_tokens` also pads items of
#'   unequal length, along the one dimension that varies. `FALSE` pads nothing.
#'   Codes are padded with 1 by default. Unless they are named, masks and
#'   segment fields are padded with 0, and `labels` with -100.
#' @param mask `TRUE` adds `<field>_mask`, true at real tokens, for each field
#'   whose rows vary in length. Names add it for those fields.
#' @param pad_side `"right"`, or `"left"` to put the padding first.
#' @param rank,world_size This process's place in a job. As in launchers'
#'   `RANK`, ranks count from 0.
#' @param even_ranks Whether all ranks must get the same number of batches.
#' @param output `"torch"`, `"array"` or `"arrow"` (nanoarrow arrays). The
#'   default is `"torch"` where R torch is installed.
#' @return A loader.
#' @examplesIf twinset_ready()
#' ds <- tensor_dataset(x = 1:5)
#' dl <- dataloader(ds, 2, shuffle = TRUE, seed = 1, output = "array")
#' coro::loop(for (batch in dl) print(batch$x))
#' dl$epoch
#' @export
dataloader <- function(dataset, batch_size = 1, shuffle = FALSE, sampler = NULL,
                       batch_sampler = NULL, num_workers = 0, collate_fn = NULL,
                       pin_memory = FALSE, drop_last = FALSE, timeout = -1,
                       worker_init_fn = NULL, worker_globals = NULL,
                       worker_packages = NULL, seed = NULL, order = NULL,
                       window = NULL, max_tokens = NULL, batch_multiple = 1,
                       pad = TRUE, mask = FALSE, pad_side = "right",
                       rank = NULL, world_size = NULL, even_ranks = TRUE,
                       output = NULL) {
  check_dataset(dataset)
  output <- output %||% default_output()
  if (!rlang::is_string(output, c("torch", "array", "arrow"))) {
    abort_argument('{.arg output} must be "torch", "array" or "arrow".')
  }
  shuffle <- as_flag(shuffle)
  drop_last <- as_flag(drop_last)
  pin_memory <- as_flag(pin_memory)
  even_ranks <- as_flag(even_ranks)
  if (shuffle && is_iterable_dataset(dataset)) {
    # R torch allows this, and does not shuffle either.
    cli::cli_warn("An iterable is not shuffled. See {.fn dataset_shuffle}.")
    shuffle <- FALSE
  }
  worker_globals <- find_listed_globals(worker_globals, parent.frame())
  seed <- as_seed(seed)
  if (is.double(batch_size) && isTRUE(batch_size >= 1)) {
    # R torch cuts off a fraction, as in `length(ds) / 10`.
    batch_size <- trunc(batch_size)
  }
  loader_class()$new(mget(names(formals(dataloader))))
}

as_flag <- function(x, arg = deparse1(substitute(x))) {
  if (!rlang::is_bool(x) && (is.character(x) || !isTRUE(x %in% 0:1))) {
    abort_argument("{.arg {arg}} must be `TRUE` or `FALSE`.")
  }
  as.logical(x)
}

loader_class <- function() {
  the$loader_class <- the$loader_class %||% new_loader_class()
  the$loader_class
}

new_loader_class <- function() {
  public <- list(
    initialize = function(arguments) {
      given <- names(arguments) %in% part_names
      names(arguments)[given] <- paste0(".", names(arguments)[given])
      list2env(arguments, self)
      self$.place <- rlang::new_environment(list(newest = new_progress()))
      self$.worker_start <- worker_start(arguments)
      if (self$output == "torch") {
        load_torch()
      }
      loader_core(self)
    },
    .iter = function() new_pass(self),
    .length = function() count_batches(self),
    peek = function() only_batch(self, control(self, "peek")),
    set_epoch = function(epoch) command(self, "set_epoch", epoch),
    state_dict = function() jsonlite::parse_json(control(self, "state_dict")),
    load_state_dict = function(state) command(self, "load_state_dict", state),
    save_state = function(path) {
      command(self, "save_state", absolute_path(path))
    },
    load_state = function(path) {
      command(self, "load_state", absolute_path(path))
    },
    memory_needed = function() control(self, "memory_needed"),
    close = function() command(self, "close")
  )
  active <- c(
    epoch = function() control(self, "epoch"),
    skipped = function() skipped_rows(self),
    lapply(rlang::set_names(part_names), part_binding)
  )
  new_root("dataloader", "twinset_dataloader", public, active)
}

passed_on <- c(
  "batch_size", "shuffle", "num_workers", "drop_last", "seed", "order",
  "window", "max_tokens", "batch_multiple", "pad", "mask", "rank", "world_size",
  "even_ranks", "output", "pad_side"
)

loader_core <- function(loader) {
  options <- c(mget(passed_on, loader), list(
    sampler = as_core_sampler(loader$.sampler, "sampler"),
    batch_sampler = as_core_sampler(loader$.batch_sampler, "batch_sampler"),
    collate_fn = loader$.collate_fn,
    timeout = max(0, loader$timeout / 1000),
    worker_start = loader$.worker_start
  ))
  # As in R torch, a sampler overrules the arguments that it replaces.
  if (!is.null(options$batch_sampler)) {
    options[c("sampler", "batch_size", "drop_last")] <- list(NULL, 1L, FALSE)
  }
  if (!is.null(options$sampler %||% options$batch_sampler)) {
    options$shuffle <- FALSE
  }
  follow_recipe(loader, list("loader", loader$dataset, options))
}

# The core's count, which is kept while all that it depends on stays the same.
count_batches <- function(loader) {
  given <- mget(c(passed_on, "dataset", ".sampler", ".batch_sampler"), loader)
  source <- given$.batch_sampler %||% given$.sampler
  if (!is_sampler(source)) {
    source <- given$dataset
  }
  inputs <- list(
    given, known_length(source), .subset2(source, "splits_by_rank"), the$process
  )
  place <- .subset2(loader, ".place")
  known <- place$count
  if (!is.null(given$max_tokens) || !identical(known$inputs, inputs)) {
    known <- list(inputs = inputs, n = control(loader, "length"))
    place$count <- known
  }
  known$n %||% NA_integer_
}

# Calls a method of the core's loader, at the progress of the newest pass.
control <- function(loader, method, ...) {
  place <- loader$.place
  at <- as_place(place$newest)
  answer <- core_call("control", loader_core(loader), at, method, ...)
  if (!is.null(answer[[2L]])) {
    place$newest <- new_progress(answer[[2L]])
  }
  answer[[1L]]
}

# Like `control()`, for a method that has no result.
command <- function(loader, method, ...) {
  control(loader, method, ...)
  invisible(loader)
}

#' @export
length.twinset_dataloader <- function(x) {
  count_batches(x)
}

#' @export
as_iterator.twinset_dataloader <- function(x) {
  next_batch <- x$.iter()$.next
  if (inherits(x, "device_dataloader")) {
    next_batch <- with_auto_resume(next_batch, x, get0("ctx", parent.frame()))
  }
  next_batch
}

#' @export
print.twinset_dataloader <- function(x, ...) {
  cli::cat_line(control(x, "summary"))
  invisible(x)
}
