# Ordinary R torch code, run with each package's functions.
skip_without("torch")

# Tensors as their type, shape and values.
plainly <- function(x) {
  if (inherits(x, "torch_tensor")) {
    return(list(as.character(x$dtype), dim(x), as.array(x$detach())))
  }
  if (is.list(x)) lapply(x, plainly) else x
}

of_items <- function(pkg, f, n = 7) {
  pkg$dataset(initialize = \() NULL, .getitem = \(i) f(i), .length = \() n)()
}

of_batches <- function(pkg, f, n = 7) {
  pkg$dataset(initialize = \() NULL, .getbatch = \(i) f(i), .length = \() n)()
}

of_stream <- function(pkg, values, n = NA_integer_) {
  pkg$iterable_dataset(
    "stream",
    initialize = \() NULL,
    .iter = \() coro::as_iterator(values), .length = \() n
  )()
}

of_tensors <- function(pkg) {
  x <- torch::torch_tensor(matrix(1:21 / 2, 7))
  pkg$tensor_dataset(x = x, y = torch::torch_tensor(7:1))
}

drawing <- function(pkg, draws) {
  pkg$sampler(
    "drawing",
    .iter = \() coro::as_iterator(draws), .length = \() length(draws)
  )()
}

by_items <- function(f) function(pkg) pkg$dataloader(of_items(pkg, f), 3)
by_batches <- function(f) function(pkg) pkg$dataloader(of_batches(pkg, f), 2)
tensor <- function(...) torch::torch_tensor(...)

idioms <- list(
  "an integer" = by_items(identity),
  "a double" = by_items(\(i) i / 4),
  "a logical" = by_items(\(i) i > 3),
  "text" = by_items(\(i) list(letters[[i]], i)),
  "a vector" = by_items(\(i) list(x = c(i, 0.5), y = i:(i + 2))),
  "a matrix" = by_items(\(i) matrix(i * 1:6 / 2, 2)),
  "an array of one value" = by_items(\(i) array(i / 2)),
  "nested lists" = by_items(\(i) list(list(a = i, b = list(i / 2)), y = TRUE)),
  "tensors" = by_items(\(i) list(tensor(c(i, i)), tensor(i)$squeeze())),
  "float64" = by_items(\(i) tensor(i / 3, dtype = torch::torch_double())),
  "a batch of vectors" = by_batches(\(i) list(x = cbind(i, i / 2), y = i)),
  "a batch of tensors" = by_batches(\(i) list(x = tensor(i), tensor(i / 2))),
  "a bare batch" = by_batches(tensor),
  "a batch with a scalar" = by_batches(\(i) list(tensor(i), tensor(i)$sum())),
  "a batch and its size" = by_batches(\(i) list(tensor(length(i)), tensor(i))),
  "tensor_dataset" = \(pkg) pkg$dataloader(of_tensors(pkg), 2),
  "the default size" = \(pkg) pkg$dataloader(of_tensors(pkg)),
  "drop_last" = \(pkg) pkg$dataloader(of_tensors(pkg), 3, drop_last = TRUE),
  "no batches" = \(pkg) pkg$dataloader(of_items(pkg, \(i) list(i, 0.5)), NULL),
  "a subset" = function(pkg) {
    pkg$dataloader(pkg$dataset_subset(of_tensors(pkg), c(7, 2, 2, 5)), 3)
  },
  "a subset of a subset" = function(pkg) {
    inner <- pkg$dataset_subset(of_items(pkg, identity), 7:3)
    pkg$dataloader(pkg$dataset_subset(inner, c(2, 4, 5)), 2)
  },
  "a fractional length" = function(pkg) {
    pkg$dataloader(of_items(pkg, identity, 6.5), 3)
  },
  "a collate_fn of items" = function(pkg) {
    pkg$dataloader(of_items(pkg, seq_len), 3, collate_fn = identity)
  },
  "a collate_fn of a batch" = function(pkg) {
    pkg$dataloader(of_tensors(pkg), 2, collate_fn = \(b) b$x * b$y[1])
  },
  "a sampler" = function(pkg) {
    pkg$dataloader(of_tensors(pkg), 2, sampler = drawing(pkg, rep(7:1, 30)))
  },
  "a sampler overrules shuffle" = function(pkg) {
    pkg$dataloader(of_tensors(pkg), 2, TRUE, drawing(pkg, 7:1))
  },
  "a batch sampler overrules the rest" = function(pkg) {
    samplers <- list(drawing(pkg, 7:1), drawing(pkg, list(1:3, 5L)))
    pkg$dataloader(
      of_tensors(pkg), 2, TRUE, samplers[[1]], samplers[[2]],
      drop_last = TRUE
    )
  },
  "a sampler of doubles" = function(pkg) {
    draws <- drawing(pkg, c(3, 3, 1))
    pkg$dataloader(of_items(pkg, identity), 2, sampler = draws)
  },
  "a sampler of tensors" = function(pkg) {
    draws <- drawing(pkg, lapply(3:1, torch::torch_scalar_tensor))
    pkg$dataloader(of_items(pkg, identity), 2, sampler = draws)
  },
  "a sampler of pairs" = function(pkg) {
    draws <- drawing(pkg, list(1:2, 5:6, c(7L, 1L)))
    pkg$dataloader(of_items(pkg, diff), 2, sampler = draws)
  },
  "a sampler of ids" = function(pkg) {
    draws <- drawing(pkg, c(1001L, 0L, -4L, 2L, 9L))
    pkg$dataloader(of_items(pkg, identity), 2, sampler = draws)
  },
  "a sampler of ids for .getbatch" = function(pkg) {
    draws <- drawing(pkg, c(1001L, 0L, -4L, 2L, 9L))
    pkg$dataloader(of_batches(pkg, identity), 2, sampler = draws)
  },
  "a batch sampler" = function(pkg) {
    draws <- drawing(pkg, rep(list(3:1, 7, list(4, 5), 1:2, 6:7), 20))
    pkg$dataloader(of_tensors(pkg), batch_sampler = draws)
  },
  "a batch sampler and a collate_fn" = function(pkg) {
    draws <- drawing(pkg, list(3:1, 7L))
    data <- of_items(pkg, identity)
    pkg$dataloader(data, batch_sampler = draws, collate_fn = unlist)
  },
  "an iterable" = \(pkg) pkg$dataloader(of_stream(pkg, 1:7), 3),
  "an iterable of tensors" = function(pkg) {
    pkg$dataloader(of_stream(pkg, lapply(1:7, tensor), 7), 3, drop_last = TRUE)
  },
  "an iterable with a fractional length" = function(pkg) {
    pkg$dataloader(of_stream(pkg, 1:19, 19.25), 8)
  },
  "an iterable and a collate_fn" = function(pkg) {
    pkg$dataloader(of_stream(pkg, letters[1:5]), 2, collate_fn = toString)
  },
  "another loader's batch sampler" = function(pkg) {
    other <- pkg$dataloader(of_tensors(pkg), 3, drop_last = TRUE)
    pkg$dataloader(of_items(pkg, \(i) -i), batch_sampler = other$batch_sampler)
  }
)

