"""CSV and TSV, as R, pandas and spreadsheets write them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from twinset.errors import DataError
from twinset.files import csv_types
from twinset.files.csv_dialect import (
    ROW_NAMES,
    Dialect,
    cells,
    check_quotes,
    record_ends,
    sniff,
    unspaced,
)
from twinset.files.format import Block, Format, empty_batch, schema_as_text, schema_from_text
from twinset.files.lines import SURVEYED_BLOCKS
from twinset.files.paths import File
from twinset.files.records import Records, read_records


class Delimited(Format):
    """All is read as text first, so that a type is chosen only once every value has been seen."""

    def survey(self, files: Sequence[File], whole: bool) -> Any:
        seen: dict[str, csv_types.Evidence] = {}
        unnamed: set[str] = set()
        delimiter, numbered = ",", False
        for file in files:
            dialect = sniff(file, self.options)
            if dialect is None:
                continue
            delimiter, names = dialect.delimiter, _names(dialect)
            unnamed |= {name for name, given in zip(names, dialect.names, strict=True) if not given}
            for name in self.options.chosen(names):
                seen.setdefault(name, csv_types.Evidence())
            for name in {names[position] for position in dialect.text_columns} & set(seen):
                seen[name].rule_out_numbers()
            numbered = numbered or dialect.numbered
            with closing(self._texts(file, dialect, dialect.start)) as source:
                for records, table in itertools.islice(source, None if whole else SURVEYED_BLOCKS):
                    for name in self.options.chosen(names):
                        seen[name].see(table[name], functools.partial(_fault, records))
            if not whole:
                break
        if not seen:
            raise files[0].fault(None, "it is empty.")
        chosen = csv_types.decide(seen, self.options, delimiter[0])
        for name in () if self.options.columns else unnamed:
            # Row numbers, and the empty columns that spreadsheets leave, are not data.
            if not seen[name].filled or (name == ROW_NAMES and numbered):
                del chosen[name]
        schema = pa.schema((name, arrow_type) for name, (_, arrow_type) in chosen.items())
        parsers = [parser for parser, _ in chosen.values()]
        return [parsers, schema_as_text(schema)]

    def blocks(self, file: File, survey: Any, place: Any) -> Generator[Block]:
        parsers, schema = survey[0], schema_from_text(survey[1])
        dialect = Dialect(**place[1]) if place else sniff(file, self.options)
        if dialect is None:
            return
        names = _names(dialect)
        extra = [name for name in dialect.names if name and name not in schema.names]
        if not set(schema.names) <= set(names) or (extra and not self.options.columns):
            raise file.fault(
                None, f"its columns are {names}, but the files together have {schema.names}."
            )
        layout = dataclasses.asdict(dialect)
        if not place:
            yield Block(empty_batch(schema), lambda count: [dialect.start, layout])
        with closing(self._texts(file, dialect, place[0] if place else dialect.start)) as source:
            for records, table in source:
                pairs = zip(parsers, schema, strict=True)
                columns = [
                    _column(records, table[f.name], parser, f, dialect) for parser, f in pairs
                ]
                after = functools.partial(_place, records, layout)
                yield Block(pa.record_batch(columns, schema=schema), after)

    def _texts(
        self, file: File, dialect: Dialect, place: list[int]
    ) -> Generator[tuple[Records, pa.RecordBatch]]:
        names = _names(dialect)
        delimiter, options = dialect.delimiter, self.options
        ends = functools.partial(record_ends, delimiter, options.quote)
        empty: int | None = None
        with closing(read_records(file, options, place, ends)) as source:
            for block in source:
                if options.quote:
                    check_quotes(block, delimiter)
                lines = block.without(b" \r\n")
                filled = lines.without(b" \t\r\n" + delimiter.encode())
                if len(filled) < len(lines) and empty is None and options.empty_rows is None:
                    empty = lines.line_of(int(np.isin(lines.starts, filled.starts).argmin()))
                if empty is not None and len(filled) and filled.line_of(len(filled) - 1) > empty:
                    raise file.fault(
                        empty,
                        "all cells are empty, which may be a gap or a row of missing values. "
                        'Give `empty_rows`, "drop" or "keep".',
                    )
                records = lines if options.empty_rows == "keep" else filled
                if len(records):
                    yield records, _split(records, names, delimiter, options.quote)


def _names(dialect: Dialect) -> list[str]:
    return [name or (f"V{n + 1}" if n else ROW_NAMES) for n, name in enumerate(dialect.names)]


def _place(records: Records, layout: dict[str, Any], count: int) -> Any:
    return [records.place_after(count), layout]


def _fault(records: Records, number: int, problem: Any) -> DataError:
    return records.file.fault(records.line_of(number), problem)


def _split(records: Records, names: list[str], delimiter: str, quote: bool) -> pa.RecordBatch:
    data = unspaced(records.joined(), delimiter, quote)
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=delimiter[0], quote_char=quote and '"', newlines_in_values=True
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=["NA"],
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        if table.num_rows == len(records):
            return table.combine_chunks().to_batches()[0]
    except pa.ArrowInvalid:
        pass
    for number in range(len(records)):
        count = len(cells(records.record(number), delimiter, quote))
        if count != len(names):
            raise _fault(
                records,
                number,
                f"it has {count} cells, but the header has {len(names)}. "
                f"Check the `delimiter`, which is {delimiter!r}, and `skip`.",
            )
    number = next((n for n in range(len(records)) if b"\r" in records.record(n).rstrip()), 0)
    raise _fault(records, number, "it cannot be cut into cells. Is there a stray carriage return?")


def _column(
    records: Records, text: pa.Array, parser: str | None, field: pa.Field, dialect: Dialect
) -> pa.Array:
    if parser is None:
        return (text if dialect.quotes_text else pc.if_else(pc.equal(text, ""), None, text)).cast(
            field.type
        )
    values = csv_types.convert(text, parser, field.type)
    if values is not None:
        return values
    # The first value that does not fit ends the shortest start of the column that does not.
    low, high = 0, len(text)
    while high - low > 1:
        middle = (low + high) // 2
        fits = csv_types.convert(text[:middle], parser, field.type) is not None
        low, high = (middle, high) if fits else (low, middle)
    raise _fault(
        records,
        low,
        f"`{field.name}` holds {text[low].as_py()!r}, which is not {field.type}, the type that "
        "`types` gives or that the first rows of a stream have.",
    )
