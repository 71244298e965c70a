# Usage: Rscript finish.R flights.R state.json rows.txt
# Finishes the epoch in the saved state, and writes down the rows that it saw.
arguments <- commandArgs(trailingOnly = TRUE)
source(arguments[[1]])

flights <- flights_parts()$train
loader <- dataloader(flights, 256, shuffle = TRUE, output = "array")
loader$load_state(arguments[[2]])
seconds <- system.time(batches <- coro::collect(loader))[["elapsed"]]
rows <- unlist(lapply(batches, `[[`, "row"))
writeLines(as.character(rows), arguments[[3]])
cat(sprintf(
  "R finished the epoch: %s rows at %s rows a second.\n",
  format(length(rows), big.mark = ","),
  format(round(length(rows) / seconds), big.mark = ",", scientific = FALSE)
))
