"""A dataset's fields, and its rows all at once."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from twinset.arguments import Indices
from twinset.errors import ArgumentError
from twinset.graph import walk
from twinset.graph.node import FieldKey, Node
from twinset.randomness import Scope
from twinset.sources.iterated import Iterated
from twinset.values import exact
from twinset.values.collate import uncollate
from twinset.values.column import Column, Leaf, as_column
from twinset.values.join import join_batches
from twinset.values.rows import Columns, Rows, batch_or_ragged, joined_index
from twinset.values.tree import Path, Tree, field_of, leaves, map_leaves, named_branches
from twinset.views.skipping import rows_left


def field_names(node: Node) -> list[FieldKey]:
    """Without a specimen this reads a row, and leaves the random generators as they were."""
    rows = walk.specimen(node)
    if rows is not None:
        return list(named_branches(rows.batch()) or ())
    if any(isinstance(each, Iterated) and each.is_one_shot for each in walk.nodes(node)):
        raise ArgumentError("This iterator can be read only once, so its fields are not known.")
    with Scope(0):
        return list(named_branches(collect(rows_left(node), limit=1).batch()) or ())


def collect(node: Node, fields: Sequence[FieldKey] = (), limit: int | None = None) -> Rows:
    """The first `limit` rows as one batch. With `fields`, it has only those, by these keys."""

    def chosen(rows: Rows) -> Tree:
        batch = batch_or_ragged(rows)
        return {key: field_of(batch, key) for key in fields} if fields else batch

    blocks = [Columns(chosen(x), x.index) for x in walk.scan_or_specimen(node, fields, limit)]
    if not blocks:
        return Columns({key: [] for key in fields}, np.empty(0, np.int64))
    return Columns(join_batches(_alike(blocks)), joined_index(blocks))


def _alike(blocks: Sequence[Columns]) -> list[Tree]:
    """A user's items may be integers in one block and floats in another, or change in length."""
    forms: dict[Path, set[tuple[np.dtype[np.generic], tuple[int, ...]]]] = defaultdict(set)
    for path, leaf in (pair for block in blocks for pair in leaves(block.tree)):
        values = as_column(leaf).values
        if isinstance(values, np.ndarray) and values.dtype.kind in "iuf":
            forms[path].add((values.dtype, values.shape[1:]))

    def fitted(leaf: Leaf, path: Path, index: Indices) -> Leaf:
        column = as_column(leaf)
        if (
            len(forms[path]) < 2
            or getattr(column.values, "dtype", np.dtype(bool)).kind not in "iuf"
        ):
            return leaf
        dtypes, shapes = map(set, zip(*forms[path], strict=True))
        values = exact.cast(column.values, np.result_type(*dtypes), path, index)
        column = Column(values, column.missing, column.kind)
        return uncollate(column, len(column)) if len(shapes) > 1 and () not in shapes else column

    return [map_leaves(functools.partial(fitted, index=x.index), x.tree) for x in blocks]
