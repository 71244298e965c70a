shuffled <- function(seed = 1, n = 10) {
  arrays(numbers(n), 1, shuffle = TRUE, seed = seed)
}

resumed <- function(loader) {
  shuffled(NULL)$load_state_dict(loader$state_dict())
}

test_that("every row comes once, in Python's order", {
  for (n in c(0:3, 4095:4097)) {
    rows <- rows_in(arrays(numbers(n), 7, shuffle = TRUE))
    expect_identical(sort(c(integer(), rows)), seq_len(n))
  }
  expect_identical(rows_in(shuffled(0))[1:4], c(10L, 9L, 4L, 7L))
})

test_that("the state counts what was received, not what was read ahead", {
  loader <- shuffled()
  for (k in 1:2) {
    coro::collect(loader, 3)
    loader <- resumed(loader)
  }
  expected <- rows_in(shuffled())[7:10]
  dataloader_make_iter(loader)
  expect_identical(loader$peek()$row, expected[[1]])
  loader$set_epoch(0)
  expect_identical(rows_in(loader), expected)
  expect_identical(loader$epoch, 1L)
})

test_that("an abandoned pass counts, and the state follows the newest", {
  loader <- shuffled()
  old <- dataloader_make_iter(loader)
  dataloader_next(old)
  first <- coro::collect(loader, 1)[[1]]
  expect_identical(first, shuffled()$set_epoch(1)$peek())
  expect_length(coro::collect(old$.next), 9)
  expect_identical(loader$state_dict()[c("epoch", "position")], list(
    epoch = 1L, position = 1L
  ))
})

test_that("set.seed() gives the same order the first time as the second", {
  orders <- in_new_r(function() {
    lapply(1:2, function(attempt) {
      set.seed(1)
      ds <- tensor_dataset(1:20)
      dataloader(ds, 20, shuffle = TRUE, output = "array")$peek()
    })
  })
  expect_identical(orders[[1]], orders[[2]])
})

test_that("datasets, loaders and large numbers survive saveRDS()", {
  file <- withr::local_tempfile()
  huge <- arrays(by_batch(1e12), 2, shuffle = TRUE, seed = 2^53)
  huge$load_state_dict(modifyList(huge$state_dict(), list(position = 2^35)))
  small <- arrays(dataset_map(table_dataset(iris), ~ .x[1]), 50, TRUE)
  iterators <- lapply(list(huge, small), dataloader_make_iter)
  lapply(iterators, dataloader_next)
  saveRDS(list(huge, small, huge$state_dict()), file)
  after <- in_new_r(function(file) {
    saved <- readRDS(file)
    list(saved[[1]]$peek(), saved[[2]]$peek(), saved[[3]]$position)
  }, file)
  expect_identical(after, c(lapply(iterators, dataloader_next), 2^35 + 2))
})

test_that("a state that does not fit shows both sides", {
  state <- shuffled()$state_dict()
  expect_snapshot(error = TRUE, {
    shuffled(2)$load_state_dict(state)
    shuffled(n = 11)$load_state_dict(state)
  })
})

test_that("after an error, the batch that was due comes next", {
  fail <- TRUE
  ds <- items_from(function(i) if (i == 3 && fail) stop("once") else i)
  iter <- dataloader_make_iter(arrays(ds, 2))
  dataloader_next(iter)
  expect_error(dataloader_next(iter), "once")
  fail <- FALSE
  expect_identical(dataloader_next(iter), 3:4)
  expect_identical(dataloader_next(iter, "over"), "over")
})

test_that("loading leaves the session's random numbers alone", {
  set.seed(1)
  expected <- runif(1)
  set.seed(1)
  coro::collect(arrays(items_from(function(i) runif(1)), seed = 1))
  expect_identical(runif(1), expected)
})

test_that("lengths", {
  expect_length(arrays(numbers(10)), 4)
  expect_length(arrays(numbers(10), drop_last = TRUE), 3)
  expect_identical(length(arrays(counter())), NA_integer_)
})

