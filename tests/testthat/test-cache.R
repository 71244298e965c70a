cached_quietly <- function(ds, path, ...) {
  suppressMessages(dataset_cache(ds, path, ...))
}

# No load computes row 77 again, and the code does not spell out the folder.
only_odd <- function(read) {
  items_from(function(i) {
    if (i == 77) as.character(read(paste0("in", i))) else ""
  }, 100)
}

test_that("a cache sees the files, folders and variables that its build used", {
  withr::local_dir(withr::local_tempdir())
  withr::local_envvar(in77 = "one")
  dir.create("in77")
  writeLines("one", "in77/a")
  saveRDS("one", "in77/r")
  md5 <- \(path) tools::md5sum(path.expand(path))
  cases <- list(
    list(\(x) readLines(paste0(x, "/a")), \() writeLines("two", "in77/a")),
    list(\(x) readRDS(paste0(x, "/r")), \() saveRDS("two", "in77/r")),
    list(\(x) md5(paste0(x, "/a")), \() cat(file = "in77/a")),
    list(\(x) length(list.files(x)), \() file.create("in77/b")),
    list(\(x) length(Sys.glob(paste0(x, "/*"))), \() file.create("in77/c")),
    list(\(x) file.exists(paste0(x, "/d")), \() file.create("in77/d")),
    list(\(x) Sys.getenv(x), \() Sys.setenv(in77 = "two"))
  )
  for (case in cases) {
    ds <- only_odd(case[[1]])
    path <- local_folder()
    before <- cached_quietly(ds, path)[[77]]
    expect_no_message(dataset_cache(ds, path))
    case[[2]]()
    expect_message(after <- dataset_cache(ds, path)[[77]], "in77.* changed")
    expect_identical(after, ds[[77]])
    expect_false(identical(after, before))
  }
})

test_that("a cache sees what a script's helpers read, and leaves no mask", {
  withr::local_dir(withr::local_tempdir())
  writeLines(con = "script.R", c(
    "library(twinset)",
    "name <- function(i) sub('#', i, 'in#')",
    "steps <- list(\\(i) utils::read.csv(name(i))$a, \\(i) scan(name(i + 1)))",
    "row <- function(i) if (i == 77) steps[[1]](i) + steps[[2]](i) else 0",
    "ds <- dataset_map(tensor_dataset(i = 1:100), \\(x) row(x$i))",
    "attached <- search()",
    "sums <- vapply(list(c(1, 10), c(2, 10), c(2, 20)), function(x) {",
    "  writeLines(c('a', x[[1]]), name(77))",
    "  writeLines(format(x[[2]]), name(78))",
    "  dataset_cache(ds, 'cache')[[77]]",
    "}, 0)",
    "stopifnot(identical(search(), attached))"
  ))
  sums <- in_new_r(function() {
    source("script.R")
    globalenv()$sums
  })
  expect_identical(sums, c(11, 12, 22))
})

test_that("a build changes neither base nor, after an error, a scope", {
  ds <- items_from(\(i) rlang::obj_address(baseenv()$file))
  cached <- dataset_cache(ds, local_folder())
  expect_identical(cached[[1]], rlang::obj_address(base::file))
  scopes <- rlang::env_parents()
  failing <- items_from(\(i) stop(paste("no row", i)))
  expect_error(dataset_cache(failing, local_folder()), "no row")
  expect_identical(rlang::env_parents(), scopes)
})

test_that("files that a build writes cause no rebuild", {
  withr::local_dir(withr::local_tempdir())
  ds <- items_from(function(i) {
    cat(i, file = paste0("log", 1), append = TRUE)
    utils::write.csv(Sys.time(), paste0("table", 1))
    i
  })
  dataset_cache(ds, "cache")
  cat("more", file = "table1")
  expect_no_message(dataset_cache(ds, "cache"))
})

test_that("a cache sees the files that its workers read", {
  withr::local_dir(withr::local_tempdir())
  ds <- only_odd(function(x) readLines(x))
  for (text in c("one", "two")) {
    writeLines(text, "in77")
    expect_identical(cached_quietly(ds, "cache", num_workers = 1)[[77]], text)
  }
})

test_that("a cache sees the files that Python reads in a child process", {
  withr::local_dir(withr::local_tempdir())
  writeLines(con = "texts.py", c(
    "class Texts:",
    "    def __len__(self): return 100",
    "    def __getitem__(self, i):",
    "        return open(f'in{i + 1}').read() if i == 76 else ''"
  ))
  ds <- py_dataset("texts.py", "Texts", process = TRUE)()
  for (text in c("one", "two")) {
    cat(text, file = "in77")
    expect_identical(cached_quietly(ds, "cache")[[77]], text)
  }
})

