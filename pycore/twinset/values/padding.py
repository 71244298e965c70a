"""List columns, padded to the longest row of each batch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError, Field, Verb
from twinset.values import exact
from twinset.values.arrow import from_arrow, is_number, is_ragged
from twinset.values.column import PLAIN, Column, Kind, as_column, is_array, is_tensor
from twinset.values.present import dense, for_tensor
from twinset.values.tree import Path, branches, leaves, rebuild


@dataclass(slots=True)
class Ragged:
    """Rows of unequal length, as stretches of one array that is only read."""

    flat: NDArray[Any]
    starts: Indices
    lengths: Indices
    kind: Kind = PLAIN

    def __reduce__(self) -> Any:
        """Only the rows themselves travel."""
        starts = np.cumsum(self.lengths) - self.lengths
        places = np.repeat(self.starts - starts, self.lengths) + np.arange(self.lengths.sum())
        return Ragged, (self.flat[places], starts, self.lengths, self.kind)


def of_arrow(column: Column, rows: Indices | None) -> Ragged | None:
    """Some or all rows of a list array of numbers, or None if anything in it is missing."""
    array = column.values
    if array.null_count or array.values.null_count:
        return None
    offsets = array.offsets.to_numpy()
    starts, ends = (
        (offsets[:-1], offsets[1:]) if rows is None else (offsets[rows], offsets[rows + 1])
    )
    flat = array.values.to_numpy(zero_copy_only=False)
    return Ragged(flat, starts.astype(np.int64), (ends - starts).astype(np.int64), column.kind)


def is_number_lists(leaf: Any) -> bool:
    values = leaf.values if isinstance(leaf, Column) else leaf
    lists = isinstance(values, pa.Array) and is_ragged(values.type)
    return lists and is_number(values.type.value_type)


@dataclass(slots=True)
class Padded:
    """A leaf that is padded only when its batches are cut. Without `fill`, it is the mask."""

    ragged: Ragged
    fill: Any = None

    @property
    def kind(self) -> Kind:
        return PLAIN if self.fill is None else self.ragged.kind

    def pieces(self, n: int) -> Iterator[NDArray[Any]]:
        """`n` batches of equally many rows."""
        lengths = self.ragged.lengths.reshape(n, -1)
        widths = lengths.max(axis=1, initial=0)
        widest = int(widths.max())
        # Each row's mask is a stretch of one array of ones followed by zeros.
        ones, shifts = np.arange(2 * widest) < widest, widest - lengths
        if self.fill is None:
            masks = _windows(ones, widest)
            return (masks[own, :width] for own, width in zip(shifts, widths.tolist(), strict=True))
        return self._filled(ones, shifts, widths.tolist())

    def _filled(self, ones: Any, shifts: Indices, widths: list[int]) -> Iterator[NDArray[Any]]:
        # Each row is copied with whatever follows it, which is then masked out bit by bit. That is
        # several times faster than assigning through a mask of booleans.
        flat, widest = self.ragged.flat, len(ones) // 2
        bits = np.dtype(f"i{flat.itemsize}")
        windows = _windows(flat.view(bits), widest)
        masks = _windows(-ones.astype(bits).reshape(-1, *[1] * (flat.ndim - 1)), widest)
        fill = int(self.fill.view(bits))
        starts = self.ragged.starts.reshape(len(widths), -1)
        overruns = (starts >= len(windows)).any(axis=1).tolist()
        for first, own, width, overrun in zip(starts, shifts, widths, overruns, strict=True):
            if overrun:
                places = np.minimum(first[:, None] + np.arange(width), len(flat) - 1)
                padded = flat[places].view(bits)
            else:
                padded = windows[first, :width]
            if fill:
                padded ^= fill
            padded &= masks[own, :width]
            if fill:
                padded ^= fill
            yield padded.view(flat.dtype)


def _windows(values: NDArray[Any], width: int) -> NDArray[Any]:
    """A view whose row i is the `width` values from i on."""
    shape, step = (len(values) - width + 1, width, *values.shape[1:]), values.strides
    return np.lib.stride_tricks.as_strided(values, shape, (step[0], *step), writeable=False)


@dataclass(frozen=True)
class Padding:
    """What a loader's `pad`, `mask` and `max_tokens` ask for."""

    pad: Any = True
    mask: Any = False
    max_tokens: int | None = None
    #: The number from which the user counts codes and positions.
    base: int = 0

    def __post_init__(self) -> None:
        fills = self.pad.values() if isinstance(self.pad, Mapping) else [self.pad]
        if not all(isinstance(fill, int | float | np.number) for fill in fills):
            raise ArgumentError(
                f"`pad` must be a boolean, a number or one a field, not {self.pad}."
            )
        if self.pad is False and self.mask:
            raise ArgumentError("A `mask` needs padding, so `pad` cannot be false.")

    @property
    def asked(self) -> bool:
        """Whether the user expects rows of unequal length, so that any may be padded."""
        return self.pad is not False and (
            self.pad is not True or bool(self.mask or self.max_tokens)
        )

    def apply(self, batch: Any, index: Indices, as_tensors: bool) -> Any:
        """The batch with a `Padded` leaf for each list column, and for each mask."""
        if self.pad is False or not (self.asked or _has_lists(batch)):
            return batch
        names = self._named()
        known = {key for path, _ in leaves(batch) for key in path} if names else set()
        for name in names:
            if name not in known:
                raise DataError("There is no {field} to pad.", field=Field((name,)))

        padded, mask = self._visit(batch, (), index, as_tensors)
        return padded if mask is None else (padded, mask)

    def _visit(self, node: Any, path: Path, index: Indices, as_tensors: bool) -> tuple[Any, Any]:
        children = branches(node)
        if children is None:
            return self._leaf(node, path, index, as_tensors)
        done = {k: self._visit(v, (*path, k), index, as_tensors) for k, v in children.items()}
        padded = rebuild(node, [value for value, _ in done.values()])
        masks = {key: mask for key, (_, mask) in done.items() if mask is not None}
        return _with_masks(padded, masks) if masks else padded, None

    def _named(self) -> list[Any]:
        return [*(self.pad if isinstance(self.pad, Mapping) else ()), *self._masked()]

    def _masked(self) -> list[Any]:
        return [] if isinstance(self.mask, bool) else np.atleast_1d(self.mask).tolist()

    def _leaf(self, leaf: Any, path: Path, index: Indices, as_tensors: bool) -> tuple[Any, Any]:
        if any(name in path for name in self._named()):
            leaf = _as_rows(leaf)
        ragged = leaf if isinstance(leaf, Ragged) else self._ragged(leaf, path, index)
        if ragged is None:
            return leaf, None
        if as_tensors and ragged.kind.untyped:
            ragged = Ragged(*ragged.__reduce__()[1])
            rows = np.repeat(index, ragged.lengths)
            ragged.flat = for_tensor(Column(ragged.flat, None, ragged.kind), path, rows)
        tokens = len(index) * int(ragged.lengths.max(initial=0))
        if self.max_tokens and tokens > self.max_tokens:
            raise DataError(
                "{field} makes a batch of {tokens} tokens, over `max_tokens`: its rows are longer "
                "than {sizes} said.",
                field=Field(path),
                tokens=tokens,
                sizes=Verb("sizes"),
            )
        wanted = self.mask is True or any(name in path for name in self._masked())
        return Padded(ragged, self._fill(ragged, path)), Padded(ragged) if wanted else None

    def _fill(self, ragged: Ragged, path: Path) -> Any:
        fill = self.pad
        if isinstance(fill, Mapping):
            fill = next((fill[key] for key in reversed(path) if key in fill), True)
        number = np.array(0 if fill is True else fill - self.base * ragged.kind.codes)
        try:
            return exact.cast(number, ragged.flat.dtype, path, None)
        except DataError:
            raise DataError(
                "Cannot pad {field} with {fill}: it holds {type}.",
                field=Field(path),
                fill=fill,
                type=ragged.flat.dtype,
            ) from None

    def _ragged(self, leaf: Any, path: Path, index: Indices) -> Ragged | None:
        if is_number_lists(leaf):
            column = as_column(leaf)
            return of_arrow(column, None) or _with_gaps(column, path, index)
        cells = isinstance(leaf, list) and leaf and all(map(is_array, leaf))
        columns = [as_column(cell) for cell in leaf] if cells and self.asked else []
        if not columns or not all(
            isinstance(c.values, np.ndarray) and c.values.ndim for c in columns
        ):
            return None
        parts = [
            dense(column, path, index[[row] * len(column)]) for row, column in enumerate(columns)
        ]
        filled = [part for part in parts if len(part)] or parts[:1]
        common = np.result_type(*{part.dtype for part in filled})
        if (
            common.kind not in "biuf"
            or common.itemsize > 8
            or len({part.shape[1:] for part in filled}) > 1
        ):
            return None
        flat = np.concatenate([exact.cast(part, common, path, None) for part in filled])
        lengths = np.array([len(part) for part in parts], np.int64)
        kind = PLAIN if is_tensor(leaf[0]) else columns[0].kind
        return Ragged(flat, np.cumsum(lengths) - lengths, lengths, kind)


def _has_lists(node: Any) -> bool:
    children = branches(node)
    if children is None:
        return type(node) is Ragged or is_number_lists(node)
    return any(map(_has_lists, children.values()))


def _as_rows(leaf: Any) -> Any:
    """A field that the user calls ragged is so even where its rows are equally long."""
    column = as_column(leaf) if is_array(leaf) else Column(None)
    if not isinstance(column.values, np.ndarray) or column.values.ndim < 2 - column.kind.untyped:
        return leaf
    rows = column[:, None] if column.values.ndim == 1 else column
    return [rows[row] for row in range(len(rows))]


def _with_gaps(column: Column, path: Path, index: Indices) -> Ragged:
    """Missing floats become NaN. A missing integer or a missing row is an error."""
    array = column.values
    dense(Column(np.zeros(len(array), np.int64), np.asarray(array.is_null())), path, index)
    lengths = np.asarray(array.value_lengths(), np.int64)
    flat = dense(as_column(from_arrow(array.flatten())), path, np.repeat(index, lengths))
    return Ragged(flat, np.cumsum(lengths) - lengths, lengths, column.kind)


def _with_masks(branch: Any, masks: dict[Any, Any]) -> Any:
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
