library(testthat)
library(twinset)

test_check("twinset")
