air <- function() table_dataset(airquality)

test_that("base generics see rows", {
  ds <- table_dataset(iris)
  expect_identical(as.data.frame(ds), iris)
  expect_identical(head(ds), head(iris))
  expect_identical(head(ds, -147), head(iris, -147))
  expect_identical(tail(ds, 2), tail(iris, 2))
  expect_identical(ds[c(9, 2), ], iris[c(9, 2), ])
  expect_identical(ds[-1, -1], iris[-1, -1])
  expect_identical(ds[0 > 1:150, ], iris[0, ])
  expect_identical(ds[, "Species"], iris$Species)
  expect_identical(ds[2, 5, drop = FALSE], iris[2, 5, drop = FALSE])
  expect_identical(vapply(ds, `[[`, 0, "Sepal.Width"), iris$Sepal.Width)
  expect_identical(lapply(ds, identity)[[51]], ds[[51]])
  expect_identical(dataset_fields(ds), names(iris))
  expect_identical(dataset_column(ds, 2), iris[[2]])
  expect_identical(as.data.frame(dataset_to_arrow(air())), airquality)
  expect_output(str(ds), "150 rows")
  expect_error(ds[1, "typo"], "no field `typo`", class = "twinset_data_error")
  expect_error(head(ds, "a"), "whole number", class = "twinset_argument_error")
})

test_that("they also work on a user's datasets, and on iterables", {
  squares <- dataset(
    .getitem = function(i) list(i, seq_len(i)),
    .length = function() 3
  )()
  expect_identical(dataset_fields(squares), 1:2)
  expect_identical(as.data.frame(squares)$V2, list(1L, 1:2, 1:3))
  expect_identical(lapply(squares, `[[`, 2), list(1L, 1:2, 1:3))
  endless <- iterable_dataset(.iter = function() function() list(x = 1))()
  expect_identical(head(endless, 2), data.frame(x = c(1, 1)))
})

test_that("statistics and a summary agree with base R", {
  data <- transform(airquality, Wind = Wind + 1e9, Month = month.abb[Month])
  statistics <- dataset_statistics(table_dataset(data))
  for (name in c("Ozone", "Wind")) {
    x <- na.omit(data[[name]])
    expect_equal(tolerance = 1e-13, statistics[[name]], list(
      count = length(x), missing = 153 - length(x),
      mean = mean(x), sd = sd(x - x[[1]]), min = min(x), max = max(x)
    ))
  }
  expect_identical(statistics$Month$levels, sort(unique(data$Month)))
  expect_identical(dataset_statistics(tensor_dataset(x = 1))$x$sd, NA_real_)
  expect_snapshot(summary(table_dataset(data[c("Ozone", "Month")])))
})

test_that("a prepared table is the model matrix, with its names", {
  parts <- dataset_split(table_dataset(iris), c(0.8, 0.2), seed = 1)
  statistics <- dataset_statistics(parts[[1]])
  test <- parts[[2]] |>
    dataset_standardize(1:2, statistics = statistics) |>
    dataset_encode("Species", statistics = statistics, one_hot = TRUE) |>
    dataset_select(x = c(1, 2, 5), dtype = "float64")
  train <- iris[parts[[1]]$indices, 1:2]
  rows <- iris[parts[[2]]$indices, ]
  expected <- cbind(
    scale(rows[1:2], colMeans(train), sapply(train, sd)),
    model.matrix(~ Species - 1, rows)
  )
  names <- c(names(train), paste0("Species_", levels(iris$Species)))
  dimnames(expected) <- list(NULL, names)
  expect_equal(test[]$x, expected)
  expect_equal(dataloader(test, 30, output = "array")$peek()$x, expected)
  expect_equal(unserialize(serialize(test, NULL))[]$x, expected)
})

test_that("text becomes a factor, and an unseen level is named", {
  ds <- table_dataset(data.frame(t = c("b", NA, "a", "NA"), n = c(3, 1, 3, 2)))
  expect_identical(ds[, "t"], c("b", NA, "a", "NA"))
  expect_identical(dataset_encode(ds, "n")[, "n"], factor(c(3, 1, 3, 2)))
  filled <- dataset_fill_missing(dataset_encode(ds), list(t = "none"))
  expect_identical(levels(filled[, "t"]), c("NA", "a", "b", "none"))
  one <- dataset_statistics(dataset_subset(ds, 1))
  expect_error(
    dataset_encode(ds, statistics = one)[],
    '`t` holds "a" in row 3.*dataset_encode', class = "twinset_data_error"
  )
  expect_error(dataset_encode(ds, onehot = TRUE), "no argument `onehot`")
})

