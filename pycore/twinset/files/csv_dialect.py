"""How a delimited file is laid out: its delimiter, its header, and what comes before that."""

from __future__ import annotations

import collections
import functools
import re
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from twinset.arguments import Indices
from twinset.errors import shown
from twinset.files.format import MAX_FIELDS, Options
from twinset.files.paths import File
from twinset.files.records import Records, line_ends, positions, read_records

_DELIMITERS = ",;\t|"
_SAMPLE_RECORDS, _SAMPLE_BYTES = 200, 2**18
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[^,]*|\s*[+-]?[\d.]*,\d+([eE][+-]?\d+)?\s*")
#: The name of a first column that has none, where R and pandas write row names.
ROW_NAMES = "row_names"


@dataclass
class Dialect:
    #: A character, or such as ", " if a space follows it everywhere in the file.
    delimiter: str
    #: "" for a column that has no name.
    names: list[str]
    #: The byte and the line at which the rows start.
    start: list[int]
    #: Whether text is quoted as R quotes it, so that an empty text differs from a missing one.
    quotes_text: bool = False
    #: The columns that are text because only text is quoted, by position.
    text_columns: list[int] = field(default_factory=list)
    #: Whether the first column counts the rows.
    numbered: bool = False
    #: Whether lines end in CR alone, so that its records have CR and LF exchanged.
    swapped: bool = False

    def column_names(self) -> list[str]:
        return [name or (f"V{n + 1}" if n else ROW_NAMES) for n, name in enumerate(self.names)]


class RecordEnds:
    """Finds the ends of the lines that are not inside quotes."""

    def __init__(self, delimiter: str, quote: bool) -> None:
        self._delimiter, self._quote = delimiter, quote
        self._borders = np.zeros(256, bool)
        self._borders[list(b'\r\n"' + delimiter[0].encode())] = True
        #: Whether the last data had quotes only around whole cells, or doubled within them.
        self._regular = True

    def __call__(self, data: bytes) -> Indices:
        ends, self._regular = line_ends(data), True
        if not (self._quote and len(ends) and b'"' in data):
            return ends
        text, quotes = np.frombuffer(data, np.uint8, ends[-1]), positions(data, b'"')
        quotes = quotes[: quotes.searchsorted(ends[-1])]
        # The byte before the first is the last, which ends a line.
        outside = text.take(quotes[::2] - 1), text.take(quotes[1::2] + 1)
        self._regular = all(self._borders.take(side).all() for side in outside)
        unquoted = quotes.searchsorted(ends) % 2 == 0
        if self._regular or unquoted.all():
            return ends.compress(unquoted)
        # A quote counts only at the start of a cell, so a stray one, as in 5" disk, opens nothing.
        record, found = re.compile(_record(self._delimiter, rb"[^%s\n]*+")), [0]
        while match := record.match(data, found[-1]):
            found.append(match.end())
        return np.array(found[1:], np.int64)

    def check_quotes(self, records: Records) -> None:
        """Refuses a cell such as `"a" b`. `records` must be those of the last call."""
        if self._regular:
            return
        good = re.match(rb"(?:%s)*+" % _record(self._delimiter, rb"[ \r]*+"), records.data)
        if good and good.end() < len(records.data):
            raise records.file.fault(
                records.line + records.data.count(b"\n", 0, good.end()),
                "a cell goes on after its closing quote. If quotes are text, turn `quote` off.",
            )


def _cell(delimiter: str, after_quote: bytes) -> bytes:
    pattern = rb'(?:"[^"]*+(?:""[^"]*+)*+"%s|(?!")[^%%s\n]*+)' % after_quote
    return pattern.replace(b"%s", re.escape(delimiter[0].encode()))


def _between(delimiter: str) -> bytes:
    return re.escape(delimiter[0].encode()) + (b" ?+" if delimiter[1:] else b"")


def _record(delimiter: str, after_quote: bytes) -> bytes:
    cell = _cell(delimiter, after_quote)
    return rb"%s(?:%s%s)*+\n" % (cell, _between(delimiter), cell)


def cells(record: bytes, delimiter: str, quote: bool, raw: bool = False) -> list[str]:
    """With `raw`, the cells keep their quotes."""
    if not quote or b'"' not in record:
        return list(map(str.strip, record.decode()[:-1].split(delimiter[0])))
    texts = [cell.decode().strip() for cell, _ in _cell_and_end(delimiter).findall(record)]
    if raw:
        return texts
    return [text[1:-1].replace('""', '"') if text.startswith('"') else text for text in texts]


@functools.cache
def _cell_and_end(delimiter: str) -> re.Pattern[bytes]:
    return re.compile(rb"(%s)(%s|\n)" % (_cell(delimiter, rb"[^%s\n]*+"), _between(delimiter)))


