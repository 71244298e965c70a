test_that("no argument, however wrong, shows Python to an R user", {
  data <- data.frame(a = c(1, NA, 3), n = 1:3, f = factor(c("u", "v", "u")))
  ds <- table_dataset(data)
  file <- withr::local_tempfile(fileext = ".csv")
  write.csv(data, file, row.names = FALSE)
  calls <- alist(
    dataset_split(ds, x), dataset_split(ds, 1:2, stratify = x),
    dataset_folds(ds, x), dataset_folds(ds, 2, group = x),
    dataset_windows(ds, x), dataset_statistics(ds, x),
    dataset_standardize(ds, statistics = x), dataset_encode(ds, x),
    dataset_fill_missing(ds, list(f = x)), dataset_with_columns(ds, z = x),
    dataset_filter(ds, function(rows) x, batched = TRUE),
    dataset_select(ds, c("a", "n"), dtype = x), dataset_as_index(ds, "n", x),
    dataset_mix(a = ds, b = ds, weights = x), dataset_mix(a = ds, stop = x),
    dataset_mix(a = ds, temperature = x), dataset_concat(ds, table_dataset(x)),
    dataset_round_robin_zip(a = ds, eval_key = x),
    read_dataset(file, types = list(a = x)), read_dataset(file, columns = x),
    read_dataset(file, delimiter = x), read_dataset(file, skip = x),
    read_dataset(file, format = x), weighted_sampler(x),
    dataloader(ds, order = x), dataloader(ds, x)
  )
  wrong <- list(NA, 1.5, c(7, 8), c("p", "q"), list(p = 1), data.frame(p = 1))
  python <- "\\['|\\('|None|True|False|Error:|<class|array\\(|tuple|dict\\b"
  leaks <- character()
  for (call in calls) {
    for (x in wrong) {
      said <- tryCatch(error = identity, {
        eval(call)
        NULL
      })
      ours <- is.null(said) || !inherits(said, "twinset_python_error") &&
        inherits(said, "twinset_error") && !grepl(python, said$message)
      leaks <- c(leaks, if (!ours) paste(deparse1(call), said$message))
    }
  }
  expect_identical(leaks, character())
})
