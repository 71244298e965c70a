file <- python_file(
  "import os, random, time, warnings",
  "import numpy as np, twinset as ts",
  "class Squares:",
  "    def __init__(self, n, power=2, *, tags=('a',)):",
  "        self.rows, self.power = list(range(n)), power",
  "        self.noise = random.random()",
  "    def __len__(self): return len(self.rows)",
  "    def __getitem__(self, i):",
  "        if self.power < 0: raise KeyError('negative')",
  "        return {'row': i + 1, 'x': np.array([i ** self.power, 0.5])}",
  "    def pid(self): return os.getpid()",
  "    def apply(self, f, value): return f(value)",
  "    def complain(self): warnings.warn('careful')",
  "    def shifter(self): return lambda item: {'row': item['row'] + 100}",
  "class Count:",
  "    def __iter__(self): return ({'row': i + 1} for i in range(8))"
)

for (process in c(FALSE, TRUE)) {
  where <- if (process) "in a child:" else "in this process:"
  squares <- py_dataset(file, "Squares", process)

  test_that(paste(where, "a class is a generator like any other"), {
    expect_named(formals(squares), c("n", "power", "tags"))
    expect_identical(formals(squares)$power, 2L)
    expect_output(print(squares), "Squares.*n, power")
    expect_identical(squares(5, 3)[[3]], list(row = 3L, x = c(8, 0.5)))
    expect_identical(squares(1)$pid() != Sys.getpid(), process)
    expect_map_style(squares(5))
    expect_iterable(py_dataset(file, "Count", process)())
  })

  test_that(paste(where, "it can be changed, saved and inherited"), {
    ds <- squares(5)
    ds$power <- 1
    copy <- reread(ds)
    expect_identical(c(copy$power, copy$noise), c(1, ds$noise))
    child <- dataset(inherit = squares, .getitem = function(i) {
      super$.getitem(i)$x[[1]] * self$power
    })
    expect_identical(arrays(child(3))$peek(), c(0, 2, 8))
    for (each in list(ds, child(3))) {
      loader <- arrays(each, num_workers = 1)
      expect_identical(loader$peek(), each[1:3])
      loader$close()
    }
  })

  test_that(paste(where, "errors and warnings are R conditions"), {
    expect_error(
      arrays(dataset_subset(squares(5, -1), 4))$peek(),
      "KeyError.*\nWhile reading row 4",
      class = "twinset_python_KeyError"
    )
    expect_warning(squares(1)$complain(), "careful")
  })
}

test_that("functions cross in both directions", {
  ds <- py_dataset(file, "Squares")(3)
  expect_identical(ds$apply(function(x) x + 1L, 1L), 2L)
  shifted <- dataset_map(by_item(2), ds$shifter())
  expect_identical(rows_in(arrays(shifted)), 101:102)
  foreign <- reticulate::py_eval("lambda item: item['row'] > 1")
  expect_identical(dataset_filter(by_item(3), foreign)$indices, 2:3)
})

test_that("a module works, and a wrong name is a clear error", {
  expect_identical(py_dataset("builtins", "range")(2, 8, 2)[], c(2L, 4L, 6L))
  expect_error(py_dataset(file, "Cubes"), 'no class or function called "Cubes"')
})

test_that("PyTorch never enters this process", {
  skip_if_not(reticulate::py_eval(
    "bool(__import__('importlib').util.find_spec('torch'))"
  ))
  folder <- withr::local_tempdir()
  writeLines("from torch import arange", file.path(folder, "indirect.py"))
  writeLines(con = file.path(folder, "uses.py"), c(
    "from indirect import arange",
    "class Ranges:",
    "    def __len__(self): return 3",
    "    def __getitem__(self, i): return arange(2.0) + i"
  ))
  ds <- py_dataset(file.path(folder, "uses.py"), "Ranges")()
  expect_identical(arrays(ds, 2)$peek(), rbind(c(0, 1), c(1, 2)))
  expect_false(reticulate::py_eval("'torch' in __import__('sys').modules"))
})

test_that("twinset_config() says what is in use, or what to fix", {
  expect_output(print(twinset_config()), "pyarrow: +[0-9].*Nothing to fix")
  broken <- callr::r(
    function() twinset::twinset_config()$problems,
    env = c(RETICULATE_PYTHON = "/no/such/python")
  )
  expect_match(broken, "RETICULATE_PYTHON")
})

test_that("items keep their shapes and seeds on their way through R code", {
  file <- python_file(
    "import numpy as np",
    "class Noise:",
    "    def __len__(self): return 3",
    "    def __getitem__(self, i): return np.random.rand(1)"
  )
  child <- dataset(
    inherit = py_dataset(file, "Noise"), .getitem = \(i) super$.getitem(i)
  )
  batch <- arrays(child(), seed = 1)$peek()
  expect_identical(dim(batch), c(3L, 1L))
  expect_identical(arrays(child(), seed = 1)$peek(), batch)
  expect_identical(anyDuplicated(batch), 0L)
})
