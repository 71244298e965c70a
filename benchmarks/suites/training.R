# A real training run in R, which needs R torch.
library(twinset)
source("timing.R")

# The share of an epoch's time that the loop spends waiting for data.
waiting <- function(loader) {
  model <- torch::nn_sequential(
    torch::nn_linear(32, 128), torch::nn_relu(), torch::nn_linear(128, 1)
  )
  optimizer <- torch::optim_adam(model$parameters)
  waited <- 0
  total <- seconds({
    next_batch <- coro::as_iterator(loader)
    repeat {
      waited <- waited + seconds(batch <- next_batch())
      if (coro::is_exhausted(batch)) break
      loss <- torch::nnf_mse_loss(model(batch$x), batch$y)
      optimizer$zero_grad()
      loss$backward()
      optimizer$step()
    }
  })
  100 * waited / total
}

if (requireNamespace("torch", quietly = TRUE)) {
  torch::torch_set_num_threads(1)
  x <- torch::torch_rand(1e5, 32)
  y <- x$sum(2, keepdim = TRUE)
  theirs <- torch::tensor_dataset(x = x, y = y)
  loaders <- list(
    twinset = dataloader(tensor_dataset(x = x, y = y), 256, TRUE),
    "R torch" = torch::dataloader(theirs, 256, TRUE)
  )
  values <- medians(lapply(loaders, \(loader) \() waiting(loader)), 3)
  report("R, training a small network", "% of time waiting for data", values)
} else {
  message("R torch is not installed, so its rows are left out.")
}
