"""R data read from Python."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import twinset as ts
import twinset_r
from timing import medians, per_batch, report, seconds

SIZE, BATCHES = 256, 2000
r = twinset_r.source("bridged.R")


def glue(dataset: Any) -> Iterator[Any]:
    """What a user would write with rpy2 and its numpy conversion."""
    from rpy2 import robjects
    from rpy2.robjects import numpy2ri

    getbatch, order = dataset[".getbatch"], np.random.permutation(10**6).astype(np.int32) + 1
    with (robjects.default_converter + numpy2ri.converter).context():
        for start in range(0, len(order), SIZE):
            x, y = getbatch(order[start : start + SIZE]).values()
            yield torch.tensor(x, dtype=torch.float32), torch.tensor(y, dtype=torch.int64)


def batches() -> None:
    from rpy2 import robjects

    dataset = r["table_rows"]()
    by_hand = robjects.r('local({source("bridged.R", local = TRUE); table_rows()})')
    values = medians(
        {
            "twinset": per_batch(lambda: ts.DataLoader(dataset, SIZE, shuffle=True), BATCHES),
            "rpy2 by hand": per_batch(lambda: glue(by_hand), BATCHES),
            "in R": lambda: r["in_r"](dataset, SIZE, BATCHES),
        }
    )
    values |= {"overhead": values["twinset"] - values["in R"], "allowed": 150}
    targets = ("overhead", "allowed", "<=", 1), ("twinset", "rpy2 by hand")
    report("An R `.getbatch` from Python", "µs a batch", values, *targets)


def frames() -> None:
    table = r["give_frame"]()
    values = medians(
        {
            "to Python": lambda: seconds(r["give_frame"]) * 1e3,
            "to R": lambda: seconds(lambda: r["take_frame"](table)) * 1e3,
            "one copy": lambda: seconds(r["copy_frame"]) * 1e3,
        },
        rounds=11,
    )
    targets = [(way, "one copy", "<=", 2) for way in ("to Python", "to R")]
    report("A data frame of 10 million numbers", "ms", values, *targets)


torch.set_num_threads(1)
batches()
frames()
