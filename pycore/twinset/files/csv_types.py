"""The ways to read a column of text, and the choice among those that fit all of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twinset.errors import DataError, shown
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


def _spells_numbers(text: pa.Array, decimal: str) -> bool:
    """A leading zero makes a code, such as a postcode, and not a number."""
    group = "," if decimal == "." else "."
    whole = rf"(?:0|[1-9]\d*|[1-9]\d{{0,2}}(?:[{group} '\x{{a0}}\x{{202f}}]\d{{3}})+)"
    digits = rf"(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?"
    return _matches(text, rf"[+-]?(?:{digits}|inf|infinity|nan)")


def _number(text: pa.Array, decimal: str) -> pa.Array | None:
    if not _spells_numbers(text, decimal):
        return None
    group = "," if decimal == "." else "."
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


def _moment(text: pa.Array, earliest: int | None, day: str) -> pa.Array | None:
    """Two digits stand for the first such year from `earliest` on, and without it for none."""
    if not _matches(text, day + _TIME):
        return None
    # In 24-01-15, the year may be at either end.
    if pc.any(pc.match_substring_regex(text, r"^\d\d?-\d\d?-\d\d\b")).as_py():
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
    year, short = part["y"], pc.equal(pc.utf8_length(part["y"]), 2)
    if pc.any(short).as_py():
        if earliest is None:
            return None
        full = pc.add(year.cast(pa.int32()), earliest - earliest % 100)
        full = pc.if_else(pc.less(full, earliest), pc.add(full, 100), full)
        year = pc.if_else(short, full.cast(pa.string()), year)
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


def _join(separator: str, *parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, separator)


def _two(digits: pa.Array) -> pa.Array:
    return pc.utf8_lpad(digits, 2, "0")


_DAYS = {
    "ymd": r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)",
    "dmy": rf"(?P<d>\d\d?)[-/](?P<m>\d\d?)[-/]{_YEAR}",
    "mdy": rf"(?P<m>\d\d?)[-/](?P<d>\d\d?)[-/]{_YEAR}",
    "d.m.y": r"(?P<d>\d\d?)\.(?P<m>\d\d?)\.(?P<y>\d{4})",
    "d mon y": rf"(?P<d>\d\d?)[- ](?P<m>[a-z]{{3,9}})[- ]{_YEAR}",
    "mon d y": r"(?P<m>[a-z]{3,9})\.? (?P<d>\d\d?),? (?P<y>\d{4})",
}
#: Loaders' states hold these names.
_PARSERS = ("boolean", ".", ",", *_DAYS)
#: The first year that two digits stand for in POSIX, and so in R and Python.
POSIX_YEAR = 1969


def earliest_year(options: Options) -> int | None:
    return int(options.date_format[4:] or POSIX_YEAR) if options.date_format else None


def tidy(text: pa.Array) -> pa.Array:
    """Text as the parsers take it: trimmed, in lower case, and null where it is missing."""
    lower = pc.ascii_lower(pc.utf8_trim_whitespace(text))
    lower = pc.replace_substring(lower, "\N{MINUS SIGN}", "-")
    return pc.if_else(pc.is_in(lower, pa.array(_MISSING)), None, lower)


def parse(tidied: pa.Array, parser: str, earliest: int | None) -> pa.Array | None:
    try:
        if parser in _DAYS:
            return _moment(tidied, earliest, _DAYS[parser])
        return _boolean(tidied) if parser == "boolean" else _number(tidied, parser)
    except pa.ArrowInvalid:
        return None


def convert(
    text: pa.Array, parser: str, target: pa.DataType, earliest: int | None
) -> pa.Array | None:
    """None unless every value fits. Each distinct one is parsed once."""
    coded = text.dictionary_encode()
    distinct = tidy(coded.dictionary)
    if distinct.null_count == len(distinct):
        return pa.nulls(len(text), target)
    values = parse(distinct, parser, earliest)
    values = None if values is None else cast(values, target)
    return None if values is None else values.take(coded.indices)


def cast(values: pa.Array, target: pa.DataType) -> pa.Array | None:
    """None if that would lose a digit, a time of day or a zone."""
    if values.type == target:
        return values
    if pa.types.is_timestamp(values.type) and not (
        pa.types.is_timestamp(target) and (values.type.tz is None) == (target.tz is None)
    ):
        return None
    try:
        return values.cast(target)
    except pa.ArrowException:
        return None


def parsers_like_arrow(arrow_type: pa.DataType) -> tuple[str, ...]:
    """The parsers that give the same values as Arrow's own does for this type."""
    if pa.types.is_null(arrow_type):
        return _PARSERS
    if pa.types.is_temporal(arrow_type):
        return ("ymd",)
    if pa.types.is_boolean(arrow_type):
        return ("boolean",)
    return (".", ",") if pa.types.is_integer(arrow_type) else (".",)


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

    def see_typed(self, values: pa.Array) -> bool:
        """Values that Arrow has parsed. False if only their text can show what fits them."""
        if values.null_count == len(values):
            return True
        if pa.types.is_floating(values.type) and "," in self.fits and not _shows_a_point(values):
            return False
        self.filled = self.has_words = True
        self._narrow(dict.fromkeys(parsers_like_arrow(values.type), values))
        return True

    def _narrow(self, results: dict[str, pa.Array | None]) -> None:
        whole = [v for v in results.values() if v is not None and pa.types.is_integer(v.type)]
        self.has_long = self.has_long or (bool(whole) and is_long(whole[0]))
        for name in list(self.fits):
            values = results.get(name)
            merged = None if values is None else _merge(self.fits[name], values.type)
            if merged is None or (self.has_long and pa.types.is_floating(merged)):
                del self.fits[name]
            else:
                self.fits[name] = merged

    def see(
        self, text: pa.Array, fault_at: Callable[[int, str], Exception], earliest: int | None
    ) -> None:
        if not self.fits:
            return
        originals = text.unique()
        tidied = tidy(originals)
        self.has_words |= bool(pc.any(pc.not_equal(originals, "")).as_py())
        originals, distinct = originals.filter(tidied.is_valid()), tidied.drop_null()
        if not len(distinct):
            return
        self.filled = True
        results = {name: parse(distinct, name, earliest) for name in self.fits}
        self._narrow(results)
        for a, b in ((".", ","), ("dmy", "mdy")):
            if a in self.fits and b in self.fits:
                self.has_comma |= bool(pc.any(pc.match_substring(distinct, ",")).as_py())
                sides = [results[name].cast(pa.string()) for name in (a, b)]  # type: ignore[union-attr]
                at = pc.index(pc.not_equal(*sides), True).as_py()
                if at >= 0 and self.doubt is None:
                    row = pc.index(text, originals[at]).as_py()
                    self.doubt = (originals[at].as_py(), fault_at(row, ""))


