# luz would wrap a dataset in R torch's loader. Give it ours.

#' @exportS3Method luz::as_dataloader
as_dataloader.twinset_dataset <- function(x, ..., batch_size = 32) { # nolint
  options <- list(..., batch_size = batch_size)
  # luz adds `shuffle = TRUE` for training, where the user's `order` must win.
  # It adds `shuffle = FALSE` for predictions, whose rows must stay in order.
  if (isFALSE(options[["shuffle"]])) {
    options[c("order", "window")] <- NULL
  } else if (!is.null(options[["order"]])) {
    options$shuffle <- NULL
  }
  rlang::inject(dataloader(x, !!!options))
}

# The class of R torch's subsets of ours, which `valid_data = 0.2` makes.
#' @exportS3Method luz::as_dataloader
as_dataloader.twinset_dataset_subset <- function(x, ...) { # nolint
  rows <- dataset_subset(x$dataset, x$indices)
  loader <- as_dataloader.twinset_dataset(rows, ...)
  loader$.luz_part <- list(dataset = x$dataset, indices = x$indices)
  loader
}

#' @exportS3Method luz::as_dataloader
as_dataloader.twinset_iterable <- function(x, ..., batch_size = 32, # nolint
                                           shuffle = FALSE) {
  # luz asks to shuffle by default, which an iterable cannot do.
  dataloader(x, batch_size = batch_size, ...)
}

# `luz_callback_auto_resume()` skips epochs without telling the loader, but it
# saves and restores the records of the fit. So at the end of each pass the
# loaders note there where they stand, and the first pass of a fit looks there.
with_auto_resume <- function(next_batch, loader, ctx) {
  force(next_batch)
  resumable <- inherits(ctx, "luz_fit_context") &&
    identical(ctx$data, loader) && has_auto_resume(ctx)
  if (!resumable) {
    return(next_batch)
  }
  if (is.null(ctx$buffers$twinset)) {
    ctx$buffers$twinset <- TRUE
    restore_position(ctx, ctx$records$twinset$position[[1L]])
  }
  function() {
    batch <- next_batch()
    if (coro::is_exhausted(batch)) {
      ctx$log("twinset", "position", fit_position(ctx), 1L, append = FALSE)
    }
    batch
  }
}

has_auto_resume <- function(ctx) {
  any(vapply(ctx$callbacks, inherits, NA, "auto_resume_callback"))
}

fit_loaders <- function(ctx) {
  loaders <- list(train = ctx$train_data, valid = ctx$valid_data)
  Filter(function(x) inherits(x, "twinset_dataloader"), loaders)
}

# luz's split, and the states of a fit's loaders and of the random generators.
fit_position <- function(ctx) {
  loaders <- fit_loaders(ctx)
  # Asking a loader that has not begun for its state would draw its seed early.
  begun <- Filter(function(x) !is.null(x$.place$newest$text), loaders)
  list(
    split = lapply(loaders, function(x) x$.luz_part$indices),
    loaders = lapply(begun, function(x) x$state_dict()),
    rng = serialize_value(capture_rng())
  )
}

restore_position <- function(ctx, position) {
  loaders <- fit_loaders(ctx)
  for (name in names(loaders)) {
    restore_part(loaders[[name]], position$split[[name]])
    if (!is.null(position$loaders[[name]])) {
      loaders[[name]]$load_state_dict(position$loaders[[name]])
    }
  }
  if (!is.null(position)) {
    restore_rng(unserialize_value(position$rng))
  }
}

# For `valid_data = 0.2`, a script without a seed draws other rows in each run.
restore_part <- function(loader, indices) {
  part <- loader$.luz_part
  if (!is.null(part) && length(part$indices) == length(indices)) {
    loader$.luz_part$indices <- indices
    loader$dataset <- dataset_subset(part$dataset, indices)
  }
}
