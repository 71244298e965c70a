"""Random, disjoint parts of a dataset.

A zip or a mix repeats its members' rows, so its parts are made from the parts of its members.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from twinset.arguments import Indices, checked_seed, whole_number
from twinset.errors import ArgumentError, Verb, shown
from twinset.graph import walk
from twinset.graph.indexed import Indexed, View
from twinset.hashing import derive
from twinset.orders.order import RandomOrder
from twinset.orders.samplers import StratifiedSampler
from twinset.views.balance import parts_of_groups
from twinset.views.copies import Assigned, separates_copies
from twinset.views.groups import Grouping, group_numbers
from twinset.views.subset import Subset
from twinset.views.windows import Windows

#: Keeps a split's permutation apart from that of any epoch with the same seed.
_SPLIT_KEY = -1
#: Each fold holds a number for each row, so many folds are only for small data.
_MANY_FOLDS, _MOST_FOLD_ROWS = 100, 10**8

_COPIES = (
    "This dataset has copies of some rows, which the split can put in different parts. Split "
    "before you repeat, mix or cache the rows, or give a `group` that keeps the copies together."
)

#: The rows of a node that are in a part or, for a node that is split by member, each input's.
Choice = Indices | list["Choice"]


def by_member(node: Indexed) -> bool:
    """A subset and a user's hooks refer to rows by number, so they need their input whole."""
    hooked = node.hooks.sizes or node.hooks.prefetch
    return node.traits.repeats and isinstance(node, View) and not (node.numbered or hooked)


def part(node: Indexed, choice: Choice) -> Indexed:
    if not isinstance(choice, list):
        return Subset(node, choice)
    return node.with_inputs([part(*each) for each in zip(node.inputs, choice, strict=True)])


def fold_fractions(k: int, rows: int) -> list[float]:
    if whole_number("k", k, 2) > rows:
        raise ArgumentError(f"{k} folds need as many rows, but the dataset has {rows}.")
    if k > _MANY_FOLDS and k * rows > _MOST_FOLD_ROWS:
        raise ArgumentError(
            f"More than {_MANY_FOLDS} folds are limited to {_MOST_FOLD_ROWS:,} rows in all, "
            f"and {k} folds of {rows:,} rows are more."
        )
    return [1 / k] * k


def fold_parts(k: int) -> list[Collection[int]]:
    """Which of `k` parts make the training rows and the held-out rows of each fold, in turn."""
    return [side for fold in range(k) for side in ([n for n in range(k) if n != fold], [fold])]


