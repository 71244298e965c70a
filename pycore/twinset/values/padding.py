"""List columns, padded to the longest row of each batch."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeGuard

import numpy as np

from twinset.arguments import Indices, one_of
from twinset.errors import ArgumentError, DataError, Field, Verb, shown
from twinset.values import exact
from twinset.values.arrow import from_arrow
from twinset.values.collate import collate, missing_row
from twinset.values.column import (
    PLAIN,
    Column,
    Leaf,
    as_column,
    as_leaf,
    is_array,
    is_off_cpu,
    is_tensor,
)
from twinset.values.present import dense, for_tensor
from twinset.values.ragged import Padded, Ragged, end_to_end, is_number_lists, of_arrow
from twinset.values.strides import Array
from twinset.values.tree import Path, Tree, branches, leaves, rebuild

#: Masks and segment numbers, which a pad token would make wrong.
_MASK = re.compile(r"(^|_)(masks?|token_type_ids|segment_ids|position_ids)$")
#: What the losses of both torches leave out.
_IGNORED_LABEL = -100


@dataclass(frozen=True)
class Padding:
    """What a loader's `pad`, `mask` and `max_tokens` ask for."""

    pad: float | Mapping[str, float] = True
    mask: bool | str | int | Sequence[str | int] = False
    max_tokens: int | None = None
    #: The number from which the user counts codes and positions.
    base: int = 0
    #: The fields of arrays that vary in shape, and along which axis, if the dataset was sampled.
    varying: Mapping[Path, int] | None = None
    side: str = "right"
    #: Whether the sizes were measured on the rows. They leave out a field of one length.
    measured: bool = False

    def __post_init__(self) -> None:
        one_of("pad_side", self.side, ("right", "left"))
        if self.side == "left" and self.pad is False:
            raise ArgumentError("`pad_side` needs padding, so `pad` cannot be false.")
        fills = self.pad.values() if isinstance(self.pad, Mapping) else [self.pad]
        if not all(isinstance(fill, int | float | np.number) for fill in fills):
            raise ArgumentError(
                f"`pad` must be a boolean, a number or one a field, not {shown(self.pad)}."
            )
        names = self.mask if isinstance(self.mask, list | tuple) else [self.mask]
        if not all(isinstance(name, str | int | np.integer | None) for name in names):
            raise ArgumentError(f"`mask` must be a boolean or name fields, not {shown(self.mask)}.")
        if self.pad is False and self.mask:
            raise ArgumentError("A `mask` needs padding, so `pad` cannot be false.")

    @property
    def asked(self) -> bool:
        """Whether the user expects rows of unequal length, so that any may be padded."""
        return self.pad is not False and (
            self.pad is not True or bool(self.mask or self.max_tokens) or self.side == "left"
        )

    def apply(self, batch: object, index: Indices, as_tensors: bool, n: int) -> Tree:
        """`n` batches as one, with a `Padded` leaf for each list column and for each mask."""
        if self.pad is False or not (self.asked or _has_lists(batch)):
            return batch
        names = self._named()
        paths = (path for path, _ in leaves(batch) if names)
        known = {key for path in paths for key in _keys(batch, path)}
        for name in names:
            if name not in known:
                raise DataError("There is no {field} to pad.", field=Field((name,)))

        padded, mask = self._visit(
            batch, (), lambda x, path: self._leaf(x, path, _keys(batch, path), index, as_tensors, n)
        )
        return padded if mask is None else (padded, mask)

    def _visit(
        self, node: Tree, path: Path, pad: Callable[[Leaf, Path], tuple[object, Padded | None]]
    ) -> tuple[object, Padded | None]:
        children = branches(node)
        if children is None:
            return pad(node, path)
        done = {k: self._visit(v, (*path, k), pad) for k, v in children.items()}
        padded = rebuild(node, [value for value, _ in done.values()])
        masks = {key: mask for key, (_, mask) in done.items() if mask is not None}
        return _with_masks(padded, masks) if masks else padded, None

    def _named(self) -> list[str | int]:
        return [*(self.pad if isinstance(self.pad, Mapping) else ()), *self._masked()]

    def _masked(self) -> list[str | int]:
        names = [] if isinstance(self.mask, bool) else np.atleast_1d(self.mask).tolist()
        return [name - self.base if isinstance(name, int) else name for name in names]

    def _leaf(
        self, leaf: Leaf | Ragged, path: Path, keys: Path, index: Indices, as_tensors: bool, n: int
    ) -> tuple[object, Padded | None]:
        if path in (self.varying or ()) or any(name in keys for name in self._named()):
            leaf = _as_rows(leaf)
        axis, is_sequence = 0, True
        if self.asked and isinstance(leaf, list) and any(map(is_array, leaf)):
            found = varying_axis(leaf, path)
            found = (self.varying or {}).get(path) if found is None else found
            ndim = max(np.ndim(as_column(cell).values) for cell in leaf)
            axis, is_sequence = found or 0, found is not None or (self.varying is None and ndim < 2)
        ragged = leaf if isinstance(leaf, Ragged) else self._ragged(leaf, path, index, axis)
        if ragged is None:
            return leaf, None
        if as_tensors and ragged.kind.untyped:
            lengths, kind = ragged.lengths, ragged.kind
            flat = for_tensor(Column(ragged.values(), None, kind), path, np.repeat(index, lengths))
            ragged = end_to_end(flat, lengths, kind)
        tokens = len(index) * int(ragged.lengths.max(initial=0))
        counts = is_sequence and not (self.measured and tokens == ragged.lengths.sum())
        if self.max_tokens and counts and tokens > self.max_tokens:
            raise DataError(
                "{field} makes a batch of {tokens} tokens, over `max_tokens`: its rows are longer "
                "than {sizes} said.",
                field=Field(path),
                tokens=tokens,
                sizes=Verb("sizes"),
            )
        is_mask = keys and _MASK.search(str(keys[-1]))
        wanted = self.mask is True and is_sequence and not is_mask
        wanted, left = wanted or any(name in keys for name in self._masked()), self.side == "left"
        mask = Padded(ragged, None, left) if wanted else None
        arrays = leaf if type(leaf) is list and all(map(_is_plain_array, leaf)) else []
        if mask and arrays and n == 1 and is_off_cpu(arrays[0]):
            mask = sys.modules["torch"].from_numpy(next(mask.batches(1))).to(arrays[0].device)
        if len({(cell.shape, cell.dtype) for cell in arrays}) == 1:
            # It needs no padding, so it need not be able to hold `pad`.
            return collate(arrays, index, path), mask
        padded = Padded(ragged, fill := self._fill(ragged, path, keys), left)
        by_torch = _needs_torch(arrays)
        if (axis or by_torch) and n > 1:
            # The pass then goes on one batch at a time.
            raise DataError("Cannot pad {field} for several batches at once.", field=Field(path))
        if by_torch:
            rows = [cell.movedim(axis, 0) for cell in arrays]
            pad_sequence = sys.modules["torch"].nn.utils.rnn.pad_sequence
            rows = [row.flip(0) for row in rows] if left else rows
            tensor = pad_sequence(rows, True, float(fill.real))
            tensor = tensor.flip(1) if left else tensor
            return tensor.movedim(1, 1 + axis).contiguous(), mask
        if axis:
            block = np.moveaxis(next(padded.batches(1)), 1, 1 + axis)
            return as_leaf(np.ascontiguousarray(block), None, ragged.kind), mask
        return padded, mask

    def _fill(self, ragged: Ragged, path: Path, keys: Path) -> Array:
        fill, name = self.pad, str(keys[-1]) if keys else ""
        own = [fill[key] for key in keys if key in fill] if isinstance(fill, Mapping) else []
        if own:
            fill = own[-1]
        elif name == "special_tokens_mask":
            fill = 1
        elif ragged.flat.dtype == bool or _MASK.search(name):
            fill = True
        elif name == "labels":
            fill = _IGNORED_LABEL
        elif isinstance(fill, Mapping):
            fill = True
        number = np.array(0 if fill is True else fill - self.base * ragged.kind.codes)
        try:
            dtype = ragged.flat.dtype
            return np.asarray(exact.cast(number, np.empty(0, dtype).real.dtype, path, None), dtype)
        except DataError:
            raise DataError(
                "Cannot pad {field} with {fill}: it holds {type}. Give it a value in `pad`.",
                field=Field(path),
                fill=fill,
                type=ragged.flat.dtype,
            ) from None

    def _ragged(self, leaf: Leaf, path: Path, index: Indices, axis: int) -> Ragged | None:
        if is_number_lists(leaf):
            column = as_column(leaf)
            return of_arrow(column, None) or _with_gaps(column, path, index)
        if _is_lists_of_numbers(leaf):
            lengths = np.fromiter(map(len, leaf), np.int64, len(leaf))
            values = list(itertools.chain.from_iterable(leaf))
            flat = collate(values, np.repeat(index, lengths), path) if values else lengths[:0]
            return end_to_end(flat, lengths, PLAIN)
        if not (self.asked and isinstance(leaf, list) and any(map(is_array, leaf))):
            return None
        gaps = np.array([cell is None for cell in leaf])
        if gaps.any():
            raise missing_row(gaps, index, path)
        columns = [as_column(cell) for cell in leaf]
        if not all(isinstance(c.values, np.ndarray) and c.values.ndim for c in columns):
            return None
        parts = [
            dense(column, path, index[[row] * len(column)]) for row, column in enumerate(columns)
        ]
        parts = [np.moveaxis(part, axis, 0) if part.ndim > axis else part for part in parts]
        filled = [part for part in parts if len(part)] or parts[:1]
        common = np.result_type(*{part.dtype for part in filled})
        if common.kind not in "biufc" or len({part.shape[1:] for part in filled}) > 1:
            return None
        flat = np.concatenate([exact.cast(part, common, path, None) for part in filled])
        lengths = np.array([len(part) for part in parts], np.int64)
        kind = PLAIN if is_tensor(leaf[0]) else columns[0].kind
        return end_to_end(flat, lengths, kind)


