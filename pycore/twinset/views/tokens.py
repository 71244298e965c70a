"""The lists of tokens in some rows, as `pack` joins them: cut, ended by `eos`, and numbered."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices, flag, whole_number
from twinset.errors import ArgumentError, DataError, Field, shown
from twinset.graph import walk
from twinset.graph.node import FieldKey, Node
from twinset.values import exact
from twinset.values.arrow import is_number, is_text, kind_of, to_arrow
from twinset.values.column import Column, Kind, as_leaf
from twinset.values.lazy import LazyColumns, LazyLists, LazyTake, gathered
from twinset.values.ragged import Ragged, is_number_lists, of_arrow
from twinset.values.rows import Rows
from twinset.values.sizes import list_lengths
from twinset.values.strides import ranges
from twinset.values.tree import Path, Tree, map_rows, named_branches

#: The key of a field, or None if the rows are bare lists.
Name = FieldKey | None

_POSITIONS = "position_ids"
#: What ends a document in the fields that a tokenizer gives beside the tokens.
_BESIDE = {re.compile(r"(^|_)masks?$"): 1, re.compile(r"(^|_)(token_type|segment)_ids$"): 0}


@dataclass(frozen=True)
class Packing:
    """The arguments of `pack`."""

    length: int
    drop_last: bool
    eos: Any
    positions: bool
    #: The number from which the user counts codes.
    base: int = 0

    def __post_init__(self) -> None:
        whole_number("length", self.length, 1)
        flag("positions", self.positions)
        values = self.eos.values() if isinstance(self.eos, Mapping) else [self.eos]
        if self.eos is not None and not all(
            isinstance(x, int | float | str | np.number) for x in values
        ):
            raise ArgumentError(f"`eos` must be a token, or one a field, not {shown(self.eos)}.")


class Packed(Node):
    """What the map-style and the iterable `pack` share."""

    label = "pack"

    def __init__(self, node: Node, packing: Packing) -> None:
        self.packing = packing
        self.attach([node])

    def arguments(self) -> Mapping[str, object]:
        packing = self.packing
        extras = {"eos": packing.eos is not None, "positions": packing.positions}
        given = {name: True for name, used in extras.items() if used}
        return {"length": int(packing.length), "drop_last": packing.drop_last, **given}

    def steps(self) -> list[tuple[str, bool, Mapping[str, object]]]:
        return super().steps() + ([] if self.packing.eos is None else [self._eos_step])

    @functools.cached_property
    def _eos_step(self) -> tuple[str, bool, Mapping[str, object]]:
        """`eos` as it is stored, so that R, whose codes count from 1, agrees with Python.

        If only a user's code knows which fields are codes, R's value goes under another label,
        and so is compared only with R's.
        """
        eos, codes = self.packing.eos, self._coded_fields() if self.packing.base else []
        named = eos if isinstance(eos, Mapping) else {"": eos}
        shifted = (codes or []) if isinstance(eos, Mapping) else [""] * bool(codes)
        stored = {
            str(key): token if isinstance(token, str) else float(token) - (key in shifted)
            for key, token in named.items()
        }
        return "eos_from_1" if codes is None else "eos", False, dict(sorted(stored.items()))

    def _coded_fields(self) -> list[Name] | None:
        with contextlib.suppress(DataError):
            if (specimen := walk.specimen(self.inputs[0])) is not None:
                fields = Tokens(specimen, self.packing).fields
                return [key for key, lists in fields.items() if lists.kind.codes]
        return None


class _Lists(NamedTuple):
    """One field. Numbers without gaps may still lie in their source."""

    cells: Ragged | pa.Array
    kind: Kind
    token_type: pa.DataType


class Tokens:
    """The list fields of some rows. Other fields are left out."""

    def __init__(self, rows: Rows, packing: Packing, known: Mapping[Name, object] | None = None):
        """`known` are the fields that earlier rows had lists in."""
        batch = rows.pending if type(rows) is LazyColumns else rows.ragged_batch()
        named = named_branches(batch)
        columns: dict[Name, Tree] = {None: batch} if named is None else {**named}
        sure = known or (columns if len(columns) == 1 else ())
        found = {key: _lists(leaf, key, key in sure) for key, leaf in columns.items()}
        self.fields = {key: lists for key, lists in found.items() if lists is not None}
        self._packing, self._is_tuple = packing, named is None or type(batch) is tuple
        each = [_lengths(lists.cells) for lists in self.fields.values()]
        if not each or any(not np.array_equal(other, each[0]) for other in each[1:]):
            raise DataError(
                "To be packed, rows need a list of tokens, or several of equal length. "
                "These have {found}; select the ones to pack.",
                found=", ".join(Field(_path(key)).spell() for key in self.fields) or "none",
            )
        if packing.positions and _POSITIONS in self.fields:
            raise DataError("The rows have {field} already.", field=Field((_POSITIONS,)))
        #: How many tokens each row has, without `eos`.
        self.lengths = each[0]

    def joined(self, firsts: Indices, counts: Indices) -> dict[Name, pa.Array]:
        """Of each row, `counts` tokens from `firsts` on. The one after a row's last is `eos`."""
        ends = firsts + counts > self.lengths
        counts, eos = counts - ends, self._eos()
        return {
            key: _joined(lists, firsts, counts, ends, eos.get(key))
            for key, lists in self.fields.items()
        }

    def batch(self, fields: Mapping[Name, pa.Array], lengths: Indices, parts: Indices) -> Tree:
        """Rows of these `lengths`, from joined fields that hold `parts` of documents."""
        offsets = np.append(0, lengths.cumsum())
        columns = [(fields[key], lists.kind) for key, lists in self.fields.items()]
        if self._packing.positions:
            # They also start again with each row, so that none is past the model's last.
            cuts = np.diff(np.union1d(offsets, parts.cumsum()))
            counting = Ragged(np.arange(cuts.max(initial=1)), 0 * cuts, cuts)
            columns.append((pa.array(counting.parts(0 * cuts, cuts)), Kind(codes=True)))
        leaves = [
            as_leaf(pa.LargeListArray.from_arrays(offsets, tokens), None, kind)
            for tokens, kind in columns
        ]
        if self._is_tuple:
            return leaves[0] if len(leaves) == 1 and None in self.fields else tuple(leaves)
        return dict(zip([*self.fields, _POSITIONS], leaves, strict=False))

    def _eos(self) -> dict[Name, pa.Array]:
        eos, keys = self._packing.eos, list(self.fields)
        if eos is None:
            return {}
        values: dict[Name, Any] = {
            key: value for key in keys for name, value in _BESIDE.items() if name.search(str(key))
        }
        others = [key for key in keys if key not in values]
        if isinstance(eos, Mapping):
            values |= eos
        elif len(set(others) - {"labels"}) <= 1 and others:
            values |= dict.fromkeys(others, eos)
        elif len(keys) == 1:
            values[keys[0]] = eos
        if values.keys() != set(keys):
            raise ArgumentError(
                "`eos` must give a token by name, for each of: {fields}.",
                fields=", ".join(Field(_path(key)).spell() for key in others),
            )
        return {key: _token(values[key], self.fields[key], key, self._packing.base) for key in keys}


