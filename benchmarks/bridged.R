# The R side of the bridge and worker suites.
library(twinset)

table_rows <- dataset(
  initialize = function(n = 1e6) {
    self$x <- matrix(runif(n * 32), n)
    self$y <- seq_len(n) + 0L
  },
  .getbatch = function(i) list(x = self$x[i, , drop = FALSE], y = self$y[i]),
  .length = function() length(self$y)
)

# Microseconds a batch, without leaving R.
in_r <- function(dataset, size, batches) {
  order <- matrix(sample.int(length(dataset), size * batches), size)
  start <- Sys.time()
  for (k in seq_len(batches)) dataset$.getbatch(order[, k])
  as.numeric(Sys.time() - start, units = "secs") / batches * 1e6
}

frame <- as.data.frame(lapply(rep(1e6, 10), runif), col.names = letters[1:10])
give_frame <- function() frame
take_frame <- function(x) nrow(x)
copy_frame <- function() length(lapply(frame, function(column) c(column)))
