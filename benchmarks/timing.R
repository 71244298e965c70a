# The R half of timing.py.

seconds <- function(code) {
  start <- Sys.time()
  force(code)
  as.numeric(Sys.time() - start, units = "secs")
}

medians <- function(actions, rounds = 9) {
  results <- replicate(rounds, vapply(sample(actions), function(action) {
    gc()
    action()
  }, 0)[names(actions)])
  as.list(apply(rbind(results), 1, median))
}

# Microseconds a batch, for an epoch or its first `limit` batches. `make` gives
# a loader or an iterator.
per_batch <- function(make, limit = Inf) {
  function() {
    count <- 0
    seconds({
      next_batch <- coro::as_iterator(make())
      while (count < limit && !coro::is_exhausted(next_batch())) {
        count <- count + 1
      }
    }) / count * 1e6
  }
}

# An iterator with no features, which gives `batch(rows)` in a random order.
bare_loop <- function(n, size, batch) {
  order <- sample.int(n)
  done <- 0L
  function() {
    if (done >= n) {
      return(coro::exhausted())
    }
    rows <- order[(done + 1L):min(done + size, n)]
    done <<- done + size
    batch(rows)
  }
}

tensor_loop <- function(tensors, size) {
  bare_loop(nrow(tensors[[1]]), size, function(rows) {
    lapply(tensors, function(x) x[rows, ..])
  })
}

report <- function(workload, unit, values, ...) {
  row <- list(
    workload = workload, unit = unit, values = values, targets = list(...)
  )
  cat("RESULT", jsonlite::toJSON(row, auto_unbox = TRUE, digits = NA), "\n")
}
