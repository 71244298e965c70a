skip_without("torch")

values <- function(x) if (is.list(x)) lapply(x, values) else as.array(x)

type_of <- function(x) as.character(x$dtype)

test_that("R values become tensors as in R torch, by any route", {
  columns <- list(1:4 / 2, 1:4, 1:4 > 2, factor(c(9, 7, 9, 9)), letters[1:4])
  routes <- list(
    do.call(tensor_dataset, columns),
    items_from(function(i) lapply(columns, `[`, i)),
    dataset_map_batches(do.call(tensor_dataset, columns), identity)
  )
  for (ds in routes) {
    batch <- dataloader(ds, 2)$peek()
    types <- vapply(batch[1:4], type_of, "")
    expect_identical(types, c("Float", "Long", "Bool", "Long"))
    expect_identical(values(batch[[4]]), 2:1)
    expect_identical(batch[[5]], c("a", "b"))
  }
  table <- dataloader(table_dataset(data.frame(a = 0.1, b = 1L)))$peek()
  expect_identical(vapply(table, type_of, ""), c(a = "Double", b = "Int"))
})

test_that("what a tensor cannot hold is an error", {
  for (x in list(c(1L, NA), c(TRUE, NA), c(1, 1e39))) {
    itemised <- items_from(\(i) list(v = x[i]), 2)
    for (ds in list(tensor_dataset(v = x), itemised)) {
      expect_error(dataloader(ds, 2)$peek(), "`v` .* row 2")
    }
  }
})

test_that("tensors of any type and layout load, with workers too", {
  whole <- torch::torch_randn(40, 3)
  tensors <- list(
    whole[21:40, ], whole$t()$t()[1:20, 1:2], torch::torch_zeros(20, 0),
    whole[1:20, ]$to(torch::torch_half()), whole[1:20, 1] > 0,
    torch::torch_complex(whole[1:20, 1], whole[1:20, 2])
  )
  graph <- torch::torch_ones(20, requires_grad = TRUE)
  for (all in list(tensors, c(tensors, graph))) {
    ds <- do.call(tensor_dataset, all)
    for (workers in 0:1) {
      loader <- dataloader(ds, 4, num_workers = workers)
      batch <- coro::collect(loader)[[2]]
      loader$close()
      same <- Map(\(a, b) torch::torch_equal(a, b$narrow(1, 5, 4)), batch, all)
      expect_true(all(unlist(same)))
      expect_identical(lapply(batch, type_of), lapply(all, type_of))
    }
  }
  expect_true(batch[[7]]$requires_grad)
})

test_that("a batch is the receiver's, and the source may change", {
  x <- torch::torch_zeros(100, 2)
  slices <- dataset(
    .getbatch = function(i) list(x[min(i):max(i), ]), .length = function() 100
  )
  loaders <- list(
    dataloader(tensor_dataset(x), 10), dataloader(tensor_dataset(x[, 2]), 10),
    dataloader(slices(), 10), dataloader(slices(), 10, num_workers = 1)
  )
  for (loader in loaders) coro::loop(for (batch in loader) batch[[1]]$add_(1))
  expect_identical(x$sum()$item(), 0)
  x$add_(5)
  for (loader in loaders) {
    expect_identical(loader$peek()[[1]]$mean()$item(), 5)
    loader$close()
  }
})

test_that("torch's generator sets the order, and is seeded for items", {
  orders <- in_new_r(function() {
    lapply(1:2, function(attempt) {
      torch::torch_manual_seed(1)
      as.integer(dataloader(tensor_dataset(1:20), 20, TRUE)$peek()[[1]])
    })
  })
  expect_identical(orders[[1]], orders[[2]])
  noisy <- items_from(function(i) torch::torch_rand(1))
  loader <- dataloader(noisy, 2, seed = 1, num_workers = 2)
  expected <- values(coro::collect(dataloader(noisy, 2, seed = 1)))
  expect_identical(values(coro::collect(loader)), expected)
  loader$close()
})

