"""Map-style datasets."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from twinset import overrides
from twinset.arguments import Indices, flag, is_single, many_indices, one_index, whole_number
from twinset.errors import ArgumentError, DataError
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.transform import presented_items
from twinset.randomness import active_scope, draw_seed
from twinset.ranks.peers import split_seed
from twinset.recipe import Recipe, built_in_node, current_node, recheck, recipe_of, set_recipe
from twinset.sources.hooks import derived, hooks_of, is_derived
from twinset.sources.user import UserSource, by_keys, takes_any_key
from twinset.store.stored import StoredDataset
from twinset.values.column import Column
from twinset.values.present import for_tensor, present
from twinset.values.rows import Columns, Items
from twinset.values.sizes import no_sizes
from twinset.values.tree import Path, Tree, map_leaves
from twinset.verbs import Verbs
from twinset.view import PublicView, public_class, subset_of, view
from twinset.views.cycling import one_for_each
from twinset.views.groups import Grouping, group_numbers
from twinset.views.hooked import Resized, hooked
from twinset.views.skipping import items_left
from twinset.views.split import Split, fold_fractions, fold_parts, part
from twinset.views.subset import Subset, first_rows
from twinset.views.windows import Windows
from twinset.views.zip import Zip


class Dataset(Verbs["Dataset"]):
    """Rows that can be read in any order.

    Define `__len__` and `getitem`, `getbatch` or both. `getbatch` is the fast path: it gets an
    array of rows and returns arrays with a batch dimension.

    >>> class Squares(ts.Dataset):
    ...     def __len__(self):
    ...         return 5
    ...     def getbatch(self, indices):
    ...         return {"x": indices, "y": indices**2}
    >>> Squares()[[2, -1]]
    {'x': array([2, 4]), 'y': array([ 4, 16])}
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        overrides.complete(cls, Dataset)

    @property
    def __twinset__(self) -> Any:
        """The node behind this dataset. It is the only name that twinset reserves."""
        recipe, defines = recipe_of(self), overrides.defined(self)
        if defines or recipe is None:
            return UserSource(self, defines, recipe.node() if recipe else None)
        resized = type(self).__len__ is not BuiltIn.__len__
        return (Resized if resized else hooked)(recipe.node(), self, hooks_of(self))

    def __len__(self) -> int:
        raise ArgumentError(f"{type(self).__name__} must define `__len__`.")

    @derived
    def getitem(self, index: int) -> Tree:
        """The item at `index`, without a batch dimension."""
        return self.__twinset__.item(index)

    @derived
    def getbatch(self, indices: Any) -> Tree:
        """The rows at `indices`, as one batch."""
        return _batch(self.__twinset__, many_indices(indices, len(self)))

    @derived
    def __getitem__(self, key: Any) -> Tree:
        if is_single(key):
            return self.getitem(one_index(key, len(self)))
        return self.getbatch(many_indices(key, len(self)))

    def __getitems__(self, indices: Sequence[int]) -> list[Tree]:
        """A list of items from one fetch, which is what torch's DataLoader asks for."""
        node = self.__twinset__
        if takes_any_key(node):
            return by_keys(node, list(indices), False).items()
        rows = node.fetch(many_indices(indices, len(node)))
        if isinstance(rows, Items) and rows.from_user:
            return rows.values

        def typed(leaf: object, path: Path) -> object:
            if isinstance(leaf, Column) and leaf.kind.untyped:
                return for_tensor(leaf, path, rows.index)
            return leaf

        batched = node.traits.batched and not rows.has_own_items
        batch = map_leaves(typed, rows.batch()) if batched else None
        items = rows.items() if batch is None else Columns(batch, rows.index).items()
        return presented_items(Items([map_leaves(typed, item) for item in items], rows.index))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def subset(self, indices: Any) -> Dataset:
        """The rows at `indices`: positions, a slice or a mask.

        >>> ts.TensorDataset(np.arange(10)).subset([8, 6, 4]).subset([0, -1]).indices
        array([8, 4])
        """
        result: Dataset = subset_of(self, many_indices(indices, len(self)))
        return result

    def split(
        self,
        fractions: Sequence[float] | Mapping[str, float],
        seed: int | None = None,
        stratify: Grouping = None,
        group: Grouping = None,
        shuffle: bool = True,
    ) -> Any:
        """Disjoint random subsets, in a list or, for a mapping, by name.

        `stratify` and `group` are a field, a list of fields, or a label for each row. Every part
        keeps the proportions of `stratify`, and a `group` lies in one part. Without `shuffle`, the
        first rows go to the first part. A zip or a mix is split member by member.

        >>> ds = ts.TensorDataset(x=np.arange(10))
        >>> [len(part) for part in ds.split([0.8, 0.2], seed=1)]
        [8, 2]
        >>> ds.split({"past": 0.8, "future": 0.2}, shuffle=False)["future"].indices
        array([8, 9])
        """
        named = isinstance(fractions, Mapping)
        if not np.iterable(fractions):
            raise ArgumentError("`fractions` needs a share for each part, such as 0.8 and 0.2.")
        shares = list(fractions.values() if isinstance(fractions, Mapping) else fractions)
        seed = _split_seed(seed) if flag("shuffle", shuffle) else None
        parts = parts_of(self, shares, seed, stratify, group, [[n] for n in range(len(shares))])
        return dict(zip(fractions, parts, strict=True)) if named else parts

    def folds(
        self, k: int, seed: int | None = None, stratify: Grouping = None, group: Grouping = None
    ) -> list[tuple[Dataset, Dataset]]:
        """`k` pairs of (train, held out). Each row is held out once. The rest is as in `split`.

        >>> ds = ts.TensorDataset(x=np.arange(10))
        >>> [(len(train), len(held_out)) for train, held_out in ds.folds(3, seed=1)]
        [(6, 4), (7, 3), (7, 3)]
        """
        shares = fold_fractions(k, len(self))
        parts = parts_of(self, shares, _split_seed(seed), stratify, group, fold_parts(k))
        return list(zip(parts[::2], parts[1::2], strict=True))

    def windows(
        self, length: int, step: int = 1, horizon: int = 0, group: Grouping = None
    ) -> Dataset:
        """Runs of `length` consecutive rows, `step` apart. Each field gains a time dimension.

        With a `horizon`, an item is (past, future), and the future has the next `horizon` rows.
        A window has rows of one `group` only, in their order. Nothing is copied until it is read.

        >>> ts.TensorDataset(x=np.arange(5)).windows(3, horizon=1)[1]
        ({'x': array([1, 2, 3])}, {'x': array([4])})
        """
        groups = group_numbers(current_node(self), group, "group")
        result: Dataset = view(
            Windows, self, length=length, step=step, horizon=horizon, groups=groups
        )
        return result

    @derived
    def sizes(self) -> Any:
        """Each row's length in tokens: that of its longest list. No item is fetched.

        Override this, or set an attribute of this name, to give a dataset of your own sizes.

        >>> ts.TableDataset({"ids": [[1, 2, 3], [4]]}).sizes()
        array([3, 1])
        """
        if recipe_of(self) is None:
            raise no_sizes()
        node = built_in_node(self)
        if isinstance(node, Zip):
            return node.by_member(lambda member, rows: walk.sizes(member)[rows])
        return walk.sizes(node)

    def sort_by_size(self) -> Dataset:
        """The rows from the shortest to the longest. Ties keep their order.

        >>> ts.TableDataset({"ids": [[1, 2, 3], [4]]}).sort_by_size().indices
        array([1, 0])
        """
        node = current_node(self)
        orders = [np.argsort(walk.sizes(each), kind="stable") for each in _sized_parts(node)]
        return _sized_subset(self, node, orders)

    def filter_by_size(self, limit: Any) -> Dataset:
        """The rows of at most `limit` tokens. The result's `dropped` has the other source rows.

        >>> ts.TableDataset({"ids": [[1, 2, 3], [4]]}).filter_by_size(2).dropped
        array([0])
        """
        node = current_node(self)
        members = _sized_parts(node)
        limits = [limit] * len(members)
        if isinstance(node, Zip) and isinstance(limit, Mapping):
            limits = one_for_each("limit", limit, node.all_names)[node.first :]
        fits = [
            walk.sizes(m) <= whole_number("limit", n) for m, n in zip(members, limits, strict=False)
        ]
        kept = _sized_subset(self, node, list(map(np.flatnonzero, fits)))
        dropped = [
            first_rows(m, np.flatnonzero(~fit)) for m, fit in zip(members, fits, strict=True)
        ]
        named = isinstance(node, Zip)
        vars(kept)["dropped"] = dict(zip(node.names, dropped, strict=True)) if named else dropped[0]
        return kept

    @derived
    def prefetch(self, indices: Any) -> None:
        """A hook: a loader calls it with rows that it will soon read. A view passes them on."""
        if recipe_of(self) is not None:
            walk.prefetch(built_in_node(self), many_indices(indices, len(self)))


