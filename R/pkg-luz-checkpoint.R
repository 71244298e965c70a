#' Resume an interrupted luz fit where it stopped
#'
#' A callback for `luz::fit()`. It saves the fit every few batches and after
#' each epoch. If `path` exists when a fit starts, the fit goes on from there,
#' also in the middle of an epoch, and ends with the weights that it would have
#' had without the interruption. So after a crash, run the same script again.
#'
#' The file holds the model and its gradients, the optimisers, the records and
#' running metrics, the positions of the loaders, and the states of R's and
#' torch's random generators. It also holds the state of luz's own callbacks,
#' such as learning rate schedules and early stopping, and of any callback with
#' the methods `state_dict` and `load_state_dict`.
#'
#' The file is replaced atomically. It is deleted when the fit ends, unless
#' Ctrl-C ended it. The training data must be a dataset or a loader of twinset.
#'
#' @param path The file to save to and to resume from.
#' @param every How many training batches lie between two saves. With `Inf`, it
#'   saves only after each epoch.
#' @return A luz callback.
#' @examplesIf twinset_ready() && nzchar(system.file(package = "luz"))
#' ds <- tensor_dataset(matrix(runif(300), 100), matrix(runif(100)))
#' torch::nn_linear |>
#'   luz::setup(torch::nn_mse_loss(), torch::optim_adam) |>
#'   luz::set_hparams(in_features = 3, out_features = 1) |>
#'   luz::fit(ds, 2, list(luz_callback_checkpoint(tempfile(), every = 2)))
#' @export
luz_callback_checkpoint <- function(path, every = 100) {
  rlang::check_installed("luz")
  if (!rlang::is_string(path) || !nzchar(path) || dir.exists(path)) {
    abort_argument("{.arg path} must be the path of a file.")
  }
  if (!identical(every, Inf) && !(is_count(every) && every >= 1)) {
    abort_argument("{.arg every} must be a whole number from 1, or `Inf`.")
  }
  checkpoint_callback()(absolute_path(path), every)
}

checkpoint_callback <- function() {
  luz::luz_callback(
    "twinset_checkpoint",
    weight = Inf,
    initialize = function(path, every) {
      self$path <- path
      self$every <- every
    },
    on_fit_begin = function() begin_checkpointed_fit(self, self$ctx),
    on_epoch_begin = function() skip_saved_epoch(self, self$ctx),
    on_train_begin = function() {
      if (!is.null(self$saved)) {
        restore_fit(self$ctx, self$saved)
        self$saved <- NULL
      }
    },
    on_train_batch_end = function() {
      ctx <- self$ctx
      # After its last batch, the loader already stands in the next epoch.
      if (ctx$iter %% self$every == 0 && ctx$data$state_dict()$position != 0) {
        save_fit(ctx, self$path, ctx$epoch - 1L, ctx$iter)
      }
    },
    on_epoch_end = function() save_fit(self$ctx, self$path, self$ctx$epoch, 0L),
    on_interrupt = function() self$interrupted <- TRUE,
    on_fit_end = function() if (!self$interrupted) unlink(self$path)
  )
}

begin_checkpointed_fit <- function(self, ctx) {
  if (!inherits(ctx$train_data, "twinset_dataloader")) {
    abort_argument(c(
      "{.fn luz_callback_checkpoint} needs a dataset or a loader of twinset.",
      i = "Pass {.code twinset::dataloader(dataset)} to {.fn fit}."
    ))
  }
  if (has_auto_resume(ctx)) {
    abort_argument("Use this or {.fn luz_callback_auto_resume}, not both.")
  }
  # It must save after all others have run, even those of the same weight.
  others <- Filter(function(x) !identical(x, self), ctx$callbacks)
  ctx$callbacks <- c(others, self)
  dir.create(dirname(self$path), showWarnings = FALSE, recursive = TRUE)
  saved <- if (file.exists(self$path)) read_checkpoint(self$path)
  self$interrupted <- FALSE
  self$skipped <- min(saved$epochs %||% 0, ctx$max_epochs)
  self$saved <- saved
  if (is.null(saved)) {
    return()
  }
  if (ctx$verbose) {
    cli::cli_inform(paste(
      "Resuming from {.file {self$path}}, after {saved$epochs} epoch{?s} and",
      "{saved$iter} batch{?es}."
    ))
  }
  # In mid-epoch, the state must replace what callbacks do as that epoch begins.
  if (!saved$iter || saved$epochs >= ctx$max_epochs) {
    restore_fit(ctx, saved)
    self$saved <- NULL
  }
  if (self$skipped) {
    # The other callbacks must not hear of the epochs that are skipped.
    self$callbacks <- ctx$callbacks
    ctx$callbacks <- list(self)
    ctx$epoch_handlers <- c(ctx$epoch_handlers, twinset_skip = function(e) NULL)
  }
}

