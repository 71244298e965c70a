# Lints every R file in the repository, and fails if there is a finding.
folders <- c(
  "R", "tests", "rbridge", "tools", "examples", "benchmarks", "vignettes"
)
files <- list.files(folders, "[.](R|Rmd)$", recursive = TRUE, full.names = TRUE)
found <- unlist(parallel::mclapply(files, lintr::lint), recursive = FALSE)
for (lint in found) print(lint)
cat(length(found), "lints in", length(files), "files\n")
quit(status = length(found) > 0L)
