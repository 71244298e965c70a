"""Joins the token lists of an iterable end to end, and cuts them into rows of one length."""

from __future__ import annotations

import contextlib
from collections import deque

import numpy as np
import pyarrow as pa

from twinset.arguments import Indices
from twinset.errors import DataError, Field, Row
from twinset.graph.indexed import Indexed
from twinset.graph.stream import Reader, State, Stream
from twinset.values.arrow import widest_type
from twinset.values.rows import Columns, Rows, no_rows
from twinset.views.chunked import Chunked, ChunkedReader, ChunkStart
from twinset.views.pack_indexed import PackIndexed
from twinset.views.tokens import Name, Packed, Packing, Tokens

_CHUNK_ROWS = 256


def packed(node: Indexed | Stream, packing: Packing) -> Indexed | Stream:
    return PackIndexed(node, packing) if isinstance(node, Indexed) else Pack(node, packing)


class Pack(Packed, Chunked):
    def specimen(self) -> Rows | None:
        specimen, none = super().specimen(), np.empty(0, np.int64)
        if specimen is not None:
            with contextlib.suppress(DataError):
                tokens = Tokens(specimen, self.packing)
                return Columns(tokens.batch(tokens.joined(none, none), none, none), none)
        return None

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        return _PackReader(self, epoch, key, state)


class _PackReader(ChunkedReader):
    def __init__(self, view: Pack, epoch: int | None, key: int, state: State) -> None:
        super().__init__(view.inputs[0], _CHUNK_ROWS, epoch, key, state)
        self._packing = view.packing
        #: The chunks with tokens left: the start of each, its rows' sizes, and its joined fields.
        self._chunks: deque[tuple[ChunkStart, Indices, dict[Name, pa.Array]]] = deque()
        self._waiting = -self.used
        self._types: dict[Name, pa.DataType] = {}
        self._newest: Tokens | None = None

    def read(self, n: int) -> Rows:
        length = self._packing.length
        while self._waiting < n * length and not self.ended:
            self._add_chunk()
        self.check_reached(self.used + self._waiting)
        count = min(self._waiting, n * length)
        count -= count % length if self._packing.drop_last else 0
        if count <= 0 or self._newest is None:
            return no_rows()
        lengths = np.diff(np.r_[0:count:length, count])
        parts = self._parts(count) if self._packing.positions else lengths
        fields = {key: self._tokens(key, count) for key in self._types}
        self._waiting, self.used = self._waiting - count, self.used + count
        # The last chunk stays, since the input's state after its end would not resume.
        while len(self._chunks) > 1 and self.used >= (size := int(self._chunks[0][1].sum())):
            self.used -= size
            self._chunks.popleft()
        return Columns(self._newest.batch(fields, lengths, parts), np.arange(len(lengths)))

    def _tokens(self, key: Name, count: int) -> pa.Array:
        parts = [fields[key].cast(self._types[key]) for _, _, fields in self._chunks]
        return pa.chunked_array(parts).slice(self.used, count).combine_chunks()

    def _parts(self, count: int) -> Indices:
        """How many of the next `count` tokens each document has."""
        ends = np.concatenate([sizes for _, sizes, _ in self._chunks]).cumsum() - self.used
        return np.asarray(np.diff(np.clip(ends, 0, count), prepend=0))

    def _add_chunk(self) -> None:
        start = self.next_start()
        rows = self.next_chunk()
        if not len(rows):
            return
        tokens = Tokens(rows, self._packing, self._types)
        sizes = tokens.lengths + (self._packing.eos is not None)
        if not sizes.any():
            return
        fields = tokens.joined(0 * sizes, sizes)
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
        self._types = self._types or {key: each.type for key, each in fields.items()}
        self._newest = tokens
        self._chunks.append((start, sizes, fields))
        self._waiting += int(sizes.sum())

    def state(self) -> State:
        return self.state_from(self._chunks[0][0] if self._chunks else self.next_start())
