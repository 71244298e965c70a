"""Checksums of a few real rows, by which ranks tell whether they hold the same data."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

import numpy as np

from twinset.fetch.contents import Contents, restored, seed_generator
from twinset.graph.indexed import Indexed
from twinset.graph.node import Node
from twinset.graph.skipped import without_failures
from twinset.graph.stage import Stage
from twinset.graph.stream import Stream, StreamView
from twinset.randomness import Scope
from twinset.sources.iterated import Iterated
from twinset.values.digest import portable_checksum
from twinset.values.tree import Tree, leaves, map_leaves
from twinset.views.shuffle import Shuffle

#: For each field, a checksum of its values, and whether they differ from row to row.
Reading = dict[str, tuple[int, bool]]

_ROWS, _STREAMED_ROWS = 8, 64


def probe(node: Indexed | Stream, epoch: int, stages: Sequence[Stage] = ()) -> list[Reading]:
    """Two readings, which differ where the data do not repeat themselves."""
    for stage in stages:
        node = stage.view(node) if isinstance(node, Indexed) else stage.stream(node)
    contents = Contents.of(node)
    with restored(contents.generators):
        return [_reading(_items(node, epoch, contents)) for _ in range(2)]


def _items(node: Indexed | Stream, epoch: int, contents: Contents) -> list[Tree]:
    with Scope(0, lasting=True):
        if isinstance(node, Stream):
            with closing(_cheap_to_read(node).open(epoch, 0, None)) as reader:
                return reader.read(_STREAMED_ROWS).items()
        # A generator that a map-style dataset holds makes noise, and does not choose the rows.
        for generator in contents.generators:
            seed_generator(generator, 0)
        rows = np.unique(np.linspace(0, len(node) - 1, _ROWS).astype(np.int64))
        return without_failures(lambda at: node.fetch(rows[at]).items(), rows)[0] or []


def _cheap_to_read(node: Stream) -> Stream:
    """Without buffers to fill, and with nothing that reading would use up."""
    if isinstance(node, Shuffle):
        return _cheap_to_read(node.inputs[0])
    if isinstance(node, Iterated) and node.is_one_shot:
        return Iterated(node.first_items(4 * _STREAMED_ROWS))
    inputs: list[Node] = (
        list(map(_cheap_to_read, node.inputs)) if isinstance(node, StreamView) else []
    )
    return node.with_inputs(inputs) if inputs else node


def _reading(items: list[Tree]) -> Reading:
    found = defaultdict(list)
    for item in items:
        for path, leaf in leaves(item):
            found[str(path[:2])].append(portable_checksum(_contents(leaf)))
    return {
        name: (portable_checksum(np.array(each)), len(set(each)) > 1)
        for name, each in found.items()
    }


def _contents(leaf: object, depth: int = 3) -> Tree:
    """The numbers and text in an object such as an image or a graph."""
    if hasattr(leaf, "__array_interface__"):
        return np.asarray(leaf)
    inner = leaf if isinstance(leaf, list) else list(getattr(leaf, "__dict__", {}).values())
    if not (inner and depth):
        return leaf
    return map_leaves(lambda part, _: _contents(part, depth - 1), tuple(inner))