test_that("statistics survive every usual way through JSON", {
  data <- data.frame(a = c(1, NA, 4), one = c(NA, 2, NA), t = c("x", NA, "x"))
  ds <- table_dataset(data)
  prepare <- function(statistics) {
    dataset_fill_missing(ds, statistics = statistics) |>
      dataset_standardize(statistics = statistics) |>
      dataset_encode(statistics = statistics) |>
      as.data.frame()
  }
  statistics <- dataset_statistics(ds)
  expected <- data.frame(a = -1:1 / sqrt(2), one = 0, t = factor("x"))
  expect_equal(prepare(statistics), expected)
  for (unbox in c(TRUE, FALSE)) {
    text <- jsonlite::toJSON(statistics, auto_unbox = unbox, digits = I(17))
    expect_identical(prepare(jsonlite::fromJSON(text)), prepare(statistics))
    expect_identical(prepare(jsonlite::parse_json(text)), prepare(statistics))
  }
})

test_that("a bare NA in a new row gets the field's typical value", {
  statistics <- dataset_statistics(table_dataset(data.frame(a = 0:1, t = "x")))
  new <- table_dataset(data.frame(a = NA, t = NA)) |>
    dataset_fill_missing(statistics = statistics)
  expect_identical(new[], list(a = 0.5, t = "x"))
})

test_that("columns are added, dropped and filtered", {
  hot <- air() |>
    dataset_with_columns(
      d = 153:1, day = as.Date("1973-05-01") + 0:152, tokens = as.list(1:153),
      hot = ~ .x$Temp > 95, kind = function(rows) factor(rows$hot, c(TRUE))
    ) |>
    dataset_filter(function(rows) rows$hot, batched = TRUE) |>
    dataset_drop(1:6, "tokens")
  expect_identical(as.data.frame(hot), data.frame(
    d = c(34L, 32L), day = as.Date(c("1973-08-28", "1973-08-30")),
    hot = TRUE, kind = factor(TRUE)
  ))
  expect_error(
    dataset_filter(air(), ~ .x$Ozone > 50, batched = TRUE),
    "row 5 is missing.*dataset_drop_missing", class = "twinset_data_error"
  )
  expect_error(dataset_with_columns(air(), z = 1:2), "2 rows, but .* 153")
})

test_that("folds and splits take fields, labels and groups", {
  ds <- table_dataset(mtcars)
  held_out <- function(...) {
    lapply(dataset_folds(ds, 3, seed = 1, ...), \(fold) fold$held_out$indices)
  }
  expect_identical(sort(unlist(held_out(stratify = c("cyl", "am")))), 1:32)
  expect_identical(
    held_out(stratify = c("cyl", "am")),
    held_out(stratify = interaction(mtcars$cyl, mtcars$am))
  )
  expect_identical(
    held_out(stratify = mtcars[c("cyl", "am")]),
    held_out(stratify = paste(mtcars$cyl, mtcars$am))
  )
  expect_setequal(held_out(group = "cyl"), unname(split(1:32, mtcars$cyl)))
  later <- dataset_split(ds, c(30, 2), shuffle = FALSE)[[2]]
  expect_identical(later$indices, 31:32)
  expect_error(held_out(group = 1:5), "5 labels, but the dataset has 32")
  mixed <- dataset_mix(a = tensor_dataset(1:4), b = tensor_dataset(5:12))
  fold <- dataset_folds(mixed, 2)[[2]]
  expect_setequal(setdiff(1:12, fold$train[][[1]]), fold$held_out[][[1]])
})

test_that("windows stay in their group", {
  windows <- dataset_select(air(), x = c("Month", "Day")) |>
    dataset_windows(29, horizon = 2, group = airquality$Month)
  expect_length(windows, 3)
  expect_identical(windows[[2]][[2]]$x, cbind(Month = 7, Day = c(30, 31)))
  batch <- dataloader(windows, 3, output = "array")$peek()
  expect_identical(dim(batch[[1]]$x), c(3L, 29L, 2L))
})

test_that("`types` takes R's names", {
  file <- withr::local_tempfile(fileext = ".csv")
  row <- "b,1,2,3,TRUE,2020-01-02,2020-01-02 03:04:05"
  writeLines(c("f,c,i,n,l,d,p", row), file)
  types <- c(
    f = "factor", c = "character", i = "integer", n = "numeric",
    l = "logical", d = "Date", p = "POSIXct"
  )
  expected <- data.frame(
    f = factor("b"), c = "1", i = 2L, n = 3, l = TRUE,
    d = as.Date("2020-01-02"), p = as.POSIXct("2020-01-02 03:04:05", "UTC")
  )
  expect_identical(head(read_dataset(file, types = types)), expected)
  expect_identical(head(stream_dataset(file, types = types)), expected)
  writeLines(c("p", "2020-01-02T03:04:05Z"), file)
  expect_identical(read_dataset(file, types = types["p"])[]$p, expected$p)
})

