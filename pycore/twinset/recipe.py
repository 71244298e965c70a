"""How the node of a built-in dataset is made, so that a user's change can take effect."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from twinset.graph import walk
from twinset.graph.indexed import Indexed, Source
from twinset.graph.stream import Stream
from twinset.sources.foreign import node_of

_rounds = itertools.count()
_round = next(_rounds)


def recheck() -> None:
    """Have each recipe look at its inputs again when it is next used."""
    global _round
    _round = next(_rounds)


def current_node(dataset: object) -> Any:
    """A dataset's node, with all changes that a user has made so far."""
    recheck()
    return node_of(dataset)


def unchanged(node: Indexed | Stream) -> Indexed | Stream:
    return node


class Recipe:
    """The node `make(*nodes, **options)`, where `nodes` are those of the datasets `inputs`."""

    _checked = -1
    _seen: object = None
    _node: Any = None
    _lengths: list[tuple[Source, int]] | None = None

    def __init__(self, make: Callable[..., Indexed | Stream], /, *inputs: Any, **options: Any):
        self.make, self.inputs, self.options = make, inputs, options
        if inputs:
            recheck()
        self.node()

    @classmethod
    def fixed(cls, node: Indexed | Stream) -> Recipe:
        return cls(unchanged, node=node)

    def node(self) -> Any:
        if self._checked != (now := _round):
            nodes = [node_of(each) for each in self.inputs]
            seen = [(node, len(node) if isinstance(node, Indexed) else None) for node in nodes]
            if not nodes or seen != self._seen:
                made = self.make(*nodes, **self.options)
                if nodes or made != self._node:
                    self._node, self._lengths = made, None
                self._seen = seen
            self._checked = now
        return self._node

    def has_grown(self) -> bool:
        """Whether a user's source may have another length. Much quicker than a recheck."""
        node = self.node()
        if self._lengths is None:
            users = (n for n in walk.nodes(node) if isinstance(n, Source) and not n.traits.pure)
            self._lengths = [(source, len(source)) for source in users]
            return bool(self._lengths)
        return any(len(source) != length for source, length in self._lengths)

    def __getstate__(self) -> dict[str, object]:
        return {"make": self.make, "inputs": self.inputs, "options": self.options}

    def __twinset_fingerprint__(self) -> object:
        return self.node()


def recipe_of(dataset: object) -> Recipe | None:
    """A built-in dataset keeps its recipe under the reserved name."""
    recipe = getattr(dataset, "__dict__", {}).get("__twinset__")
    return recipe if isinstance(recipe, Recipe) else None


def set_recipe(dataset: object, recipe: Recipe) -> None:
    if "__twinset__" in vars(dataset):
        recheck()
    vars(dataset)["__twinset__"] = recipe


def built_in_node(dataset: object) -> Any:
    """A built-in dataset's node, without what a user has added to it or overridden."""
    return vars(dataset)["__twinset__"].node()
