withr::local_envvar(TWINSET_CACHE_DIR = withr::local_tempdir())

frame <- data.frame(
  n = c(1L, NA, 3L, 4L), x = c(0.25, NaN, NA, 1e5), s = c("NA", NA, "", "a;b"),
  ok = c(TRUE, NA, FALSE, TRUE), day = as.Date("2024-02-01") + 0:3
)

test_that("what R writes as text reads back the same", {
  plain <- frame
  plain$x[[2]] <- 2
  tab <- function(x, file) utils::write.table(x, file, sep = "\t")
  for (write in list(utils::write.csv, utils::write.csv2, tab)) {
    file <- withr::local_tempfile(fileext = ".csv.gz")
    write(plain, gzfile(file))
    expect_identical(read_dataset(file)[], as.list(plain))
    expect_identical(arrays(stream_dataset(file), 4)$peek(), as.list(plain))
  }
  expect_named(read_dataset(file, columns = "s")[[1]], "s")
})

test_that("an ambiguous file names the argument that settles it", {
  file <- withr::local_tempfile(lines = c("d", "1/2/2024"), fileext = ".csv")
  expect_error(read_dataset(file), "line 2.*date_format")
  settled <- read_dataset(file, date_format = "mdy")
  expect_identical(settled[]$d, as.Date("2024-01-02"))
  text <- read_dataset(file, types = c(d = "string"))
  expect_identical(text[]$d, "1/2/2024")
})

test_that("`na` takes text or numbers", {
  lines <- c("a,b", "1,-99", "?,3")
  file <- withr::local_tempfile(lines = lines, fileext = ".csv")
  expect_identical(read_dataset(file, na = -99)[]$b, c(NA, 3L))
  expect_identical(read_dataset(file, na = c(-99, 3))[]$a, c("1", "?"))
  streamed <- stream_dataset(file, na = c("-99", "?"))
  expect_identical(
    arrays(streamed, 2)$peek(), list(a = c(1L, NA), b = c(NA, 3L))
  )
})

test_that("a folder with several splits asks for one", {
  folder <- local_folder()
  for (part in c("train", "test")) {
    jsonlite::write_json(data.frame(part), paste0(folder, "/", part, ".json"))
  }
  expect_error(read_dataset(folder), "split", class = "twinset_argument_error")
  expect_identical(read_dataset(folder, split = "test")[], list(part = "test"))
})

test_that("the secrets of an address are not serialised", {
  file <- withr::local_tempfile(lines = c("a", "1"), fileext = ".csv")
  ds <- stream_dataset(paste0("file://", file, "?token=", "hid", "den"))
  expect_length(grepRaw("token=hidden", serialize(ds, NULL)), 0)
  copy <- unserialize(serialize(ds, NULL))
  expect_identical(coro::collect(copy), list(list(a = 1L)))
})

test_that("datasets are saved to, cached on and read from a remote store", {
  place <- paste0("memory://", basename(tempfile()), "/my ")
  saved <- save_dataset(table_dataset(iris), paste0(place, "iris"))
  expect_identical(saved[], table_dataset(iris)[])
  widths <- dataset_map(saved, \(row) row$Petal.Width)
  expect_identical(dataset_cache(widths, paste0(place, "widths"))[150], 1.8)
  expect_error(
    save_dataset(saved, paste0(place, "iris")), "memory://.*already holds",
    class = "twinset_storage_error"
  )
})

test_that("a saved dataset is identical, in both cache modes", {
  frame$f <- ordered(c("b", NA, "a", "b"), c("b", "a", "z"))
  frame$m <- matrix(1:8 / 2, 4)
  frame$ids <- list(1:2, integer(), 3L, 4:6)
  folder <- local_folder()
  save_dataset(table_dataset(frame), folder)
  for (os_cache in c(TRUE, FALSE)) {
    expect_true(identical(read_dataset(folder, os_cache)[], as.list(frame)))
  }
  expect_map_style(save_dataset(by_item(), local_folder()))
  expect_error(save_dataset(by_item(), folder), class = "twinset_storage_error")
})

