"""Map-style datasets."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from twinset.arguments import Indices, is_single, many_indices, one_index, takes_one_argument
from twinset.errors import ArgumentError, DataError
from twinset.protocol import overrides
from twinset.protocol.fields import ArrayFields
from twinset.protocol.transform import call_each, own_collation, presented_items
from twinset.protocol.verbs import Key, SharedVerbs
from twinset.randomness import seed_globals
from twinset.values.column import Column, byte_count
from twinset.values.present import for_tensor, present
from twinset.values.rows import Columns, Items, Rows
from twinset.values.sizes import checked_sizes, no_sizes
from twinset.values.tree import leaves, map_leaves

if TYPE_CHECKING:
    from twinset.sources.layout import Layout
    from twinset.views.stage import Stage
    from twinset.views.subset import Subset

_GUESSED_ROW_BYTES = 512


class Dataset(ArrayFields, SharedVerbs["Dataset"]):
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

    _defines: ClassVar[frozenset[str]] = frozenset()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        overrides.settle(cls, Dataset)

    def __len__(self) -> int:
        raise ArgumentError(f"{type(self).__name__} must define `__len__`.")

    @overrides.derived
    def getitem(self, index: int) -> Any:
        """The item at `index`, without a batch dimension."""
        return presented_items(self._fetch(np.array([index], np.int64), single=True))[0]

    @overrides.derived
    def getbatch(self, indices: Any) -> Any:
        """The rows at `indices`, as one batch."""
        rows = self._fetch(many_indices(indices, len(self)))
        return present(rows.batch(), rows.index)

    @overrides.derived
    def __getitem__(self, key: Any) -> Any:
        if is_single(key):
            return self.getitem(one_index(key, len(self)))
        return self.getbatch(many_indices(key, len(self)))

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """A list of items from one fetch, which is what torch's DataLoader asks for."""
        rows = self._fetch(many_indices(indices, len(self)))
        if type(rows) is Items and rows.from_user:
            return rows.values

        def typed(leaf: Any, path: Any) -> Any:
            untyped = isinstance(leaf, Column) and leaf.kind.untyped
            return for_tensor(leaf, path, rows.index) if untyped else leaf

        batch = map_leaves(typed, rows.batch()) if self._batched else None
        items = rows.items() if batch is None else Columns(batch, rows.index).items()
        return presented_items(Items([map_leaves(typed, item) for item in items], rows.index))

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def subset(self, indices: Any) -> Subset:
        """The rows at `indices`: positions, a slice or a mask.

        >>> ts.TensorDataset(np.arange(10)).subset([8, 6, 4]).subset([0, -1]).indices
        array([8, 4])
        """
        from twinset.views.subset import Subset

        return Subset(self, many_indices(indices, len(self)))

    def split(
        self,
        fractions: Sequence[float] | Mapping[str, float],
        seed: int | None = None,
        stratify: Key | Sequence[Any] | None = None,
    ) -> Any:
        """Disjoint random subsets, in a list or, for a mapping, by name.

        `stratify` is a field, or a label for each row, whose proportions every part keeps.

        >>> [len(part) for part in ts.TensorDataset(np.arange(10)).split([0.8, 0.2], seed=1)]
        [8, 2]
        """
        from twinset.views.split import split

        return split(self, fractions, seed, stratify)

    def sizes(self) -> Any:
        """Each row's length in tokens: that of its longest list. No item is fetched.

        Override this, or set an attribute of this name, to give a dataset of your own sizes.

        >>> ts.TableDataset({"ids": [[1, 2, 3], [4]]}).sizes()
        array([3, 1])
        """
        raise no_sizes()

    def sort_by_size(self) -> Dataset:
        """The rows from the shortest to the longest. Ties keep their order.

        >>> ts.TableDataset({"ids": [[1, 2, 3], [4]]}).sort_by_size().indices
        array([1, 0])
        """
        from twinset.views.sizes import sort_by_size

        return sort_by_size(self)

    def filter_by_size(self, limit: Any) -> Dataset:
        """The rows of at most `limit` tokens. The result's `dropped` has the other source rows.

        >>> ts.TableDataset({"ids": [[1, 2, 3], [4]]}).filter_by_size(2).dropped
        array([0])
        """
        from twinset.views.sizes import filter_by_size

        return filter_by_size(self, limit)

    def prefetch(self, indices: Any) -> None:
        """A hook that does nothing. A loader calls it with rows that it will soon read."""

    def _then(self, stage: Stage) -> Dataset:
        return stage.view(self)

    def _keep(self, stage: Any) -> Dataset:
        from twinset.views.filter import passing_rows
        from twinset.views.subset import Subset

        return Subset(self, passing_rows(self, stage))

    # The rest is the protocol between sources, views and the loader.

    def _fetch(self, indices: Indices, single: bool = False) -> Rows:
        """Read rows that are in range. `single` prefers `getitem` where both methods exist."""
        if "getbatch" in self._defines and not (single and "getitem" in self._defines):
            seed_globals()
            return Columns.from_user(self.getbatch(indices.copy()), indices)
        if not self._defines:
            raise ArgumentError(f"{type(self).__name__} must define `getitem` or `getbatch`.")
        rows = indices.tolist()
        return Items(call_each(self.getitem, rows, rows), indices, from_user=True)

    @property
    def _batched(self) -> bool:
        """Whether rows come as a batch, rather than as separate items."""
        return "getbatch" in self._defines

    @property
    def _pure(self) -> bool:
        """Whether no user's code runs, so that several batches may be read as one."""
        return False

    @property
    def _defers(self) -> bool:
        """Whether `_fetch` only writes down work, which is done when the rows are needed."""
        return False

    @property
    def _resident(self) -> bool:
        """Whether the rows are in memory and can never change."""
        return False

    def _row_bytes(self) -> int:
        """About how large a row of a pure dataset is."""
        probe = np.arange(min(len(self), 4))
        try:
            batch = self._fetch(probe).batch()
        except DataError:
            return 2**20
        return max(1, sum(byte_count(leaf) for _, leaf in leaves(batch)) // max(1, len(probe)))

    def _tokens(self) -> Indices:
        """One size for each row."""
        return checked_sizes(self.sizes, len(self))

    def _collater(self) -> Callable[[Rows], Rows] | None:
        """What makes rows collate in this dataset's own way, as a member of a zip."""
        return own_collation(self)

    def _for_epoch(self, key: int | None) -> Dataset:
        """This dataset as an epoch sees it. `key` is None unless the epoch is shuffled."""
        return self

    def _layout(self) -> Layout:
        """How the rows lie in storage."""
        from twinset.sources.layout import Layout

        return Layout.even(len(self), self._row_bytes() if self._pure else _GUESSED_ROW_BYTES)

    @property
    def _limited(self) -> bool:
        """Whether some source reads its files by itself, within a limit on memory."""
        return any(source._limited for source in self._inputs())

    @property
    def _prefetches(self) -> bool:
        """Whether calling `prefetch` may do anything."""
        inputs = self._inputs()
        if inputs:
            return any(source._prefetches for source in inputs)
        return type(self).prefetch is not Dataset.prefetch and takes_one_argument(self.prefetch)

    def _stages(self) -> tuple[Dataset, list[Stage]]:
        """The rows' source, and the stages after it that run a user's code."""
        return self, []

    def _specimen(self) -> Rows | None:
        return self._fetch(np.empty(0, np.int64)) if self._pure else None

    def _project(self, fields: Sequence[Key]) -> Dataset:
        """The same rows with at least `fields`. A source may leave the others unread."""
        return self

    def _sample(self, indices: Indices) -> tuple[Any, Indices]:
        """The source's values at `indices` (None if only user code knows them), and its rows."""
        return None, indices


class BuiltIn(Dataset):
    """The base of twinset's own sources and views, which define `_gather`.

    A user's subclass may override `getitem` or `getbatch`, and then that wins.
    """

    def _gather(self, indices: Indices, single: bool) -> Rows:
        raise NotImplementedError

    @property
    def _gathers_purely(self) -> bool:
        return True

    @property
    def _gathers_batches(self) -> bool:
        return True

    @overrides.derived
    def getitem(self, index: int) -> Any:
        row = np.array([one_index(index, len(self))], np.int64)
        return presented_items(self._gather(row, single=True))[0]

    @overrides.derived
    def getbatch(self, indices: Any) -> Any:
        rows = self._gather(many_indices(indices, len(self)), single=False)
        return present(rows.batch(), rows.index)

    @overrides.derived
    def __getitem__(self, key: Any) -> Any:
        return BuiltIn.getitem(self, key) if is_single(key) else super().__getitem__(key)

    def _fetch(self, indices: Indices, single: bool = False) -> Rows:
        return super()._fetch(indices, single) if self._defines else self._gather(indices, single)

    @property
    def _batched(self) -> bool:
        return super()._batched if self._defines else self._gathers_batches

    @property
    def _pure(self) -> bool:
        return not self._defines and self._gathers_purely
