"""A built-in dataset to which a user has added hooks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from twinset.graph.indexed import Indexed, RowWise
from twinset.graph.layout import Layout
from twinset.graph.node import NO_HOOKS, Hooks, Node
from twinset.graph.stream import Reader, State, Stream, StreamView


def hooked(node: Indexed | Stream, owner: object, hooks: Hooks) -> Indexed | Stream:
    if hooks == NO_HOOKS:
        return node
    return (_HookedView if isinstance(node, Indexed) else _HookedStream)(node, owner, hooks)


class _Hooked(Node):
    transparent = True

    def __init__(self, node: Node, owner: object, hooks: Hooks) -> None:
        self.owner, self.hooks, self.label = owner, hooks, node.label
        self.attach([node])

    def attach(self, inputs: Sequence[Node]) -> None:
        super().attach(inputs)
        prefetches = self.traits.prefetches or self.hooks.prefetch is not None
        self.traits = replace(self.traits, prefetches=prefetches, constant=False)

    def __twinset_fingerprint__(self) -> object:
        return self.inputs[0], self.hooks.collater


class _HookedView(_Hooked, RowWise):
    pass


class Resized(_HookedView):
    """Its owner overrides `__len__` too."""

    def __len__(self) -> int:
        return len(self.owner)

    def layout(self) -> Layout:
        return Indexed.layout(self)

    def __twinset_fingerprint__(self) -> object:
        return super().__twinset_fingerprint__(), len(self)


class _HookedStream(_Hooked, StreamView):
    inputs: tuple[Stream, ...]

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        return self.inputs[0].open(epoch, key, state)

    def length(self) -> int | None:
        return self.inputs[0].length()
