"""Datasets from other objects, and from several datasets."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from twinset.dataset import Dataset
from twinset.errors import ArgumentError
from twinset.graph.indexed import Indexed
from twinset.graph.stream import Stream
from twinset.iterable import IterableDataset
from twinset.recipe import recipe_of, unchanged
from twinset.sources.arrays import Arrays
from twinset.sources.foreign import node_of
from twinset.sources.sparse import from_scipy, is_scipy_sparse
from twinset.tables import TableDataset
from twinset.view import view
from twinset.views.concat import Concat, ConcatStream, Nesting
from twinset.views.mix import mixed
from twinset.views.zip import Zip

#: A state of format version 1 doubled in size with each nested concat, so none is this deep.
_NESTING_KEPT = 32


def as_dataset(source: Any) -> Any:
    """Give twinset's verbs to anything with `__len__` and `__getitem__`, or to an iterable.

    >>> ts.as_dataset(["a", "b", "c"]).subset([2, 0])[:]
    ['c', 'a']
    """
    if isinstance(source, Dataset | IterableDataset):
        return source
    # `table[0]` would be a column, not a row.
    if hasattr(source, "__arrow_c_stream__") and hasattr(source, "columns"):
        return TableDataset(source)
    if is_scipy_sparse(source):
        return view(Arrays, arrays=from_scipy(source, ()))
    return view(unchanged, source)


def concat(datasets: Iterable[Any]) -> Any:
    """The rows of each dataset in turn. They must have the same fields, types and levels.

    >>> ts.concat([ts.TensorDataset(np.arange(2)), ts.TensorDataset(np.arange(3))])[:]
    (array([0, 1, 0, 1, 2]),)
    """
    members: list[Any] = []
    nesting: list[tuple[int, ...]] = []
    for number, dataset in enumerate(map(as_dataset, datasets)):
        recipe = recipe_of(dataset)
        # A concat in a concat gives up its members, so that a loop can add one at a time.
        if recipe and recipe.make is _concatenated and node_of(dataset) is recipe.node():
            members += recipe.inputs
            nesting += [(number, *path)[:_NESTING_KEPT] for path in recipe.options["nesting"]]
        else:
            members.append(dataset)
            nesting.append((number,))
    return view(_concatenated, *members, nesting=nesting)


def _concatenated(*members: Indexed | Stream, nesting: Nesting) -> Indexed | Stream:
    indexed = [member for member in members if isinstance(member, Indexed)]
    streams = [member for member in members if isinstance(member, Stream)]
    if bool(indexed) == bool(streams):
        raise ArgumentError("Give at least one dataset, and either all map-style or all iterable.")
    return Concat(*indexed) if indexed else ConcatStream(*streams, nesting=nesting)


def round_robin_zip(datasets: Mapping[str, Any], eval_key: str | None = None) -> Dataset:
    """Items with one item of each named member. Shorter members repeat, up to the longest.

    In a shuffled loader, each member has an order of its own in each epoch. With `eval_key`, the
    result has just that member's items, once each.

    >>> pair = ts.round_robin_zip({"a": [1, 2, 3], "b": [7, 8]})
    >>> pair[:]
    {'a': array([1, 2, 3]), 'b': array([7, 8, 7])}
    """
    zipped: Dataset = view(Zip, *_members(datasets), names=list(datasets), eval_key=eval_key)
    return zipped


def mix(
    datasets: Mapping[str, Any],
    weights: Mapping[str, float] | Sequence[float] | None = None,
    temperature: float | None = None,
    stop: str = "all",
) -> Any:
    """Interleave named datasets that have the same fields.

    Shares follow `weights`, or each member's length to the power `1 / temperature`; by default they
    are equal. With `stop="all"`, an epoch ends once every row has come, and members that run out
    start again. With `stop="first"`, it ends when one member runs out, and no row comes twice.

    >>> ts.mix({"a": [1, 2, 3, 4], "b": [0]}, weights=[2, 1])[:]
    array([1, 0, 2, 3, 0, 4])
    """
    options = {"weights": copy.copy(weights), "temperature": temperature, "stop": stop}
    return view(mixed, *_members(datasets), names=list(datasets), **options)


def _members(datasets: Mapping[str, Any]) -> list[Any]:
    if not isinstance(datasets, Mapping) or not datasets:
        raise ArgumentError("Give at least one dataset, and a name for each.")
    return list(map(as_dataset, datasets.values()))
