"""JSON objects as rows."""

from __future__ import annotations

import itertools
import json
import re
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from twinset.errors import DataError
from twinset.files.ahead import map_ahead
from twinset.files.format import (
    MAX_FIELDS,
    Block,
    Format,
    Inferred,
    Options,
    Place,
    schema_as_text,
    schema_from_text,
)
from twinset.files.json_records import MAX_DEPTH, json_records, only_object, too_deep
from twinset.files.json_types import Inference, Json, Written, as_text, late_field
from twinset.files.paths import File
from twinset.files.records import BLOCK_BYTES, Records
from twinset.values.layouts import children, nested_types

_LONG_INTEGER = re.compile(rb"[:,\[]\s*-?\d{16,}\s*[,\]}]")
#: Every row has a cell for every field. A file's first block may have this many, and any block so
#: many for each of its bytes.
_FIRST_CELLS, _CELLS_PER_BYTE = 2**24, 4
_FIRST_ROWS = 16
_STREAM_ADVICE = (
    'A stream takes its fields from its first rows. Give `infer` "all", `types` or `columns`.'
)
_ADVICE = 'Choose `columns` to leave a field out, or make it "string" in `types`.'


class JsonRows(Format):
    loose = infers_types = True
    takes = ("types", "na", "encoding")

    def __init__(self, options: Options, by_line: bool = False) -> None:
        """`by_line` says that a .json file is JSON Lines, even if it has only one."""
        super().__init__(options)
        self._by_line = by_line

    def infer_schema(self, files: Sequence[File], blocks: int | None) -> Inferred:
        schemas = deque((batch.schema for _, batch in self._inferring(files, blocks)), 1)
        for name in self.options.columns or () if schemas else ():
            if name not in [*schemas[-1].names, *dict(files[0].partitions)]:
                raise files[0].fault(None, f"its first rows have no `{name}`. Give it in `types`.")
        return schema_as_text(schemas[-1]) if schemas else None

    def read_all(self, files: Sequence[File]) -> Iterator[tuple[File, pa.RecordBatch]]:
        return self._inferring(files, None)

    def blocks(self, file: File, inferred: Inferred, place: Place) -> Generator[Block]:
        schema = schema_from_text(inferred) if inferred else pa.schema([])

        def parse(records: Records) -> Block:
            batch = self._quickly(records, schema)
            if batch is None:
                batch = self._carefully(records, self._rows(records), schema, _STREAM_ADVICE)
            return Block(batch, records.place_after)

        with closing(json_records(file, self.options, place, self._by_line)) as source:
            yield from map_ahead(parse, source)

    def _inferring(
        self, files: Sequence[File], blocks: int | None
    ) -> Iterator[tuple[File, pa.RecordBatch]]:
        """Each batch has the types of all rows up to its own. Python sees only the misfits."""
        if len(files) == 1:
            self._refuse_a_document(files[0])
        spelled = dict(files[0].partitions)
        inference = Inference({k: v for k, v in self.options.types.items() if k not in spelled})
        schema = None

        def learn(records: Records, rows: list[dict[str, Json]]) -> pa.Schema:
            for number, row in enumerate(rows):
                try:
                    inference.see(row)
                    if inference.fields > MAX_FIELDS:
                        raise DataError(f"the rows have more than {MAX_FIELDS:,} distinct fields.")
                except DataError as error:
                    raise records.fault(number, f"{error} {_ADVICE}") from None
            found = {field.name: field for field in inference.schema()}
            return pa.schema(found[name] for name in self.options.columns or found if name in found)

        def tasks() -> Iterator[tuple[Records, pa.Schema]]:
            nonlocal schema
            for file in files:
                with closing(json_records(file, self.options, None, self._by_line)) as source:
                    for records in itertools.islice(source, blocks):
                        if schema is None:
                            schema = learn(records, self._rows(records, _FIRST_ROWS))
                        yield records, schema

        for (records, tried), batch in map_ahead(lambda t: (t, self._quickly(*t)), tasks()):
            if tried is not schema:
                batch = self._quickly(records, schema)
            if batch is None:
                rows = self._rows(records)
                wider = learn(records, rows)
                schema = schema if wider == schema else wider
                batch = self._carefully(records, rows, schema, _ADVICE)
            yield records.file, batch

    def _refuse_a_document(self, file: File) -> None:
        if self._by_line or file.suffix != "json":
            return
        with closing(json_records(file, self.options, None, False)) as source:
            first = next(source, None)
        if first is not None and len(first) == 1 and not first.derived:
            content = only_object(file, self.options) or {}
            if any(isinstance(part, list | dict) for part in content.values()):
                raise file.fault(
                    None,
                    "it is one JSON object, and not an array of rows or a row on each line. If it "
                    'is a single row, give the `format` "jsonl".',
                )

    def _quickly(self, records: Records, schema: pa.Schema) -> pa.RecordBatch | None:
        """By Arrow alone. None if the records do not plainly fit the schema."""
        columns, data = self.options.columns, records.joined()
        # Arrow would ignore unknown fields within the chosen columns too.
        structs = (pa.types.is_struct(t) for top in schema.types for t in nested_types(top))
        ignore = columns and len(schema) == len(columns) and not any(structs)
        if self.options.na or too_deep(records) is not None or not _fits_memory(records, schema):
            return None
        try:
            table = _read(data, schema, "ignore" if ignore else "error")
            table.validate()
        except pa.ArrowException:
            return None
        # Arrow takes the line `null` for a row of missing values.
        nulls = all(column.null_count for column in table.columns)
        if table.num_rows != len(records) or (nulls and re.search(rb"(?m)^\s*null\s*$", data)):
            return None
        [batch] = table.combine_chunks().to_batches()
        doubtful = any(map(_may_be_rounded, batch.columns)) and _LONG_INTEGER.search(data)
        return None if doubtful else batch

    def _rows(self, records: Records, count: int | None = None) -> list[dict[str, Json]]:
        """By Python, with only the chosen columns, and with `types` and `na` applied."""
        options, rows = self.options, []
        texts = {name: kind for name, kind in options.types.items() if "string" in str(kind)}
        decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=Written)
        deep = too_deep(records)
        for number in range(len(records))[:count]:
            try:
                row = decoder.decode(records.record(number).decode())
            except json.JSONDecodeError as error:
                hint = " Rows are objects, one a line or in an array." * (error.doc.strip() == "{")
                raise records.fault(
                    number, f"this is not a line of JSON ({error.msg}).{hint}"
                ) from None
            except RecursionError:
                deep = number
            except ValueError as error:
                raise records.fault(number, error) from None
            if number == deep:
                raise records.fault(number, f"it is nested more than {MAX_DEPTH} levels deep.")
            if not isinstance(row, dict):
                raise records.fault(number, "each line must be a JSON object.")
            row = {n: row[n] for n in options.columns if n in row} if options.columns else row
            for name, value in row.items() if options.na else ():
                row[name] = None if _is_among(value, options.na) else value
            rows.append(row | {n: as_text(row[n], kind) for n, kind in texts.items() if n in row})
        return rows

    def _carefully(
        self, records: Records, rows: list[dict[str, Json]], schema: pa.Schema, advice: str
    ) -> pa.RecordBatch:
        if not _fits_memory(records, schema):
            raise records.fault(
                0,
                f"the rows from here have {_width(pa.struct(schema))[1]:,} distinct fields, nearly "
                f"all of them absent from each row, which would take too much memory. {_ADVICE}",
            )
        lines = [json.dumps(row).encode() for row in rows]
        try:
            table = _read(b"\n".join(lines), schema, "error")
        except pa.ArrowException:
            raise _explain(records, rows, lines, schema, advice) from None
        columns = []
        for field, column in zip(schema, table.columns, strict=True):
            if any(map(pa.types.is_null, nested_types(field.type))):
                # Arrow's reader loses the nulls in a list that has nothing else.
                try:
                    column.validate()
                except pa.ArrowInvalid:
                    column = pa.chunked_array(
                        [pa.array([r.get(field.name) for r in rows], field.type)]
                    )
            columns.append(column.combine_chunks())
            if _may_be_rounded(columns[-1]):
                _check_integers(records, [row.get(field.name) for row in rows], columns[-1])
        return pa.record_batch(columns, schema=schema) if columns else table.to_batches()[0]


