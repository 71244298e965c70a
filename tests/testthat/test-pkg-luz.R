skip_without("luz")

regression <- function() {
  torch::nn_linear |>
    luz::setup(torch::nn_mse_loss(), torch::optim_adam) |>
    luz::set_hparams(in_features = 1, out_features = 1)
}

line <- tensor_dataset(matrix(1:20 + 0), matrix(1:20 * 2))

test_that("luz takes our datasets and loaders", {
  for (data in list(line, dataloader(line, 8))) {
    fitted <- regression() |>
      luz::fit(data, 1, valid_data = data, verbose = FALSE)
    expect_identical(dim(predict(fitted, data)), c(20L, 1L))
    expect_gt(luz::evaluate(fitted, data)$records$metrics$valid[[1]]$loss, 0)
  }
  expect_s3_class(luz::as_dataloader(line), "twinset_dataloader")
  fitted <- luz::fit(regression(), line, 1, valid_data = 0.2, verbose = FALSE)
  expect_named(fitted$records$metrics, c("train", "valid"))
})

test_that("an interrupted fit resumes on the right batch", {
  file <- withr::local_tempfile()
  seen <- list()
  watch <- luz::luz_callback(
    initialize = function(stop_after = Inf) self$stop_after <- stop_after,
    on_train_batch_end = function() {
      seen[[length(seen) + 1]] <<- as.numeric(ctx$input)
      ctx$data$save_state(file)
      if (length(seen) == self$stop_after) stop("power cut")
    }
  )
  fit <- function(loader, ...) {
    regression() |>
      luz::fit(loader, 2 - loader$epoch, list(watch(...)), verbose = FALSE)
  }
  make <- function() dataloader(line, 4, shuffle = TRUE, seed = 1)
  fit(make())
  expected <- seen
  seen <- list()
  expect_error(fit(make(), stop_after = 7), "power cut")
  fit(make()$load_state(file))
  expect_identical(seen, expected)
})

test_that("luz fits on an iterable", {
  pairs <- dataset_map(counter(), \(x) rep(list(array(x$row / 10)), 2))
  fitted <- expect_no_warning(luz::fit(regression(), pairs, 1, verbose = FALSE))
  expect_length(fitted$records$metrics$train, 1)
})

test_that("luz's own options give way to a sampler or an order", {
  seen <- NULL
  watch <- luz::luz_callback(
    on_train_batch_end = function() seen <<- c(seen, as.numeric(ctx$input))
  )
  fit_with <- function(options, ...) {
    seen <<- NULL
    luz::fit(
      regression(), line, 1, list(watch()), ...,
      verbose = FALSE, dataloader_options = options
    )
    seen
  }
  from <- function(draws) sampler(.iter = \() coro::as_iterator(draws))()
  expect_equal(fit_with(list(sampler = from(20:1), batch_size = 5)), 20:1)
  expect_equal(fit_with(list(batch_sampler = from(list(4:1, 9)))), c(4:1, 9))
  expect_equal(fit_with(list(order = "sequential", batch_size = 10)), 1:20)
  split <- fit_with(list(batch_size = 4, seed = 1), valid_data = 0.2)
  expect_length(unique(split), 16)

  fitted <- luz::fit(regression(), dataloader(line, 8), 1, verbose = FALSE)
  ordered <- predict(fitted, line, dataloader_options = list(order = "random"))
  expect_identical(as.array(ordered), as.array(predict(fitted, line)))
})

# A fit in which the order, the data, dropout and the learning rate all vary.
noisy_fit <- function(callbacks, seed = 1, optimizer = torch::optim_adam) {
  torch::torch_manual_seed(seed)
  set.seed(seed)
  data <- items_from(\(i) list(c(i / 12, runif(1)), array(i / 6)), 12)
  net <- torch::nn_module(
    initialize = function() self$linear <- torch::nn_linear(2, 1),
    forward = function(x) {
      self$linear(torch::nnf_dropout(x, 0.3, self$training) * runif(1, 0.9, 1))
    }
  )
  schedule <- luz::luz_callback_lr_scheduler(
    torch::lr_step,
    step_size = 2, gamma = 0.9, call_on = "on_train_batch_end"
  )
  fitted <- net |>
    luz::setup(torch::nn_mse_loss(), optimizer, list(luz::luz_metric_mae())) |>
    luz::set_opt_hparams(lr = 0.1) |>
    luz::fit(
      dataloader(data, 3, shuffle = TRUE), 3, c(list(schedule), callbacks),
      valid_data = dataloader(data, 12), verbose = FALSE
    )
  list(lapply(fitted$model$parameters, as.array), fitted$records$metrics)
}

# Calls `how` as step `at` of the whole fit begins. Steps are noted in `log`.
crash <- function(at, log = new.env(), how = \() stop("power cut")) {
  luz::luz_callback(on_train_batch_begin = function() {
    step <- (ctx$epoch - 1) * 4 + ctx$iter
    if (step == at) how()
    log$steps <- c(log$steps, step)
  })()
}

