"""CSV and TSV, as R, pandas and spreadsheets write them."""

from __future__ import annotations

import bisect
import dataclasses
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twinset.errors import DataError, listed, shown
from twinset.files import csv_types
from twinset.files.ahead import map_ahead
from twinset.files.csv_cells import Cells
from twinset.files.csv_dialect import ROW_NAMES, Dialect, RecordEnds, sniff
from twinset.files.format import (
    Block,
    Format,
    Inferred,
    Options,
    Place,
    empty_batch,
    schema_as_text,
    schema_from_text,
)
from twinset.files.paths import File
from twinset.files.records import Records, read_records

#: For each column, the name of its parser (None for text) and its type.
Plan: TypeAlias = dict[str, tuple[str | None, pa.DataType]]


class Delimited(Format):
    infers_types = True
    takes = (
        "types",
        "na",
        "encoding",
        "delimiter",
        "decimal",
        "date_format",
        "header",
        "skip",
        "quote",
        "empty_rows",
    )

    @property
    def _earliest(self) -> int | None:
        return csv_types.earliest_year(self.options)

    def infer_schema(self, files: Sequence[File], blocks: int | None) -> Inferred:
        inference = _Inference(self.options)
        for _ in inference.scan(files, blocks):
            pass
        plan = inference.plan(files)
        parsers = [parser for parser, _ in plan.values()]
        return [parsers, schema_as_text(_schema(plan)), self._earliest]

    def blocks(self, file: File, inferred: Inferred, place: Place) -> Generator[Block]:
        # A state of version 1 has no earliest year, and may have taken two digits for one.
        parsers, schema, earliest = [*inferred, csv_types.POSIX_YEAR][:3]
        pairs = zip(parsers, schema_from_text(schema), strict=True)
        return self._blocks(
            file, {f.name: (parser, f.type) for parser, f in pairs}, earliest, place
        )

    def read_all(self, files: Sequence[File]) -> Iterator[tuple[File, pa.RecordBatch] | None]:
        """In one pass if the types of the first block hold for all values, and otherwise in two."""
        inference, holds = _Inference(self.options), True
        first: Plan | None = None
        for file, dialect, cells in inference.scan(files, None):
            batch = None
            with suppress(DataError):
                first = inference.plan(files) if holds and first is None else first
                if holds and first is not None:
                    _check_columns(file, dialect, first, self.options)
                    batch = _converted(cells, first, dialect, self._earliest)
            holds = batch is not None
            if holds:
                yield file, batch
        plan = inference.plan(files)
        if not (holds and first is not None and list(plan.items()) == list(first.items())):
            yield None
            yield files[0], empty_batch(_schema(plan))
            for file in files:
                yield from (
                    (file, block.batch) for block in self._blocks(file, plan, self._earliest, None)
                )

    def _blocks(
        self, file: File, plan: Plan, earliest: int | None, place: Place
    ) -> Generator[Block]:
        dialect = Dialect(**place[1]) if place else sniff(file, self.options)
        if dialect is None:
            return
        _check_columns(file, dialect, plan, self.options)
        layout = dataclasses.asdict(dialect)
        texts = {name for name, (parser, _) in plan.items() if parser is None}

        def parse(records: Records) -> Block:
            cells = Cells(records, dialect, self.options, list(plan), texts)
            batch = _converted(cells, plan, dialect, earliest)
            return Block(batch, lambda count: [records.place_after(count), layout])

        start = place[0] if place else dialect.start
        with closing(_records(file, dialect, self.options, start)) as source:
            yield from map_ahead(parse, source)


