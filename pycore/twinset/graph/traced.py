"""The layout of a view that does not know its own, such as a mix, found by following its routes."""

from __future__ import annotations

import operator
from dataclasses import replace

import numpy as np

from twinset.arguments import Indices
from twinset.graph import walk
from twinset.graph.indexed import Indexed, Source, View
from twinset.graph.layout import Layout
from twinset.graph.partition import Partition


def layout(node: Indexed) -> Layout:
    """Like `node.layout()`, which takes less time and memory but may know less."""
    if not isinstance(node, View) or not any(map(_is_opaque, walk.nodes(node))):
        return node.layout()
    every = np.arange(len(node))
    parts, positions, unplaced = [], [], np.ones(len(node), bool)
    # A row that is made of several lies where the first of its longest input does.
    for route in sorted(node.route(every), key=lambda route: -len(node.inputs[route.number])):
        own, firsts = np.unique(every[route.positions], return_index=True)
        if (new := unplaced[own]).any():
            unplaced[own] = False
            positions.append(own[new])
            parts.append(_in_rounds(layout(node.inputs[route.number]), route.rows[firsts[new]]))
    if not parts:
        return Layout.even(0, 1)
    joined = Layout.join(parts)
    return replace(joined, rows=np.concatenate(positions)[joined.rows])


def as_fetched(node: Indexed) -> Indexed:
    if isinstance(node, Source):
        return node.as_fetched()
    inputs = list(map(as_fetched, node.inputs))
    return node if all(map(operator.is_, inputs, node.inputs)) else node.with_inputs(inputs)


def _is_opaque(node: object) -> bool:
    return isinstance(node, View) and type(node).layout is Indexed.layout


def _in_rounds(whole: Layout, rows: Indices) -> Layout:
    """`whole.subset(rows)`, with new pages for each time that rows come again."""
    places = whole.places(rows)
    order = np.argsort(places, kind="stable")
    rounds = np.arange(len(rows)) - np.searchsorted(places[order], places[order])
    by_round = np.argsort(rounds, kind="stable")
    order, count = order[by_round], len(whole.pages)
    pages, lengths = np.unique(
        rounds[by_round] * count + whole.pages.of(places[order]), return_counts=True
    )
    sizes = whole.page_bytes[pages % count]
    return replace(whole, pages=Partition(lengths), page_bytes=sizes, rows=order)
