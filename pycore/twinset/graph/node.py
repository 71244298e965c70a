"""What all nodes have in common. docs/architecture.md describes the protocol."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

from twinset.arguments import Indices
from twinset.errors import ArgumentError
from twinset.values.rows import Rows

#: A field's name or position.
FieldKey = str | int

_DEEPEST = 200


@dataclass(frozen=True)
class Traits:
    """Facts about a node and all that is below it. The defaults suit a source of arrays."""

    # A view has each of these if all of its inputs do.
    #: No user's code computes the rows, so several batches may be read as one.
    pure: bool = True
    #: The rows come as a batch, and not as separate items.
    batched: bool = True
    #: The rows can never change.
    constant: bool = False
    in_memory: bool = False
    #: Runs a job's tasks better than one by one: `executor(job, tasks)` yields their runs.
    executor: Callable[..., Iterator[Any]] | None = None

    # A view has each of these if any of its inputs does.
    #: A source reads its files by itself, within a limit on memory.
    limited: bool = False
    #: The user set that limit, so an order must fit it. Remote data have one in any case.
    capped: bool = False
    #: A user's `prefetch` wants to hear of the rows.
    prefetches: bool = False
    #: The rows depend on the key of the epoch.
    keyed: bool = False
    #: A member's row may come more than once in an epoch.
    repeats: bool = False
    #: A step takes so long that the next batch is worth making while the user works.
    costly: bool = False
    #: Rows that fail to load are left out.
    skips: bool = False
    #: How many stages in a row draw random numbers from each row's key.
    draws: int = 0

    depth: int = 0

    @classmethod
    def inherited(cls, inputs: Sequence[Traits]) -> Traits:
        executors = {each.executor for each in inputs}
        return cls(
            pure=all(each.pure for each in inputs),
            batched=all(each.batched for each in inputs),
            constant=all(each.constant for each in inputs),
            in_memory=all(each.in_memory for each in inputs),
            executor=executors.pop() if len(executors) == 1 else None,
            limited=any(each.limited for each in inputs),
            capped=any(each.capped for each in inputs),
            prefetches=any(each.prefetches for each in inputs),
            keyed=any(each.keyed for each in inputs),
            repeats=any(each.repeats for each in inputs),
            costly=any(each.costly for each in inputs),
            skips=any(each.skips for each in inputs),
            draws=max(each.draws for each in inputs),
            depth=1 + max(each.depth for each in inputs),
        )


class Collater(Protocol):
    """Makes rows collate in their dataset's own way."""

    @property
    def code(self) -> object:
        """Equal for two collaters that run the same code."""

    def __call__(self, rows: Rows) -> Rows: ...


@dataclass(frozen=True)
class Hooks:
    """The optional members that a user gave a dataset. Each wins over any further down."""

    sizes: Callable[[], object] | None = None
    prefetch: Callable[[Indices], object] | None = None
    collater: Collater | None = None
    splits_by_rank: bool | None = None


NO_HOOKS = Hooks()


class Node:
    """A source or a view. It never changes: after a user's change, the graph is built again."""

    #: Its name in summaries and states, usually that of the verb that makes it.
    label = ""
    inputs: tuple[Node, ...] = ()
    traits = Traits()
    hooks = NO_HOOKS
    #: The user's object that it stands for, if any.
    owner: Any = None
    #: Where that object is, if `owner` is one of several proxies for it.
    address = ""
    #: Whether it gives its inputs' rows as they are, so that a stage may move past it.
    transparent = False
    #: Whether a saved position means nothing without it, as for a shuffle or a mix.
    reorders = False

    def attach(self, inputs: Sequence[Node]) -> None:
        """Set the inputs. A view extends this with whatever else follows from them."""
        self.inputs = tuple(inputs)
        self.traits = Traits.inherited([each.traits for each in inputs])
        if self.traits.depth > _DEEPEST:
            raise ArgumentError(
                f"Views can be nested {_DEEPEST} deep. Join many datasets in one call, and many "
                "maps in one function."
            )

    def with_inputs(self, inputs: Sequence[Node]) -> Self:
        view = copy.copy(self)
        view.attach(inputs)
        return view

    def arguments(self) -> Mapping[str, object]:
        """What a saved state must have been made with, spelled alike in every language."""
        return {}

    def steps(self) -> list[tuple[str, bool, Mapping[str, object]]]:
        """`label`, `reorders` and the arguments of each view that this node stands for."""
        return [(self.label, self.reorders, self.arguments())]

    def __bool__(self) -> bool:
        return True

    def __eq__(self, other: object) -> bool:
        """A user's object gets a new node each time, and two are equal until it has changed."""
        if self.owner is None or not isinstance(other, type(self)):
            return self is other
        return self.owner is other.owner and _settings(self) == _settings(other)

    def __getstate__(self) -> dict[str, Any]:
        cls, cached = type(self), functools.cached_property
        return {k: v for k, v in vars(self).items() if type(getattr(cls, k, None)) is not cached}

    def __twinset_fingerprint__(self) -> object:
        if self.owner is not None:
            return self.owner
        own = {k: v for k, v in self.__getstate__().items() if k not in ("inputs", "traits")}
        return self.label, self.inputs, own


def _settings(node: Node) -> dict[str, object]:
    return {k: v for k, v in vars(node).items() if k != "owner" and not k.startswith("_")}
