"""An R loader's `sampler`, `batch_sampler` and `collate_fn`, for `R/dataloader-parts.R`."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.epochs import Epochs
from twinset.errors import DataError
from twinset.fetch.preparing import Run
from twinset.graph.indexed import Indexed
from twinset.values import exact
from twinset.values.column import Column, Leaf, as_column, as_leaf, is_array
from twinset.values.ragged import is_number_lists
from twinset.values.rows import Columns, Rows
from twinset.values.tree import Path, leaves, map_leaves
from twinset_r.datasets import RObject, keys_for_r
from twinset_r.deferred import InR
from twinset_r.session import Session
from twinset_r.to_r import positions

_BATCHES_AT_ONCE = 64


def next_batches(batches: Iterator[list[Any]]) -> list[object]:
    """The rows of the next few batches, or their keys. None are left at the end."""
    return [
        positions(np.array(rows)) if set(map(type, rows)) == {int} else keys_for_r(rows)
        for rows in itertools.islice(batches, _BATCHES_AT_ONCE)
    ]


def collated(epochs: Epochs, session: Session, held: RObject, n: int) -> Run:
    """The batch that the loader would make of the `n` rows that R holds."""
    rows: Rows = InR(session, ("held", held._reference.wire), np.arange(n), held)
    node, output = epochs.pipeline().node, epochs.output
    if isinstance(node, Indexed) and node.traits.pure and len(node) and not output.single:
        # R has one type of double, so only the dataset knows what its numbers were.
        models = dict(leaves(node.fetch(np.zeros(1, np.int64)).batch()))
        batch = map_leaves(lambda x, path: _like(x, models.get(path), path), rows.ragged_batch())
        rows = Columns(batch, rows.index)
    return output.prepare(rows, [(0, 0, None)])


def _like(leaf: Leaf, model: Leaf | None, path: Path) -> Leaf:
    if type(leaf) is list and is_number_lists(model):
        like = as_column(model)
        cells = [np.atleast_1d(as_column(cell).values) - like.kind.codes for cell in leaf]
        return Column(
            pa.array([cell.tolist() for cell in cells], like.values.type), None, like.kind
        )
    if not (is_array(leaf) and is_array(model)):
        return leaf
    column, like = as_column(leaf), as_column(model)
    if not (isinstance(column.values, np.ndarray) and isinstance(like.values, np.ndarray)):
        return leaf
    if not (column.kind.codes or like.kind.codes):
        with contextlib.suppress(DataError):
            values = exact.cast(column.values, like.values.dtype, path, None)
            return as_leaf(values, column.missing, like.kind)
    return leaf
