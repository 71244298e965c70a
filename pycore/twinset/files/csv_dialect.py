"""How a delimited file is laid out: its delimiter, its header, and what comes before that."""

from __future__ import annotations

import collections
import functools
import re
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from twinset.arguments import Indices
from twinset.files.format import Options
from twinset.files.paths import File
from twinset.files.records import Records, line_ends, read_records

_DELIMITERS = ",;\t|"
_SAMPLE_RECORDS = 200
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[^,]*|\s*[+-]?[\d.]*,\d+([eE][+-]?\d+)?\s*")
#: The name of a first column that has none, where R and pandas write row names.
ROW_NAMES = "row_names"


@dataclass
class Dialect:
    #: A character, and a space if one follows it throughout and so is no part of a cell.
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


def record_ends(delimiter: str, quote: bool, data: bytes) -> Indices:
    """The ends of the lines that are not inside quotes."""
    ends = line_ends(data)
    if not quote or b'"' not in data:
        return ends
    quotes = np.flatnonzero(np.frombuffer(data, np.uint8) == ord('"'))
    if not (np.searchsorted(quotes, ends) % 2).any():
        return ends
    # A quote counts only at the start of a cell, so a stray one, as in 5" disk, opens nothing.
    record, found = re.compile(_record(delimiter, rb"[^%s\n]*+")), [0]
    while match := record.match(data, found[-1]):
        found.append(match.end())
    return np.array(found[1:], np.int64)


def _cell(delimiter: str, after_quote: bytes) -> bytes:
    pattern = rb'(?:"[^"]*+(?:""[^"]*+)*+"%s|(?!")[^%%s\n]*+)' % after_quote
    return pattern.replace(b"%s", re.escape(delimiter[0].encode()))


def _between(delimiter: str) -> bytes:
    return re.escape(delimiter[0].encode()) + (b" ?+" if delimiter[1:] else b"")


def _record(delimiter: str, after_quote: bytes) -> bytes:
    cell = _cell(delimiter, after_quote)
    return rb"%s(?:%s%s)*+\n" % (cell, _between(delimiter), cell)


def check_quotes(records: Records, delimiter: str) -> None:
    """Text after a closing quote shows that quotes are part of the text, and would be lost."""
    if b'"' in records.data:
        good = re.match(rb"(?:%s)*+" % _record(delimiter, rb"[ \r]*+"), records.data)
        if good and good.end() < len(records.data):
            raise records.file.fault(
                records.line + records.data.count(b"\n", 0, good.end()),
                "a cell goes on after its closing quote. If quotes are text, turn `quote` off.",
            )


def cells(record: bytes, delimiter: str, quote: bool, raw: bool = False) -> list[str]:
    """With `raw`, the cells keep their quotes."""
    texts = [cell.decode().strip() for cell, _ in _cells_and_ends(record, delimiter, quote)]
    if raw or not quote:
        return texts
    return [text[1:-1].replace('""', '"') if text.startswith('"') else text for text in texts]


def _cells_and_ends(data: bytes, delimiter: str, quote: bool) -> list[tuple[bytes, bytes]]:
    mark = re.escape(delimiter[0].encode())
    cell = _cell(delimiter, rb"[^%s\n]*+") if quote else rb"[^%s\n]*+" % mark
    return re.findall(rb"(%s)(%s|\n)" % (cell, _between(delimiter)), data)


def unspaced(data: bytes, delimiter: str, quote: bool) -> bytes:
    """Records without the space that follows each delimiter."""
    if not delimiter[1:]:
        return data
    if not quote or b'"' not in data:
        return data.replace(delimiter.encode(), delimiter[0].encode())
    return b"".join(cell + end[:1] for cell, end in _cells_and_ends(data, delimiter, quote))