test_that("objects of both packages mix", {
  theirs <- torch::dataset(
    "theirs",
    initialize = function() self$x <- torch::torch_arange(1, 4),
    .getitem = function(i) self$x[i],
    .getbatch = function(i) self$x[i],
    .length = function() 4
  )
  child <- dataset("child", theirs, .getitem = \(i) super$.getitem(i) * 2)
  picked <- dataset_subset(theirs(), c(4, 1))
  expect_identical(values(dataloader(picked, 2)$peek()), c(4, 1))
  expect_identical(values(dataloader(child(), 2)$peek()), c(2, 4))
  for (workers in 0:1) {
    view <- dataset_subset(table_dataset(iris[1:2]), 2:1)
    loader <- torch::dataloader(view, 2, num_workers = workers)
    expect_equal(values(coro::collect(loader)[[1]][[2]]), c(3, 3.5))
  }
  expect_length(coro::collect(torch::dataloader(counter(), 4)), 3)
})

test_that("either load order leaves torch's methods in place", {
  for (order in list(c("torch", "twinset"), c("twinset", "torch"))) {
    owners <- callr::r(args = list(order), function(order) {
      lapply(order, library, character.only = TRUE)
      batch <- coro::collect(dataloader(tensor_dataset(torch_ones(2)), 2))
      methods <- list(c("[", "dataset"), c("length", "dataloader"))
      c(class(batch[[1]][[1]])[[1]], vapply(methods, function(method) {
        environmentName(environment(getS3method(method[[1]], method[[2]])))
      }, ""))
    })
    expect_identical(owners, c("torch_tensor", "torch", "torch"))
  }
})

test_that("torch_save() keeps a dataset whole", {
  file <- withr::local_tempfile()
  holder <- dataset(
    initialize = function() private$x <- torch::torch_arange(1, 4),
    .getitem = function(i) private$x[i] * self$scale,
    .length = function() 4,
    scale = 1, private = list(x = NULL)
  )
  torch::torch_save(holder(), file)
  copy <- torch::torch_load(file)
  copy$scale <- 10
  expect_identical(copy[[2]]$item(), 20)
  second <- dataset_subset(tensor_dataset(torch::torch_eye(2)), 2)
  torch::torch_save(second, file)
  read <- in_new_r(\(file) as.array(torch::torch_load(file)[[1]][[1]]), file)
  expect_identical(read, c(0, 1))
})

test_that("a PyTorch dataset works beside R torch", {
  file <- python_file(
    "import torch",
    "def ones(n): return torch.utils.data.TensorDataset(torch.ones(n, 2))"
  )
  batch <- dataloader(py_dataset(file, "ones")(5), 3)$peek()
  expect_true(torch::torch_equal(batch[[1]], torch::torch_ones(3, 2)))
})

test_that("every batch of a merged read has its own fields", {
  ds <- tensor_dataset(a = 1:50, b = torch::torch_arange(101, 150))
  batches <- values(coro::collect(dataloader(ds, 4)))
  expect_identical(unlist(lapply(batches, `[[`, "a")), 1:50)
  expect_identical(unlist(lapply(batches, `[[`, "b")), 101:150 + 0)
})

# Rows of 16 KB, so that an epoch takes several runs, each written by threads.
large_rows <- function(n = 4000L) {
  y <- torch::torch_arange(1, n, dtype = torch::torch_int())
  tensor_dataset(x = y$unsqueeze(2)$expand(c(n, 4096))$contiguous(), y = y)
}

is_whole <- function(batch) {
  torch::torch_equal(batch$x, batch$y$unsqueeze(2)$expand_as(batch$x))
}

