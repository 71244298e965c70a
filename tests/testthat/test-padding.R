test_that("one pad value fills no mask, segment field or labels", {
  tokens <- items_from(function(i) {
    ones <- rep(1L, i)
    list(x = ones, attention_mask = ones, token_type_ids = ones, labels = ones)
  })
  padding <- \(...) vapply(arrays(tokens, 2, ...)$peek(), `[`, 0L, 1, 2)
  expect_identical(unname(padding(pad = 9)), c(9L, 0L, 0L, -100L))
  expect_identical(unname(padding(pad = c(labels = 5))), c(0L, 0L, 0L, 5L))
})

test_that("codes and factors are padded in R's base", {
  words <- \(i) factor(rep("b", i + 1), c("a", "b", "c"))
  factors <- items_from(\(i) list(x = words(i), labels = words(i)))
  batch <- arrays(factors, 2, pad = 3)$peek()
  expect_identical(as.character(batch$x[1, ]), c("b", "b", "c"))
  expect_identical(as.character(batch$labels[1, ]), c("b", "b", NA))

  lists <- I(list(2L, 2:3))
  codes <- table_dataset(data.frame(x = lists, labels = lists)) |>
    dataset_as_index("x") |>
    dataset_as_index("labels")
  batch <- arrays(codes)$peek()
  expect_identical(c(batch$x[1, ], batch$labels[1, ]), c(2L, 1L, 2L, -100L))

  skip_without("torch")
  batch <- dataloader(factors, 2, mask = TRUE)$peek()
  expect_identical(as.integer(batch$x[1, ]), c(2L, 2L, 1L))
  expect_identical(as.integer(batch$labels[1, ]), c(2L, 2L, -100L))
  labels <- dataloader(codes, 2)$peek()$labels
  expect_identical(as.integer(labels[1, ]), c(2L, -100L))
})

test_that("the one dimension that varies is padded, and only it is masked", {
  sounds <- items_from(\(i) list(x = matrix(1, 2, i), image = diag(2), y = 1:3))
  batch <- arrays(sounds, 2, mask = TRUE)$peek()
  expect_named(batch, c("x", "image", "y", "x_mask"))
  expect_identical(batch$x[1, , ], cbind(c(1, 1), 0))
  expect_identical(batch$x_mask, rbind(c(TRUE, FALSE), TRUE))
  squares <- items_from(\(i) diag(i + 1))
  expect_error(arrays(squares, pad = 0)$peek(), "more than one dimension")
})

test_that("a batch whose rows all have one token keeps its shape and mask", {
  short <- items_from(\(i) list(x = rep(7L, max(1, i - 2)), y = i))
  batch <- arrays(short, 2, mask = TRUE)$peek()
  expect_identical(
    batch, list(x = matrix(7L, 2), y = 1:2, x_mask = matrix(TRUE, 2))
  )
})
