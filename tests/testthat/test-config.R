test_that("the cache folder follows variables that are set after the start", {
  expect_true(twinset_ready())
  copies_to <- function(folder) {
    file <- withr::local_tempfile(lines = c("a", "1", "2"), fileext = ".csv")
    read_dataset(file, os_cache = FALSE)
    length(list.files(folder, recursive = TRUE)) > 0L
  }
  withr::local_envvar(R_USER_CACHE_DIR = local_folder(), TWINSET_CACHE_DIR = NA)
  expect_true(copies_to(tools::R_user_dir("twinset", "cache")))
  withr::local_envvar(TWINSET_CACHE_DIR = chosen <- local_folder())
  expect_true(copies_to(chosen))
})

test_that("a child Python gets variables that are set after the start", {
  seen <- in_new_r(function(file) {
    twinset_ready()
    Sys.setenv(LATE = "set")
    py_dataset(file, "Late", process = TRUE)()[[1]]
  }, python_file(
    "import os",
    "class Late:",
    "    def __len__(self): return 1",
    "    def __getitem__(self, i): return os.environ['LATE']"
  ))
  expect_identical(seen, "set")
})

test_that("twinset works in a Python that started before it was loaded", {
  rows <- callr::r(function() {
    reticulate::py_run_string("import numpy")
    twinset::tensor_dataset(x = 1:3) |>
      twinset::dataloader(3, output = "array") |>
      coro::collect()
  })
  expect_identical(rows, list(list(x = 1:3)))
})

test_that("a check gets two threads, and no download", {
  withr::local_envvar(
    `_R_CHECK_LIMIT_CORES_` = "TRUE", `_R_CHECK_PACKAGE_NAME_` = "twinset"
  )
  threads <- in_new_r(function() {
    twinset_config()
    reticulate::import("pyarrow")$cpu_count()
  })
  expect_lte(threads, 2)
  withr::local_envvar(RETICULATE_PYTHON = NA)
  expect_false(in_new_r(\() twinset_ready() || reticulate::py_available()))
})
