library(testthat)
library(twinset)

if (twinset_ready()) {
  test_check("twinset")
}
