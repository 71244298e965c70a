"""A user's function on each item or on each batch."""

from __future__ import annotations

from twinset.graph.stage import Stage
from twinset.graph.transform import as_transform
from twinset.values.rows import Rows


class MapItems(Stage):
    label = "map"
    pure = False
    batched = False

    def __init__(self, function: object) -> None:
        self.transform = as_transform(function)
        self.executor = self.transform.executor

    def __call__(self, rows: Rows) -> Rows:
        return self.transform.on_items(rows)


class MapBatches(MapItems):
    label = "map_batches"
    batched = True

    def __call__(self, rows: Rows) -> Rows:
        return self.transform.on_batch(rows)
