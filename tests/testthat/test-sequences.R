sentences <- function(sizes) {
  table_dataset(data.frame(
    row = seq_along(sizes), ids = I(lapply(sizes, seq_len))
  ))
}

test_that("list columns are padded, and so are items when asked", {
  padded <- rbind(c(1L, -1L, -1L), 1:3)
  expected <- list(row = 1:2, ids = padded, ids_mask = padded > 0)
  items <- items_from(\(i) list(row = i, ids = seq_len(2 * i - 1)), 2)
  for (ds in list(sentences(c(1, 3)), items)) {
    batch <- arrays(ds, pad = c(ids = -1), mask = TRUE)$peek()
    expect_identical(batch, expected)
  }
  unpadded <- arrays(sentences(1:2), pad = FALSE)$peek()
  expect_identical(unpadded$ids, list(1L, 1:2))
  codes <- dataset_as_index(sentences(1:2), "ids", base = 0)
  expect_identical(arrays(codes)$peek()$ids, rbind(2:1, 2:3))
  expect_identical(arrays(codes, pad = -100)$peek()$ids[1, ], c(2L, -100L))
})

test_that("token batches fit, lose no row, and resume", {
  set.seed(1)
  ds <- sentences(sample(30, 60, TRUE))
  make <- function() arrays(ds, 1, TRUE, max_tokens = 200, seed = 1)
  sizes <- vapply(coro::collect(make()), function(b) length(b$ids), 0L)
  expect_lte(max(sizes), 200)
  expect_setequal(rows_in(make()), 1:60)
  expect_resumes(make)
  expect_error(arrays(sentences(c(1, 9)), max_tokens = 5), "Row 2 has 9")
})

sized <- dataset(
  initialize = function(sizes) self$sizes <- sizes,
  .getitem = function(i) i,
  .length = function() length(self$sizes),
  prefetch = function(rows) self$announced <- c(self$announced, rows)
)

test_that("a zip sorts and filters each member", {
  a <- sized(c(10, 20, 8, 11, 1000, 7, 12))
  b <- sized(c(11, 20, 9, 1000))
  sorted <- dataset_sort_by_size(dataset_round_robin_zip(a = a, b = b))
  kept <- dataset_filter_by_size(sorted, c(a = 19, b = 900))
  rows <- list(a = c(6L, 3L, 1L, 4L, 7L), b = c(3L, 1L, 2L, 3L, 1L))
  expect_identical(arrays(kept, 5)$peek(), rows)
  expect_identical(list(a = a$announced, b = b$announced), rows)
  expect_identical(kept$indices, rows)
  expect_identical(kept$dropped, list(a = c(2L, 5L), b = 4L))
  expect_identical(dataset_sizes(kept)$b, c(9L, 11L, 20L, 9L, 11L))
  expect_error(dataset_filter_by_size(sorted, 8), "member `b`")
  expect_length(dataset_round_robin_zip(a = a, b = b, eval_key = "b"), 4)
})

test_that("members of a zip keep their collation and their R objects", {
  own <- dataset(inherit = sized, collater = function(items) toString(items))
  marker <- new.env()
  markers <- items_from(\(i) marker, 2)
  zipped <- dataset_round_robin_zip(a = own(1:3), b = markers)
  expect_identical(
    arrays(zipped)$peek(), list(a = "1, 2, 3", b = rep(list(marker), 3))
  )
  mixed <- dataset_round_robin_zip(a = by_item(), b = numbers(3))
  expect_resumes(function() arrays(mixed, shuffle = TRUE, seed = 1))
})

test_that("a mix has exact proportions", {
  for (make in list(numbers, by_batch, counter)) {
    shifted <- dataset_map_batches(make(2), \(b) list(row = b$row + 10L))
    mixed <- dataset_mix(a = make(6), b = shifted, weights = c(b = 1, a = 2))
    expected <- c(1L, 11L, 2L, 3L, 12L, 4L, 5L, 11L, 6L)
    expect_identical(rows_in(arrays(mixed)), expected)
    expect_resumes(function() arrays(mixed, seed = 1))
  }
})