skip_saved_epoch <- function(self, ctx) {
  if (ctx$epoch == self$skipped) {
    ctx$callbacks <- self$callbacks
    self$callbacks <- NULL
  }
  if (ctx$epoch <= self$skipped) {
    rlang::signal("This epoch is in the checkpoint.", "twinset_skip")
  }
}

checkpoint_format <- "twinset luz checkpoint 1"

# `epochs` are complete, and so are `iter` batches of the next.
save_fit <- function(ctx, path, epochs, iter) {
  state <- list(
    format = checkpoint_format, epochs = epochs, iter = iter,
    model = ctx$model$state_dict(),
    gradients = lapply(ctx$model$parameters, gradient_of),
    optimizers = lapply(ctx$optimizers, function(x) x$state_dict()),
    callbacks = lapply(stateful_callbacks(ctx), callback_state),
    metrics = if (iter) lapply(ctx$metrics$train, data_fields),
    records = serialize_value(ctx$records),
    position = fit_position(ctx)
  )
  partial <- tempfile(basename(path), dirname(path))
  on.exit(unlink(partial))
  torch::torch_save(state, partial)
  if (!file.rename(partial, path)) {
    abort_state("Cannot replace the checkpoint {.file {path}}.")
  }
}

read_checkpoint <- function(path) {
  saved <- tryCatch(torch::torch_load(path), error = function(e) NULL)
  if (!is.list(saved) || !identical(saved$format, checkpoint_format)) {
    abort_state(c(
      "{.file {path}} is not a file of {.fn luz_callback_checkpoint}.",
      i = "Delete it to start afresh, or choose another {.arg path}."
    ))
  }
  saved
}

restore_fit <- function(ctx, saved) {
  callbacks <- stateful_callbacks(ctx)
  parts <- list(
    model = ctx$model$state_dict(), optimizers = ctx$optimizers,
    callbacks = callbacks
  )
  for (part in names(parts)) {
    before <- as.character(names(saved[[part]]))
    now <- as.character(names(parts[[part]]))
    if (!identical(before, now)) {
      abort_state(c(
        "The checkpoint is of another fit: it differs in its {part}.",
        i = "It has ({toString(before)}), and this fit has ({toString(now)})."
      ))
    }
  }
  saved <- on_device(saved, ctx$device)
  ctx$model$load_state_dict(saved$model)
  Map(set_gradient, ctx$model$parameters, saved$gradients)
  Map(\(x, state) x$load_state_dict(state), ctx$optimizers, saved$optimizers)
  Map(restore_callback, callbacks, saved$callbacks)
  ctx$unsafe_set_records(unserialize_value(saved$records))
  if (saved$iter) {
    Map(list2env, saved$metrics, ctx$metrics$train)
    ctx$iter <- saved$iter
  }
  restore_position(ctx, saved$position)
}

# What luz's own callbacks remember, although they have no `state_dict`.
remembered <- list(
  monitor_metrics = c("current_best", "patience_counter"),
  csv_logger_callback = "append"
)

stateful_callbacks <- function(ctx) {
  has_state <- function(x) {
    is.function(x$state_dict) || inherits(x, names(remembered))
  }
  callbacks <- Filter(has_state, ctx$callbacks)
  rlang::set_names(callbacks, vapply(callbacks, \(x) class(x)[[1L]], ""))
}

callback_state <- function(callback) {
  fields <- unlist(remembered[intersect(class(callback), names(remembered))])
  # This one keeps the best model in a temporary file, which a crash loses.
  keeps <- inherits(callback, "keep_best_model_callback") &&
    file.exists(callback$path)
  list(
    own = if (is.function(callback$state_dict)) callback$state_dict(),
    fields = mget(names(callback)[names(callback) %in% fields], callback),
    file = if (keeps) readBin(callback$path, "raw", file.size(callback$path))
  )
}

restore_callback <- function(callback, state) {
  if (!is.null(state$own)) {
    callback$load_state_dict(state$own)
  }
  list2env(state$fields, callback)
  if (!is.null(state$file)) {
    writeBin(state$file, callback$path)
  }
}

data_fields <- function(object) {
  is_data <- function(x) is.atomic(x) || is_tensor(x) || rlang::is_bare_list(x)
  names <- Filter(function(name) !bindingIsActive(name, object), ls(object))
  Filter(is_data, mget(names, object))
}
