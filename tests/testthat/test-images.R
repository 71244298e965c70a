# A binary PPM file of one colour, with a white top left pixel.
picture <- function(colour, width = 12, height = 8) {
  pixels <- c(255, 255, 255, rep(colour, width * height - 1))
  c(charToRaw(sprintf("P6 %d %d 255\n", width, height)), as.raw(pixels))
}

local_photos <- function(env = parent.frame()) {
  folder <- withr::local_tempdir(.local_envir = env)
  for (i in 1:6) {
    class <- file.path(folder, if (i <= 3) "cat" else "dog")
    dir.create(class, showWarnings = FALSE)
    writeBin(picture(c(i, 10, 20)), file.path(class, paste0(i, ".ppm")))
  }
  folder
}

epoch <- function(dataset, size = 6, ...) {
  coro::collect(dataloader(dataset, size, output = "array", seed = 1, ...))
}

test_that("a folder gives raw vectors and a factor, and then pixels", {
  photos <- read_dataset(local_photos())
  expect_identical(photos[[2]]$image, picture(c(2, 10, 20)))
  batch <- dataset_prepare_images(photos)[c(1, 6)]
  expect_identical(batch$label, factor(c("cat", "dog")))
  expect_identical(dim(batch$image), c(2L, 3L, 8L, 12L))
  expect_identical(batch$image[2, , 1, 2], c(6L, 10L, 20L))
  flipped <- dataset_prepare_images(
    photos,
    flip = 1, mean = c(0, 0.5, 1), std = 0.5
  )
  expect_equal(flipped[[1]]$image[, 1, 12], c(2, 1, 0), tolerance = 1e-6)
  wide <- dataset_prepare_images(photos, size = c(4, 9), crop = NULL)
  expect_identical(dim(wide[[1]]$image), c(3L, 4L, 9L))
})

test_that("paths, raw vectors and arrays from R give the same pixels", {
  folder <- local_photos()
  paths <- list.files(folder, recursive = TRUE)
  pixels <- dataset_prepare_images(read_dataset(folder))[1:6]$image
  own <- dataset(
    initialize = function(read) self$read <- read,
    .getitem = function(i) list(image = self$read(i)),
    .length = function() 6
  )
  bytes <- function(i) readBin(file.path(folder, paths[[i]]), "raw", 1000)
  sources <- list(
    read_dataset(folder),
    dataset_map(read_dataset(folder), identity),
    stream_dataset(folder),
    table_dataset(data.frame(image = paths)),
    table_dataset(data.frame(image = factor(paths))),
    tensor_dataset(image = pixels),
    tensor_dataset(image = aperm(pixels, c(1, 3, 4, 2))),
    own(bytes),
    own(\(i) paths[[i]]),
    own(\(i) pixels[i, , , ]),
    save_dataset(own(bytes), withr::local_tempdir())
  )
  found <- lapply(sources, function(source) {
    prepared <- dataset_prepare_images(
      source,
      size = 6, crop = "random_resized", flip = 0.5, folder = folder
    )
    epoch(prepared)[[1]]$image
  })
  expect_identical(found, rep(found[1], length(found)))
})

test_that("set.seed() fixes the crops outside a loader", {
  crops <- read_dataset(local_photos()) |>
    dataset_prepare_images(size = 8, crop = "random", padding = 4)
  first <- withr::with_seed(1, list(crops[1:6], crops[1:6]))
  expect_false(identical(first[[1]], first[[2]]))
  expect_identical(withr::with_seed(1, crops[1:6]), first[[1]])
})

test_that("an R function may follow, in workers too", {
  crops <- read_dataset(local_photos()) |>
    dataset_prepare_images(size = 8, crop = "random", padding = 4)
  inverted <- dataset_map(crops, \(item) 255L - item$image)
  expected <- 255L - epoch(crops)[[1]]$image
  expect_identical(epoch(inverted)[[1]], expected)
  expect_identical(epoch(inverted, num_workers = 1)[[1]], expected)
})

test_that("a bad file is named, and can be skipped", {
  folder <- local_photos()
  writeLines("no", file.path(folder, "dog", "5.ppm"))
  photos <- dataset_prepare_images(read_dataset(folder), size = 4)
  expect_error(epoch(photos), "5.ppm, in row 5,", class = "twinset_data_error")
  loader <- dataloader(dataset_skip_errors(photos, 1), 4, output = "array")
  expect_identical(nrow(loader$skipped), 0L)
  expect_identical(lengths(lapply(coro::collect(loader), `[[`, 2)), c(4L, 1L))
  expect_identical(loader$skipped$row, 5L)
  expect_match(loader$skipped$cause, "5.ppm, in row 5,")
  expect_error(
    epoch(dataset_skip_errors(photos, 0)),
    "`dataset_skip_errors\\(\\)` may skip 0 rows .* was row 5: .* in row 5,"
  )
  expect_message(
    saved <- save_dataset(dataset_skip_errors(photos, 1), tempfile()),
    "Skipped 1 row .* in row 5,"
  )
  expect_equal(length(saved), 5)
})

test_that("errors in R code are skipped, with an exact resume", {
  checked <- function(x) if (x %in% c(1, 2, 7)) stop("not ", x) else x
  counter <- iterable_dataset(.iter = function() coro::as_iterator(1:9))
  numbers <- dataset(.getitem = checked, .length = function() 9)
  for (source in list(numbers(), dataset_map(counter(), checked))) {
    make <- function(limit = 3, ...) {
      dataloader(dataset_skip_errors(source, limit), 2, output = "array", ...)
    }
    for (loader in list(make(), make(num_workers = 1))) {
      expect_equal(coro::collect(loader), list(3:4, 5:6, 8, 9))
      expect_identical(
        loader$skipped,
        data.frame(row = c(1L, 2L, 7L), cause = paste("not", c(1, 2, 7)))
      )
    }
    first <- make()
    coro::collect(first, 1)
    state <- first$state_dict()
    expect_equal(coro::collect(make()$load_state_dict(state)), list(5:6, 8, 9))
    expect_error(coro::collect(make(2)$load_state_dict(state)), "3 failed")
  }
})

test_that("images become tensors, and labels count from 1", {
  skip_if_not_installed("torch")
  photos <- dataset_prepare_images(read_dataset(local_photos()), size = 8)
  batch <- coro::collect(dataloader(photos, 6, output = "torch"))[[1]]
  expect_true(batch$image$dtype == torch::torch_uint8())
  whole <- batch$image$to(torch::torch_int32())
  expect_equal(as.array(whole), photos[1:6]$image)
  expect_equal(as.integer(batch$label), rep(1:2, each = 3))
})

test_that("the codecs are declared at first need", {
  dataset_prepare_images(read_dataset(local_photos()))
  expect_contains(reticulate::py_require()$packages, image_packages())
})