@dataclass(frozen=True)
class Split:
    fractions: Sequence[float]
    #: None keeps the rows in order.
    seed: int | None
    #: The class of each row, if the parts are to keep their proportions.
    classes: Indices | None
    #: The group of each row, if groups are to stay whole.
    groups: Indices | None

    @classmethod
    def of(
        cls,
        node: Indexed,
        fractions: Sequence[float],
        seed: int | None,
        stratify: Grouping,
        group: Grouping,
    ) -> Split:
        seed = None if seed is None else checked_seed(seed)
        _sizes(fractions, len(node))
        if node.traits.repeats and not np.isclose(sum(fractions), 1):
            raise ArgumentError("A zip or a mix is split member by member, so give fractions.")
        if group is not None and node.traits.repeats:
            raise ArgumentError(
                "A zip or a mix is split member by member, so a group could lie on both sides. "
                "Split by `group` first, and then combine the parts."
            )
        if seed is None and group is not None and stratify is not None:
            raise ArgumentError("Without `shuffle`, give `group` or `stratify`, but not both.")
        if seed is not None and group is None and _has_overlapping_windows(node):
            raise _overlapping()
        classes = group_numbers(node, stratify, "stratify")
        return cls(fractions, seed, classes, group_numbers(node, group, "group"))

    def choices(self, node: Indexed, wanted: Sequence[Collection[int]]) -> list[Choice]:
        """For each collection of part numbers, the rows that are in one of these parts."""
        assigned: list[Assigned] = []
        chosen = self._choices(node, wanted, assigned)
        if separates_copies(assigned, grouped=self.groups is not None):
            warnings.warn(_COPIES, stacklevel=1)
        return chosen

    def _choices(
        self, node: Indexed, wanted: Sequence[Collection[int]], assigned: list[Assigned]
    ) -> list[Choice]:
        """Each member that is split adds its rows to `assigned`."""
        if not by_member(node):
            rows, parts = np.arange(len(node)), self.assignment(node)
            assigned.append((node, rows, parts))
            if _has_overlapping_windows(node):
                _check_windows_apart(node, rows, parts)
            numbers = np.arange(len(self.fractions))
            return [np.flatnonzero(np.isin(numbers, list(each))[parts]) for each in wanted]
        assert isinstance(node, View)
        pairs = zip(self._for_inputs(node), node.inputs, strict=True)
        members = [split._choices(member, wanted, assigned) for split, member in pairs]
        return [list(each) for each in zip(*members, strict=True)]

    def assignment(self, node: Indexed) -> Indices:
        """The number of each row's part."""
        length = len(node)
        parts = np.full(length, -1)
        if not node.traits.repeats:
            sizes = _sizes(self.fractions, length)
            key = None if self.seed is None else derive(self.seed, _SPLIT_KEY)
            if self.groups is not None and length:
                return parts_of_groups(self.groups, self.classes, sizes, key)
            parts[self._order(length, key)] = np.arange(len(sizes)).repeat(sizes)
            return parts
        if not isinstance(node, View):
            raise _inseparable()
        splits = self._for_inputs(node)
        for number, positions, rows in node.route(np.arange(length)):
            theirs = splits[number].assignment(node.inputs[number])[rows]
            # A window has several rows of one input, so a position may come more than once.
            parts[positions] = np.where(parts[positions] < 0, theirs, parts[positions])
            if (parts[positions] != theirs).any():
                raise _inseparable()
        return parts

    def _order(self, length: int, key: int | None) -> Indices:
        """The rows in an order of which every run has the classes in their proportions."""
        if key is not None:
            order = RandomOrder() if self.classes is None else StratifiedSampler(self.classes)
            return order.epoch(length, key)(np.arange(length))
        if self.classes is None:
            return np.arange(length)
        by_class = np.argsort(self.classes, kind="stable")
        counts = np.unique(self.classes, return_counts=True)[1]
        ranks = np.arange(length) - (np.cumsum(counts) - counts).repeat(counts)
        return by_class[np.argsort((ranks + 0.5) / counts.repeat(counts), kind="stable")]

    def _for_inputs(self, view: View) -> list[Split]:
        """All use one seed, so that a dataset that is a member twice is split in one way."""
        if self.classes is None:
            return [self] * len(view.inputs)
        classes = [np.full(len(member), -1) for member in view.inputs]
        for number, positions, rows in view.route(np.arange(len(view))):
            classes[number][rows] = self.classes[positions]
        return [replace(self, classes=each) for each in classes]


def _has_overlapping_windows(node: Indexed) -> bool:
    return any(isinstance(each, Windows) and each.overlaps for each in walk.nodes(node))


def _check_windows_apart(node: Indexed, rows: Indices, parts: Indices) -> None:
    """Follows `rows`, which are in these `parts`, down to the windows that they are made of."""
    if isinstance(node, Windows) and node.share_rows(rows, parts):
        raise _overlapping()
    if isinstance(node, View) and any(map(_has_overlapping_windows, node.inputs)):
        routes = node.route(rows)
        for number in {route.number for route in routes}:
            own = [route for route in routes if route.number == number]
            below = np.concatenate([route.rows for route in own])
            theirs = np.concatenate([parts[route.positions] for route in own])
            _check_windows_apart(node.inputs[number], below, theirs)


def _overlapping() -> ArgumentError:
    return ArgumentError(
        "These windows overlap, so the parts would share rows. Split the rows without `shuffle` "
        "or by `group`, and then use {windows} on each part.",
        windows=Verb("windows"),
    )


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
            f"but they are {shown(shares)}."
        )
    wanted = shares * length
    sizes: Indices = np.floor(wanted).astype(np.int64)
    sizes[np.argsort(sizes - wanted, kind="stable")[: length - sizes.sum()]] += 1
    return sizes
