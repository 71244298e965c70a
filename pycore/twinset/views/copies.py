"""Finds copies of one row, such as `concat([b, b])` has, which a split should not separate."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from twinset.arguments import Indices
from twinset.graph import walk
from twinset.graph.indexed import Indexed, Source, View
from twinset.graph.node import Node
from twinset.views.pack_indexed import PackIndexed
from twinset.views.subset import Subset
from twinset.views.windows import Windows

#: Some rows of a node, and the number of the part that each is in.
Assigned = tuple[Indexed, Indices, Indices]


def has_copies(node: Node) -> bool:
    """Whether two of its rows may be made from the same row of a source."""
    nodes = list(walk.nodes(node))
    if any(isinstance(each, Windows) and each.overlaps for each in nodes):
        return True
    sources = [_identity(each) for each in nodes if not each.inputs]
    shared = len(set(sources)) < len(sources)
    if not isinstance(node, Indexed):
        restarts = getattr(node, "stop", "") == "all"
        return shared or restarts or any(map(has_copies, node.inputs))
    if not (shared or any(map(_may_repeat, nodes))):
        return False
    every = np.arange(len(node))
    return separates_copies([(node, every, every)], grouped=False)


def separates_copies(assigned: Iterable[Assigned], grouped: bool) -> bool:
    """Copies that cannot be traced, as in a cache, are taken to be in one group if `grouped`."""
    by_origin = defaultdict(list)
    for each in assigned:
        for origin, rows, parts in _origins(*each):
            by_origin[_identity(origin)].append((origin, rows, parts))
    for found in by_origin.values():
        origins, *columns = zip(*found, strict=True)
        if _in_two_parts(*map(np.concatenate, columns)):
            return True
        if not grouped and _hides_copies(origins[0]):
            return True
    return False


def _origins(node: Indexed, rows: Indices, parts: Indices) -> Iterator[Assigned]:
    """Follows rows down to a source, or to a view that makes each of them from many."""
    if isinstance(node, View) and not isinstance(node, Windows | PackIndexed):
        for number, positions, below in node.route(rows):
            yield from _origins(node.inputs[number], below, parts[positions])
    else:
        yield node, rows, parts


def _hides_copies(origin: Indexed) -> bool:
    if isinstance(origin, Source):
        return (origin.whole or origin).has_copies
    return has_copies(origin.inputs[0])


def _identity(node: Node) -> object:
    """A user's object gets a new node each time, and so does a source with fewer fields."""
    node = (node.whole or node) if isinstance(node, Source) else node
    return node.address or id(node if node.owner is None else node.owner)


def _may_repeat(node: Node) -> bool:
    if isinstance(node, Subset):
        return not _is_increasing(node.indices)
    return node.traits.repeats or (isinstance(node, Source) and _hides_copies(node))


def _in_two_parts(rows: Indices, parts: Indices) -> bool:
    if _is_increasing(rows):
        return False
    order = np.argsort(rows)
    return bool(((np.diff(rows[order]) == 0) & (np.diff(parts[order]) != 0)).any())


def _is_increasing(rows: Indices) -> bool:
    return bool((rows[1:] > rows[:-1]).all())
