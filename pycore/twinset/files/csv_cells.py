"""Cuts a block of CSV records into columns, which Arrow also parses where they are plain."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from twinset.errors import DataError, shown
from twinset.files.csv_dialect import Dialect, cells, unspaced
from twinset.files.csv_types import is_long
from twinset.files.format import Options
from twinset.files.records import SLICE, SWAP_LINE_ENDS, Records


class Cells:
    """The columns `wanted` of some records. Those in `texts` are known not to be plain."""

    def __init__(
        self,
        records: Records,
        dialect: Dialect,
        options: Options,
        wanted: Sequence[str],
        texts: Collection[str],
    ) -> None:
        self.records, self._dialect, self._options = records, dialect, options
        data = unspaced(records.joined(), dialect.delimiter, options.quote)
        self._data = data.translate(SWAP_LINE_ENDS) if dialect.swapped else data
        self._positions = {name: str(n) for n, name in enumerate(dialect.column_names())}
        # Arrow would take a quoted or padded spelling of missing for a number.
        texts = wanted if any(_is_wrapped(na.encode(), data) for na in options.na) else texts
        found = self._read(wanted, [name for name in wanted if name in texts])
        self._texts = {n: column for n, column in found.items() if column.type == pa.string()}
        #: The columns whose every value Arrow reads as twinset's parsers would.
        self.typed = {n: plain for n, c in found.items() if (plain := _plain(c, data)) is not None}
        numbers = [n for n, c in self.typed.items() if c.type in (pa.int64(), pa.float64())]
        if numbers and _has_odd_start(data, dialect.delimiter):
            for name, text in self.texts(numbers).items():
                if pc.any(pc.match_substring_regex(text, r"^\s*(\+|-?0[0-9xX])")).as_py():
                    del self.typed[name]

    def texts(self, names: Sequence[str]) -> dict[str, pa.Array]:
        if lacking := [name for name in names if name not in self._texts]:
            self._texts |= self._read(lacking, lacking)
        found = {name: self._texts[name] for name in names}
        for name, text in found.items() if self._options.na else ():
            missing = pc.is_in(pc.utf8_trim_whitespace(text), pa.array(self._options.na))
            found[name] = pc.if_else(missing, None, text)
        return found

    def _read(self, names: Sequence[str], texts: Sequence[str]) -> dict[str, pa.Array]:
        at, quote = self._positions, self._options.quote
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(self._data),
                arrow_csv.ReadOptions(
                    use_threads=False,
                    block_size=len(self._data) + 1,
                    column_names=list(map(str, range(len(self._dialect.names)))),
                ),
                arrow_csv.ParseOptions(
                    delimiter=self._dialect.delimiter[0],
                    quote_char=quote and '"',
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    include_columns=[at[name] for name in names] or ["0"],
                    column_types={at[name]: pa.string() for name in texts},
                    null_values=["", "NA", *self._options.na],
                    true_values=["true", "True", "TRUE"],
                    false_values=["false", "False", "FALSE"],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid:
            raise self._explain() from None
        if table.num_rows != len(self.records):
            raise self._explain()
        return dict(zip(names, table.combine_chunks().to_batches()[0].columns, strict=False))

    def _explain(self) -> DataError:
        records, delimiter, width = self.records, self._dialect.delimiter, len(self._dialect.names)
        for number in range(len(records)):
            count = len(cells(records.record(number), delimiter, self._options.quote))
            if count != width:
                return records.fault(
                    number,
                    f"it has {count} cells, but the header has {width}. "
                    f"Check the `delimiter`, which is {shown(delimiter)}, and `skip`.",
                )
        number = next((n for n in range(len(records)) if b"\r" in records.record(n).rstrip()), 0)
        return records.fault(number, "it cannot be cut into cells. Is there a stray line end?")


def _is_wrapped(spelling: bytes, data: bytes) -> bool:
    return any(mark + spelling in data or spelling + mark in data for mark in (b'"', b" "))


def _plain(column: pa.Array, data: bytes) -> pa.Array | None:
    kind = column.type
    if pa.types.is_float64(kind):
        # Arrow rounds long integers, and makes infinity of what overflows.
        return None if is_long(column) else column
    if pa.types.is_timestamp(kind):
        # Arrow takes nanoseconds for any fraction, and twinset only for more than 6 digits.
        if kind.unit == "s" or not re.search(rb":\d\d\.\d{7}", data):
            return column.cast(pa.timestamp("us", kind.tz))
        return column if pc.any(pc.not_equal(pc.nanosecond(column), 0)).as_py() else None
    return column if kind in (pa.null(), pa.bool_(), pa.int64(), pa.date32()) else None


def _has_odd_start(data: bytes, delimiter: str) -> bool:
    """Whether a cell may be like 007, 0x1F or +1, which Arrow reads otherwise than twinset."""
    text, mark = np.frombuffer(data, np.uint8), ord(delimiter[0])
    odd = [ord(c) for c in "+ \t" if c != delimiter[0] and c.encode() in data]
    quoted, signed = b'"' in data, b"-" in data
    if re.match(rb'"?([+ \t]|-?0[0-9xX])', data):
        return True
    for at in range(0, len(text), SLICE):
        part = text[at : at + SLICE + 8]
        first, second = part[1:-1], part[2:]
        zeros = (first == ord("0")) & (second >= ord("0"))
        # Line ends, quotes, the minus sign and most delimiters come before the point in ASCII.
        if not odd and mark < ord(".") and not (zeros & (part[:-2] < ord("."))).any():
            continue
        starts = (part[:-2] == mark) | (part[:-2] == ord("\n"))
        if quoted:
            starts[1:] |= starts[:-1] & (first[:-1] == ord('"'))
        if any((starts & (first == byte)).any() for byte in odd):
            return True
        if signed:
            starts[1:] |= starts[:-1] & (first[:-1] == ord("-"))
        if (starts & zeros & (second != mark)).any():
            return True
    return False
