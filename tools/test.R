# Runs testthat against the installed package.
testthat::test_dir(
  "tests/testthat",
  package = "twinset", load_package = "installed", reporter = "check"
)
