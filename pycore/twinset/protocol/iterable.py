"""Iterable datasets, and the readers through which the loader takes rows from them."""

from __future__ import annotations

import contextlib
import sys
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from twinset.errors import ArgumentError, blame_row
from twinset.protocol.fields import ArrayFields
from twinset.protocol.transform import presented_items
from twinset.protocol.verbs import SharedVerbs
from twinset.randomness import seed_globals
from twinset.values import jsonable
from twinset.values.column import duplicate
from twinset.values.rows import Items, Rows
from twinset.values.tree import branches, map_leaves

if TYPE_CHECKING:
    from twinset.views.stage import Stage

_END = object()
_pass_starts: dict[int, list[Any]] = {}


class Reader(ABC):
    """One pass over an iterable."""

    #: Whether `state()` can bring back the position. If not, a resume reads up to it again.
    stateful = False

    @abstractmethod
    def read(self, n: int) -> Rows:
        """The next `n` rows. Fewer mean that the pass is over."""

    def state(self) -> str | None:
        """JSON text for the position after the last row read."""
        return None

    def close(self) -> None:  # noqa: B027 (most readers hold nothing)
        """Release files and the like."""


class IterableDataset(ArrayFields, SharedVerbs["IterableDataset"]):
    """Rows that can only be read in turn. Define `__iter__`, and `__len__` if it is known.

    To resume without reading from the start, give the iterator, or the dataset, a `state_dict`
    and a `load_state_dict`. A `set_epoch` method is called before each pass.

    >>> class Counter(ts.IterableDataset):
    ...     def __iter__(self):
    ...         yield from range(3)
    >>> list(ts.DataLoader(Counter(), batch_size=2, output="numpy"))
    [array([0, 1]), array([2])]
    """

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        register_with_torch()
        return super().__new__(cls)

    def __iter__(self) -> Iterator[Any]:
        raise ArgumentError(f"{type(self).__name__} must define `__iter__`.")

    def shuffle(self, buffer: int) -> IterableDataset:
        """Read `buffer` rows at a time, and yield them in an order that the loader's seed sets.

        >>> sorted(ts.as_dataset(iter(range(5))).shuffle(3))
        [0, 1, 2, 3, 4]
        """
        from twinset.views.shuffle import Shuffled

        return Shuffled(self, buffer)

    def pack(self, length: int, drop_last: bool = False) -> IterableDataset:
        """Join the rows' token lists, and cut them into rows of `length`.

        Other fields are left out. The last row is shorter, unless `drop_last` drops it.

        >>> list(ts.as_dataset(iter([[1, 2, 3], [4, 5]])).pack(2))
        [array([1, 2]), array([3, 4]), array([5])]
        """
        from twinset.views.pack import PackedTokens

        return PackedTokens(self, length, drop_last)

    def _then(self, stage: Stage) -> IterableDataset:
        from twinset.views.stage import StagedIterable

        return StagedIterable(self, stage)

    def _keep(self, stage: Any) -> IterableDataset:
        from twinset.views.filter import FilteredIterable

        return FilteredIterable(self, stage)

    # The rest is the protocol between sources, views and the loader.

    def _open(self, epoch: int | None, state: str | None) -> Reader:
        """Start a pass, at `state` if given. `epoch` is None outside a loader."""
        return IteratorReader(self, epoch, state)

    def _length(self) -> int | None:
        return len(self) if hasattr(self, "__len__") else None

    def _stages(self) -> tuple[IterableDataset, list[Stage]]:
        """The part that must be read in turn, and the stages after it, which may run anywhere."""
        return self, []

    def _identity(self) -> str:
        """What tells the data and their order from others, as far as that is known unread."""
        return " ".join(filter(None, (source._identity() for source in self._inputs())))

    def _splits_by_rank(self) -> bool | None:
        """Whether each rank's iterator yields that rank's share only. None if it does not say."""
        return getattr(self, "splits_by_rank", None)


