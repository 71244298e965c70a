drawing <- function(draws) sampler(.iter = \() coro::as_iterator(draws))()

test_that("a loader's samplers agree with its batches", {
  words <- table_dataset(data.frame(row = 1:7, x = I(lapply(1:7, seq_len))))
  for (loader in list(
    arrays(numbers(7)),
    arrays(by_item(), shuffle = TRUE, drop_last = TRUE),
    arrays(numbers(7), 2, shuffle = TRUE, rank = 1, world_size = 2),
    arrays(numbers(7), sampler = weighted_sampler(1:7, 300)),
    arrays(by_item(), sampler = drawing(7:2)),
    arrays(words, 1, shuffle = TRUE, max_tokens = 8)
  )) {
    for (epoch in 1:2) {
      promised <- coro::collect(loader$batch_sampler)
      rows <- unlist(coro::collect(loader$sampler))
      expect_identical(lapply(coro::collect(loader), `[[`, "row"), promised)
      expect_identical(rows[seq_along(unlist(promised))], unlist(promised))
    }
  }
  loader <- arrays(numbers(7), drop_last = TRUE)
  expect_length(loader$sampler, 7)
  expect_length(loader$batch_sampler, 2)
  expect_identical(loader$batch_sampler$sampler, loader$sampler)
  expect_s3_class(loader$sampler, "utils_sampler_sequential")
  expect_s3_class(arrays(numbers(7), 2, TRUE)$sampler, "utils_sampler_random")
  expect_null(arrays(numbers(7), NULL)$batch_sampler)
  expect_error(coro::collect(arrays(counter())$sampler), "no row numbers")
})

test_that("a sampler's epoch is the loader's", {
  make <- function() arrays(numbers(20), shuffle = TRUE, seed = 1)
  epochs <- lapply(0:2, \(epoch) rows_in(make()$set_epoch(epoch)))
  loader <- make()
  looks <- replicate(3, unlist(coro::collect(loader$sampler)), FALSE)
  expect_identical(looks, epochs)
  loader$sampler$set_epoch(2)
  expect_identical(rows_in(reread(loader)), epochs[[3]])
  loader$sampler <- drawing(2:1)
  expect_identical(rows_in(loader$set_epoch(0)), 2:1)
})

test_that("a loader's collate_fn makes its batches", {
  ragged <- items_from(\(i) list(x = seq_len(i), labels = seq_len(i)))
  columns <- data.frame(
    a = 1:4 / 3, f = factor(c("u", "v")), x = I(lapply(1:4, seq_len))
  )
  outputs <- c("array", if (nzchar(system.file(package = "torch"))) "torch")
  shown <- function(batch) {
    lapply(batch, \(x) if (is_tensor(x)) as.character(x$dtype) else x)
  }
  for (output in outputs) {
    for (case in list(
      list(by_item()), list(by_batch()), list(ragged, mask = TRUE),
      list(table_dataset(columns)), list(counter())
    )) {
      loader <- rlang::inject(dataloader(!!!case, 3, output = output))
      given <- dataloader(case[[1]], 3, collate_fn = identity)$peek()
      made <- loader$collate_fn(given)
      expect_identical(shown(made), shown(loader$peek()))
      expect_identical(lapply(made, as.array), lapply(loader$peek(), as.array))
    }
  }
})

test_that("a sampler's draws reach a user's dataset as they are", {
  keys <- list("a", 2L, list(row = 1, size = 32), c(from = 1, to = 3), 0.5, 99L)
  echo <- items_from(identity)
  load <- function(...) arrays(echo, ..., collate_fn = identity, seed = 1)
  batches <- coro::collect(load(4, sampler = drawing(keys)))
  expect_identical(batches, list(keys[1:4], keys[5:6]))
  days <- as.list(as.Date("2020-01-01") + 0:1)
  expect_identical(load(2, sampler = drawing(days))$peek(), days)
  groups <- list(c("a", "b"), keys[3:4])
  batches <- coro::collect(load(1, batch_sampler = drawing(groups)))
  expect_identical(batches, lapply(groups, as.list))
  expect_resumes(function() load(2, sampler = drawing(keys[-2])))
  with_workers <- load(4, sampler = drawing(keys), num_workers = 1)
  withr::defer(with_workers$close())
  expect_identical(with_workers$peek(), keys[1:4])
})