test_that("ranks share the rows", {
  rows <- lapply(0:1, function(rank) {
    rows_in(arrays(counter(7), 2, rank = rank, world_size = 2))
  })
  expect_identical(rows, list(c(1:2, 5:6), c(3:4, 7L)))
})

test_that("samplers draw what they should, and resume", {
  last <- arrays(numbers(3), sampler = weighted_sampler(c(0, 0, 1)))
  expect_identical(rows_in(last), rep(3L, 3))
  classes <- stratified_sampler(factor(rep(c("a", "b"), c(100, 900))))
  batches <- coro::collect(arrays(numbers(1000), 100, sampler = classes))
  expect_identical(vapply(batches, \(b) sum(b$row <= 100), 0L), rep(10L, 10))

  own <- sampler(.iter = function() coro::as_iterator(sample(7)))
  groups <- sampler(.iter = function() coro::as_iterator(list(3:1, 7, 4:5)))
  expect_setequal(rows_in(arrays(numbers(7), sampler = own())), 1:7)
  expect_resumes(function() arrays(numbers(7), sampler = own(), seed = 1))
  expect_resumes(function() arrays(numbers(7), 1, batch_sampler = groups()))
  expect_resumes(\() arrays(numbers(1000), 400, sampler = classes, seed = 1))
  expect_error(rows_in(arrays(numbers(6), 7, sampler = own())), "Index 7")
})

test_that("a batch outlives its dataset, under gctorture too", {
  make <- function() dataloader(table_dataset(iris), 2, output = "arrow")
  iter <- dataloader_make_iter(make())
  gctorture2(50)
  batch <- dataloader_next(iter)
  column <- table_dataset(data.frame(a = 1:7e4 / 2))[]$a
  gctorture2(0)
  rm(iter)
  gc()
  make()$peek()
  expect_identical(as.vector(batch$children$Sepal.Width), c(3.5, 3))
  expect_identical(column, 1:7e4 / 2)
})

test_that("a view whose function refers to it is still collected", {
  collected <- FALSE
  local(envir = new.env(), {
    view <- dataset_map(numbers(3), function(item) item)
    coro::collect(arrays(view))
    reg.finalizer(view, function(x) collected <<- TRUE)
  })
  gc()
  expect_true(collected)
})

test_that("reading a batch sampler ahead changes no batch and no resume", {
  # The iterator of the second can reach the sampler, so it is not read ahead.
  batches_of <- function(draws, ahead) {
    sampler("batches", .length = \() length(draws), .iter = function() {
      inner <- coro::as_iterator(draws)
      if (ahead) inner else \() if (is.environment(self)) inner()
    })()
  }
  noisy <- dataset(
    .getbatch = function(i) list(row = i, noise = runif(length(i))),
    .length = function() 600
  )()
  table <- tensor_dataset(
    m = cbind(a = 1:600, b = 0.5), f = factor(1:600 %% 3), on = 1:600 > 9
  )
  ragged <- table_dataset(data.frame(x = I(lapply(1:600 %% 7 + 1, seq_len))))
  datasets <- list(
    noisy, dataset_map_batches(dataset_subset(noisy, 600:1), rev),
    dataset_concat(noisy, noisy), table, ragged
  )
  for (sizes in list(rep(3, 200), rep(c(1, 5, 3, 3), 50))) {
    draws <- unname(split(600:1, rep(seq_along(sizes), sizes)))
    for (data in datasets) {
      make <- function(ahead) {
        arrays(data, batch_sampler = batches_of(draws, ahead), seed = 1)
      }
      expected <- coro::collect(make(FALSE))
      loader <- make(TRUE)
      next_batch <- as_iterator(loader)
      given <- lapply(1:200, function(k) {
        if (k %in% c(33, 100, 162)) {
          resumed <- make(TRUE)$load_state_dict(loader$state_dict())
          expect_identical(coro::collect(resumed), expected[k:200])
        }
        next_batch()
      })
      expect_identical(given, expected)
    }
  }
})

