ids_of <- function(batches) lapply(batches, `[[`, "ids")

test_that("sorted files are interleaved unless that is turned off", {
  files <- vapply(1:3, function(k) {
    file <- tempfile(fileext = ".csv")
    write.csv(data.frame(k = rep(k, 20)), file, row.names = FALSE)
    file
  }, "")
  first <- function(...) {
    arrays(dataset_shuffle(stream_dataset(files), 6, ...), 6)$peek()$k
  }
  expect_setequal(first(), 1:3)
  expect_setequal(first(interleave = 0), 1)
})

test_that("a flat map gives any number of items, and can be stored", {
  pieces <- table_dataset(data.frame(n = rep(0:3, 20))) |>
    dataset_flat_map(function(row) {
      if (row$n) lapply(seq_len(row$n), function(k) list(ids = seq_len(k)))
    })
  expected <- lapply(rep(c(1, 1:2, 1:3), 20), seq_len)
  expect_equal(ids_of(coro::collect(pieces)), expected)
  cached <- dataset_cache(pieces, tempfile())
  expect_equal(lapply(seq_along(expected), \(i) cached[[i]]$ids), expected)
  packed <- coro::collect(dataset_pack(pieces, 7))
  expect_equal(unlist(ids_of(packed)), unlist(expected))

  make <- function() arrays(pieces, max_tokens = 6, pad_side = "left")
  loader <- make()
  all <- ids_of(coro::collect(make()))
  expect_equal(all[[1]], rbind(0:1, 0:1, 1:2))
  coro::collect(loader, 30)
  resumed <- make()
  resumed$load_state_dict(loader$state_dict())
  expect_equal(ids_of(coro::collect(resumed)), all[-(1:30)])
})

test_that("a flat map refuses a lone item, and may give nothing at all", {
  ds <- tensor_dataset(x = 1:3)
  expect_error(coro::collect(dataset_flat_map(ds, identity)), "unnamed list")
  expect_length(coro::collect(dataset_flat_map(ds, function(item) NULL)), 0)
})

test_that("a flat file of tokens is cut into windows", {
  file <- tempfile(fileext = ".bin")
  writeBin(60000L + 0:8, file, size = 2)
  windows <- dataset_windows(read_dataset(file, dtype = "uint16"), 3, step = 3)
  expect_equal(arrays(windows, 3)$peek(), matrix(60000L + 0:8, 3, byrow = TRUE))
})
