"""Files and caches as they were read when a state of format version 1 was saved.

Their rows are the same today, but may have more columns or other types, and so lie in other pages.
The state does not say how it saw them. Its checksums show which of the few possible ways it was.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from twinset.graph import walk
from twinset.graph.indexed import Indexed, RowWise, Source
from twinset.graph.layout import Layout
from twinset.graph.node import Node
from twinset.graph.partition import Partition
from twinset.hashing import checksum
from twinset.store.stored import StoredDataset
from twinset.values.arrow import is_text
from twinset.values.column import Leaf, as_column
from twinset.values.tree import Tree, map_leaves

#: An index and partitions are looked for among so many last columns.
_LAST_COLUMNS = 8
_SHORT_DATE = re.compile(r"(?i)\s*\d\d?[-/ ](\d\d?|[a-z]{3,9})[-/ ]\d\d(\d\d)?\b")
#: How often a page's rows may have been halved or, if negative, doubled.
_HALVINGS = (0, -1, 1, -2, 2, -3, *range(3, 10))
_MOST_TRIES = 200


def is_reread(node: Node) -> bool:
    return isinstance(node, Source) and node.label in ("file", "cache")


@dataclass(frozen=True)
class Reading:
    """One way in which version 1 may have read a table."""

    #: The columns that it lacked, by their positions from the end.
    lacking: range
    #: The columns of the tables that it applies to. If none, it applies to all.
    only: tuple[object, ...]
    labels_as_numbers: bool
    #: Whether it took text such as 13/2/47 for dates, of which its checksum has nothing.
    short_dates: bool

    def of(self, batch: Tree) -> Tree:
        if not isinstance(batch, dict) or self.only not in ((), tuple(batch)):
            return batch
        kept = {k: batch[k] for n, k in enumerate(batch) if len(batch) - n not in self.lacking}
        if not (self.labels_as_numbers or self.short_dates):
            return kept
        return map_leaves(lambda leaf, _: self._leaf(leaf), kept)

    def _leaf(self, leaf: Leaf) -> Leaf | None:
        column = as_column(leaf)
        values = column.values
        if self.labels_as_numbers and column.kind.levels is not None:
            return values if isinstance(values, pa.Array) else np.where(column.mask(), -1, values)
        if self.short_dates and isinstance(values, pa.Array) and is_text(values.type):
            texts = [text for text in values.drop_null().to_pylist() if re.search(r"\d", text)]
            return None if texts and all(map(_SHORT_DATE.match, texts)) else leaf
        return leaf


def readings(batches: Iterable[Tree]) -> Iterator[Reading]:
    """For the tables that these are samples of. Today's comes first."""
    kinds = list(dict.fromkeys(tuple(batch) for batch in batches if isinstance(batch, dict)))
    ends = itertools.combinations(range(1, _LAST_COLUMNS + 2), 2)
    spans = [range(0), *itertools.starmap(range, ends)]
    tables = [(), *kinds] if len(kinds) > 1 else [()]
    return itertools.starmap(Reading, itertools.product(spans, tables, *[(False, True)] * 2))


def with_old_pages(node: Node, order: str) -> Node:
    """The graph with the pages that the name of a quasi-random order has the checksum of."""
    sources = {id(each): each for each in walk.nodes(node) if is_reread(each)}
    if not (isinstance(node, Indexed) and sources and order.startswith("quasi_random")):
        return node
    alike = ((count,) * len(sources) for count in _HALVINGS)
    unlike = itertools.product(_HALVINGS[:5], repeat=len(sources))
    for counts in itertools.islice(itertools.chain(alike, unlike), _MOST_TRIES):
        tried = _repaged(node, dict(zip(sources, counts, strict=True)))
        if f"layout {checksum(np.diff(tried.layout().pages.edges))})" in order:
            return tried
    return node


def _repaged(node: Indexed, halvings: Mapping[int, int]) -> Indexed:
    if halvings.get(id(node)):
        return _OldPages(node, halvings[id(node)])
    inputs = [_repaged(each, halvings) for each in node.inputs]
    same = all(a is b for a, b in zip(inputs, node.inputs, strict=True))
    return node if same else node.with_inputs(inputs)


class _OldPages(RowWise):
    def __init__(self, source: Indexed, halvings: int) -> None:
        self.label, self._halvings = source.label, halvings
        self.attach([source])

    def steps(self) -> list[tuple[str, bool, Mapping[str, object]]]:
        return []

    def layout(self) -> Layout:
        source = self.inputs[0]
        layout = source.layout()
        rows = 1 << (int(np.diff(layout.pages.edges).max(initial=1)) - 1).bit_length()
        size = max(1, int(rows * 2.0**-self._halvings))
        # A cache's build ends a page with each shard.
        runs = [len(source)]
        if isinstance(source, StoredDataset) and source.label == "cache":
            runs = source.shard_rows()
        lengths = np.concatenate([np.diff(np.r_[0:run:size, run]) for run in runs])
        return replace(
            layout,
            pages=Partition(lengths),
            page_bytes=lengths * source.row_bytes(),
            stored_per_page=max(1, size // rows),
        )
