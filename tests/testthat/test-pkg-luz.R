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