def _keys(node: Tree, path: Path) -> Path:
    """`path`, with the name of a named tuple's field after its position."""
    keys = []
    for key in path:
        keys += (
            [key, node._fields[key]]
            if isinstance(node, tuple) and hasattr(node, "_fields")
            else [key]
        )
        node = node[key]
    return tuple(keys)


def _is_plain_array(cell: object) -> bool:
    return type(cell) is np.ndarray or is_tensor(cell)


def _needs_torch(cells: Sequence[Tree]) -> bool:
    """Whether they are tensors that numpy would change, by their type, gradient or device."""
    if not cells or not all(map(is_tensor, cells)) or len({(c.dtype, c.ndim) for c in cells}) > 1:
        return False
    is_narrow = cells[0].dtype is sys.modules["torch"].bfloat16
    return is_narrow or any(cell.requires_grad or not cell.is_cpu for cell in cells)


def _has_lists(batch: object) -> bool:
    return any(
        type(leaf) is Ragged or is_number_lists(leaf) or _is_lists_of_numbers(leaf)
        for _, leaf in leaves(batch)
    )


def _is_lists_of_numbers(leaf: object) -> TypeGuard[list[list[float]]]:
    """Whether it is a Python list of lists of numbers, as a tokenizer returns."""
    if not (type(leaf) is list and leaf and set(map(type, leaf)) == {list}):
        return False
    return set(map(type, itertools.chain.from_iterable(leaf))) <= {int, float, bool}