test_that("streams shuffle, pack and resume, with R functions among them", {
  lines <- sprintf('{"row": %d, "ids": [%d, 0]}', 1:12, 1:12)
  file <- withr::local_tempfile(lines = lines, fileext = ".jsonl")
  noisy <- dataset_map(stream_dataset(file), \(x) c(x, noise = runif(1)))
  for (source in list(noisy, counter(12))) {
    expect_resumes(function() arrays(dataset_shuffle(source, 5), 2, seed = 1))
    expect_setequal(rows_in(arrays(dataset_shuffle(source, 5))), 1:12)
  }
  packed <- dataset_pack(dataset_filter(noisy, \(x) x$row != 2), 4)
  expect_identical(arrays(packed, 1)$peek()$ids, rbind(c(1L, 0L, 3L, 0L)))
  loader <- arrays(packed, 2, seed = 1, num_workers = 1)
  expect_identical(coro::collect(loader), coro::collect(arrays(packed, 2)))
  loader$close()
  expect_resumes(function() arrays(packed, 2, seed = 1))
})

test_that("feature files count their index from 1", {
  line <- reticulate::py_eval(paste0(
    "__import__('base64').b64encode(__import__('pickle').dumps(",
    "dict(input_ids=[0, 5], input_mask=[1, 1], segment_ids=[0, 1]))).decode()"
  ))
  file <- withr::local_tempfile(lines = rep(line, 2))
  for (ds in list(read_features(file), stream_features(file))) {
    batch <- arrays(ds)$peek()
    expect_identical(batch$index, 1:2)
    expect_identical(batch$input_ids[2, ], c(0L, 5L))
  }
})

test_that("printing shows rows, fields and views", {
  expect_snapshot({
    dataset_select(dataset_subset(table_dataset(iris), 1:3), 1:2, "Species")
    arrays(by_item())
    counter()
  })
})

test_that("rows of one token are still lists of tokens", {
  tokens <- dataset_map(counter(600), \(x) list(ids = rep(1L, 1 + (x$row < 2))))
  expect_length(unlist(coro::collect(dataset_pack(tokens, 7))), 601)
  last <- coro::collect(arrays(tokens, 2, mask = "ids"), 2)[[2]]
  expect_identical(last, list(ids = matrix(1L, 2), ids_mask = matrix(TRUE, 2)))
})

test_that("a map-style dataset packs, with eos and positions", {
  documents <- table_dataset(data.frame(ids = I(list(1:3, 4L, 5:6))))
  packed <- dataset_pack(documents, 4, eos = 9, positions = TRUE)
  expect_length(packed, 3)
  batch <- dataloader(packed, 2, output = "array")$peek()
  expect_equal(batch$ids, rbind(c(1, 2, 3, 9), c(4, 9, 5, 6)))
  expect_equal(batch$position_ids, rbind(1:4, c(1, 2, 1, 2)))

  expect_error(dataset_pack(documents, 4, eos = NA), "must be a token")

  codes <- dataset_pack(dataset_as_index(documents, "ids", 1), 9, eos = 7)
  expect_equal(codes[[1]]$ids, c(1, 2, 3, 7, 4, 7, 5, 6, 7))

  # A state has the stored value, as Python would give it.
  views <- function(x) dataloader(x, output = "array")$state_dict()$views
  expect_match(views(dataset_pack(documents, 9, eos = 6)), "^eos:")
  expect_match(views(codes), views(dataset_pack(documents, 9, eos = 6)))
  expect_no_match(views(codes), views(dataset_pack(documents, 9, eos = 7)))
})

test_that("an R dataset with sizes packs, and ranks share a sharded epoch", {
  own <- dataset(
    initialize = function() self$sizes <- rep(1:3, 10),
    .getitem = function(i) list(ids = rep(i, self$sizes[[i]])),
    .length = function() 30
  )()
  tokens <- lapply(0:2, function(rank) {
    loader <- dataloader(
      dataset_pack(own, 5), 2,
      order = "sharded", rank = rank, world_size = 3, output = "array"
    )
    lapply(coro::collect(loader), `[[`, "ids")
  })
  expect_equal(sort(unlist(tokens)), rep(1:30, own$sizes))
})

test_that("a cache that R built packs", {
  cached <- tensor_dataset(n = 2:4) |>
    dataset_map(\(row) list(ids = seq_len(row$n))) |>
    dataset_cache(tempfile())
  expect_equal(dataset_pack(cached, 4)[[2]]$ids, c(3, 1, 2, 3))
})

test_that("documents of one token pack beside other fields", {
  documents <- list(1:3, 4L, integer(), 5:9)
  own <- dataset(
    initialize = function() self$sizes <- lengths(documents),
    .getitem = function(i) list(ids = documents[[i]], number = i),
    .length = function() 4
  )()
  for (size in 1:2) {
    rows <- coro::collect(arrays(dataset_pack(own, size, eos = 0), 1))
    expect_equal(unname(unlist(rows)), c(1:3, 0, 4, 0, 0, 5:9, 0))
  }
})
