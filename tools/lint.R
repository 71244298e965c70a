# Lints every R file in the repository, and fails if there is a finding.
folders <- c(
  "R", "tests", "rbridge", "tools", "examples", "benchmarks", "vignettes"
)
files <- list.files(folders, "[.](R|Rmd)$", recursive = TRUE, full.names = TRUE)
lint <- function(file) {
  linters <- lintr::linters_with_defaults()
  # Tests and scripts use names from helpers that lintr cannot see.
  if (dirname(file) != "R") {
    linters$object_usage_linter <- NULL
  }
  found <- as.data.frame(lintr::lint(file, linters))
  sprintf("%s:%d: %s", file, found$line_number, found$message)
}
found <- unlist(parallel::mclapply(files, lint))
writeLines(c(found, paste(length(found), "lints in", length(files), "files")))
quit(status = length(found) > 0L)
