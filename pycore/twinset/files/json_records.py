"""Cuts a JSON file into objects, whether it holds one a line, an array, or a pandas frame."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from twinset.arguments import Indices
from twinset.files.csv_dialect import ROW_NAMES
from twinset.files.format import Options
from twinset.files.paths import File
from twinset.files.records import Records, line_ends, positions, read_records

#: Arrow's own files hold at most 64 levels, and its JSON reader has no limit but the stack.
MAX_DEPTH = 60
_BLANK = b" \t\r\n"
_FRAME = re.compile(rb'\s*\{"(?:[^"\\]|\\.)*":\{"-?\d+":')
_BEFORE_FIRST, _BETWEEN = re.compile(rb"\s*(?=[{\]])"), re.compile(rb"\s*(?:,\s*(?=\{)|(?=\]))")


def json_records(
    file: File, options: Options, place: list[int] | None, by_line: bool
) -> Generator[Records]:
    """Blocks that are not empty. With `by_line`, a .json file is never taken for a frame."""
    head = file.head(2**12, options.encoding)
    start = head.removeprefix(codecs.BOM_UTF8)
    if start.lstrip().startswith(b"["):
        opening = head.index(b"[") + 1
        yield from _elements(file, options, [opening, 1 + head.count(b"\n", 0, opening)], place)
    elif (
        not by_line
        and file.suffix == "json"
        and _FRAME.match(start)
        and (frame := _frame(file, options))
    ):
        done = int(frame.ends.searchsorted(place[0], "right")) if place else 0
        yield from filter(
            None, [replace(frame, starts=frame.starts[done:], ends=frame.ends[done:])]
        )
    else:
        yield from _lines(file, options, place)


def _lines(file: File, options: Options, place: list[int] | None) -> Generator[Records]:
    with closing(read_records(file, options, place)) as source:
        yield from filter(None, (block.without(_BLANK) for block in source))


def only_object(file: File, options: Options) -> dict[str, object] | None:
    """The content of a file that is one object on one line."""
    with closing(_lines(file, options, None)) as source, suppress(ValueError, RecursionError):
        first = next(source, None)
        if first is not None and len(first) == 1 and next(source, None) is None:
            content = json.loads(first.record(0))
            return content if isinstance(content, dict) else None
    return None


def _frame(file: File, options: Options) -> Records | None:
    """By default, pandas writes an object for each column, whose keys are the row labels."""
    content = only_object(file, options) or {}
    columns = {name: column for name, column in content.items() if isinstance(column, dict)}
    if len(columns) < len(content) or len({tuple(column) for column in columns.values()}) != 1:
        return None
    labels = list(next(iter(columns.values())))
    if all(labels != [str(n + base) for n in range(len(labels))] for base in (0, 1)):
        columns = {ROW_NAMES: dict(zip(labels, labels, strict=True))} | columns
    rows = ({name: column[label] for name, column in columns.items()} for label in labels)
    data = "".join(f"{json.dumps(row)}\n" for row in rows).encode()
    ends = line_ends(data)
    return Records(file, data, 0, 1, np.r_[0, ends[:-1]], ends, derived=True)


def _elements(
    file: File, options: Options, start: list[int], place: list[int] | None
) -> Generator[Records]:
    closed, problem = False, "this is not a JSON array of objects"
    unfinished = f"{problem}, or it is cut short."
    with closing(
        read_records(file, options, place or start, _element_ends, unfinished=unfinished)
    ) as source:
        for block in source:
            starts = []
            for at, end in zip(block.starts.tolist(), block.ends.tolist(), strict=True):
                gap = _BEFORE_FIRST if block.offset + at == start[0] else _BETWEEN
                if closed or not (found := gap.match(block.data, at)):
                    raise file.fault(block.line + block.data.count(b"\n", 0, end), f"{problem}.")
                closed = block.data[found.end()] == ord("]")
                starts += [] if closed else [found.end()]
            if starts:
                yield replace(block, starts=np.array(starts), ends=block.ends[: len(starts)])
    if not closed:
        raise file.fault(None, unfinished)


def _element_ends(data: bytes) -> Indices:
    """Where an array's objects end, and then the array."""
    brackets, steps = _brackets(data)
    return brackets[(np.cumsum(steps) <= 0) & (steps < 0)] + 1


def _brackets(data: bytes) -> tuple[Indices, Indices]:
    """Where the brackets outside strings are, and 1 for each that opens or -1 if it closes."""
    data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
    # [ and ] differ from { and } in one bit.
    folded = np.frombuffer(data, np.uint8) | 32
    found = np.flatnonzero((folded == ord("{")) | (folded == ord("}")))
    found = found[positions(data, b'"').searchsorted(found) % 2 == 0]
    return found, np.where(folded[found] == ord("{"), 1, -1)


def too_deep(records: Records) -> int | None:
    """The first record that is nested more deeply than the limit."""
    opening = np.flatnonzero(np.frombuffer(records.data, np.uint8) | 32 == ord("{"))
    counts = opening.searchsorted(records.ends) - opening.searchsorted(records.starts)
    if counts.max() <= MAX_DEPTH:
        return None
    brackets, steps = _brackets(records.joined())
    deep = brackets[np.cumsum(steps) > MAX_DEPTH]
    lengths = np.cumsum(records.ends - records.starts)
    return int(lengths.searchsorted(deep[0], "right")) if len(deep) else None