def _is_among(value: Json, spellings: Sequence[str]) -> bool:
    """-99 and "-99.0" both match the number -99.0, but text matches only as it is."""
    if isinstance(value, Written):
        return value.written in spellings or str(value).removesuffix(".0") in spellings
    return str(value) in spellings


def _object(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("an object has the same key twice.")
    return found


def _read(data: bytes, schema: pa.Schema, others: str) -> pa.Table:
    return arrow_json.read_json(
        pa.BufferReader(data),
        arrow_json.ReadOptions(use_threads=False, block_size=len(data)),
        arrow_json.ParseOptions(
            explicit_schema=schema, unexpected_field_behavior=others, newlines_in_values=True
        ),
    )


def _width(arrow_type: pa.DataType) -> tuple[int, int, int]:
    """The cells of one value, its fields at any depth, and the most cells of a list's element."""
    parts = [_width(arrow_type.field(n).type) for n in range(arrow_type.num_fields)]
    cells, fields, inner = map(list, zip((0, 0, 0), *parts, strict=True))
    if pa.types.is_struct(arrow_type):
        return sum(cells), sum(fields) + len(parts), max(inner)
    return 1, sum(fields), max(*cells, *inner)


def _fits_memory(records: Records, schema: pa.Schema) -> bool:
    data, (cells, _, inner) = records.data, _width(pa.struct(schema))
    if max(cells, inner) <= 16:
        return True
    elements = data.count(b"{") + data.count(b"null") - len(records)
    # A short last block gets the share of a whole one.
    most = _CELLS_PER_BYTE * max(len(data), BLOCK_BYTES)
    is_first = records.offset < BLOCK_BYTES // 2
    return len(records) * cells + elements * inner <= max(most, _FIRST_CELLS * is_first)


def _may_be_rounded(column: pa.Array) -> bool:
    if pa.types.is_float64(column.type):
        return bool((pc.max(pc.abs(column)).as_py() or 0) >= 2**53)
    return any(map(_may_be_rounded, children(column)))


def _check_integers(records: Records, written: list[Json], column: pa.Array) -> None:
    def changed(before: Json, after: Json) -> Iterator[int]:
        if isinstance(after, dict) and isinstance(before, dict):
            for key, part in after.items():
                yield from changed(before.get(key), part)
        elif isinstance(after, list) and isinstance(before, list):
            for pair in zip(before, after, strict=True):
                yield from changed(*pair)
        elif type(before) is int and before != after:
            yield before

    for number, pair in enumerate(zip(written, column.to_pylist(), strict=True)):
        for value in changed(*pair):
            raise records.fault(
                number, f"no number type holds both {value} and the rest of its column."
            )


def _explain(
    records: Records,
    rows: list[dict[str, Json]],
    lines: list[bytes],
    schema: pa.Schema,
    advice: str,
) -> DataError:
    """Halve the lines until the first that Arrow refuses is left."""
    low, high, cause = 0, len(lines), ""
    while low < high:
        middle = (low + high + 1) // 2
        try:
            _read(b"\n".join(lines[low:middle]), schema, "error")
            low = middle
        except pa.ArrowException as error:
            cause = re.sub(r"^JSON parse error: |\.? in row \d+$", "", str(error))
            high = middle - 1
    low = min(low, len(rows) - 1)
    if name := late_field(rows[low], pa.struct(schema)):
        cause = f"the field `{name}` is new"
    return records.fault(low, f"{cause}. {advice}")
