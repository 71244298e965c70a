"""List columns, padded to the longest row of each batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError, Field, Verb
from twinset.values import exact
from twinset.values.arrow import from_arrow
from twinset.values.collate import missing_row
from twinset.values.column import PLAIN, Column, Leaf, as_column, is_array, is_tensor
from twinset.values.present import dense, for_tensor
from twinset.values.ragged import Padded, Ragged, end_to_end, is_number_lists, of_arrow
from twinset.values.strides import Array
from twinset.values.tree import Path, Tree, branches, leaves, rebuild


@dataclass(frozen=True)
class Padding:
    """What a loader's `pad`, `mask` and `max_tokens` ask for."""

    pad: float | Mapping[str, float] = True
    mask: bool | str | int | Sequence[str | int] = False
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

    def apply(self, batch: object, index: Indices, as_tensors: bool) -> Tree:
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

    def _visit(
        self, node: Tree, path: Path, index: Indices, as_tensors: bool
    ) -> tuple[object, Padded | None]:
        children = branches(node)
        if children is None:
            return self._leaf(node, path, index, as_tensors)
        done = {k: self._visit(v, (*path, k), index, as_tensors) for k, v in children.items()}
        padded = rebuild(node, [value for value, _ in done.values()])
        masks = {key: mask for key, (_, mask) in done.items() if mask is not None}
        return _with_masks(padded, masks) if masks else padded, None

    def _named(self) -> list[str | int]:
        return [*(self.pad if isinstance(self.pad, Mapping) else ()), *self._masked()]

    def _masked(self) -> list[str | int]:
        return [] if isinstance(self.mask, bool) else np.atleast_1d(self.mask).tolist()

    def _leaf(
        self, leaf: Leaf | Ragged, path: Path, index: Indices, as_tensors: bool
    ) -> tuple[object, Padded | None]:
        if any(name in path for name in self._named()):
            leaf = _as_rows(leaf)
        ragged = leaf if isinstance(leaf, Ragged) else self._ragged(leaf, path, index)
        if ragged is None:
            return leaf, None
        if as_tensors and ragged.kind.untyped:
            lengths, kind = ragged.lengths, ragged.kind
            flat = for_tensor(Column(ragged.values(), None, kind), path, np.repeat(index, lengths))
            ragged = end_to_end(flat, lengths, kind)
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

    def _fill(self, ragged: Ragged, path: Path) -> Array:
        fill = self.pad
        if isinstance(fill, Mapping):
            fill = next((fill[key] for key in reversed(path) if key in fill), True)
        number = np.array(0 if fill is True else fill - self.base * ragged.kind.codes)
        try:
            return np.asarray(exact.cast(number, ragged.flat.dtype, path, None))
        except DataError:
            raise DataError(
                "Cannot pad {field} with {fill}: it holds {type}.",
                field=Field(path),
                fill=fill,
                type=ragged.flat.dtype,
            ) from None

    def _ragged(self, leaf: Leaf, path: Path, index: Indices) -> Ragged | None:
        if is_number_lists(leaf):
            column = as_column(leaf)
            return of_arrow(column, None) or _with_gaps(column, path, index)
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
        filled = [part for part in parts if len(part)] or parts[:1]
        common = np.result_type(*{part.dtype for part in filled})
        if common.kind not in "biuf" or len({part.shape[1:] for part in filled}) > 1:
            return None
        flat = np.concatenate([exact.cast(part, common, path, None) for part in filled])
        lengths = np.array([len(part) for part in parts], np.int64)
        kind = PLAIN if is_tensor(leaf[0]) else columns[0].kind
        return end_to_end(flat, lengths, kind)


def _has_lists(batch: object) -> bool:
    return any(type(leaf) is Ragged or is_number_lists(leaf) for _, leaf in leaves(batch))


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