def is_long(numbers: pa.Array) -> bool:
    """Whether any is beyond the integers that a float holds."""
    dtype = np.int64 if pa.types.is_integer(numbers.type) else np.float64
    values = np.frombuffer(numbers.buffers()[1], dtype, len(numbers), numbers.offset * 8)
    if not len(values) or not (
        np.fmax.reduce(values) >= 2**53 or np.fmin.reduce(values) <= -(2**53)
    ):
        return False
    # The place of a missing value may hold anything.
    return not numbers.null_count or is_long(numbers.drop_null())


def _shows_a_point(numbers: pa.Array) -> bool:
    """Whether one of the first has a fraction that is neither like 1.234 nor like 1e-04."""
    values = np.abs(numbers[:256].to_numpy(zero_copy_only=False))
    return bool(((values > 0.01) & (values < 1e9) & (values.round(3) != values)).any())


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
    order = (options.date_format or "")[:3]
    for given in (options.decimal or "", order):
        fits.pop(refused.get(given, ""), None)
    if not fits:
        if asked is None:
            return (None, pa.string()) if seen.has_words else (options.decimal or ".", pa.float64())
        if pa.types.is_temporal(asked):
            return order or "ymd", asked
        return "boolean" if pa.types.is_boolean(asked) else options.decimal or ".", asked
    parser = next(iter(fits))
    if len(fits) > 1 and seen.doubt is not None:
        evident = alone & set(fits)
        if len(evident) == 1:
            parser = evident.pop()
        elif parser != "." or seen.has_comma or delimiter == ";":
            value, place = seen.doubt
            fix = '`decimal`, "." or ","' if parser == "." else '`date_format`, "dmy" or "mdy"'
            raise DataError(
                f"{place}`{name}` holds {shown(value)}, which can be read in two ways. "
                f"Give the {fix}."
            )
    if asked == pa.timestamp("us") and (zone := getattr(fits[parser], "tz", None)):
        # "timestamp" does not say whether there is a zone, so the file's is kept.
        return parser, pa.timestamp("us", zone)
    return parser, asked or fits[parser]