class _Inference:
    """What the blocks so far show of each column."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._seen: dict[str, csv_types.Evidence] = {}
        self._unnamed: set[str] = set()
        self._delimiter: str | None = None
        self._numbered = False

    def scan(
        self, files: Sequence[File], blocks: int | None
    ) -> Iterator[tuple[File, Dialect, Cells]]:
        """Gives each block once it has been seen."""
        options = self._options
        for file in files:
            if (dialect := sniff(file, options)) is None:
                continue
            wanted = options.chosen(dialect.column_names(), file)
            self._see_header(dialect, wanted)
            cut = functools.partial(self._cut, dialect, wanted)
            with closing(_records(file, dialect, options, dialect.start)) as source:
                for cells in map_ahead(cut, itertools.islice(source, blocks)):
                    self._see(cells, wanted)
                    yield file, dialect, cells

    def _cut(self, dialect: Dialect, wanted: list[str], records: Records) -> Cells:
        texts = {name for name in wanted if not self._seen[name].fits}
        return Cells(records, dialect, self._options, wanted, texts)

    def _see_header(self, dialect: Dialect, wanted: list[str]) -> None:
        names = dialect.column_names()
        self._delimiter = dialect.delimiter[0]
        self._unnamed |= {
            name for name, given in zip(names, dialect.names, strict=True) if not given
        }
        self._numbered |= dialect.numbered
        for name in wanted:
            self._seen.setdefault(name, csv_types.Evidence())
        for name in {names[position] for position in dialect.text_columns} & set(self._seen):
            self._seen[name].rule_out_numbers()

    def _see(self, cells: Cells, wanted: list[str]) -> None:
        earliest = csv_types.earliest_year(self._options)
        unsure = [
            name
            for name in wanted
            if (seen := self._seen[name]).fits
            and not (name in cells.typed and seen.see_typed(cells.typed[name]))
        ]
        for name, text in cells.texts(unsure).items():
            self._seen[name].see(text, cells.records.fault, earliest)

    def plan(self, files: Sequence[File]) -> Plan:
        if self._delimiter is None:
            raise files[0].fault(None, "it is empty.")
        plan = csv_types.decide(self._seen, self._options, self._delimiter)
        for name in () if self._options.columns else self._unnamed:
            # Row numbers, and the empty columns that spreadsheets leave, are not data.
            if not self._seen[name].filled or (name == ROW_NAMES and self._numbered):
                del plan[name]
        return plan


def _schema(plan: Plan) -> pa.Schema:
    return pa.schema((name, arrow_type) for name, (_, arrow_type) in plan.items())


def _check_columns(file: File, dialect: Dialect, plan: Plan, options: Options) -> None:
    names = dialect.column_names()
    extra = any(name and name not in plan for name in dialect.names)
    if not set(plan) <= set(names) or (extra and not options.columns):
        raise file.fault(
            None, f"its columns are {listed(names)}, but the files together have {listed(plan)}."
        )


def _records(
    file: File, dialect: Dialect, options: Options, place: list[int]
) -> Generator[Records]:
    ends = RecordEnds(dialect.delimiter, options.quote)
    empty: int | None = None
    with closing(
        read_records(file, options, place, ends, fields=len(dialect.names), swapped=dialect.swapped)
    ) as source:
        for block in source:
            ends.check_quotes(block)
            # In a file of one column, a blank line is a row whose cells are all empty.
            lines = block.without(b" \r\n") if len(dialect.names) > 1 else block
            filled = lines.without(b" \t\r\n" + dialect.delimiter.encode())
            if len(filled) < len(lines) and empty is None and options.empty_rows is None:
                empty = lines.line_of(int(np.isin(lines.starts, filled.starts).argmin()))
            if empty is not None and len(filled) and filled.line_of(len(filled) - 1) > empty:
                raise file.fault(
                    empty,
                    "all cells are empty, which may be a gap or a row of missing values. "
                    'Give `empty_rows`, "drop" or "keep".',
                )
            if len(records := lines if options.empty_rows == "keep" else filled):
                yield records


def _converted(cells: Cells, plan: Plan, dialect: Dialect, earliest: int | None) -> pa.RecordBatch:
    columns = {}
    for name, (parser, arrow_type) in plan.items():
        typed = cells.typed.get(name)
        like = typed is not None and parser in csv_types.parsers_like_arrow(typed.type)
        columns[name] = csv_types.cast(typed, arrow_type) if like else None
    for name, text in cells.texts([name for name in plan if columns[name] is None]).items():
        parser, arrow_type = plan[name]
        if parser is None:
            # pandas quotes a missing value where it would otherwise be a blank line.
            if len(dialect.names) == 1 and not dialect.quotes_text:
                text = pc.if_else(pc.equal(text, ""), None, text)
            columns[name] = text.cast(arrow_type)
            continue
        convert = functools.partial(
            csv_types.convert, parser=parser, target=arrow_type, earliest=earliest
        )
        columns[name] = convert(text)
        if columns[name] is None:
            row = _first_misfit(text, convert)
            raise cells.records.fault(
                row,
                f"`{name}` holds {shown(text[row].as_py())}, which is not {arrow_type}, the type "
                'that `types` gives or that the first rows of a stream have. See `infer` "all".',
            )
    return pa.record_batch(columns or {"": pa.nulls(len(cells.records))}).select(range(len(plan)))


def _first_misfit(text: pa.Array, convert: Callable[[pa.Array], pa.Array | None]) -> int:
    """The last row of the shortest `text[:n]` that cannot be converted."""
    return bisect.bisect_left(range(1, len(text)), True, key=lambda n: convert(text[:n]) is None)
