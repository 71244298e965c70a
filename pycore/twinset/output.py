"""The last step: rows as torch tensors, numpy arrays or Arrow record batches."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import ArgumentError
from twinset.fetch.preparing import Output, Run
from twinset.graph.transform import presented_items
from twinset.plan.task import Cursor
from twinset.randomness import draw_seed, seed_globals
from twinset.values.column import Column, Kind, Leaf, as_column, duplicate, is_tensor
from twinset.values.lazy import LazyTake
from twinset.values.plain import Stacker
from twinset.values.present import for_tensor, present_leaf
from twinset.values.ragged import Padded
from twinset.values.rows import AsReturned, Items, Rows
from twinset.values.schema import Schema
from twinset.values.stacked import StackedItems
from twinset.values.tree import Path, Tree, map_leaves, unzip

#: A field with this many bytes per batch is gathered only when due, so that it is still in cache.
_LARGE_BYTES = 2**14


@dataclass(slots=True)
class _Whole:
    """One batch that needs nothing more."""

    batch: Tree


class NumpyOutput(Output):
    _makes_tensors = False
    #: The outline of the last batch that went the long way, and the fields of its schema.
    _usual: tuple[object, Any] = (None, None)

    def prepare(self, rows: Rows, cursors: list[Cursor]) -> Run:
        if self.collate is not None:
            items = rows.value if type(rows) is AsReturned else presented_items(rows)
            seed_globals()
            given = items[0] if self.single else items
            return Run(_Whole(_outside_torch_worker(self.collate, given)), cursors)
        outline: object = None
        if type(rows) is Items and self._stacks:
            batch, outline = self._stacker(rows.values)
        elif self._stacks and isinstance(rows, StackedItems):
            batch, outline = self._stacker.of_columns(rows.columns())
        if outline is not None and outline == self._usual[0]:
            fields = self._usual[1]
            return Run(_Whole(batch), cursors, fields and Schema(fields, rows.index.item(0)))
        if self.single:
            item = map_leaves(duplicate, rows.items()[0])
            return Run(self._prepare_tree(item, rows.index), cursors)

        def is_large(take: LazyTake, kind: Kind) -> bool:
            return len(cursors) > 1 and take.nbytes >= len(cursors) * _LARGE_BYTES

        batch, schema = self.padded(rows, is_large, self._makes_tensors, len(cursors))
        self._usual = (outline, schema and schema.fields)
        return Run(self._prepare_tree(batch, rows.index), cursors, schema)

    @functools.cached_property
    def _stacks(self) -> bool:
        return not (self.single or self.padding.asked or self.collate is not None)

    @property
    def takes_stacked(self) -> bool:  # type: ignore[override]
        return self._makes_tensors and not (self.single or self.padding.asked)

    @functools.cached_property
    def _stacker(self) -> Stacker:
        return Stacker(importlib.import_module("torch") if self._makes_tensors else None)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _prepare_tree(self, tree: Tree, index: Indices) -> Tree:
        return map_leaves(lambda leaf, path: self._prepare_leaf(leaf, path, index), tree)

    def _prepare_leaf(self, leaf: Leaf, path: Path, index: Indices) -> object:
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "UT":
            return leaf.tolist()
        return present_leaf(as_column(leaf) if is_tensor(leaf) else leaf, path, index)

    def deliver(self, prepared: Tree, n: int) -> Iterable[Tree]:
        """The `n` batches in what `prepare` made."""
        if type(prepared) is _Whole:
            return [prepared.batch]

        def cut(leaf: Leaf | LazyTake | Padded, path: Path) -> Iterable[object]:
            if isinstance(leaf, Padded):
                batches = leaf.batches(n)
                if leaf.kind.codes and leaf.ragged.flat.dtype != np.int64:
                    batches = (batch.astype(np.int64) for batch in batches)
                return self._finish(batches, leaf.ragged.flat)
            if n == 1:
                return self._finish([leaf], leaf)
            if isinstance(leaf, LazyTake):
                return self._finish(leaf.batches(n), leaf.source)
            size = len(leaf) // n
            if isinstance(leaf, np.ndarray):
                return self._finish(leaf.reshape(n, size, *leaf.shape[1:]), leaf)
            if is_tensor(leaf):
                # Unlike slices, these parts share no autograd version.
                return leaf.unsafe_split(size)  # type: ignore[no-any-return]
            return self._finish([leaf[at : at + size] for at in range(0, n * size, size)], leaf)

        return unzip(cut, prepared, n)

    def _finish(self, batches: Iterable[object], model: object) -> Iterable[object]:
        return batches

    def draw_seed(self) -> int:
        return draw_seed(self._makes_tensors)


class TorchOutput(NumpyOutput):
    _makes_tensors = True

    def __init__(self) -> None:
        try:
            importlib.import_module("torch")
        except ImportError as error:
            raise ArgumentError(
                'The default output needs PyTorch. Run `pip install torch`, or pass output="numpy".'
            ) from error

    def _prepare_leaf(self, leaf: Leaf, path: Path, index: Indices) -> object:
        if isinstance(leaf, Column) and leaf.kind.untyped and not (self.single and leaf.missing):
            leaf = for_tensor(leaf, path, index)
            if type(leaf) is np.ndarray:
                return leaf
        return leaf if is_tensor(leaf) else super()._prepare_leaf(leaf, path, index)

    def _finish(self, batches: Iterable[object], model: object) -> Iterable[object]:
        plain = type(model) is np.ndarray and model.dtype.kind in "biufc" and model.dtype.isnative
        return map(sys.modules["torch"].from_numpy if plain else _to_tensors, batches)


def _to_tensors(value: object) -> object:
    if isinstance(value, list):
        nested = any(not isinstance(cell, str) for cell in value)
        return [_to_tensors(cell) for cell in value] if nested else value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc":
        return sys.modules["torch"].from_numpy(np.asarray(value, value.dtype.newbyteorder("=")))
    return value


class ArrowOutput(NumpyOutput):
    def prepare(self, rows: Rows, cursors: list[Cursor]) -> Run:
        return (self.as_arrow if self.collate is None else super().prepare)(rows, cursors)

    def deliver(self, prepared: Tree, n: int) -> list[pa.RecordBatch]:
        if n == 1:
            return [prepared.batch if type(prepared) is _Whole else prepared]
        size = len(prepared) // n
        return [prepared.slice(start, size) for start in range(0, n * size, size)]


OUTPUTS: dict[str, Callable[[], NumpyOutput]] = {
    "torch": TorchOutput,
    "numpy": NumpyOutput,
    "arrow": ArrowOutput,
}


def _outside_torch_worker(collate: Callable[[Tree], Tree], items: Tree) -> Tree:
    """Inside a worker, torch's `default_collate` would put each batch in a /dev/shm file."""
    module: Any = sys.modules.get("torch.utils.data._utils.worker")
    info = getattr(module, "_worker_info", None)
    if info is not None:
        module._worker_info = None
    try:
        return collate(items)
    finally:
        if info is not None:
            module._worker_info = info
