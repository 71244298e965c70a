# Code that was written for R torch, with only the package changed.
library(twinset)
source("timing.R")
if (!requireNamespace("torch", quietly = TRUE)) {
  message("R torch is not installed, so this suite is left out.")
  quit()
}
set.seed(1)

# `workload` gets one package's functions, and gives the action to time.
compare <- function(name, unit, most, workload, bare = NULL) {
  packages <- c(twinset = "twinset", "R torch" = "torch")
  actions <- lapply(packages, function(x) workload(asNamespace(x)))
  actions$bare <- bare
  lapply(actions, function(action) action())
  report(name, unit, medians(actions), list("twinset", "R torch", "<=", most))
}

per_call <- function(f, times) {
  function() seconds(for (i in seq_len(times)) f(i)) / times * 1e6
}

epochs_of <- function(loader) per_batch(function() loader)

n <- 12800
x <- matrix(runif(n * 32), n)
y <- sample.int(10, n, replace = TRUE)
tensors <- list(x = torch::torch_tensor(x), y = torch::torch_tensor(y))

by_batch <- function(pkg, rows = n) {
  pkg$dataset(
    initialize = function() list2env(tensors, self),
    .getbatch = function(i) list(x = self$x[i, , drop = FALSE], y = self$y[i]),
    .length = function() rows
  )()
}

by_item <- function(pkg) {
  pkg$dataset(
    initialize = function() list2env(list(x = x, y = y), self),
    .getitem = function(i) list(x = self$x[i, ], y = self$y[i]),
    .length = function() n / 2
  )()
}

own_order <- function(pkg, rows) {
  pkg$sampler(
    "own_order",
    .iter = function() coro::as_iterator(sample.int(rows)),
    .length = function() rows
  )()
}

compare_getbatch <- function(name, getbatch) {
  make <- function(pkg) {
    pkg$dataset(
      initialize = function() list2env(tensors, self),
      .getbatch = getbatch,
      .length = function() n
    )()
  }
  method <- make(asNamespace("torch"))$.getbatch
  compare(
    paste("R, `.getbatch`", name), "µs a batch", 1.25,
    function(pkg) epochs_of(pkg$dataloader(make(pkg), 64, shuffle = TRUE)),
    per_batch(function() bare_loop(n, 64L, method))
  )
}

compare_getbatch("of tensors", function(i) {
  list(x = self$x[i, , drop = FALSE], y = self$y[i])
})

compare_getbatch("that computes", function(i) {
  list(x = (self$x[i, ] - 0.5) / 0.3, y = self$y[i])
})

compare_getbatch("that draws", function(i) {
  x <- self$x[i, ]
  list(x = x + torch::torch_randn_like(x) / 10, y = self$y[i])
})

compare("R, a `collate_fn`", "µs a batch", 1.25, function(pkg) {
  collate <- function(items) {
    list(
      x = torch::torch_tensor(do.call(rbind, lapply(items, `[[`, "x"))),
      y = torch::torch_tensor(vapply(items, `[[`, 1L, "y"))
    )
  }
  epochs_of(pkg$dataloader(by_item(pkg), 64, TRUE, collate_fn = collate))
})

compare("R, a `collate_fn` of tensors", "µs a batch", 1.25, function(pkg) {
  data <- do.call(pkg$tensor_dataset, tensors)
  collate <- function(batch) list(batch$x * 2, batch$y)
  epochs_of(pkg$dataloader(data, 64, TRUE, collate_fn = collate))
})

compare("R, an own sampler", "µs a batch", 1.25, function(pkg) {
  data <- do.call(pkg$tensor_dataset, tensors)
  epochs_of(pkg$dataloader(data, 64, sampler = own_order(pkg, n)))
})

compare("R, an own sampler and `.getbatch`", "µs a batch", 1.25, function(pkg) {
  epochs_of(pkg$dataloader(by_batch(pkg), 64, sampler = own_order(pkg, n)))
})

compare("R, an own batch sampler", "µs a batch", 1.25, function(pkg) {
  batches <- pkg$sampler(
    "own_batches",
    .iter = function() {
      coro::as_iterator(unname(split(sample.int(n), seq_len(n / 64))))
    },
    .length = function() n / 64
  )
  epochs_of(pkg$dataloader(by_batch(pkg), batch_sampler = batches()))
}, per_batch(function() tensor_loop(tensors, 64L)))

iterable <- function(pkg, item, rows) {
  pkg$iterable_dataset(
    "rows",
    initialize = function() NULL,
    .iter = function() {
      i <- 0L
      function() if (i < rows) item(i <<- i + 1L) else coro::exhausted()
    }
  )()
}

compare("R, an iterable of vectors", "µs a batch", 1.25, function(pkg) {
  item <- function(i) list(x = x[i, ], y = y[i])
  epochs_of(pkg$dataloader(iterable(pkg, item, n / 4), 64))
})

compare("R, an iterable of tensors", "µs a batch", 1.25, function(pkg) {
  item <- function(i) list(x = tensors$x[i, ], y = y[i])
  epochs_of(pkg$dataloader(iterable(pkg, item, n / 8), 64))
}, per_batch(function() {
  bare_loop(n / 8, 64L, function(rows) {
    items <- lapply(rows, function(i) tensors$x[i, ])
    list(torch::torch_stack(items), torch::torch_tensor(y[rows]))
  })
}))

small <- lapply(tensors, function(tensor) tensor[1:150])

many_epochs <- function(loader) per_call(function(i) coro::collect(loader), 40)

compare("R, 150 rows of tensors", "µs an epoch", 2, function(pkg) {
  many_epochs(pkg$dataloader(do.call(pkg$tensor_dataset, small), 32, TRUE))
})

compare("R, 150 rows by `.getbatch`", "µs an epoch", 2, function(pkg) {
  many_epochs(pkg$dataloader(by_batch(pkg, 150), 32, TRUE))
})

compare("R, a new loader for each fold", "µs a fold", 2, function(pkg) {
  data <- do.call(pkg$tensor_dataset, small)
  per_call(times = 20, function(i) {
    fold <- pkg$dataset_subset(data, sample.int(150, 120))
    coro::collect(pkg$dataloader(fold, 32, shuffle = TRUE))
  })
}, per_call(times = 20, function(i) {
  fold <- sample.int(150, 120)
  coro::collect(bare_loop(120, 32L, function(rows) {
    list(small$x[fold[rows], ], small$y[fold[rows]])
  }))
}))

compare("R, `subset[i]` of tensors", "µs a call", 2, function(pkg) {
  subset <- pkg$dataset_subset(do.call(pkg$tensor_dataset, small), 150:1)
  per_call(function(i) subset[i], 150)
})

compare("R, `subset[i]` by `.getitem`", "µs a call", 2, function(pkg) {
  subset <- pkg$dataset_subset(by_item(pkg), 1000:1)
  per_call(function(i) subset[i], 1000)
})

compare("R, `length(loader)`", "µs a call", 2, function(pkg) {
  loader <- pkg$dataloader(do.call(pkg$tensor_dataset, small), 32, TRUE)
  per_call(function(i) length(loader), 200)
})
