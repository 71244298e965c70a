"""From anything that a user may call a dataset to its node."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from twinset.errors import ArgumentError
from twinset.graph.indexed import Indexed
from twinset.graph.stream import Stream
from twinset.sources.arrays import Arrays
from twinset.sources.hugging_face import hugging_face_source
from twinset.sources.iterated import Iterated
from twinset.sources.user import ForeignSource


def node_of(source: Any) -> Indexed | Stream:
    if hasattr(type(source), "__twinset__"):
        node: Indexed | Stream = source.__twinset__
        return node
    data = sys.modules.get("torch.utils.data")
    if data is not None and type(source) is data.TensorDataset:
        return Arrays(source.tensors)
    if data is not None and isinstance(source, data.IterableDataset):
        return Iterated(source)
    if (table := hugging_face_source(source)) is not None:
        return table
    by_name = isinstance(source, Mapping) and source and 0 not in source
    if by_name or isinstance(source, str | bytes | np.generic):
        raise ArgumentError(
            f"A {type(source).__name__} is not a dataset. For columns, use TableDataset."
        )
    if hasattr(source, "__getitem__") and hasattr(source, "__len__"):
        return ForeignSource(source)
    if isinstance(source, Iterable):
        return Iterated(source)
    raise ArgumentError(
        f"A {type(source).__name__} is not a dataset: it needs `__len__` and `__getitem__`, "
        "or `__iter__`."
    )