def unspaced(data: bytes, delimiter: str, quote: bool) -> bytes:
    """Records without the space that follows each delimiter."""
    if not delimiter[1:]:
        return data
    if not quote or b'"' not in data:
        return data.replace(delimiter.encode(), delimiter[0].encode())
    return b"".join(cell + end[:1] for cell, end in _cell_and_end(delimiter).findall(data))


def sniff(file: File, options: Options) -> Dialect | None:
    """None for a file without any content."""
    swapped = _ends_in_cr(file, options)
    head = functools.partial(_head, file, options, swapped)
    lines = head(None, None)
    if lines is None:
        return None
    if max(map(lines.record(0).count, _DELIMITERS.encode())) >= MAX_FIELDS:
        raise file.fault(1, f"it has more than {MAX_FIELDS:,} fields.")
    skip, delimiter = options.skip or 0, options.delimiter
    if declared := re.fullmatch(rb'"?sep=(.)"?\s*', lines.record(0)):
        skip, delimiter = max(skip, 1), delimiter or declared[1].decode()
    place = lines.place_after(min(skip, len(lines))) if skip else None
    lines = head(place, None) if place else lines
    delimiter = delimiter or _delimiter(file, options, lines)
    delimiter += " " * _is_spaced(lines, delimiter, options)
    records = head(place, delimiter)
    records = records and records.without(b" \t\r\n" + delimiter.encode())
    if not records:
        return None
    rows = _rows(records, delimiter, options.quote)
    width = _usual_width(rows)
    if options.header is False:
        return Dialect(
            delimiter, [f"V{n + 1}" for n in range(width)], place or [0, 1], swapped=swapped
        )
    raw = [cells(records.record(n), delimiter, options.quote, True) for n in range(len(records))]
    first = 0 if options.skip is not None else _header_row(records, raw, width, delimiter)
    if options.skip is None and _has_two_headers(rows[first:]):
        raise file.fault(
            records.line_of(first),
            "this line and the next may both be headers. Give `skip`, the number of lines above "
            "the one with the column names.",
        )
    named = _checked_names(rows[first], records, first, options)
    header = _full_header(raw[first:], rows[first], width, delimiter) or rows[first]
    dialect = Dialect(delimiter, header, records.place_after(first + 1), swapped=swapped)
    body = [row for row in raw[first + 1 :] if len(row) == len(header)]
    counted = [row[0].strip('"') for row in body]
    dialect.numbered = any(counted == [str(n + base) for n in range(len(body))] for base in (0, 1))
    dialect.quotes_text = options.quote and sum(c.startswith('"') for c in raw[first]) >= named
    columns = [
        {c[0] == '"' for c in column if c not in ("", "NA")} for column in zip(*body, strict=True)
    ]
    if dialect.quotes_text and ({False} in columns or raw[first][0] == '""'):
        dialect.text_columns = [
            n for n, quoted in enumerate(columns) if quoted == {True} and header[n]
        ]
    return dialect


def _ends_in_cr(file: File, options: Options) -> bool:
    """Whether the first line ends in CR alone, as in files from Excel for Mac."""
    cell = rb'"[^"]*+"|[^\r\n]' if options.quote else rb"[^\r\n]"
    return bool(re.match(rb"(?:%s)*+\r++(?!\n)" % cell, file.head(2**18, options.encoding)))


def _is_spaced(lines: Records | None, delimiter: str, options: Options) -> bool:
    """Whether every cell after a delimiter is empty or starts with a space, the header's too."""
    if lines is None or delimiter == " ":
        return False
    text, mark = lines.data[: lines.ends[-1]], re.escape(delimiter.encode())
    bare = re.sub(rb'"[^"]*"', b'""', text) if options.quote else text
    # Without a header, "a, b" may be one phrase, so it takes a quote or a second ", " in the line.
    sign = mark + (rb' ("|.*%s )' % mark if options.header is False else b" ")
    return bool(re.search(sign, bare)) and not re.search(rb"%s[^%s \r\n]" % (mark, mark), bare)


def _has_two_headers(rows: list[list[str]]) -> bool:
    """A row of group names has gaps, with names beneath them and numbers beneath those."""
    if len(rows) < 3 or any(map(_NUMBER.fullmatch, rows[1])):
        return False
    gaps = [below for name, below in zip(rows[0][1:], rows[1][1:], strict=False) if not name]
    return any(gaps) and any(map(_NUMBER.fullmatch, rows[2]))


def _checked_names(header: list[str], records: Records, first: int, options: Options) -> int:
    """How many columns have a name."""
    named = [name for name in header if name]
    counts_columns = named == [str(n) for n in range(len(named))]
    problem = None
    if options.header is None and not counts_columns and all(map(_NUMBER.fullmatch, named)):
        problem = "this line has only numbers. Set `header` to say whether it names the columns."
    elif repeated := [
        name
        for name, count in collections.Counter(named).items()
        if count > 1 and name in (options.columns or [name])
    ]:
        problem = (
            f"the column name {shown(repeated[0])} repeats. See `columns`, `header` and `skip`."
        )
    if problem:
        raise records.file.fault(records.line_of(first), problem)
    return len(named)