test_that("ranks share uneven batches when too few are left for a step", {
  draws <- list(1L, 2:3, 4:6, 7L, 8:9)
  batches <- sampler("uneven", .iter = \() coro::as_iterator(draws))()
  shares <- lapply(0:1, function(rank) {
    loader <- arrays(
      numbers(9), batch_sampler = batches, rank = rank, world_size = 2
    )
    lapply(coro::collect(loader), `[[`, "row")
  })
  expect_identical(shares, list(list(1L, 4:7), list(2:3, 8:9)))
})

test_that("a state from reads of another size resumes a sampler", {
  rows <- sampler("rows", .iter = \() coro::as_iterator(rep(1:700, 20)))()
  loader <- arrays(numbers(700), 47, sampler = rows, seed = 1)
  state <- loader$state_dict()
  state$position <- 2350L
  state$stream <- paste0(
    '{"reads":47,"state":[2021,2925984125,null,0],"at":2021,',
    '"digest":{"sampler":3126337304}}'
  )
  left <- rows_in(loader$load_state_dict(state))
  expect_identical(left, rep(1:700, 20)[-(1:2350)])
})

test_that("a batch sampler may give very many rows at once", {
  draws <- unname(split(1:80000, rep(1:40, each = 2000)))
  batches <- sampler("long", .iter = \() coro::as_iterator(draws))()
  loader <- arrays(numbers(80000), batch_sampler = batches)
  expect_identical(rows_in(loader), 1:80000)
})

test_that("iterables and samplers stay one batch ahead, whatever stops them", {
  made <- at_13 <- NULL
  counting <- function() {
    row <- 0L
    function() {
      made <<- c(made, row <<- row + 1L)
      if (row == 13L) at_13()
      if (row <= 20L) row else coro::exhausted()
    }
  }
  loaders <- list(
    \() arrays(iterable_dataset(.iter = counting)(), 2),
    \() arrays(items_from(c, 20), 2, sampler = sampler(.iter = counting)())
  )
  for (make in loaders) {
    made <- NULL
    at_13 <- \() stop("no row 13")
    next_batch <- as_iterator(make())
    for (k in 1:5) {
      expect_identical(next_batch(), 2L * k - 1:0)
      expect_identical(made, seq_len(2L * k + 2L))
    }
    expect_identical(next_batch(), 11:12)
    expect_identical(made, 1:13)
    at_13 <- \() NULL
    expect_error(next_batch(), "no row 13")
    expect_identical(made, 1:13)
    expect_identical(next_batch(), 13:14)

    at_13 <- function() {
      at_13 <<- \() NULL
      warning("once")
    }
    next_batch <- as_iterator(make())
    given <- lapply(1:11, \(k) tryCatch(next_batch(), warning = \(w) NULL))
    expect_identical(unlist(given), 1:20)

    # The pass that begins again is not that of the changed loader.
    at_13 <- function() {
      at_13 <<- \() NULL
      rlang::interrupt()
    }
    loader <- make()
    next_batch <- as_iterator(loader)
    next_batch()
    loader$batch_size <- 3
    given <- lapply(1:10, \(k) tryCatch(next_batch(), interrupt = \(e) NULL))
    expect_identical(given[-5L], lapply(2:10, \(k) 2L * k - 1:0))

    # This stops a pull after R has read, and before the core hears of it.
    next_batch <- as_iterator(make())
    next_batch()
    withr::with_options(list(twinset.int64 = "no"), expect_error(next_batch()))
    expect_identical(unlist(coro::collect(next_batch)), 3:20)
  }
})

test_that("an interrupt just after the core has made a batch loses no rows", {
  next_batch <- as_iterator(arrays(counter(), 2))
  next_batch()
  reticulate::py_run_string(local = TRUE, paste(
    "import twinset_r.loader as module",
    "def once(progress, module=module, real=module.as_text):",
    "    module.as_text = real",
    "    raise KeyboardInterrupt",
    "module.as_text = once",
    sep = "\n"
  ))
  expect_null(tryCatch(next_batch(), interrupt = \(e) NULL))
  expect_identical(rows_in(next_batch), 3:10)
})
