"""Iterable datasets."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from twinset.errors import ArgumentError
from twinset.graph import walk
from twinset.graph.node import Hooks
from twinset.graph.stream import Stream
from twinset.graph.transform import presented_items
from twinset.recipe import built_in_node, current_node
from twinset.sources.iterated import Iterated
from twinset.values.tree import Tree
from twinset.verbs import Verbs
from twinset.view import PublicView, public_class, view
from twinset.views.hooked import hooked
from twinset.views.shuffle import Shuffle


class IterableDataset(Verbs["IterableDataset"]):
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

    @property
    def __twinset__(self) -> Any:
        """The node behind this dataset. It is the only name that twinset reserves."""
        return Iterated(self)

    def __iter__(self) -> Iterator[Tree]:
        raise ArgumentError(f"{type(self).__name__} must define `__iter__`.")

    def shuffle(self, buffer: int, interleave: int = 16) -> IterableDataset:
        """Read `buffer` rows at a time, and yield them in an order that the loader's seed sets.

        The files of a `stream` come in a new order in each epoch, and up to `interleave` of them
        take turns to give a row. With 0, they are read one by one, in their own order.

        >>> sorted(ts.as_dataset(iter(range(5))).shuffle(3))
        [0, 1, 2, 3, 4]
        """
        result: IterableDataset = view(Shuffle, self, buffer=buffer, interleave=interleave)
        return result


class BuiltInIterable(IterableDataset):
    @property
    def __twinset__(self) -> Any:
        hooks = Hooks(splits_by_rank=vars(self).get("splits_by_rank"))
        return hooked(built_in_node(self), self, hooks)

    def __iter__(self) -> Iterator[Tree]:
        node = current_node(self)
        # torch's DataLoader gives each of its workers a copy, and expects each to take a share.
        # Only a user's own iterable can do that.
        data = sys.modules.get("torch.utils.data")
        worker = data.get_worker_info() if data else None
        if worker is not None and worker.num_workers > 1:
            sources = [type(each) for each in walk.nodes(node) if not each.inputs]
            if sources != [Iterated]:
                raise ArgumentError(
                    "torch's DataLoader would yield every row once for each of its workers. "
                    "Use twinset's DataLoader, or at most one worker."
                )
        with closing(node.open_outside_loader()) as reader:
            while len(rows := reader.read(1)):
                yield from presented_items(rows)


class IterableView(PublicView, BuiltInIterable):
    """What verbs and `stream` return."""


public_class.register(Stream, lambda node: IterableView)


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