test_that("the batches before a bad draw are given", {
  failing <- sampler(.iter = function() {
    i <- 0
    function() if ((i <<- i + 1) > 41) stop("out of ideas") else 1
  })
  for (case in list(
    list(failing(), "out of ideas"),
    list(drawing(c(rep(1, 41), 0, 1)), "whole numbers from 1, not 0"),
    list(drawing(c(rep(list(1), 41), "a")), "whole numbers from 1"),
    list(drawing(c(rep(1, 41), 8)), "Index 8")
  )) {
    given <- 0
    loader <- arrays(numbers(7), 2, sampler = case[[1]])
    expect_error(coro::loop(for (b in loader) given <- given + 1), case[[2]])
    expect_identical(given, 20)
  }
})

test_that("a sampler that cannot repeat itself does not hide an error", {
  count <- 0
  counting <- sampler(.iter = function() function() count <<- count + 1)
  expect_error(rows_in(arrays(numbers(7), 2, sampler = counting())), "Index 8")
})

test_that("a sampler that the loop can change is read one batch ahead", {
  step <- 1
  current <- function() step
  up_to_40 <- function(f) {
    i <- 0
    function() if ((i <<- i + 1) > 40) coro::exhausted() else f()
  }
  by_field <- sampler(.step = 1, .iter = \() up_to_40(\() self$.step))()
  by_variable <- sampler(.iter = function() {
    i <- 0
    function() if ((i <<- i + 1) > 40) coro::exhausted() else step
  })()
  by_function <- sampler(.iter = \() up_to_40(current))()
  by_generator <- sampler(.iter = function() {
    coro::generator(function() for (i in 1:40) coro::yield(step))()
  })()
  for (adaptive in list(by_field, by_variable, by_function, by_generator)) {
    step <- by_field$.step <- 1
    loader <- arrays(numbers(99), 1, sampler = adaptive)
    # The first epoch warms up, and changes nothing.
    expect_length(coro::collect(loader), 40)
    next_batch <- as_iterator(loader)
    lags <- vapply(1:40, function(k) {
      row <- next_batch()$row
      step <<- by_field$.step <<- k + 1
      k - row
    }, 0)
    expect_lte(max(lags), 1)
  }
})

test_that("an iterator over rows of its own is read further ahead", {
  by_hand <- sampler(.iter = function() {
    rows <- sample(9)
    i <- 0
    function() if (i < length(rows)) rows[[i <<- i + 1]] else coro::exhausted()
  })()
  for (own in list(drawing(1:9), drawing(list(1:2, 3)), by_hand)) {
    expect_true(is_self_contained(own$.iter(), own))
  }
})

test_that("a subset's random crops follow R's seed, as its source's do", {
  pixels <- tensor_dataset(image = array(as.raw(1:192), c(4, 8, 8, 3)))
  crops <- dataset_prepare_images(pixels, size = 4, crop = "random", resize = 8)
  part <- dataset_subset(crops, rep(1:4, 5))
  expect_identical(withr::with_seed(1, part[]), withr::with_seed(1, part[]))
})

test_that("a loader's length follows its dataset and its settings", {
  data <- by_item(7)
  loader <- arrays(data)
  expect_length(loader, 3)
  data$n <- 10.9
  expect_length(loader, 4)
  loader$batch_size <- 5
  expect_length(loader, 2)
  expect_length(arrays(data, 2.5), 5)
})

test_that("a split that separates copies of a row warns", {
  numbers <- dataset(.getitem = function(i) list(x = i), .length = \() 20)
  halve <- function(...) dataset_split(dataset_concat(...), c(0.5, 0.5), 1)
  for (ds in list(numbers(), tensor_dataset(x = 1:20))) {
    expect_warning(halve(ds, ds), "copies of some rows")
  }
  expect_no_warning(halve(numbers(), numbers()))
})