def sniff(file: File, options: Options) -> Dialect | None:
    """None for a file without any content."""
    lines = _head(file, options, None, None)
    if lines is None:
        return None
    if b"\r" in re.sub(rb'"[^"]*"', b"", lines.record(0)).rstrip(b"\r\n"):
        raise file.fault(1, "its lines end in a carriage return alone. Save it with LF or CRLF.")
    skip, delimiter = options.skip or 0, options.delimiter
    if declared := re.fullmatch(rb'"?sep=(.)"?\s*', lines.record(0)):
        skip, delimiter = max(skip, 1), delimiter or declared[1].decode()
    place = lines.place_after(min(skip, len(lines))) if skip else None
    lines = _head(file, options, place, None) if place else lines
    delimiter = delimiter or _delimiter(file, options, lines)
    delimiter += " " * _is_spaced(lines, delimiter, options)
    records = _head(file, options, place, delimiter)
    records = records and records.without(b" \t\r\n" + delimiter.encode())
    if not records:
        return None
    rows = _rows(records, delimiter, options.quote)
    width = _usual_width(rows)
    if options.header is False:
        return Dialect(delimiter, [f"V{n + 1}" for n in range(width)], place or [0, 1])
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
    dialect = Dialect(delimiter, header, records.place_after(first + 1))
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


def _is_spaced(lines: Records | None, delimiter: str, options: Options) -> bool:
    """Whether every cell after a delimiter is empty or starts with a space, the header's too."""
    if lines is None or delimiter == " ":
        return False
    text, mark = lines.data[: lines.ends[-1]], re.escape(delimiter.encode())
    bare = re.sub(rb'"[^"]*"', b'""', text) if options.quote else text
    # Without a header, a single column of such cells may be words with their own space.
    shown = mark + (rb' ("|.*%s )' % mark if options.header is False else b" ")
    return bool(re.search(shown, bare)) and not re.search(rb"%s[^%s \r\n]" % (mark, mark), bare)


def _has_two_headers(rows: list[list[str]]) -> bool:
    """A row of group names has gaps, with names beneath them and numbers beneath those."""
    if len(rows) < 3 or any(map(_NUMBER.fullmatch, rows[1])):
        return False
    gaps = [below for name, below in zip(rows[0][1:], rows[1][1:], strict=False) if not name]
    return any(gaps) and any(map(_NUMBER.fullmatch, rows[2]))


def _checked_names(header: list[str], records: Records, first: int, options: Options) -> int:
    """How many columns have a name."""
    named = [name for name in header if name]
    positions = named == [str(n) for n in range(len(named))]
    problem = None
    if options.header is None and not positions and all(map(_NUMBER.fullmatch, named)):
        problem = "this line has only numbers. Set `header` to say whether it names the columns."
    elif repeated := [name for name, count in collections.Counter(named).items() if count > 1]:
        problem = f"the column name {repeated[0]!r} repeats. See `header` and `skip`."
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
    file: File, options: Options, place: list[int] | None, delimiter: str | None
) -> Records | None:
    ends = (
        line_ends if delimiter is None else functools.partial(record_ends, delimiter, options.quote)
    )
    with closing(read_records(file, options, place, ends)) as source:
        records = next(source, None)
    count = max(_SAMPLE_RECORDS, (options.skip or 0) + 1)
    return records and replace(records, starts=records.starts[:count], ends=records.ends[:count])


def _rows(records: Records, delimiter: str, quote: bool) -> list[list[str]]:
    return [cells(records.record(number), delimiter, quote) for number in range(len(records))]


def _usual_width(rows: list[list[str]]) -> int:
    counts = collections.Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _delimiter(file: File, options: Options, lines: Records | None) -> str:
    """The one that cuts most lines into equally many cells."""
    scores: dict[str, tuple[float, list[list[str]]]] = {}
    for delimiter in _DELIMITERS if lines else ():
        assert lines is not None
        ends = record_ends(delimiter, options.quote, lines.data[: lines.ends[-1]])
        sample = replace(lines, starts=np.r_[0, ends][:-1], ends=ends).without(b" \r\n")
        rows = _rows(sample, delimiter, options.quote)
        width = _usual_width(rows) if rows else 0
        # If the first lines do not have it, it is only a character within the one column.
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