def _split_seed(seed: int | None) -> int:
    return split_seed(draw_seed(False)) if seed is None else seed


def parts_of(
    dataset: Dataset,
    fractions: Sequence[float],
    seed: int | None,
    stratify: Grouping,
    group: Grouping,
    wanted: Sequence[Collection[int]],
) -> list[Dataset]:
    """Splits a dataset, and joins the parts whose numbers are in each of `wanted`."""
    node = current_node(dataset)
    return [
        view(part, dataset, choice=rows) if isinstance(rows, list) else subset_of(dataset, rows)
        for rows in Split.of(node, fractions, seed, stratify, group).choices(node, wanted)
    ]


def _batch(node: Indexed, indices: Indices) -> Tree:
    rows = node.fetch(indices)
    return present(rows.batch(), rows.index)


def _sized_parts(node: Indexed) -> Sequence[Indexed]:
    """A zip is sorted and filtered member by member."""
    return node.inputs if isinstance(node, Zip) else [node]


def _sized_subset(dataset: Dataset, node: Indexed, rows: list[Indices]) -> Dataset:
    zipped = isinstance(node, Zip)
    result: Dataset = (
        view(Zip.of_subsets, dataset, rows=rows) if zipped else subset_of(dataset, *rows)
    )
    return result


class BuiltIn(Dataset):
    """The base of twinset's own datasets. A user's subclass may override any public method."""

    def __len__(self) -> int:
        recipe = vars(self)["__twinset__"]
        # Within a batch nothing may change, and a user's `getitem` may ask for every row.
        if active_scope() is None and recipe.has_grown():
            recheck()
        return len(recipe.node())

    @derived
    def getitem(self, index: int) -> Tree:
        return built_in_node(self).item(one_index(index, _length(self)))

    @derived
    def getbatch(self, indices: Any) -> Tree:
        return _batch(built_in_node(self), many_indices(indices, _length(self)))

    @derived
    def __getitem__(self, key: Any) -> Tree:
        return (
            BuiltIn.getitem(self, key)
            if is_single(key)
            else self.getbatch(many_indices(key, len(self)))
        )

    def __iter__(self) -> Iterator[Any]:
        node = current_node(self)
        if not (node.traits.constant and is_derived(type(self).__getitem__)):
            return super().__iter__()
        return itertools.chain.from_iterable(_item_blocks(node))