def _path(key: Name) -> Path:
    return () if key is None else (key,)


def _lengths(cells: Ragged | pa.Array) -> Indices:
    return cells.lengths if isinstance(cells, Ragged) else np.asarray(list_lengths(cells))


def _lists(leaf: Tree, key: Name, is_list: bool) -> _Lists | None:
    if type(leaf) is LazyLists:
        return _Lists(leaf.ragged, leaf.ragged.kind, leaf.type.value_type)
    if type(leaf) is LazyTake and is_number_lists(leaf.source):
        source = leaf.source if isinstance(leaf.source, Column) else Column(leaf.source)
        if ragged := of_arrow(source, leaf.rows):
            return _Lists(ragged, ragged.kind, source.values.type.value_type)
    leaf = map_rows(gathered, leaf)
    from_r = isinstance(leaf, Column) and leaf.kind.untyped and isinstance(leaf.values, np.ndarray)
    if is_list and from_r and leaf.values.ndim == 1:
        # R has no scalars, so rows of one token each look like numbers.
        leaf = leaf[:, None]
    field, array = to_arrow(leaf, "", _path(key))
    if list_lengths(array) is None:
        return None
    if array.null_count:
        raise DataError(
            "{field} is missing in a row, which cannot be packed.", field=Field(_path(key))
        )
    return _Lists(array, kind_of(field), array.type.value_type)


def _token(value: Any, lists: _Lists, key: Name, base: int) -> pa.Array:
    wanted = lists.token_type
    if pa.types.is_null(wanted) or (isinstance(value, str) and is_text(wanted)):
        return pa.array([value], None if pa.types.is_null(wanted) else wanted)
    if not isinstance(value, str) and (is_number(wanted) or pa.types.is_boolean(wanted)):
        number, dtype = np.array([value - base * lists.kind.codes]), wanted.to_pandas_dtype()
        with contextlib.suppress(DataError):
            return pa.array(exact.cast(number, dtype, (), None))
    raise DataError(
        "{field} holds {type}, so its `eos` cannot be {value}.",
        field=Field(_path(key)),
        type=wanted,
        value=shown(value),
    )


def _joined(lists: _Lists, firsts: Indices, counts: Indices, ends: Any, eos: Any) -> pa.Array:
    cells = lists.cells
    if isinstance(cells, Ragged):
        after = b"" if eos is None else eos.to_numpy().tobytes()
        return pa.array(cells.parts(firsts, counts, after, ends))
    flat, lengths = cells.flatten(), _lengths(cells)
    if eos is None and np.array_equal(counts, lengths):
        return flat
    places, stops = ranges(lengths.cumsum() - lengths + firsts, counts + ends)
    if eos is not None:
        places[stops[ends] - 1] = len(flat)
        flat = pa.concat_arrays([flat.cast(eos.type), eos])
    return flat.take(places)