for (name in names(idioms)) {
  test_that(paste("as in R torch:", name), {
    seen <- lapply(c("twinset", "torch"), function(package) {
      loader <- idioms[[name]](asNamespace(package))
      torch::torch_manual_seed(1)
      set.seed(1)
      epochs <- plainly(list(coro::collect(loader), coro::collect(loader)))
      list(
        epochs = epochs, length = as.numeric(length(loader)),
        next_numbers = c(as.numeric(torch::torch_randn(3)), runif(1))
      )
    })
    expect_gt(length(seen[[2]]$epochs[[1]]), 0)
    if (name == "a fractional length") {
      # R torch counts a third batch, which it never gives.
      seen[[2]]$length <- 2
    }
    expect_identical(seen[[1]], seen[[2]])
  })
}

test_that("unshuffled loaders differ in their noise, until seeded again", {
  noise <- function() dataloader(items_from(\(i) runif(1)), 4)$peek()
  run <- function() {
    torch::torch_manual_seed(3)
    plainly(list(noise(), noise(), noise()))
  }
  first <- run()
  expect_length(unique(first), 3)
  expect_identical(run(), first)
})

test_that("R torch's older generator is left alone too", {
  withr::local_options(torch.old_seed_behavior = TRUE)
  noisy <- items_from(\(i) torch::torch_rand(1))
  after <- function(code) {
    torch::torch_manual_seed(1)
    force(code)
    as.numeric(torch::torch_empty(2)$uniform_())
  }
  expect_identical(after(coro::collect(dataloader(noisy, 2))), after(NULL))
  expect_true(getOption("torch.old_seed_behavior"))
})

test_that("batches share no autograd version counter", {
  ones <- torch::torch_ones(64, 4)
  sliced <- of_batches(asNamespace("twinset"), \(i) list(ones[1:2]), 64)
  for (data in list(tensor_dataset(ones), sliced)) {
    next_batch <- as_iterator(dataloader(data, 2))
    w <- torch::torch_ones(4, requires_grad = TRUE)
    loss <- 0
    for (k in 1:8) loss <- loss + (next_batch()[[1]]$div_(2) * w)$sum()
    loss$backward()
    expect_identical(as.numeric(w$grad), rep(8, 4))
  }
})

