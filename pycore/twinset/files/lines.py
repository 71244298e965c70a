"""JSON Lines, and plain text."""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from twinset.errors import DataError
from twinset.files.ahead import map_ahead
from twinset.files.format import Block, Format, schema_as_text, schema_from_text
from twinset.files.paths import File
from twinset.files.records import Records, read_records
from twinset.store.widening import widen
from twinset.values.arrow import is_ragged

#: A stream takes its types from this many blocks.
SURVEYED_BLOCKS = 2
_LONG_INTEGER = re.compile(rb"[:,\[]\s*-?\d{16,}\s*[,\]}]")


class Text(Format):
    """Each line is a row with the field `text`."""

    def blocks(self, file: File, survey: Any, place: Any) -> Generator[Block]:
        self.options.chosen(["text"])
        with closing(read_records(file, self.options, place)) as source:
            for records in source:
                lines = records.data.decode().replace("\r\n", "\n").split("\n")[:-1]
                yield Block(pa.record_batch({"text": pa.array(lines)}), records.place_after)


class JsonLines(Format):
    loose = True

    def survey(self, files: Sequence[File], whole: bool) -> Any:
        """A stream needs one schema. Random access can wait for the end, and widen as it goes."""
        if whole:
            return None
        model = None
        for file in files:
            with closing(self._blocks(file, None, None, SURVEYED_BLOCKS)) as source:
                for block in source:
                    model = widen(model, block.batch, loose=True)
            if model is not None:
                break
        if model is None:
            return None
        seen = model.schema.names
        for name in self.options.columns or ():
            if name not in seen:
                raise files[0].fault(None, f"its first rows have no `{name}`. Give it in `types`.")
        return schema_as_text(model.schema)

    def blocks(self, file: File, survey: Any, place: Any) -> Generator[Block]:
        return self._blocks(file, survey and schema_from_text(survey), place, None)

    def _blocks(self, file: File, schema: Any, place: Any, most: int | None) -> Generator[Block]:
        def parse(records: Records) -> Block:
            return Block(self._parse(records, schema), records.place_after)

        with closing(read_records(file, self.options, place)) as source:
            filled = filter(None, (block.without(b" \t\r\n") for block in source))
            yield from map_ahead(parse, itertools.islice(filled, most))

    def _parse(self, records: Records, schema: pa.Schema | None) -> pa.RecordBatch:
        data = records.joined()
        try:
            table = self._read(data, schema) if schema else self._infer(data)
        except pa.ArrowException as error:
            raise _explain(records, error, bool(schema)) from None
        # Arrow takes the line `null` for a row of missing values.
        nulls = all(column.null_count for column in table.columns)
        if table.num_rows != len(records) or (nulls and re.search(rb"(?m)^\s*null\s*$", data)):
            raise _explain(records, None, False)
        if any(_may_be_rounded(column) for column in table.columns) and _LONG_INTEGER.search(data):
            _check_integers(records, table)
        return table.combine_chunks().to_batches()[0]

    def _read(self, data: bytes, schema: pa.Schema, others: str = "") -> pa.Table:
        others = others or ("ignore" if self.options.columns else "error")
        return arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data)),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=others),
        )

    def _infer(self, data: bytes) -> pa.Table:
        given, columns = pa.schema(self.options.types.items()), self.options.columns
        if columns:
            # Columns that are not wanted may be of any shape, so do not let Arrow see them.
            data = b"".join(_only(line, columns) for line in data.splitlines())
        table = self._read(data, given, "infer")
        # Arrow takes text that looks like a date for a time, and would then drop its spelling.
        schema = pa.schema(
            field if field.name in given.names else field.with_type(_as_written(field.type))
            for field in table.schema
        )
        table = table if schema == table.schema else self._read(data, schema)
        return (
            table.select([name for name in columns if name in schema.names]) if columns else table
        )


def _only(line: bytes, columns: Sequence[str]) -> bytes:
    """A line with only these fields. A bad line stays as it is, for the parser to refuse."""
    with suppress(ValueError):
        if isinstance(row := json.loads(line), dict):
            line = json.dumps({name: row[name] for name in columns if name in row}).encode()
    return line + b"\n"


def _as_written(arrow_type: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(_as_written(field.type)) for field in arrow_type])
    if pa.types.is_list(arrow_type):
        return pa.list_(_as_written(arrow_type.value_type))
    return pa.string() if pa.types.is_timestamp(arrow_type) else arrow_type


def _may_be_rounded(column: Any) -> bool:
    if is_ragged(column.type):
        return _may_be_rounded(pc.list_flatten(column))
    if pa.types.is_struct(column.type):
        return any(map(_may_be_rounded, column.flatten()))
    return bool(pa.types.is_float64(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= 2**53)


def _check_integers(records: Records, table: pa.Table) -> None:
    def changed(written: Any, parsed: Any) -> Iterator[int]:
        if isinstance(parsed, dict) and isinstance(written, dict):
            for key, part in parsed.items():
                yield from changed(written.get(key), part)
        elif isinstance(parsed, list) and isinstance(written, list):
            for pair in zip(written, parsed, strict=True):
                yield from changed(*pair)
        elif type(written) is int and written != parsed:
            yield written

    for number, row in enumerate(table.to_pylist()):
        for value in changed(json.loads(records.record(number)), row):
            raise records.file.fault(
                records.line_of(number),
                f"no number type holds both {value} and the rest of its column.",
            )


def _explain(records: Records, error: Exception | None, streaming: bool) -> DataError:
    """Find the line, by parsing each on its own."""
    for number in range(len(records)):
        try:
            row = json.loads(records.record(number))
        except (ValueError, RecursionError) as problem:
            cause = getattr(problem, "msg", "nested too deeply")
            return records.file.fault(
                records.line_of(number), f"this is not a line of JSON ({cause})."
            )
        if not isinstance(row, dict):
            return records.file.fault(records.line_of(number), "each line must be a JSON object.")
    cause, _, row_number = str(error).rpartition(" in row ")
    advice = "A stream takes its fields from its first rows. Give `types`, or choose `columns`."
    advice = advice if streaming else "Choose `columns`, to leave it out."
    number = min(int(row_number), len(records) - 1) if row_number.isdecimal() else 0
    return records.file.fault(records.line_of(number), f"{cause or error}. {advice}")
