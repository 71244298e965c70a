"""The walker: what holds for a whole graph, derived from each view's inputs and routes."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from typing import TypeVar

import numpy as np

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError
from twinset.graph.indexed import Indexed, RowWise, Source, View
from twinset.graph.node import Collater, FieldKey, Node
from twinset.graph.stage import Stage, Staged
from twinset.graph.stream import Stream
from twinset.values.column import byte_count
from twinset.values.rows import Rows, batch_or_ragged
from twinset.values.sizes import checked_sizes
from twinset.values.tree import leaves

SomeNode = TypeVar("SomeNode", bound=Node)

_SCAN_BYTES = 2**24


def nodes(node: Node) -> Iterator[Node]:
    """Every node of a graph, each before its inputs."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.inputs)


def length(node: Node) -> int | None:
    if isinstance(node, Indexed):
        return len(node)
    assert isinstance(node, Stream)
    return node.length()


def specimen(node: Node) -> Rows | None:
    assert isinstance(node, Indexed | Stream)
    return node.specimen()


def routed(node: Indexed, rows: Indices) -> Iterator[tuple[Source, Indices]]:
    """The rows of each source that make up `rows`."""
    if isinstance(node, View):
        for route in node.route(rows):
            yield from routed(node.inputs[route.number], route.rows)
    else:
        assert isinstance(node, Source)
        yield node, rows


def scan(node: Node, limit: int | None = None) -> Iterator[Rows]:
    """All rows in order, or the first `limit`, a bounded amount at a time."""
    left = sys.maxsize if limit is None else limit
    if isinstance(node, Indexed):
        total = min(len(node), left)
        size = min(2**16, max(1, _SCAN_BYTES // node.row_bytes())) if node.traits.pure else 256
        for start in range(0, total, size):
            yield node.fetch(np.arange(start, min(start + size, total)))
        return
    assert isinstance(node, Stream)
    with closing(node.open_outside_loader()) as reader, ExitStack() as finish:
        finish.callback(reader.put_back)
        size = 256
        while left:
            rows = reader.read(asked := min(size, left))
            left = left - asked if len(rows) == asked else 0
            if len(rows) and node.traits.pure:
                held = sum(byte_count(leaf) for _, leaf in leaves(batch_or_ragged(rows)))
                size = min(2**16, max(1, _SCAN_BYTES * len(rows) // max(1, held)))
            if len(rows):
                yield rows


def scan_or_specimen(
    node: Node, fields: Sequence[FieldKey] = (), limit: int | None = None
) -> Iterator[Rows]:
    """`scan`, for at least `fields`. A dataset without rows gives its specimen, if it has one."""
    node = project(node, fields) if fields and isinstance(node, Indexed) else node
    rows = None
    for rows in scan(node, limit):
        yield rows
    if rows is None and (empty := specimen(node)) is not None:
        yield empty


def sizes(node: Indexed) -> Indices:
    """Each row's length in tokens: the largest among the rows that make it up."""
    if node.hooks.sizes is not None:
        return checked_sizes(node.hooks.sizes(), len(node))
    if isinstance(node, Source):
        return node.sizes()
    assert isinstance(node, View)
    if (own := node.sizes()) is not None:
        return own
    if isinstance(node, RowWise) and len(node) == len(node.inputs[0]):
        return sizes(node.inputs[0])
    found, every = np.zeros(len(node), np.int64), np.arange(len(node))
    for number, positions, rows in node.route(every):
        np.maximum.at(found, every[positions], sizes(node.inputs[number])[rows])
    return found


def prefetch(node: Indexed, rows: Indices) -> None:
    """Tell whoever wants to know that `rows` will soon be read."""
    if node.hooks.prefetch is not None:
        node.hooks.prefetch(rows)
    elif isinstance(node, Source):
        node.read_ahead(rows)
    elif isinstance(node, View) and (node.traits.prefetches or node.traits.limited):
        for route in node.route(rows) if node.traits.prefetches else node.sparse_route(rows):
            prefetch(node.inputs[route.number], route.rows)


def collater(node: Indexed) -> Collater | None:
    if node.hooks.collater is not None or not isinstance(node, View) or node.nests:
        return node.hooks.collater
    found = [collater(each) for each in node.inputs]
    codes = [None if each is None else each.code for each in found]
    if any(code != codes[0] for code in codes):
        raise ArgumentError(
            f"The members of this {node.label} do not share one `collater`. "
            f"Give it to all of them, or to the {node.label} itself."
        )
    return found[0]


def splits_by_rank(node: Node) -> bool | None:
    """Whether each rank reads only its own share already. None if the data do not say."""
    if node.hooks.splits_by_rank is not None or not node.inputs:
        return node.hooks.splits_by_rank
    found = {splits_by_rank(each) for each in node.inputs}
    if True in found and len(found) > 1:
        raise ArgumentError(
            f"Only some members of this {node.label} have `splits_by_rank`, so the others would "
            "come once for each rank. Have all of them split themselves, or none."
        )
    return found.pop() if len(found) == 1 else None


def project(node: Indexed, fields: Sequence[FieldKey]) -> Indexed:
    """The same rows with at least `fields`. Sources may leave the others unread."""
    if isinstance(node, Source):
        narrow = node.project(fields)
        if narrow is not node:
            narrow.whole = node.whole or node
        return narrow
    assert isinstance(node, View)
    view = node.narrowed(fields)
    if view is None or (len(node.inputs) > 1 and not node.traits.pure):
        return node
    try:
        return view.with_inputs([project(each, node.needed(fields)) for each in node.inputs])
    except DataError:
        # Members that differ in what they can leave unread would no longer fit together.
        return node


def peel_stages(node: SomeNode) -> tuple[SomeNode, list[Stage]]:
    """The part that one process must read, and the stages after it, which may run in any."""
    passes = node.transparent or isinstance(node, Staged)
    if not passes or len(node.inputs) != 1 or (isinstance(node, Indexed) and node.traits.pure):
        return node, []
    source, stages = peel_stages(node.inputs[0])
    if isinstance(node, Staged):
        return source, [*stages, node.stage]  # type: ignore[return-value]
    return (node.with_inputs([source]), stages) if stages else (node, [])