test_that("a batch from the middle of an epoch is saved with its own values", {
  batch <- coro::collect(dataloader(tensor_dataset(x = tensor(1:12)), 2))[[3]]
  file <- withr::local_tempfile()
  for (saved in list(batch, batch$x)) {
    torch::torch_save(saved, file)
    expect_identical(plainly(torch::torch_load(file)), plainly(saved))
  }
})

test_that("a `.getbatch` that only indexes tensors gives new ones", {
  data <- dataset(
    initialize = function() self$x <- torch::torch_arange(1, 7),
    .getbatch = function(i) list(x = self$x[i, .., drop = FALSE]),
    .length = function() 7
  )()
  expect_true(is_plain_getbatch(data))
  batches <- coro::collect(dataloader(data, 2))
  seen <- lapply(batches, \(batch) as.numeric(batch$x$neg_()))
  expect_identical(unlist(seen), -1:-7 + 0)
  expect_identical(as.numeric(data$x), 1:7 + 0)
})

test_that("a `.getbatch` goes unchecked only if its code shows that it can", {
  is_plain <- function(getbatch) {
    is_plain_getbatch(dataset(
      initialize = function() list2env(list(x = tensor(1:8), sd = 2), self),
      .getbatch = getbatch,
      active = list(noise = function() runif(1)),
      .length = function() 8
    )())
  }
  expect_true(is_plain(\(i) list(x = self$x[i, , drop = FALSE], self$x[i])))
  expect_true(is_plain(function(rows) {
    x <- self$x[rows, ..]$to(dtype = torch::torch_float())$view(c(-1, 2))
    list(x = (x[, 1:2] - 0.5) / self$sd, y = -x * x)
  }))
  torch_float <- function() runif(1)
  others <- list(
    \(i) list(self$x),
    \(i) list(self$x[1:2]),
    \(i) list(self$x[i] + runif(1)),
    \(i) list(self$x[i] + self$noise),
    \(i) list(self$x[i] + torch_float()),
    \(i) list(self$x[i]$normal_()),
    \(i) list(self$x[i][self$x[i] > 2]),
    \(i) list(self$x[i][self$x]),
    \(i) list(self$x$add(self$x[i])),
    \(i) list(self$x[sample(i)]),
    function(i) {
      i <- 1
      list(self$x[i])
    },
    function(i) {
      self$last <- self$x[i]
      list(self$last)
    }
  )
  expect_identical(vapply(others, is_plain, NA), logical(length(others)))
})

test_that("the fields of a plain `.getbatch` have memory of their own", {
  data <- dataset(
    initialize = function() self$x <- torch::torch_arange(1, 36)$view(c(12, 3)),
    .getbatch = function(i) {
      rows <- self$x[i, ]
      deep <- rows$unsqueeze(2)
      list(
        rows = rows, deep = deep, last = (rows[, 3]), half = rows[, 1] / 2,
        first = self$x[i, 1:2], second = self$x[i, 2],
        all = self$x[i, .., drop = FALSE]
      )
    },
    .length = function() 12
  )()
  expect_true(is_plain_getbatch(data))
  expect_identical(view_fields(data$.getbatch), c(2L, 3L, 5L, 6L))
  batch <- coro::collect(dataloader(data, 4))[[3L]]
  expected <- lapply(data$.getbatch(9:12), as.array)
  path <- withr::local_tempfile()
  torch::torch_save(batch, path)
  expect_identical(lapply(torch::torch_load(path), as.array), expected)
  batch$rows$zero_()
  expect_identical(lapply(batch[-1L], as.array), expected[-1L])
})

test_that("a short last batch of a plain `.getbatch` is checked", {
  data <- dataset(
    initialize = function() self$x <- torch::torch_ones(10, 2),
    .getbatch = \(i) list(x = self$x[i, ]$view(c(4, -1)), y = self$x[i, ]),
    .length = function() 10
  )()
  expect_error(coro::collect(dataloader(data, 4)), "has 4 rows")
})

