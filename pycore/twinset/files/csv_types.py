"""The ways to read a column of text, and the choice among those that fit all of it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from twinset.errors import DataError
from twinset.files.format import Options

#: Missing in a column of numbers, dates or booleans. In text, only an unquoted NA is.
_MISSING = ("", "na", "n/a", "#n/a", "null", "<na>", "nat")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_TIME = (
    r"(?:[t ]+(?P<H>\d{1,2}):(?P<M>\d\d)(?::(?P<S>\d\d(?:\.\d{1,9})?))?"
    r" ?(?P<half>[ap]m)? ?(?P<zone>z|utc|[+-]\d\d:?(?:\d\d)?)?)?"
)
_YEAR = r"(?P<y>\d{4}|\d\d)"


def _matches(text: pa.Array, pattern: str) -> bool:
    return pc.all(pc.match_substring_regex(text, f"^(?:{pattern})$")).as_py() is not False


def _boolean(text: pa.Array) -> pa.Array | None:
    return pc.equal(text, "true") if _matches(text, "true|false") else None


def _number(text: pa.Array, decimal: str, group: str) -> pa.Array | None:
    """A leading zero makes a code, such as a postcode, and not a number."""
    whole = rf"(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group} '\x{{a0}}\x{{202f}}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?"
    if not _matches(text, rf"[+-]?(?:{digits}|inf|infinity|nan)"):
        return None
    bare = pc.replace_substring_regex(text, rf"^\+|[{group} '\x{{a0}}\x{{202f}}]", "")
    bare = pc.replace_substring(bare, decimal, ".")
    integers = pc.match_substring_regex(bare, r"^-?\d+$")
    if pc.all(integers).as_py() is not False:
        return bare.cast(pa.int64())
    # This raises for an integer that a float would round.
    bare.filter(integers).cast(pa.int64()).cast(pa.float64())
    floats = bare.cast(pa.float64())
    overflows = pc.and_(pc.is_inf(floats), pc.invert(pc.match_substring(bare, "inf")))
    return None if pc.any(overflows).as_py() else floats


def _moment(text: pa.Array, day: str) -> pa.Array | None:
    # In 24-01-15, the year may be at either end.
    short = pc.any(pc.match_substring_regex(text, r"^\d\d?-\d\d?-\d\d\b")).as_py()
    if short or not _matches(text, day + _TIME):
        return None
    found = pc.extract_regex(text, f"^{day}{_TIME}$")
    part = {
        name: pc.struct_field(found, name)
        for name in ("y", "m", "d", "H", "M", "S", "half", "zone")
    }
    given = {name: pc.not_equal(values, "") for name, values in part.items()}
    if "[a-z]" in day:
        months = pc.index_in(pc.utf8_slice_codeunits(part["m"], 0, 3), pa.array(_MONTHS))
        if months.null_count > text.null_count:
            return None
        part["m"] = pc.add(months, 1).cast(pa.string())
    century = pc.if_else(pc.less(part["y"], "69"), "20", "19")
    year = pc.if_else(
        pc.equal(pc.utf8_length(part["y"]), 2), _join("", century, part["y"]), part["y"]
    )
    date = _join("-", year, _two(part["m"]), _two(part["d"]))
    if not pc.any(given["H"]).as_py():
        return date.cast(pa.date32())
    hour = _two(part["H"]).cast(pa.int32())
    noon = pc.if_else(pc.equal(part["half"], "pm"), 12, 0)
    hour = pc.if_else(given["half"], pc.add(pc.if_else(pc.equal(hour, 12), 0, hour), noon), hour)
    clock = _join(":", _two(hour.cast(pa.string())), _two(part["M"]), _two(part["S"]))
    zone = pc.replace_substring_regex(part["zone"], "z|utc", "Z")
    stamps = _join("", _join(" ", date, clock), zone)
    # Either cast raises if only some of the times have a zone.
    unit = "us" if _matches(part["S"], r"\d*(?:\.\d{1,6})?") else "ns"
    return stamps.cast(pa.timestamp(unit, "UTC" if pc.any(given["zone"]).as_py() else None))


def _join(separator: str, *parts: Any) -> pa.Array:
    return pc.binary_join_element_wise(*parts, separator)


def _two(digits: pa.Array) -> pa.Array:
    return pc.utf8_lpad(digits, 2, "0")


_PARSERS: dict[str, Callable[[pa.Array], pa.Array | None]] = {
    "boolean": _boolean,
    ".": functools.partial(_number, decimal=".", group=","),
    ",": functools.partial(_number, decimal=",", group="."),
    "ymd": functools.partial(_moment, day=r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)"),
    "dmy": functools.partial(_moment, day=rf"(?P<d>\d\d?)[-/](?P<m>\d\d?)[-/]{_YEAR}"),
    "mdy": functools.partial(_moment, day=rf"(?P<m>\d\d?)[-/](?P<d>\d\d?)[-/]{_YEAR}"),
    "d.m.y": functools.partial(_moment, day=r"(?P<d>\d\d?)\.(?P<m>\d\d?)\.(?P<y>\d{4})"),
    "d mon y": functools.partial(_moment, day=rf"(?P<d>\d\d?)[- ](?P<m>[a-z]{{3,9}})[- ]{_YEAR}"),
    "mon d y": functools.partial(_moment, day=r"(?P<m>[a-z]{3,9})\.? (?P<d>\d\d?),? (?P<y>\d{4})"),
}


def tidy(text: pa.Array) -> pa.Array:
    """Text as the parsers take it: trimmed, in lower case, and null where it is missing."""
    lower = pc.ascii_lower(pc.utf8_trim_whitespace(text))
    lower = pc.replace_substring(lower, "\N{MINUS SIGN}", "-")
    return pc.if_else(pc.is_in(lower, pa.array(_MISSING)), None, lower)


def parse(tidied: pa.Array, parser: str) -> pa.Array | None:
    try:
        return _PARSERS[parser](tidied)
    except pa.ArrowInvalid:
        return None


def convert(text: pa.Array, parser: str, target: pa.DataType) -> pa.Array | None:
    """None unless every value fits. Each distinct one is parsed once."""
    coded = text.dictionary_encode()
    distinct = tidy(coded.dictionary)
    if distinct.null_count == len(distinct):
        return pa.nulls(len(text), target)
    values = parse(distinct, parser)
    if values is None or (
        pa.types.is_date(target) and values.type != target and not pa.types.is_date(values.type)
    ):
        return None
    if pa.types.is_timestamp(values.type) and (values.type.tz is None) != (target.tz is None):
        return None
    try:
        return values.cast(target).take(coded.indices)
    except pa.ArrowException:
        return None


@dataclass
class Evidence:
    """What has been seen of one column."""

    #: The parsers that fit every value so far, and the type that each gives.
    fits: dict[str, pa.DataType | None] = field(default_factory=lambda: dict.fromkeys(_PARSERS))
    filled: bool = False
    #: A value that the two ways to read numbers, or dates, disagree on, and its file and line.
    doubt: tuple[str, Exception] | None = None
    #: Whether it has any text, even if only such as "N/A".
    has_words: bool = False
    has_comma: bool = False
    #: Whether it has an integer that a float cannot hold.
    has_long: bool = False

    def rule_out_numbers(self) -> None:
        self.fits = {name: found for name, found in self.fits.items() if name not in (".", ",")}

    def see(self, text: pa.Array, fault_at: Callable[[int, Any], Exception]) -> None:
        if not self.fits:
            return
        originals = text.unique()
        tidied = tidy(originals)
        self.has_words |= bool(pc.any(pc.not_equal(originals, "")).as_py())
        originals, distinct = originals.filter(tidied.is_valid()), tidied.drop_null()
        if not len(distinct):
            return
        self.filled = True
        results = {name: parse(distinct, name) for name in self.fits}
        for name, values in results.items():
            merged = None if values is None else _merge(self.fits[name], values.type)
            if values is not None and pa.types.is_integer(values.type):
                extremes = pc.min_max(values).as_py().values()
                self.has_long |= max(map(abs, extremes)) > 2**53
            if merged is None or (self.has_long and pa.types.is_floating(merged)):
                del self.fits[name]
            else:
                self.fits[name] = merged
        for a, b in ((".", ","), ("dmy", "mdy")):
            if a in self.fits and b in self.fits:
                self.has_comma |= bool(pc.any(pc.match_substring(distinct, ",")).as_py())
                sides = [results[name].cast(pa.string()) for name in (a, b)]  # type: ignore[union-attr]
                at = pc.index(pc.not_equal(*sides), True).as_py()
                if at >= 0 and self.doubt is None:
                    row = pc.index(text, originals[at]).as_py()
                    self.doubt = (originals[at].as_py(), fault_at(row, ""))


def _merge(known: pa.DataType | None, new: pa.DataType) -> pa.DataType | None:
    if known is None or known == new:
        return new
    if not pa.types.is_temporal(new):
        return pa.float64()
    zones = {getattr(side, "tz", None) for side in (known, new)}
    units = {getattr(side, "unit", "us") for side in (known, new)}
    return pa.timestamp(min(units), zones.pop()) if len(zones) == 1 else None


def decide(
    columns: dict[str, Evidence], options: Options, delimiter: str
) -> dict[str, tuple[str | None, pa.DataType]]:
    """The parser, or None for text, and the type of each column."""
    # A column that can be read in only one way shows how the file writes numbers, or dates.
    alone = {next(iter(seen.fits)) for seen in columns.values() if len(seen.fits) == 1}
    return {name: _decide(name, seen, options, delimiter, alone) for name, seen in columns.items()}


def _decide(
    name: str, seen: Evidence, options: Options, delimiter: str, alone: set[str]
) -> tuple[str | None, pa.DataType]:
    asked = options.types.get(name)
    if asked is not None and "string" in str(asked):
        return None, asked
    refused = {".": ",", ",": ".", "dmy": "mdy", "mdy": "dmy"}
    fits = dict(seen.fits) if seen.filled else {}
    for given in (options.decimal, options.date_format):
        fits.pop(refused.get(given or "", ""), None)
    if not fits:
        if asked is None:
            return (None, pa.string()) if seen.has_words else (options.decimal or ".", pa.float64())
        if pa.types.is_temporal(asked):
            return options.date_format or "ymd", asked
        return "boolean" if pa.types.is_boolean(asked) else options.decimal or ".", asked
    parser = next(iter(fits))
    if len(fits) > 1 and seen.doubt is not None:
        shown = alone & set(fits)
        if len(shown) == 1:
            parser = shown.pop()
        elif parser != "." or seen.has_comma or delimiter == ";":
            value, place = seen.doubt
            fix = '`decimal`, "." or ","' if parser == "." else '`date_format`, "dmy" or "mdy"'
            raise DataError(
                f"{place}`{name}` holds {value!r}, which can be read in two ways. Give the {fix}."
            )
    return parser, asked or fits[parser]
