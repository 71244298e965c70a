"""The feature files of BERT-style readers, such as those for MS MARCO."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Generator, Sequence
from contextlib import closing

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.arguments import Indices, one_of
from twinset.files.format import Block, Format, Inferred, Options, Place, Shape
from twinset.files.inert import Loaded, load_torch
from twinset.files.paths import File
from twinset.files.records import Records, line_ends, read_records
from twinset.values import exact
from twinset.values.arrow import with_kind
from twinset.values.column import Kind

_TOKENS = ("input_ids", "input_mask", "segment_ids")
_LABELS = {
    "is_selected": np.float32,
    "start_position": np.int64,
    "end_position": np.int64,
    "is_impossible": np.int64,
}
_SUBSETS = ("train", "dev", "eval", "test")
_BLOCK_ROWS = 256
_WRAPPED_COLUMNS = 76


class Features(Format):
    """With `fixed`, rows of one length are a matrix, which random access gathers faster."""

    def __init__(self, subset: str | None, fixed: bool) -> None:
        if subset is not None:
            one_of("subset", subset, _SUBSETS)
        super().__init__(Options())
        self._labels = dict(_LABELS) if subset == "train" else {}
        self._fixed = fixed

    def shape(self, names: list[str]) -> Shape:
        return {"record": "Feature", "keys": names, "parts": names}

    def with_row_numbers(self, batch: pa.RecordBatch, first: int) -> pa.RecordBatch:
        field = with_kind(pa.field("index", pa.int64()), Kind(codes=True))
        return batch.add_column(len(_TOKENS), field, pa.array(np.arange(first, first + len(batch))))

    def blocks(self, file: File, inferred: Inferred, place: Place) -> Generator[Block]:
        with closing(file.open_at(0)) as source:
            start = source.read(2**16)
        if start.startswith((b"PK\3\4", b"\x80")):
            yield from self._saved_list(file, place or 0)
            return
        first, _, rest = start.lstrip().partition(b"\n")
        wrapped = len(first.rstrip()) == _WRAPPED_COLUMNS and bool(rest.strip())
        ends = _paragraph_ends if wrapped else line_ends
        with closing(read_records(file, self.options, place, ends)) as blocks:
            for block in blocks:
                records = block.without(b" \r\n")
                rows = [self._decoded(records, number) for number in range(len(records))]
                if rows:
                    yield Block(self._batch(rows), records.place_after)

    def _decoded(self, records: Records, number: int) -> list[NDArray[np.generic]]:
        try:
            stream = io.BytesIO(
                base64.b64decode(b"".join(records.record(number).split()), validate=True)
            )
            loaded = Loaded(stream)
            if stream.read(1):
                raise ValueError("more follows the pickle")
            return self._row(loaded, loaded.value)
        except Exception as error:
            line = records.line_of(number)
            raise records.file.fault(
                line, f"this is not a base64-encoded feature: {error}."
            ) from None

    def _saved_list(self, file: File, first: int) -> Generator[Block]:
        with closing(file.open_at(0)) as source:
            try:
                loaded = load_torch(io.BytesIO(source.read()))
            except Exception as error:
                raise file.fault(None, f"this is not what torch.save writes: {error}.") from None
        if not isinstance(loaded.value, list | tuple):
            raise file.fault(None, "it must hold a list of features.")
        for start in range(first, len(loaded.value), _BLOCK_ROWS):
            rows = []
            try:
                for feature in loaded.value[start : start + _BLOCK_ROWS]:
                    rows.append(self._row(loaded, feature))
            except Exception as error:
                raise file.fault(
                    None, f"feature {start + len(rows) + 1} of the list: {error}."
                ) from None
            yield Block(self._batch(rows), start.__add__)

    def _row(self, loaded: Loaded, feature: object) -> list[NDArray[np.generic]]:
        attributes = loaded.attributes(feature) or {}
        if not attributes:
            raise ValueError("it has no named attributes, as a tuple or a class with slots may not")
        row = []
        for name, dtype in {**dict.fromkeys(_TOKENS, np.int64), **self._labels}.items():
            if name not in attributes:
                raise ValueError(f"it has no `{name}`")
            value = loaded.numbers(attributes[name])
            numbers = np.asarray(0 if value is None and name.endswith("_position") else value)
            if numbers.dtype.kind not in "biuf" or numbers.ndim != (name in _TOKENS):
                raise ValueError(
                    f"its `{name}` is not {'a list of numbers' if name in _TOKENS else 'a number'}"
                )
            row.append(exact.cast(numbers, dtype, (name,), None))
        if len({len(tokens) for tokens in row[: len(_TOKENS)]}) > 1:
            raise ValueError(f"its {', '.join(_TOKENS)} differ in length")
        return row

    def _batch(self, rows: Sequence[list[NDArray[np.generic]]]) -> pa.RecordBatch:
        fields = list(zip(*rows, strict=True))
        lengths = [len(tokens) for tokens in fields[0]]
        columns = []
        for tokens in fields[: len(_TOKENS)]:
            flat = np.concatenate(tokens)
            if self._fixed and min(lengths) == max(lengths) > 0:
                columns.append(pa.FixedSizeListArray.from_arrays(flat, lengths[0]))
            else:
                columns.append(pa.ListArray.from_arrays(np.cumsum([0, *lengths]), flat))
        columns += [pa.array(np.array(labels)) for labels in fields[len(_TOKENS) :]]
        return pa.record_batch(columns, [*_TOKENS, *self._labels])


def _paragraph_ends(data: bytes) -> Indices:
    """A wrapped record ends with a blank line, or with a line that is short or padded."""
    pattern = rb"(?m)^[^\r\n]{0,75}\r?\n(?:\r?\n)?|=\r?\n(?:\r?\n)?"
    return np.array([match.end() for match in re.finditer(pattern, data)], np.int64)
