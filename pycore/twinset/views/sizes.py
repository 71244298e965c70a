"""The subsets that go by the size of each row."""

from __future__ import annotations

from typing import Any

import numpy as np

from twinset.arguments import whole_number
from twinset.protocol.dataset import Dataset
from twinset.views.subset import Subset


def sort_by_size(dataset: Dataset) -> Subset:
    return Subset(dataset, np.argsort(dataset._tokens(), kind="stable"))


def filter_by_size(dataset: Dataset, limit: Any) -> Subset:
    fits = dataset._tokens() <= whole_number("limit", limit)
    kept = Subset(dataset, np.flatnonzero(fits))
    kept.dropped = Subset(dataset, np.flatnonzero(~fits)).indices
    return kept