def _item_blocks(node: Indexed) -> Iterator[Iterable[Tree]]:
    """The items of rows that cannot change, read many at a time. The first ones come quickly."""
    start, size, most = 0, 16, max(1, min(1024, 2**20 // node.row_bytes()))
    while start < len(node):
        rows = np.arange(start, start := min(start + min(size, most), len(node)))
        size = min(4 * size, most)
        try:
            yield presented_items(node.fetch(rows))
        except DataError:
            # The rows before the bad one are still due.
            yield map(node.item, rows.tolist())


def _length(dataset: BuiltIn) -> int:
    """The length without a search for changes, which would cost more than reading one row."""
    own = type(dataset).__len__ is not BuiltIn.__len__
    return len(dataset if own else built_in_node(dataset))


class DatasetView(PublicView, BuiltIn):
    """What verbs and `read` return."""

    def __iter__(self) -> Iterator[Any]:
        node = current_node(self)
        return items_left(node, self.__getitem__) if node.traits.skips else super().__iter__()

    @property
    def indices(self) -> Any:
        """The rows that a subset or a cache kept, in its first source. For a zip, by member."""
        node = built_in_node(self)
        if isinstance(node, Zip):
            return node.by_member(first_rows)
        if not isinstance(node, Subset | StoredDataset):
            raise AttributeError("indices")
        return node.indices

    @indices.setter
    def indices(self, indices: Any) -> None:
        _check_is_subset(self)
        source = self.dataset
        set_recipe(self, Recipe(Subset, source, indices=many_indices(indices, len(source))))

    @property
    def dataset(self) -> Any:
        """The dataset that this is a view of. For a subset, the one that `indices` refer to."""
        node, given = built_in_node(self), super().dataset
        if isinstance(node, Subset) and current_node(given) != node.inputs[0]:
            return view(_first_input, DatasetView(vars(self)["__twinset__"]))
        return given

    @dataset.setter
    def dataset(self, source: Any) -> None:
        _check_is_subset(self)
        set_recipe(self, Recipe(Subset, source, indices=self.indices))

    @property
    def counts(self) -> dict[str, int]:
        """How many rows each member of a mix gives in an epoch."""
        node = built_in_node(self)
        return dict(zip(node.names, node.counts.tolist(), strict=True))

    @derived
    def state_dict(self) -> dict[str, Any]:
        own = {"indices": self.indices} if isinstance(built_in_node(self), Subset) else {}
        return own | dict(super().state_dict())


def _first_input(node: Indexed) -> Indexed:
    return node.inputs[0]


def _check_is_subset(dataset: DatasetView) -> None:
    if not isinstance(built_in_node(dataset), Subset):
        raise ArgumentError(
            "Only a subset's `dataset` and `indices` can be set. Make another view."
        )


public_class.register(Indexed, lambda node: DatasetView)
