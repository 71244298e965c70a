"""Random, disjoint parts of a dataset.

A zip or a mix repeats its members' rows, so its parts are made from the parts of its members.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twinset.arguments import Indices, checked_seed
from twinset.errors import ArgumentError
from twinset.graph import walk
from twinset.graph.indexed import Indexed, View
from twinset.hashing import derive
from twinset.orders.order import RandomOrder
from twinset.orders.samplers import StratifiedSampler
from twinset.values.join import join_batches
from twinset.views.select import Select
from twinset.views.subset import Subset

#: Keeps a split's permutation apart from that of any epoch with the same seed.
_SPLIT_KEY = -1


#: The rows of a node that are in a part or, for a node that is split by member, each input's.
Choice = Indices | list["Choice"]


def by_member(node: Indexed) -> bool:
    """A subset and a user's hooks refer to rows by number, so they need their input whole."""
    numbered = isinstance(node, Subset) or node.hooks.sizes or node.hooks.prefetch
    return node.traits.repeats and isinstance(node, View) and not numbered


def part(node: Indexed, choice: Choice) -> Indexed:
    if not isinstance(choice, list):
        return Subset(node, choice)
    return node.with_inputs([part(*each) for each in zip(node.inputs, choice, strict=True)])


@dataclass(frozen=True)
class Split:
    fractions: Sequence[float]
    seed: int
    #: The class of each row, if the parts are to keep their proportions.
    classes: Indices | None

    @classmethod
    def of(cls, node: Indexed, fractions: Sequence[float], seed: int, stratify: Any) -> Split:
        seed = checked_seed(seed)
        _sizes(fractions, len(node))
        if node.traits.repeats and not np.isclose(sum(fractions), 1):
            raise ArgumentError("A zip or a mix is split member by member, so give fractions.")
        if isinstance(stratify, str | int):
            field = Select((stratify,), {}, None).view(node)
            blocks = [rows.batch()[0] for rows in walk.scan(field)]
            stratify = join_batches(blocks) if blocks else None
        if stratify is None:
            return cls(fractions, seed, None)
        sampler = StratifiedSampler(stratify)
        sampler.length(len(node))
        return cls(fractions, seed, sampler.classes)

    def choice(self, node: Indexed, number: int) -> Choice:
        if not by_member(node):
            return np.flatnonzero(self.assignment(node) == number)
        assert isinstance(node, View)
        each = zip(self._for_inputs(node), node.inputs, strict=True)
        return [split.choice(member, number) for split, member in each]

    def assignment(self, node: Indexed) -> Indices:
        """The number of each row's part."""
        length = len(node)
        parts = np.full(length, -1)
        if not node.traits.repeats:
            order = RandomOrder() if self.classes is None else StratifiedSampler(self.classes)
            rows = order.epoch(length, derive(self.seed, _SPLIT_KEY))(np.arange(length))
            parts[rows] = np.arange(len(self.fractions)).repeat(_sizes(self.fractions, length))
            return parts
        if not isinstance(node, View):
            raise _inseparable()
        splits = self._for_inputs(node)
        for number, positions, rows in node.route(np.arange(length)):
            theirs = splits[number].assignment(node.inputs[number])[rows]
            if ((parts[positions] >= 0) & (parts[positions] != theirs)).any():
                raise _inseparable()
            parts[positions] = theirs
        return parts

    def _for_inputs(self, view: View) -> list[Split]:
        """All use one seed, so that a dataset that is a member twice is split in one way."""
        if self.classes is None:
            return [self] * len(view.inputs)
        classes = [np.full(len(member), -1) for member in view.inputs]
        for number, positions, rows in view.route(np.arange(len(view))):
            classes[number][rows] = self.classes[positions]
        return [replace(self, classes=each) for each in classes]


def _inseparable() -> ArgumentError:
    return ArgumentError(
        "The parts would share rows of a zip's or a mix's member. Split that first, and then "
        "choose rows from each part."
    )


def _sizes(fractions: Sequence[float], length: int) -> Indices:
    """Sizes that add up to `length`: the largest remainders are rounded up."""
    shares = np.asarray(fractions)
    valid = shares.ndim == 1 and shares.dtype.kind in "iuf" and bool((shares >= 0).all())
    if valid and shares.sum() == length and (shares % 1 == 0).all():
        return shares.astype(np.int64)
    if not valid or abs(shares.sum() - 1) > 1e-9:
        raise ArgumentError(
            f"`fractions` must add up to 1, or be counts that add up to {length}, "
            f"but they are {shares.tolist()}."
        )
    wanted = shares * length
    sizes: Indices = np.floor(wanted).astype(np.int64)
    sizes[np.argsort(sizes - wanted, kind="stable")[: length - sizes.sum()]] += 1
    return sizes