test_that("labelled and hms columns cross, and others fail only when read", {
  skip_if_not_installed("hms")
  data <- data.frame(x = 1:2, at = hms::hms(c(1.5, NA)))
  classes <- c("haven_labelled", "vctrs_vctr", "double")
  data$q <- structure(c(1, 9), labels = c(yes = 1), class = classes)
  data$odd <- structure(c(1, 2), class = "units")
  ds <- table_dataset(data)
  expect_identical(ds[, "q"], c(1, 9))
  expect_identical(dataset_drop(ds, "odd")[]$at, data$at)
  loader <- dataloader(dataset_select(ds, "x"), 2, output = "array")
  expect_identical(loader$peek(), list(1:2))
  expect_type(loader$state_dict(), "list")
  expect_error(ds[1], "`odd`.*units.*_drop", class = "twinset_data_error")
})

test_that("a sparse matrix gives dense batches", {
  skip_if_not_installed("Matrix")
  named <- Matrix::sparseMatrix(
    c(1, 3, 3), c(2, 1, 3),
    x = c(2, NA, -1), dimnames = list(NULL, letters[1:3])
  )
  pattern <- Matrix::sparseMatrix(1:3, c(2, 3, 3))
  symmetric <- Matrix::forceSymmetric(named)
  for (x in list(named, symmetric, pattern, Matrix::Diagonal(3))) {
    ds <- tensor_dataset(x = x, y = 1:3)
    dense <- as.matrix(x)
    dimnames(dense) <- if (length(colnames(x))) list(NULL, colnames(x))
    expect_identical(dataloader(ds, 3, output = "array")$peek()$x, dense)
    expect_identical(ds[3:2]$x, dense[3:2, ])
    expect_identical(ds[[3]]$x, dense[3, ])
  }
})

test_that("the Getting started pipeline trains with an MSE loss", {
  skip_without("torch")
  ds <- dataset_drop_missing(air()) |>
    dataset_standardize() |>
    dataset_select(x = c("Wind", "Temp"), y = "Ozone", dtype = "float32")
  batch <- dataloader(ds, 16)$peek()
  model <- torch::nn_linear(2, 1)
  torch::nnf_mse_loss(model(batch$x)$squeeze(2), batch$y)$backward()
  expect_true(all(as.array(model$weight$grad) != 0))
})

test_that("a dataset has rows and columns, found without a user's code", {
  expect_equal(dim(table_dataset(iris)), dim(iris))
  own <- dataset(.getitem = function(i) stop("read"), .length = function() 4)()
  expect_equal(dim(own), c(4, NA))
  expect_equal(dim(dataset_map(own, identity)), c(4, NA))
})

test_that("a bare NA in a new row is filled and standardized as a number", {
  statistics <- dataset_statistics(table_dataset(data.frame(a = c(0, 2, 4))))
  score <- function(value) {
    table_dataset(data.frame(a = NA)) |>
      dataset_fill_missing(list(a = value)) |>
      dataset_standardize(statistics = statistics) |>
      dataset_column("a")
  }
  expect_identical(c(score(0), score(3)), c(-1, 0.5))
})

test_that("a later change to a data.table shows in no row", {
  skip_if_not_installed("data.table")
  data <- data.table::data.table(a = rep(1, 1e5))
  ds <- table_dataset(data)
  data.table::set(data, 1L, "a", 9)
  expect_identical(ds[1]$a, 1)
})

test_that("select takes R's types, and explains a name like `data`", {
  ds <- table_dataset(airquality)
  stacked <- dataset_select(ds, x = c("Day", "Temp"), dtype = "integer")
  expect_type(stacked[1]$x, "integer")
  expect_error(dataset_select(ds, data = "Day"), "Name the dataset too")
  expect_identical(dataset_select(dataset = ds, data = "Day")[2]$data, 2L)
})

test_that("an absurd mask or fill value gets a message of ours", {
  ds <- table_dataset(data.frame(day = Sys.Date()))
  for (mask in list(mean, list(a = 1), diag(2))) {
    expect_error(dataloader(ds, mask = mask), "must be a boolean or name")
  }
  expect_error(dataloader(ds, mask = 3, output = "array")$peek(), "field `3`")
  expect_error(dataset_fill_missing(ds, 1i), "cannot be a complex number")
})
