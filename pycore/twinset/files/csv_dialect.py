"""How a delimited file is laid out: its delimiter, its header, and what comes before that."""

from __future__ import annotations

import collections
import csv
import functools
import re
from contextlib import closing
from dataclasses import dataclass, replace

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
    delimiter: str
    #: "" for a column that has no name.
    names: list[str]
    #: The byte and the line at which the rows start.
    start: list[int]
    #: Whether text is quoted as R quotes it, so that an empty text differs from a missing one.
    quotes_text: bool


def record_ends(delimiter: str, data: bytes) -> Indices:
    """The ends of the lines that are not inside quotes."""
    ends = line_ends(data)
    if b'"' not in data:
        return ends
    quotes = np.flatnonzero(np.frombuffer(data, np.uint8) == ord('"'))
    if not (np.searchsorted(quotes, ends) % 2).any():
        return ends
    # A quote counts only at the start of a field, so a stray one, as in 5" disk, opens nothing.
    pattern, found = _record_pattern(delimiter), [0]
    while match := pattern.match(data, found[-1]):
        found.append(match.end())
    return np.array(found[1:], np.int64)


@functools.cache
def _record_pattern(delimiter: str) -> re.Pattern[bytes]:
    mark = re.escape(delimiter.encode())
    field = rb'(?:"[^"]*+(?:""[^"]*+)*+"|(?!"))[^%s\n]*+' % mark
    return re.compile(rb"%s(?:%s%s)*+\n" % (field, mark, field))


def cells(record: bytes, delimiter: str) -> list[str]:
    # The csv module refuses long fields, and only their count matters here.
    text = re.sub(r'([^"%s]{4096})[^"%s]+' % ((re.escape(delimiter),) * 2), r"\1", record.decode())
    try:
        return next(csv.reader([text.replace("\r", " ").rstrip(" \n")], delimiter=delimiter), [])
    except csv.Error:
        return text.split(delimiter)


def sniff(file: File, options: Options) -> Dialect | None:
    """None for a file without any content."""
    lines = _head(file, options, None, None)
    if lines is None:
        return None
    if b"\r" in lines.record(0).rstrip(b"\r\n") and b'"' not in lines.record(0):
        raise file.fault(1, "its lines end in a carriage return alone. Save it with LF or CRLF.")
    skip, delimiter = options.skip or 0, options.delimiter
    if declared := re.fullmatch(rb'"?sep=(.)"?\s*', lines.record(0)):
        skip, delimiter = max(skip, 1), delimiter or declared[1].decode()
    place = lines.place_after(min(skip, len(lines))) if skip else None
    delimiter = delimiter or _delimiter(file, options, place)
    records = _head(file, options, place, delimiter)
    records = records and records.without(b" \t\r\n" + delimiter.encode())
    if not records:
        return None
    rows = _rows(records, delimiter)
    width = _usual_width(rows)
    first = 0
    while options.skip is None and _is_title(rows[first:], width):
        first += 1
    header = [name.strip() for name in rows[first]]
    if options.header is False:
        start = records.place_after(first) if first else place or [0, 1]
        return Dialect(delimiter, [f"V{n + 1}" for n in range(width)], start, False)
    named = [name for name in header if name]
    positions = named == [str(n) for n in range(len(named))]
    if options.header is None and not positions and all(map(_NUMBER.fullmatch, named)):
        raise file.fault(
            records.line_of(first),
            "this line has only numbers. Set `header` to say whether it names the columns.",
        )
    # R's write.table() gives the row names no cell in the header.
    header = ["", *header] if len(header) == width - 1 and len(rows) > first + 1 else header
    if repeated := [name for name, count in collections.Counter(named).items() if count > 1]:
        raise file.fault(
            records.line_of(first),
            f"the column name {repeated[0]!r} repeats. See `header` and `skip`.",
        )
    quoted = records.record(first).count(b'"') >= 2 * len(named)
    return Dialect(delimiter, header, records.place_after(first + 1), quoted)


def _head(
    file: File, options: Options, place: list[int] | None, delimiter: str | None
) -> Records | None:
    ends = line_ends if delimiter is None else functools.partial(record_ends, delimiter)
    with closing(read_records(file, options, place, ends)) as source:
        records = next(source, None)
    count = max(_SAMPLE_RECORDS, (options.skip or 0) + 1)
    return records and replace(records, starts=records.starts[:count], ends=records.ends[:count])


def _rows(records: Records, delimiter: str) -> list[list[str]]:
    return [cells(records.record(number), delimiter) for number in range(len(records))]


def _usual_width(rows: list[list[str]]) -> int:
    counts = collections.Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _is_title(rows: list[list[str]], width: int) -> bool:
    """A line above the header fills only its first cell, or fewer cells than the table has."""
    if len(rows) < 2 or width < 2:
        return False
    filled = [bool(cell.strip()) for cell in rows[0]]
    below = [bool(cell.strip()) for cell in rows[1]]
    if len(rows[0]) < width - 1 or (
        filled[0] and sum(filled) == 1 and len(rows[0]) == width and sum(below) > 1
    ):
        return True
    # One cell short is how R heads row names, and those are quoted text or start with a number.
    return (
        len(rows[0]) == width - 1
        and all(below)
        and not any(map(_NUMBER.fullmatch, rows[1]))
        and any(_NUMBER.fullmatch(cell) for row in rows[2:] for cell in row)
    )


def _delimiter(file: File, options: Options, place: list[int] | None) -> str:
    """The one that cuts most lines into equally many cells."""
    lines = _head(file, options, place, None)
    scores: dict[str, tuple[float, list[list[str]]]] = {}
    for delimiter in _DELIMITERS if lines else ():
        assert lines is not None
        ends = record_ends(delimiter, lines.data[: lines.ends[-1]])
        sample = replace(lines, starts=np.r_[0, ends][:-1], ends=ends).without(b" \r\n")
        rows = _rows(sample, delimiter)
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
    if file.suffix in ("tsv", "tab") and ("\t" in scores or not best):
        return "\t"
    if len(best) == 2 and "," in best:
        other = best[1]
        if all(_DECIMAL_COMMA.fullmatch(cell) for row in scores[other][1][1:] for cell in row):
            return other
    if len(best) > 1:
        raise file.fault(None, f"each of {best} cuts it into even columns. Give the `delimiter`.")
    # A single column, in which a comma may be a decimal mark.
    return best[0] if best else "\t" if lines and b"\t" not in lines.data else ","