def _full_header(
    raw: list[list[str]], header: list[str], width: int, delimiter: str
) -> list[str] | None:
    """The names of all columns, if the first of these rows is one cell short for a known reason."""
    if len(raw) < 2 or len(header) != width - 1:
        return None
    if not any(row[-1] for row in raw[1:]):
        return [*header, ""]
    # R's write.table() gives the row names no cell in the header.
    quoted = all(cell.startswith('"') for cell in [*raw[0], raw[1][0]])
    # But the extra cell may also be the rest of a value with a comma, or of one in stray quotes.
    torn = any(cell.startswith('"') and not cell[1:].endswith('"') for row in raw for cell in row)
    counted = raw[1][0] == "1" and delimiter[0] != ","
    return ["", *header] if (quoted or counted) and not torn else None


def _header_row(records: Records, raw: list[list[str]], width: int, delimiter: str) -> int:
    """The first row that is not a title. A title fills only its first cell, or too few."""
    first = 0
    while (
        width > 1
        and first + 1 < len(raw)
        and not _full_header(raw[first:], raw[first], width, delimiter)
    ):
        padded = len(raw[first]) == width and raw[first][0] and not any(raw[first][1:])
        if not (len(raw[first]) < width or (padded and all(raw[first + 1][1:2]))):
            break
        first += 1
    if not first:
        return 0
    set_apart = records.line_of(first) > records.line_of(first - 1) + 1 or len(raw[0]) == width > 2
    numbers = [any(_NUMBER.fullmatch(cell.strip('"')) for cell in row) for row in raw[first:]]
    if numbers[0] or not (set_apart or any(numbers)):
        raise records.file.fault(
            records.line_of(0),
            f"this may be a title or the header, as line {records.line_of(first)} fills more "
            "cells. Give `skip`, the number of lines above the header, or another `delimiter`.",
        )
    return first


def _head(
    file: File, options: Options, swapped: bool, place: list[int] | None, delimiter: str | None
) -> Records | None:
    ends = line_ends if delimiter is None else RecordEnds(delimiter, options.quote)
    with closing(read_records(file, options, place, ends, swapped=swapped)) as source:
        records = next(source, None)
    if records is None:
        return None
    # Python cuts these into cells several times, so it takes fewer of long records.
    count = min(_SAMPLE_RECORDS, max(24, int(records.ends.searchsorted(_SAMPLE_BYTES))))
    count = max(count, (options.skip or 0) + 1)
    return replace(records, starts=records.starts[:count], ends=records.ends[:count])


def _rows(records: Records, delimiter: str, quote: bool) -> list[list[str]]:
    return [cells(records.record(number), delimiter, quote) for number in range(len(records))]


def _usual_width(rows: list[list[str]]) -> int:
    counts = collections.Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _delimiter(file: File, options: Options, lines: Records | None) -> str:
    """The one that cuts most lines into equally many cells."""
    scores: dict[str, tuple[float, list[list[str]]]] = {}
    for delimiter in _DELIMITERS:
        if not lines or lines.data.find(delimiter.encode(), 0, lines.ends[-1]) < 0:
            continue
        ends = RecordEnds(delimiter, options.quote)(lines.data[: lines.ends[-1]])
        sample = replace(lines, starts=np.r_[0, ends][:-1], ends=ends).without(b" \r\n")
        rows = _rows(sample, delimiter, options.quote)
        width = _usual_width(rows) if rows else 0
        # A file of one column may have commas in its cells, but none in its header.
        headed = any(
            len(row) >= width - 1 and not any(map(_NUMBER.fullmatch, row)) and len(row) > 1
            for row in rows[:20]
        )
        if width > 1 and (headed or len(rows[0]) == width or b'"' in sample.record(0)):
            scores[delimiter] = (sum(len(row) == width for row in rows) / len(rows), rows)
    best = [
        mark for mark, (score, _) in scores.items() if score == max(s for s, _ in scores.values())
    ]
    heads = any(len(scores[mark][1][0]) > 1 for mark in best)
    if file.suffix in ("tsv", "tab") and ("\t" in scores or not heads):
        return "\t"
    if len(best) == 2 and "," in best:
        other = best[1]
        if all(_DECIMAL_COMMA.fullmatch(cell) for row in scores[other][1][1:] for cell in row):
            return other
    if len(best) > 1:
        raise file.fault(None, f"each of {best} cuts it into even columns. Give the `delimiter`.")
    # A single column, in which a comma may be a decimal mark.
    return best[0] if best else "\t" if lines and b"\t" not in lines.data else ","
