# Each step gives the next dataset, and the ids that base R says it holds.
steps <- list(
  subset = function(ds, ids) {
    rows <- sample(seq_along(ids), length(ids) - 2)
    list(dataset_subset(ds, rows), ids[rows])
  },
  filter = function(ds, ids) {
    k <- sample(5:9, 1)
    list(dataset_filter(ds, \(item) item$id %% k != 0), ids[ids %% k != 0])
  },
  drop_missing = function(ds, ids) {
    list(dataset_drop_missing(ds, "x"), ids[ids %% 4 != 0])
  },
  split = function(ds, ids) {
    part <- function(of) dataset_split(of, c(0.8, 0.2), seed = 3)[[1]]
    expect_warning(own <- part(ds), if (anyDuplicated(ids)) "copies" else NA)
    list(own, ids[part(table_dataset(data.frame(ids)))$indices])
  },
  select = function(ds, ids) list(dataset_select(ds, id = "id", x = "x"), ids),
  map = function(ds, ids) list(dataset_map(ds, identity), ids),
  concat = function(ds, ids) list(dataset_concat(ds, ds), c(ids, ids)),
  saved = function(ds, ids) list(unserialize(serialize(ds, NULL)), ids)
)

numbered <- function(i) list(id = i, x = ifelse(i %% 4 == 0, NA_real_, 1))
sources <- list(
  table = function() table_dataset(as.data.frame(numbered(1:60))),
  own = dataset(.getbatch = numbered, .length = function() 60)
)

test_that("any chain of verbs gives the rows that base R does", {
  withr::local_seed(1)
  pairs <- asplit(as.matrix(expand.grid(names(steps), names(steps))), 1)
  longer <- replicate(12, sample(names(steps), 4, TRUE), simplify = FALSE)
  for (chain in c(pairs, longer)) {
    source <- sample(names(sources), 1, prob = c(0.75, 0.25))
    made <- list(sources[[source]](), 1:60)
    for (step in chain) {
      made <- steps[[step]](made[[1]], made[[2]])
    }
    batch <- dataloader(made[[1]], 1000, output = "array")$peek()
    expect_equal(batch$id, made[[2]], info = toString(c(source, chain)))
  }
})

test_that("a split of a split shares no row with the part held out first", {
  outer <- dataset_split(sources$table(), c(0.5, 0.5), seed = 1)
  inner <- dataset_split(outer[[1]], c(0.5, 0.5), seed = 2)
  ids <- lapply(c(inner, outer[2]), function(part) part[]$id)
  expect_identical(sort(unlist(ids)), 1:60)
  expect_identical(inner[[1]]$indices, ids[[1]])
})