test_that("a limit on memory is kept, or refused before the first batch", {
  folder <- local_folder()
  save_dataset(tensor_dataset(row = 1:4000, x = matrix(0, 4000, 100)), folder)
  limited <- read_dataset(folder, os_cache = FALSE, memory_limit = "1 MB")
  expect_error(arrays(limited, shuffle = TRUE), "quasi_random")
  load <- function(ds) {
    arrays(ds, 99, order = "quasi_random", window = 600, seed = 1)
  }
  expect_lte(load(limited)$memory_needed(), 1e6)
  expect_identical(rows_in(load(limited)), rows_in(load(read_dataset(folder))))
  expect_setequal(rows_in(load(limited)), 1:4000)
})

test_that("a cache loads from a few rows, and says why it rebuilds", {
  folder <- local_folder()
  writeLines("one", file.path(folder, "source.txt"))
  code <- c(
    "divides <- function(a, b) b %% a == 0",
    "step <- 2",
    "lines <- dataset(",
    "  initialize = function(path) self$path <- path,",
    "  .getitem = function(i) {",
    "    message('item')",
    "    list(i = i, ids = seq_len(i), s = readLines(self$path))",
    "  },",
    "  .length = function() 10",
    ")",
    "keep <- function(item) divides(step, item$i) && TRUE"
  )
  run <- function(code, workers = 0) {
    callr::r(wd = folder, args = list(code, workers), function(code, workers) {
      library(twinset)
      eval(parse(text = code), globalenv())
      said <- testthat::capture_messages(
        ds <- dataset_cache(lines("source.txt"), "cache", keep, workers)
      )
      list(indices = ds$indices, last = ds[[length(ds)]], said = said)
    })
  }
  built <- run(code, workers = 2)
  expect_identical(built$indices, 1:5 * 2L)
  expect_identical(built$last, list(i = 10L, ids = 1:10, s = "one"))
  loaded <- run(code)
  expect_identical(loaded[1:2], built[1:2])
  expect_identical(loaded$said, rep("item\n", 5))
  edits <- list(
    c("step <- 2", "step <- 3", "step"), c("== 0", "== 1", "divides"),
    c("&& TRUE", "&& 1", "filter")
  )
  for (edit in edits) {
    code <- sub(edit[[1]], edit[[2]], code, fixed = TRUE)
    rebuilt <- run(code)
    expect_match(rebuilt$said[[1]], paste0("Rebuilding.*", edit[[3]]))
  }
  writeLines("two", file.path(folder, "source.txt"))
  rebuilt <- run(code)
  expect_match(rebuilt$said[[1]], "source.txt")
  expect_identical(sum(rebuilt$said == "item\n"), 15L)
  expect_identical(rebuilt$last$s, "two")
})

test_that("a cache asks for a key, and names what it cannot store", {
  ds <- by_item()
  ds$log <- withr::local_connection(file(tempfile(), "w"))
  expect_error(dataset_cache(ds, local_folder()), "log.*`key`")
  expect_length(dataset_cache(ds, local_folder(), key = "v1"), 7)
  odd <- items_from(function(i) list(f = if (i > 1) sum else 1))
  expect_error(dataset_cache(odd, local_folder()), "`f`")
})

test_that("a cache sees S3 methods, dots and names in text change", {
  folder <- local_folder()
  cached <- function(f) {
    mapped <- dataset_map(numbers(1), f)
    suppressMessages(dataset_cache(mapped, folder))[[1]]
  }
  summing <- function(...) function(item) sum(...)
  encode <- function(x) UseMethod("encode")
  for (k in c(1, 2)) expect_identical(cached(summing(k)), k)
  for (k in c(3, 4)) expect_identical(cached(function(item) get("k")), k)
  for (k in c(5, 6)) {
    rlang::local_bindings(encode.default = rlang::new_function(alist(x = ), k))
    expect_identical(cached(function(item) encode(item)), k)
  }
})

test_that("a cache may start with bare NAs", {
  late <- items_from(function(i) list(a = if (i > 2) 1.5 else NA), 16)
  expect_identical(dataset_cache(late, local_folder())[2:3]$a, c(NA, 1.5))
})
