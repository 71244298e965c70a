# Workers in R.
library(twinset)
source("timing.R")

members <- list(
  initialize = function() NULL,
  .getitem = function(i) {
    total <- 0
    for (number in 1:20000) total <- total + (number * i) %% 7
    total
  },
  .length = function() 1600
)

loaders <- lapply(c("0 workers" = 0, "2 workers" = 2), function(n) {
  busy <- do.call(dataset, members)()
  loader <- dataloader(busy, 16, num_workers = n, output = "array")
  coro::collect(loader)
  loader
})
values <- medians(lapply(loaders, function(x) per_batch(function() x)))
report(
  "R, CPU-bound items", "ms a batch", lapply(values, `/`, 1e3),
  list("0 workers", "2 workers", ">=", 1.7)
)

if (requireNamespace("torch", quietly = TRUE)) {
  members$.getitem <- function(i) self$x[i, ]
  members$initialize <- function() self$x <- matrix(runif(32e5), ncol = 32)
  loaders <- list(
    twinset = dataloader(do.call(dataset, members)(), 16, num_workers = 2),
    "R torch" = torch::dataloader(
      do.call(torch::dataset, members)(), 16,
      num_workers = 2
    )
  )
  lapply(loaders, coro::collect, 1)
  starts <- lapply(loaders, function(loader) {
    function() seconds(coro::collect(loader, 1)) * 1e3
  })
  report(
    "R, start of a later epoch, 2 workers", "ms", medians(starts, 3),
    list("twinset", "R torch", "<=", 0.05)
  )
}
