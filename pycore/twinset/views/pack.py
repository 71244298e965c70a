"""Joins the token lists of an iterable end to end, and cuts them into rows of one length."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.arguments import whole_number
from twinset.errors import DataError, Field
from twinset.protocol.iterable import IterableDataset, Reader
from twinset.values.arrow import kind_of, to_arrow
from twinset.values.column import PLAIN, Column
from twinset.values.rows import Columns, Rows, no_rows
from twinset.values.sizes import list_lengths
from twinset.values.tree import Path, branches, named_branches, rebuild
from twinset.views.chunked import ChunkedReader
from twinset.views.stage import IterableView

_CHUNK_ROWS = 256


class PackedTokens(IterableView):
    label = "pack"

    def __init__(self, dataset: IterableDataset, length: int, drop_last: bool) -> None:
        self.dataset, self.length = dataset, whole_number("length", length, 1)
        self.drop_last = drop_last

    def _specimen(self) -> Rows | None:
        specimen = super()._specimen()
        fields = None if specimen is None else branches(specimen.batch())
        lists = {key: array for key, (_, array) in _lists(fields or {})}
        return Columns(lists, np.empty(0, np.int64)) if lists else None

    def _open(self, epoch: int | None, state: str | None) -> Reader:
        return _PackReader(self, epoch, state)


class _PackReader(ChunkedReader):
    def __init__(self, view: PackedTokens, epoch: int | None, state: str | None) -> None:
        super().__init__(view.dataset, _CHUNK_ROWS, epoch, state)
        self._length, self._drop_last = view.length, view.drop_last
        #: The chunks with tokens left: the mark before each, and the tokens of each list field.
        self._chunks: deque[tuple[Any, dict[Any, pa.Array]]] = deque()
        self._used = self.resume_at
        self._waiting = -self._used
        self._kinds: dict[Any, Any] = {}
        self._shape: Any = None

    def read(self, n: int) -> Rows:
        while self._waiting < n * self._length and not self.ended:
            self._add_chunk()
        count = min(self._waiting, n * self._length)
        count -= count % self._length if self._drop_last else 0
        if count <= 0:
            return no_rows()
        offsets = np.r_[0 : count : self._length, count]
        fields = {key: self._rows_of(key, count, offsets) for key in self._kinds}
        self._waiting, self._used = self._waiting - count, self._used + count
        while self._chunks and self._used >= (size := _size(self._chunks[0][1])):
            self._used -= size
            self._chunks.popleft()
        batch = fields[None] if self._shape is None else rebuild(self._shape, fields.values())
        return Columns(batch, np.arange(len(offsets) - 1))

    def _rows_of(self, key: Any, count: int, offsets: Any) -> Any:
        tokens = pa.chunked_array([fields[key] for _, fields in self._chunks])
        rows = pa.LargeListArray.from_arrays(
            offsets, tokens.slice(self._used, count).combine_chunks()
        )
        return rows if self._kinds[key] == PLAIN else Column(rows, None, self._kinds[key])

    def _add_chunk(self) -> None:
        mark = self.mark()
        rows = self.next_chunk()
        if not len(rows):
            return
        batch = rows.ragged_batch()
        named = named_branches(batch)
        columns = {None: batch} if named is None else dict(named)
        for key in self._kinds or (columns if len(columns) == 1 else ()):
            # In a language without scalars, rows of one token each look like numbers.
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
        self._kinds = {key: kind_of(field) for key, (field, _) in lists.items()}
        self._shape = None if named is None else () if type(batch) is tuple else lists.keys()
        self._chunks.append((mark, fields))
        self._waiting += _size(fields)

    def state(self) -> str | None:
        return self.state_at(self._chunks[0][0] if self._chunks else self.mark(), self._used)


def _lists(fields: Any) -> Any:
    for key, leaf in fields.items():
        path: Path = () if key is None else (key,)
        field, array = to_arrow(leaf, "", path)
        if list_lengths(array) is not None:
            if array.null_count:
                raise DataError(
                    "{field} is missing in a row, which cannot be packed.", field=Field(path)
                )
            yield key, (field, array)


def _size(fields: dict[Any, pa.Array]) -> int:
    return len(next(iter(fields.values())))