class BuiltInIterable(IterableDataset):
    """The base of twinset's own iterables, which define `_open`."""

    def __iter__(self) -> Iterator[Any]:
        # torch's DataLoader gives each of its workers a copy and expects each to take a share.
        data = sys.modules.get("torch.utils.data")
        worker = data.get_worker_info() if data else None
        if worker is not None and worker.num_workers > 1 and self._is_whole_in_torch_workers():
            raise ArgumentError(
                "torch's DataLoader would yield every row once for each of its workers. "
                "Use twinset's DataLoader, or at most one worker."
            )
        reader = self._open(None, None)
        try:
            while len(rows := reader.read(1)):
                yield from presented_items(rows)
        finally:
            reader.close()

    def _is_whole_in_torch_workers(self) -> bool:
        return True


class IteratorReader(Reader):
    """Reads any Python iterable."""

    def __init__(self, iterable: Any, epoch: int | None, state: str | None) -> None:
        seed_globals()
        self._unfinished = [] if epoch is None else _rewind(iterable)
        if epoch is not None:
            offer_epoch(iterable, epoch)
        self._holder = iterable if _has_own_state(iterable) else None
        where, count, saved = jsonable.loads(state or "[null, 0, null]")
        self._count: int = count
        if where == "dataset":
            iterable.load_state_dict(saved)
        self._iterator = iter(iterable)
        if where == "iterator":
            self._iterator.load_state_dict(saved)
        self._where = "iterator" if _has_own_state(self._iterator) else "dataset"
        if self._where == "iterator":
            self._holder = self._iterator
        self._closes = self._iterator is not iterable
        self.stateful = self._holder is not None

    def read(self, n: int) -> Rows:
        rows = self._take(n)
        self._count += len(rows)
        if len(rows) < n:
            self._unfinished.clear()
        return rows

    def _take(self, n: int) -> Rows:
        seed_globals()
        items: list[Any] = []
        try:
            # Not a for loop, which would call `__iter__` again and so rewind some iterators.
            while len(items) < n and (item := next(self._iterator, _END)) is not _END:
                items.append(_snapshot(item))
        except Exception as error:
            blame_row(error, self._count + len(items))
            raise
        return Items(items, self._count + np.arange(len(items)), from_user=True)

    def state(self) -> str | None:
        if self._holder is None:
            return None
        return jsonable.dumps([self._where, self._count, self._holder.state_dict()])

    def close(self) -> None:
        if self._closes and hasattr(self._iterator, "close"):
            self._iterator.close()


def offer_epoch(target: Any, epoch: int) -> None:
    """Call `set_epoch`, unless the `epoch` attribute shows that the user has done so."""
    ours = getattr(target, "_twinset_epoch", 0)
    if hasattr(target, "set_epoch") and getattr(target, "epoch", ours) in (ours, None):
        target.set_epoch(epoch)
        with contextlib.suppress(AttributeError):
            target._twinset_epoch = getattr(target, "epoch", 0)


def _rewind(iterable: Any) -> list[Any]:
    """Put a dataset that keeps its own position back to where an unfinished pass found it.

    Returns the record of the new pass, which the reader clears when it reaches the end.
    """
    if not (_has_own_state(iterable) and hasattr(iterable, "__weakref__")):
        return []
    if id(iterable) not in _pass_starts:
        weakref.finalize(iterable, _pass_starts.pop, id(iterable))
    if start := _pass_starts.get(id(iterable)):
        iterable.load_state_dict(jsonable.loads(start[0]))
    record = _pass_starts[id(iterable)] = [jsonable.dumps(iterable.state_dict())]
    return record


def _snapshot(item: Any) -> Any:
    """The loader reads ahead, and an iterator may refill one buffer for every item."""
    if type(item) in (int, float, str):
        return item
    plain = type(item) in (tuple, dict) or branches(item) is None
    return map_leaves(duplicate, item) if plain else item


def _has_own_state(holder: Any) -> bool:
    method = getattr(holder, "state_dict", None)
    default = getattr(method, "__func__", None) is ArrayFields.state_dict
    return method is not None and not default and hasattr(holder, "load_state_dict")


class _AfterTorchImport:
    """An import hook that registers `IterableDataset` with torch once torch defines its own."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        if name.startswith("torch."):
            register_with_torch()


_hook = _AfterTorchImport()


def register_with_torch() -> None:
    """torch's DataLoader treats anything that is not its `IterableDataset` as map-style."""
    theirs = getattr(sys.modules.get("torch.utils.data.dataset"), "IterableDataset", None)
    if theirs is not None:
        theirs.register(IterableDataset)
    elif _hook not in sys.meta_path:
        sys.meta_path.insert(0, _hook)