test_that("rows that are computed again show what the code does not name", {
  frame <- data.frame(g = factor(c("a", "b", "c")))
  ds <- items_from(function(i) sum(stats::model.matrix(~g, frame)))
  path <- local_folder()
  dataset_cache(ds, path)
  withr::local_options(contrasts = c("contr.sum", "contr.poly"))
  expect_message(cached <- dataset_cache(ds, path), "computed again")
  expect_identical(cached[[1]], ds[[1]])
})

test_that("random rows and temporary files cause no rebuild", {
  ds <- items_from(function(i) {
    saveRDS(stats::runif(1), scratch <- tempfile())
    c(readRDS(scratch), as.numeric(Sys.time()))
  })
  path <- local_folder()
  built <- dataset_cache(ds, path)[]
  expect_no_message(expect_identical(dataset_cache(ds, path)[], built))
})

test_that("a function of base R can be a cached map", {
  mapped <- dataset_map(tensor_dataset(x = 1:3), identity)
  expect_identical(dataset_cache(mapped, local_folder())[[2]], list(x = 2L))
})

random_values <- list(
  \(n) as.raw(seq_len(n)),
  \(n) c("one", NA, "three")[seq_len(n)],
  \(n) if (n > 1) stats::runif(n) else seq_len(n),
  \(n) c(a = TRUE, b = NA, c = FALSE)[seq_len(n)],
  \(n) c(a = 1, b = 2, c = n)[sample(3)],
  \(n) matrix(1, n, 2, dimnames = list(letters[seq_len(n)], c("x", "y"))),
  \(n) matrix(0L, 2, 0),
  \(n) n * 1i,
  \(n) factor(rep("a", n), c("b", "a")),
  \(n) as.Date("2020-01-01") + seq_len(max(n, 1)),
  \(n) data.frame(a = seq_len(n), b = rep(0.5, n)),
  \(n) structure(list(a = n), class = "thing", scale = c(x = 0.1)),
  \(n) stats::ts(0:n, start = 1990),
  \(n) if (n > 1) list(a = n, b = "b"),
  \(n) if (n > 1) n,
  \(n) list(n, "a"),
  \(n) list()
)

test_that("a cached item is identical to the item", {
  for (seed in 1:34) {
    items <- withr::with_seed(seed, {
      makers <- random_values[c(seed %% 17 + 1, sample(17, 1))]
      sizes <- if (seed > 17) rep(c(1, 3), each = 8) else sample(0:3, 16, TRUE)
      lapply(sizes, \(n) list(x = makers[[1]](n), y = makers[[2]](n)))
    })
    cached <- dataset_cache(items_from(\(i) items[[i]], 16), local_folder())
    expect_identical(lapply(1:16, \(i) cached[[i]]), items, info = paste(seed))
  }
})

test_that("names that cannot be matched again are refused", {
  items <- list(c(a = 1, b = 2), c(b = 2, a = 1), 1:3)
  swapped <- items_from(\(i) items[[i]], 3)
  expect_error(dataset_cache(swapped, local_folder()), "different orders")
})

test_that("a field of unequal length leaves the others stacked", {
  ds <- items_from(\(i) list(ids = seq_len(i), x = matrix(i, 2, 2)), 16)
  expect_identical(dim(dataset_cache(ds, local_folder())[1:3]$x), c(3L, 2L, 2L))
})

test_that("cached tensors keep their type", {
  skip_without("torch")
  ds <- items_from(\(i) torch::torch_ones(i, dtype = torch::torch_bfloat16()))
  item <- dataset_cache(ds, local_folder())[[3]]
  expect_true(item$dtype == torch::torch_bfloat16())
  expect_identical(dim(item), 3L)
})

test_that("unnamed lists and factors may differ in length", {
  levels <- c("b", "a")
  items <- lapply(1:24, function(i) {
    list(
      parts = list(i, "a", c(x = 1))[seq_len(1 + i %/% 10)],
      tags = factor(rep("a", 1 + (i > 6) + (i > 12) * i %% 2), levels)
    )
  })
  cached <- dataset_cache(items_from(\(i) items[[i]], 24), local_folder())
  expect_identical(lapply(1:24, \(i) cached[[i]]), items)
})