def varying_axis(cells: Sequence[Leaf], path: Path) -> int | None:
    """The one axis along which the arrays among `cells` differ, if any."""
    values = (as_column(cell).values for cell in cells if is_array(cell))
    shapes = {each.shape for each in values if isinstance(each, np.ndarray)}
    # A row without values may have been made without its other axes.
    ndim = max(map(len, shapes), default=0)
    full = [shape for shape in shapes if shape != (0,) or ndim == 1]
    axes = [axis for axis, sizes in enumerate(zip(*full, strict=False)) if len(set(sizes)) > 1]
    if len(axes) > 1 or len(set(map(len, full))) > 1:
        raise DataError(
            "Cannot pad {field}: its rows differ in more than one dimension, with shapes such as "
            "{shapes}. Resize them, or use a `collate_fn`.",
            field=Field(path),
            shapes=" and ".join(" x ".join(map(str, shape)) for shape in sorted(full)[:3]),
        )
    return axes[0] if axes else 0 if len(full) < len(shapes) else None


def _as_rows(leaf: object) -> object:
    """The rows of a field named in `pad` or `mask`, which gets a mask even if none is short."""
    column = as_column(leaf) if is_array(leaf) else Column(None)
    if not isinstance(column.values, np.ndarray) or column.values.ndim < 2 - column.kind.untyped:
        return leaf
    rows = column[:, None] if column.values.ndim == 1 else column
    return [rows[row] for row in range(len(rows))]


def _with_gaps(column: Column, path: Path, index: Indices) -> Ragged:
    """Missing floats become NaN. A missing integer or a missing row is an error."""
    array = column.values
    if array.null_count:
        raise DataError(
            "{field} is missing in row {row}, and a list that is missing cannot be padded. Use "
            "{drop}.",
            field=Field(path),
            row=exact.first_row(np.asarray(array.is_null()), index),
            drop=Verb("drop_missing"),
        )
    lengths = np.asarray(array.value_lengths(), np.int64)
    flat = dense(as_column(from_arrow(array.flatten())), path, np.repeat(index, lengths))
    return end_to_end(flat, lengths, column.kind)


def _with_masks(branch: Tree, masks: dict[str | int, Padded]) -> object:
    """Named fields gain `<name>_mask`, and positional ones their masks at the end."""
    if hasattr(branch, "_fields"):
        masks = {branch._fields[key]: mask for key, mask in masks.items()}
        branch = branch._asdict()
    if isinstance(branch, tuple):
        return (*branch, *masks.values())
    for key, mask in masks.items():
        if branch.setdefault(f"{key}_mask", mask) is not mask:
            raise DataError(
                "{field} already exists, so name the fields to `mask`.",
                field=Field((f"{key}_mask",)),
            )
    return branch
