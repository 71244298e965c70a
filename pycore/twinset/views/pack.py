"""Joins the token lists of an iterable end to end, and cuts them into rows of one length."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices, whole_number
from twinset.errors import DataError, Field, Row
from twinset.graph.node import FieldKey
from twinset.graph.stream import Reader, State, Stream
from twinset.values.arrow import kind_of, to_arrow, widest_type
from twinset.values.column import Column, Kind, Leaf, as_leaf
from twinset.values.rows import Columns, Rows, no_rows
from twinset.values.sizes import list_lengths
from twinset.values.tree import Branch, Path, Tree, branches, named_branches, rebuild
from twinset.views.chunked import Chunked, ChunkedReader, ChunkStart

_CHUNK_ROWS = 256
#: The key of a field, or None if the rows are bare lists.
_Name = FieldKey | None


class Pack(Chunked):
    label = "pack"

    def __init__(self, node: Stream, length: int, drop_last: bool) -> None:
        self.tokens, self.drop_last = whole_number("length", length, 1), bool(drop_last)
        self.attach([node])

    def arguments(self) -> Mapping[str, object]:
        return {"length": self.tokens, "drop_last": self.drop_last}

    def specimen(self) -> Rows | None:
        specimen = super().specimen()
        fields = None if specimen is None else branches(specimen.batch())
        lists = {key: array for key, (_, array) in _lists(fields or {})}
        return Columns(lists, np.empty(0, np.int64)) if lists else None

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        return _PackReader(self, epoch, key, state)


class _PackReader(ChunkedReader):
    def __init__(self, view: Pack, epoch: int | None, key: int, state: State) -> None:
        super().__init__(view.inputs[0], _CHUNK_ROWS, epoch, key, state)
        self._length, self._drop_last = view.tokens, view.drop_last
        #: The chunks with tokens left: the start of each, and the tokens of each list field.
        self._chunks: deque[tuple[ChunkStart, dict[_Name, pa.Array]]] = deque()
        self._waiting = -self.used
        self._kinds: dict[_Name, Kind] = {}
        self._types: dict[_Name, pa.DataType] = {}
        #: The branch that `rebuild` makes batches like, or None for bare lists.
        self._shape: Branch | None = None

    def read(self, n: int) -> Rows:
        while self._waiting < n * self._length and not self.ended:
            self._add_chunk()
        count = min(self._waiting, n * self._length)
        count -= count % self._length if self._drop_last else 0
        if count <= 0:
            return no_rows()
        offsets = np.r_[0 : count : self._length, count]
        fields = {key: self._rows_of(key, count, offsets) for key in self._kinds}
        self._waiting, self.used = self._waiting - count, self.used + count
        # The last chunk stays, since the input's state after its end would not resume.
        while len(self._chunks) > 1 and self.used >= (size := _size(self._chunks[0][1])):
            self.used -= size
            self._chunks.popleft()
        batch = fields[None] if self._shape is None else rebuild(self._shape, fields.values())
        return Columns(batch, np.arange(len(offsets) - 1))

    def _rows_of(self, key: _Name, count: int, offsets: Indices) -> Leaf:
        tokens = pa.chunked_array(
            [fields[key].cast(self._types[key]) for _, fields in self._chunks]
        )
        rows = pa.LargeListArray.from_arrays(
            offsets, tokens.slice(self.used, count).combine_chunks()
        )
        return as_leaf(rows, None, self._kinds[key])

    def _add_chunk(self) -> None:
        start = self.next_start()
        rows = self.next_chunk()
        if not len(rows):
            return
        batch = rows.ragged_batch()
        named = named_branches(batch)
        columns = {None: batch} if named is None else dict(named)
        for key in self._kinds or (columns if len(columns) == 1 else ()):
            # R has no scalars, so rows of one token each look like numbers.
            leaf = columns.get(key)
            if isinstance(leaf, Column) and leaf.kind.untyped and np.ndim(leaf.values) == 1:
                columns[key] = leaf[:, None]
        lists = dict(_lists(columns))
        lengths = [list_lengths(array) for _, array in lists.values()]
        if not lists or any(not np.array_equal(each, lengths[0]) for each in lengths):  # type: ignore[arg-type]
            raise DataError(
                "To be packed, rows need a list of tokens, or several of equal length. "
                "These have {found}; select the ones to pack.",
                found=", ".join(Field((key,)).spell() for key in lists) or "none",
            )
        fields = {key: array.flatten() for key, (_, array) in lists.items()}
        if not _size(fields):
            return
        for key in (self._types | fields) if self._types else ():
            both = key in fields and key in self._types
            if not (both and (widest := widest_type(self._types[key], fields[key].type))):
                raise DataError(
                    "From row {row} on, {field} does not hold the tokens that it held before. "
                    "All rows that are packed need the same lists, of one type.",
                    row=Row(rows.index[0]),
                    field=Field(() if key is None else (key,)),
                )
            self._types[key] = widest
        self._types = self._types or {key: tokens.type for key, tokens in fields.items()}
        self._kinds = {key: kind_of(field) for key, (field, _) in lists.items()}
        self._shape = (
            None if named is None else () if type(batch) is tuple else dict.fromkeys(lists)
        )
        self._chunks.append((start, fields))
        self._waiting += _size(fields)

    def state(self) -> State:
        return self.state_from(self._chunks[0][0] if self._chunks else self.next_start())


def _lists(fields: Mapping[_Name, Tree]) -> Iterator[tuple[_Name, tuple[pa.Field, pa.Array]]]:
    for key, leaf in fields.items():
        path: Path = () if key is None else (key,)
        field, array = to_arrow(leaf, "", path)
        if list_lengths(array) is not None:
            if array.null_count:
                raise DataError(
                    "{field} is missing in a row, which cannot be packed.", field=Field(path)
                )
            yield key, (field, array)


def _size(fields: dict[_Name, pa.Array]) -> int:
    return len(next(iter(fields.values())))