test_that("large batches have their own rows, whatever the default device", {
  x <- torch::torch_arange(1, 45)$unsqueeze(2)$expand(c(45, 2e4))$contiguous()
  data <- tensor_dataset(x = x, y = tensor(1:45))
  loader <- dataloader(data, 2, shuffle = TRUE, seed = 1)
  batches <- torch::with_device(device = "meta", coro::collect(loader))
  rows <- unlist(lapply(batches, \(batch) as.integer(batch$y)))
  expect_setequal(rows, 1:45)
  given <- torch::torch_cat(lapply(batches, `[[`, "x"))
  expect_true(torch::torch_equal(given, x[rows, ]))
})

test_that("a later batch of tensors is checked like the first", {
  later <- function(odd) {
    f <- \(i) if (i[[1]] < 5) list(x = tensor(i), y = tensor(i)) else odd(i)
    coro::collect(dataloader(of_batches(asNamespace("twinset"), f), 2))
  }
  expect_error(later(\(i) list(x = tensor(i), y = tensor(1:3))), "has 2 rows")
  expect_error(later(\(i) list(x = tensor(i), z = tensor(i))), "`y`")
  expect_named(later(\(i) list(y = tensor(i), x = tensor(i)))[[4]], c("x", "y"))
})

test_that("a plain `.getbatch` that adds noise is seeded like any other", {
  noisy <- function(noise) {
    data <- dataset(
      initialize = function() self$x <- torch::torch_arange(1, 12),
      .getbatch = eval(bquote(\(i) list(self$x[i] + .(noise)(self$x[i])))),
      .length = function() 12
    )()
    torch::torch_manual_seed(1)
    batches <- plainly(coro::collect(dataloader(data, 2, seed = 1)))
    list(is_plain_getbatch(data), batches, as.numeric(torch::torch_rand(1)))
  }
  torch_rand_like <- function(x) torch::torch_rand_like(x)
  plain <- noisy(quote(torch::torch_rand_like))
  other <- noisy(quote(torch_rand_like))
  expect_identical(c(plain[[1]], other[[1]]), c(TRUE, FALSE))
  expect_identical(plain[-1], other[-1])
})

test_that("later batches with nested fields and vectors are checked too", {
  kept <- tensor(1:2)
  usual <- \(i) list(a = list(t = kept, m = cbind(u = i)), f = factor(i, 1:8))
  later <- function(change) {
    f <- \(i) if (i[[1]] < 5) usual(i) else modifyList(usual(i), change)
    coro::collect(dataloader(of_batches(asNamespace("twinset"), f, 8), 2))
  }
  last <- later(list())[[4]]
  last$a$t$zero_()
  expect_identical(as.integer(kept), 1:2)
  expect_identical(as.integer(last$a$m), 7:8)
  expect_identical(as.integer(last$f), 7:8)
  expect_error(later(list(a = list(t = tensor(1:3)))), "has 3 rows")
  expect_error(later(list(a = list(m = cbind(u = 1:3)))), "has 3")
  expect_error(later(list(a = list(m = cbind(u = c(1L, NA))))), "row 6")
  expect_error(later(list(a = list(m = cbind(v = 1:2)))), "labelled")
  expect_error(later(list(f = factor(1:2))), "`f`")
})

test_that("batches of uneven sizes have their own rows and memory", {
  draws <- unname(split(60:1, rep(1:24, rep(1:4, 6))))
  data <- tensor_dataset(x = tensor(cbind(1:60, -1:-60)), y = 1:60)
  sampler <- drawing(asNamespace("twinset"), draws)
  batches <- coro::collect(dataloader(data, batch_sampler = sampler))
  expected <- lapply(draws, \(i) list(x = data$tensors$x[i, , drop = FALSE]))
  expect_identical(plainly(lapply(batches, `[`, "x")), plainly(expected))
  expect_identical(lapply(batches, \(batch) as.integer(batch$y)), draws)
  batches[[2]]$x$zero_()
  expect_identical(batches[[3]]$x$`_version`(), batches[[4]]$x$`_version`())
  expect_lt(batches[[3]]$x$`_version`(), batches[[2]]$x$`_version`())
})

test_that("R torch's inner functions are used only if they do the same", {
  x <- torch::torch_ones(4, 5)
  wrong <- list(cpp_tensor_dim = \(x) 2:3, cpp_torch_manual_seed = identity)
  for (inner in list(list(), wrong, asNamespace("torch"))) {
    calls <- torch_calls(inner)
    expect_identical(calls$shape(x), 4:5)
    expect_false(calls$needs_grad(x))
    expect_identical(calls$address(x), x$storage()$data_ptr())
    torch::torch_manual_seed(1)
    rng <- torch_rng(inner)
    first <- as.numeric(torch::torch_rand(2))
    rng$seed("1")
    expect_identical(as.numeric(torch::torch_rand(2)), first)
  }
})
