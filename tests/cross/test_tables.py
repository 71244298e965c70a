"""What one language fits or splits, the other applies or splits alike."""

import datetime
import decimal
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet

import twinset as ts
from contract import load


def test_python_applies_what_r_fitted_and_resumes_its_loader(rscript, tmp_path):
    in_r = rscript(
        """
        setwd(arguments[[1]])
        air <- transform(airquality, Month = month.abb[Month], Wind = Wind + 1e9)
        write.csv(air, "air.csv", row.names = FALSE)
        folds <- dataset_folds(read_dataset("air.csv"), 3, 1, "Month", group = "Day")
        statistics <- dataset_statistics(folds[[2]]$train)
        jsonlite::write_json(statistics, "fit.json", auto_unbox = TRUE, digits = I(17))
        test <- folds[[2]]$held_out |>
          dataset_fill_missing(statistics = statistics) |>
          dataset_standardize("Ozone", "Wind", statistics = statistics) |>
          dataset_encode("Month", statistics = statistics, one_hot = TRUE) |>
          dataset_select(x = c("Ozone", "Wind", "Month")) |>
          dataset_windows(2)
        loader <- dataloader(test, 20, TRUE, seed = 1, output = "array")
        batches <- coro::collect(loader, 1)
        loader$save_state("state.json")
        test[]$x
        """,
        tmp_path,
    )
    train, held_out = ts.read(tmp_path / "air.csv").folds(3, 1, "Month", group="Day")[1]
    statistics = json.loads((tmp_path / "fit.json").read_text())
    assert statistics == train.statistics()
    test = (
        held_out.fill_missing(statistics=statistics)
        .standardize("Ozone", "Wind", statistics=statistics)
        .encode("Month", statistics=statistics, one_hot=True)
        .select(x=["Ozone", "Wind", "Month"])
        .windows(2)
    )
    assert np.array_equal(test.column("x"), np.array(in_r, np.float32))
    resumed = load(test, 20, shuffle=True)
    resumed.load_state(tmp_path / "state.json")
    assert np.array_equal(resumed.peek()["x"], list(load(test, 20, shuffle=True, seed=1))[1]["x"])


def test_decimals_and_times_of_day_reach_r(rscript, tmp_path):
    prices = [decimal.Decimal("0.10"), None, decimal.Decimal("12345678901234567.89")]
    table = pa.table({"price": prices, "at": [datetime.time(1, 0, 0, 500_000)] * 3})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    exact, classes, seconds, message = rscript(
        """
        ds <- read_dataset(arguments[[1]])
        list(
          identical(ds[1:2]$price, c(0.1, NA)), class(ds[[1]]$at), unclass(ds[, "at"]),
          tryCatch(ds[], twinset_data_error = conditionMessage)
        )
        """,
        tmp_path / "a.parquet",
    )
    assert (exact, classes, seconds) == (True, ["hms", "difftime"], [3600.5] * 3)
    assert re.search("`price` .* in row 3, which has too many digits", message)
