# Runs testthat against the installed package.
# Otherwise testthat skips the snapshots.
Sys.setenv(NOT_CRAN = "true")
testthat::test_dir(
  "tests/testthat",
  package = "twinset", load_package = "installed", reporter = "check"
)
