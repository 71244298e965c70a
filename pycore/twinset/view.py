"""What the results of verbs have in common, and how one is made."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

from twinset.arguments import Indices
from twinset.errors import ArgumentError
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.node import Node
from twinset.graph.stage import Stage, StagedStream
from twinset.graph.stream import Stream
from twinset.recipe import Recipe, built_in_node, recheck, recipe_of, set_recipe, unchanged
from twinset.sources.foreign import node_of
from twinset.views.subset import Subset

_HOOKS = ("sizes", "prefetch", "collater", "splits_by_rank")
_FIXED = ("set_epoch", "tensors", "table")


@functools.singledispatch
def public_class(node: Node) -> Callable[[Recipe], Any]:
    """The class of a node's dataset. Each kind of dataset registers its own."""
    raise NotImplementedError


def view(make: Callable[..., Indexed | Stream], /, *inputs: Any, **options: Any) -> Any:
    recipe = Recipe(make, *inputs, **options)
    return public_class(recipe.node())(recipe)


def dataset_of(node: Node) -> Any:
    """The dataset for a node: the user's own object, if it stands for one."""
    return view(unchanged, node=node) if node.owner is None else node.owner


def subset_of(dataset: Any, rows: Indices) -> Any:
    recipe = recipe_of(dataset)
    if recipe is not None and recipe.make is Subset and isinstance(node_of(dataset), Subset):
        dataset, rows = recipe.inputs[0], recipe.options["indices"][rows]
    return view(Subset, dataset, indices=rows)


def staged(node: Indexed | Stream, stage: Stage) -> Indexed | Stream:
    if isinstance(node, Subset):
        # Keeping the subset outermost lets later subsets compose with it.
        return node.with_inputs([stage.view_for(node.inputs[0], node.indices)])
    return stage.view(node) if isinstance(node, Indexed) else StagedStream(node, stage)


class PublicView:
    """Setting an attribute either takes effect, or is refused, or just adds one of the user's."""

    def __init__(self, recipe: Recipe) -> None:
        set_recipe(self, recipe)

    @property
    def dataset(self) -> Any:
        """The dataset that this is a view of."""
        recipe = vars(self)["__twinset__"]
        inputs = recipe.inputs or list(map(dataset_of, recipe.node().inputs))
        if len(inputs) != 1:
            raise AttributeError("dataset")
        return inputs[0]

    @property
    def datasets(self) -> Any:
        """The members, by name if they have names."""
        recipe = vars(self)["__twinset__"]
        names = recipe.options.get("names")
        return (
            MappingProxyType(dict(zip(names, recipe.inputs, strict=True)))
            if names
            else recipe.inputs
        )

    def __setattr__(self, name: str, value: object) -> None:
        settable = name in _HOOKS or getattr(getattr(type(self), name, None), "fset", None)
        if not settable and name not in vars(self) and self.__changes_below(name, value):
            raise ArgumentError(
                "Setting `{name}` on a view would not change its rows. Set it on the dataset that "
                "the view was made from, or make another view.",
                name=name,
            )
        super().__setattr__(name, value)
        recheck()

    def __changes_below(self, name: str, value: object) -> bool:
        if name in _FIXED or hasattr(type(self), name) or name in vars(self)["__twinset__"].options:
            return True
        nodes = walk.nodes(built_in_node(self))
        return any(
            name in node.arguments() or getattr(node.owner, name, value) is not value
            for node in nodes
        )