test_that("tensors that are written in the background are whole on arrival", {
  ds <- large_rows()
  loaders <- lapply(list(ds, save_dataset(ds, tempfile())), function(source) {
    dataloader(source, 50, shuffle = TRUE, seed = 1)
  })
  iterators <- lapply(loaders, coro::as_iterator)
  rows <- NULL
  for (step in 1:80) {
    batches <- lapply(iterators, function(iterator) iterator())
    stopifnot(is_whole(batches[[1]]), is_whole(batches[[2]]))
    stopifnot(loaders[[1]]$state_dict()$position == step %% 80 * 50)
    rows <- cbind(rows, vapply(batches, \(batch) values(batch$y), 1:50)[, 2])
  }
  expect_identical(sort(rows), 1:4000)
  expect_true(coro::is_exhausted(iterators[[1]]()))
})

test_that("a pass that is abandoned lets go of its dataset", {
  freed <- FALSE
  on_free <- function(x) freed <<- TRUE
  local({
    ds <- large_rows()
    reg.finalizer(ds, on_free)
    expect_true(is_whole(coro::collect(dataloader(ds, 50), 1)[[1]]))
  })
  for (round in 1:4) gc()
  expect_true(freed)
})

test_that("a bad value that is read ahead waits for its batch", {
  loader <- dataloader(tensor_dataset(c(1:999, NA)), 2)
  received <- 0L
  expect_error(loop(for (batch in loader) received <- received + 1L), "1000")
  expect_identical(received, 499L)
})

test_that("a change to a tensor shows in the next epoch, and not before", {
  twos <- function(n = 4000) torch::torch_full(c(n, 4096), 2)
  changes <- list(
    function(x) x$set_data(twos()),
    function(x) x$set_data(twos()$to(torch::torch_double())),
    function(x) x$set_(twos(2000)),
    function(x) x$resize_(c(4100, 4096))$fill_(2),
    function(x) x$add_(1)
  )
  mean_of <- function(batch) batch[[1]]$mean()$item()
  for (change in changes) {
    x <- torch::torch_ones(4000, 4096)
    loader <- dataloader(tensor_dataset(x), 100, shuffle = TRUE)
    iterator <- coro::as_iterator(loader)
    iterator()
    change(x)
    gc()
    expect_identical(vapply(coro::collect(iterator), mean_of, 0), rep(1, 39))
    means <- vapply(coro::collect(loader), mean_of, 0)
    expect_identical(means, rep(2, nrow(x) / 100))
  }
})

test_that("new data in a tensor reach copies of it, in the core and workers", {
  whole <- torch::torch_arange(1, 12)
  x <- whole[5:8]
  loaders <- list(
    dataloader(tensor_dataset(x), 4),
    dataloader(items_from(function(i) list(x[i]), 4), 4, num_workers = 1)
  )
  for (rows in list(5:8, 9:12, 1:4)) {
    x$set_data(whole$narrow(1, rows[[1]], 4))
    for (loader in loaders) {
      expect_equal(values(coro::collect(loader)[[1]][[1]]), rows)
    }
  }
  loaders[[2]]$close()
})

test_that("tensors of any origin are lent, and again only after a change", {
  tensors <- list(
    torch::torch_ones(4), torch::torch_ones(4, 2)[, 2],
    torch::torch_tensor(as.raw(rep(1, 4)))
  )
  ds <- do.call(tensor_dataset, tensors)
  core <- ds$.core()
  expect_equal(as.numeric(unlist(values(dataloader(ds, 4)$peek()))), rep(1, 12))
  gc()
  expect_true(identical(ds$.core(), core))
})

test_that("batches are on the CPU whatever the default device", {
  x <- torch::torch_arange(1, 8)
  loaders <- list(
    dataloader(tensor_dataset(x), 4, shuffle = TRUE),
    dataloader(tensor_dataset(1:8), 4, shuffle = TRUE),
    dataloader(items_from(function(i) list(x[i]), 8), 4, num_workers = 1)
  )
  scalars <- dataset_map(tensor_dataset(x), function(item) item[[1]]$clone())
  loaders <- c(loaders, dataloader(scalars, NULL, num_workers = 1))
  torch::local_device("meta")
  for (loader in loaders) {
    expect_equal(sort(unlist(values(coro::collect(loader)))), 1:8)
    loader$close()
  }
})