test_that("luz's auto-resume ends with the same weights", {
  whole <- noisy_fit(list())
  file <- withr::local_tempfile()
  resume <- function(at, ...) {
    noisy_fit(list(luz::luz_callback_auto_resume(file), crash(at)), ...)
  }
  expect_error(resume(10), "power cut")
  expect_identical(resume(0, seed = 2), whole)
})

test_that("a checkpoint resumes at any step, with the same weights", {
  whole <- noisy_fit(list())
  file <- withr::local_tempfile()
  resume <- function(..., seed = 1) {
    noisy_fit(list(luz_callback_checkpoint(file, 2), crash(...)), seed)
  }
  for (at in c(3, 5, 8)) {
    expect_error(resume(at), "power cut")
    log <- new.env()
    expect_identical(resume(0, log, seed = 2), whole)
    expect_equal(log$steps, seq(at - (at + 1) %% 2, 12))
    expect_false(file.exists(file))
  }
  # luz ends a fit quietly on Ctrl-C. A second interruption follows.
  resume(4, how = rlang::interrupt)
  expect_error(resume(11, seed = 3), "power cut")
  expect_identical(resume(0, seed = 2), whole)
})

test_that("a checkpoint holds the state of luz's callbacks", {
  file <- withr::local_tempfile()
  run <- function(at) {
    callbacks <- list(
      luz::luz_callback_early_stopping(patience = 1, min_delta = 1e6),
      luz::luz_callback_keep_best_model(min_delta = 1e6),
      luz_callback_checkpoint(file, 1), crash(at)
    )
    noisy_fit(callbacks, optimizer = torch::optim_ignite_adamw)
  }
  whole <- run(0)
  expect_length(whole[[2]]$train, 2)
  expect_error(run(7), "power cut")
  expect_error(noisy_fit(list(luz_callback_checkpoint(file))), "another fit")
  expect_identical(run(0), whole)
})

test_that("a checkpoint is saved after the callbacks that follow it", {
  file <- withr::local_tempfile()
  run <- function(at) {
    noisy_fit(list(
      luz_callback_checkpoint(file, Inf), crash(at),
      luz::luz_callback_early_stopping(patience = 1, min_delta = 1e6)
    ))
  }
  whole <- run(0)
  expect_error(run(6), "power cut")
  expect_identical(run(0), whole)
})

test_that("a resumed fit keeps the rows that luz held out", {
  file <- withr::local_tempfile()
  for (saver in list(luz_callback_checkpoint, luz::luz_callback_auto_resume)) {
    run <- function(at, seed) {
      torch::torch_manual_seed(seed)
      set.seed(seed)
      fitted <- luz::fit(
        regression(), line, 3, list(saver(file), crash(at)), 0.2,
        verbose = FALSE, dataloader_options = list(batch_size = 4)
      )
      list(as.array(fitted$model$weight), fitted$records$metrics)
    }
    whole <- run(0, seed = 1)
    expect_error(run(6, seed = 1), "power cut")
    expect_error(run(10, seed = 2), "power cut")
    expect_identical(run(0, seed = 3), whole)
  }
})

test_that("a checkpoint keeps gradients that wait for their step", {
  file <- withr::local_tempfile()
  accumulating <- torch::nn_module(
    initialize = function() self$linear <- torch::nn_linear(1, 1),
    forward = function(x) self$linear(x),
    step = function() {
      loss <- (self$linear(ctx$input) - ctx$target)$square()$mean()
      loss$backward()
      ctx$loss$opt <- loss$detach()
      if (ctx$iter %% 3 == 0) {
        ctx$opt$step()
        ctx$opt$zero_grad()
      }
    }
  )
  stream <- dataset_map(counter(8), \(x) list(array(x$row / 8), runif(1)))
  run <- function(at) {
    torch::torch_manual_seed(1)
    callbacks <- list(luz_callback_checkpoint(file, 2), crash(at))
    fitted <- luz::setup(accumulating, optimizer = torch::optim_adam) |>
      luz::fit(dataloader(stream, 2), 2, callbacks, verbose = FALSE)
    lapply(fitted$model$parameters, as.array)
  }
  whole <- run(0)
  expect_error(run(7), "power cut")
  expect_identical(run(0), whole)
})

test_that("a checkpoint refuses what it cannot resume", {
  file <- withr::local_tempfile(lines = "notes")
  expect_error(noisy_fit(list(luz_callback_checkpoint(file))), "not a file")
  expect_identical(readLines(file), "notes")
  expect_error(luz_callback_checkpoint(file, 0), "whole number from 1")
  theirs <- torch::dataloader(line, 4)
  expect_error(
    luz::fit(regression(), theirs, 1, list(luz_callback_checkpoint(file))),
    "loader of twinset"
  )
})
