# The R part of write.py, which runs it with the folder of the new samples.
library(twinset)
source("cases.R")
folder <- commandArgs(TRUE)

# One epoch of a loader that is never interrupted, with a few of its states.
record_epoch <- function(loader) {
  states <- list(loader$state_dict())
  batches <- list()
  loop(for (batch in loader) {
    batches <- c(batches, list(batch))
    states <- c(states, list(loader$state_dict()))
  })
  last <- length(batches) - 2
  stopifnot(last >= 1)
  steps <- unique(c(0, 1, (last + 2) %/% 2, last))
  list(batches = batches, states = stats::setNames(states[steps + 1], steps))
}

for (name in names(datasets)) {
  datasets[[name]](file.path(folder, "datasets", name))
}
saved <- list.files(file.path(folder, "datasets"))
# These hold values that R has no type for.
saved <- saved[!startsWith(saved, "python_only")]
record <- list(
  datasets = sapply(saved, simplify = FALSE, function(name) {
    contents(read_dataset(file.path(folder, "datasets", name)))
  }),
  states = lapply(loaders(folder), function(make) {
    loader <- make()
    list(record_epoch(loader), record_epoch(loader))
  })
)
saveRDS(record, file.path(folder, "r.rds"))
