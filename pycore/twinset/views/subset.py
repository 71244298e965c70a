"""Some rows of a dataset."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from twinset.arguments import Indices, check_in_range
from twinset.graph.indexed import ALL, Indexed, Route, View
from twinset.graph.layout import Layout
from twinset.graph.node import Node
from twinset.hashing import checksum
from twinset.values.tree import Tree


class Subset(View):
    """The rows `indices` of a node. A subset of a subset refers straight to the first source."""

    label = "subset"
    numbered = True

    def __init__(self, node: Indexed, indices: Indices) -> None:
        check_in_range(indices, len(node))
        self.indices: Indices = first_rows(node, indices)
        self.indices.flags.writeable = False
        self.attach(node.inputs if isinstance(node, Subset) else [node])

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        # Its rows stay the same in every epoch, also those of a mix.
        self.traits = replace(self.traits, keyed=False)

    def __len__(self) -> int:
        return len(self.indices)

    def route(self, rows: Indices) -> list[Route]:
        return [Route(0, ALL, self.indices.take(rows))]

    def item(self, row: int) -> Tree:
        return self.inputs[0].item(int(self.indices[row]))

    def layout(self) -> Layout:
        return self.inputs[0].layout().subset(self.indices)

    def arguments(self) -> Mapping[str, object]:
        return {"indices": self._checksum}

    @functools.cached_property
    def _checksum(self) -> str:
        return checksum(self.indices)


def first_rows(node: Indexed, rows: Indices) -> Indices:
    """These rows of `node`, as rows of the first source that is not itself a subset."""
    return node.indices[rows] if isinstance(node, Subset) else rows
