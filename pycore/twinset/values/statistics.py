"""Statistics of each field, from batches that are seen once.

The result is JSON: for each field's name, `count` and `missing`, and then `mean`, `sd`, `min` and
`max`, with any names of `columns` and whether it is `logical`, or `levels` and `frequencies`.
What is undefined or infinite is None.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from twinset.errors import ArgumentError, DataError, Field, Verb, shown
from twinset.values.column import Column, describe, is_untyped_gap
from twinset.values.labels import Label, holds_labels, labels_of
from twinset.values.numbers import as_numbers, gaps_in, holds_numbers, is_logical
from twinset.values.rows import Rows, batch_or_ragged
from twinset.values.tree import Key, Path, checked_key, leaves, name_of

#: One field's statistics. They may have been through any JSON library, so their types vary.
Entry: TypeAlias = Mapping[str, Any]
Statistics: TypeAlias = Mapping[str, Entry]
Floats = NDArray[np.float64]

_JSON_SCALARS = {str, int, float, bool, type(None)}

MOST_LEVELS = 1_000_000
_MOST_LEVEL_CHARACTERS = 2**25
#: Numbers are summed in blocks of this size, so that the sums do not depend on how they were read.
_BLOCK_VALUES = 2**13


def statistics_of(
    blocks: Iterable[Rows], fields: Collection[Key], categorical: Collection[Key]
) -> dict[str, dict[str, Any]]:
    """Of `fields`, or of all. The numbers in the fields `categorical` count as labels."""
    tallies: dict[str, _Tally] = {}
    for rows in blocks:
        batch = batch_or_ragged(rows)
        labelled = {checked_key(batch, key) for key in categorical}
        chosen = {checked_key(batch, key) for key in fields}
        seen: set[str] = set()
        for path, leaf in leaves(batch):
            key = path[0] if path else None
            if not chosen or key in chosen or key in labelled:
                name = name_of(batch, path)
                if name not in tallies:
                    tallies[name] = _Tally(path, key in labelled, bool(chosen))
                if name in seen:
                    raise DataError(
                        "Two fields go by the name {name}. Rename one.", name=shown(name)
                    )
                seen.add(name)
                tallies[name].add(as_numbers(leaf, path, rows.index))
    return {name: tally.result() for name, tally in tallies.items()}


class _Tally:
    """One field. Its sort shows only with the first batch in which it is not all missing."""

    def __init__(self, path: Path, categorical: bool, asked_for: bool) -> None:
        self._path, self._categorical, self._asked_for = path, categorical, asked_for
        self._values: _Moments | _Levels | _Count | None = None
        self._blank_rows, self._type, self._are_sequences = 0, "", False

    def add(self, column: Column) -> None:
        if _shows_no_type(column):
            self._blank_rows += len(column)
            return
        labels = self._categorical or holds_labels(column)
        sort = _Levels if labels else _Moments if holds_numbers(column) else _Count
        if self._values is None:
            self._values, self._type = sort(column), describe(column)
            self._are_sequences = _holds_sequences(column)
        if type(self._values) is not sort or not self._values.fits(column):
            if not (self._are_sequences and _holds_sequences(column)):
                raise DataError(
                    "{field} is {a} in some rows and {b} in others.",
                    field=Field(self._path),
                    a=self._type,
                    b=describe(column),
                )
            # Rows of unequal length have no statistics by position, so they are only counted.
            if isinstance(self._values, _Moments):
                self._values = _Count(column, self._values.rows)
            column = Column(list(column.values))
        self._values.add(column, self._path)
        if self._asked_for and isinstance(self._values, _Levels) and self._values.overflowed:
            raise DataError(
                "{field} has too many distinct values to be a label. The limit is {most:,} "
                "values, and 32 million characters in all.",
                field=Field(self._path),
                most=MOST_LEVELS,
            )

    def result(self) -> dict[str, Any]:
        found = {"count": 0, "missing": 0} if self._values is None else self._values.result()
        return found | {"missing": np.add(found["missing"], self._blank_rows).tolist()}


def _holds_sequences(column: Column) -> bool:
    values = column.values
    listed = isinstance(values, list) and not holds_labels(column)
    return listed or (isinstance(values, np.ndarray) and values.ndim > 1)


def _shows_no_type(column: Column) -> bool:
    values = column.values
    if isinstance(values, np.ndarray):
        return values.ndim == 1 and is_untyped_gap(column)
    return all(x is None for x in values) if isinstance(values, list) else values.type == "null"


class _Count:
    def __init__(self, model: Column, count: int = 0) -> None:
        self._count, self._missing = count, 0

    def fits(self, column: Column) -> bool:
        return True

    def add(self, column: Column, path: Path) -> None:
        gaps = gaps_in(column)
        self._missing += int(gaps.sum())
        self._count += int((~gaps).sum())

    def result(self) -> dict[str, Any]:
        return {"count": self._count, "missing": self._missing}


class _Levels(_Count):
    def __init__(self, model: Column) -> None:
        super().__init__(model)
        self._declared, self._is_text = model.kind.levels, holds_labels(model)
        self._seen: Counter[Label] = Counter()
        self._characters, self.overflowed = 0, False

    def fits(self, column: Column) -> bool:
        return column.kind.levels == self._declared and holds_labels(column) == self._is_text

    def add(self, column: Column, path: Path) -> None:
        super().add(column, path)
        if self.overflowed:
            return
        labels, positions = labels_of(column, path)
        counts = np.bincount(positions.ravel() + 1, minlength=len(labels) + 1)[1:]
        self._characters += sum(len(x) for x in labels if type(x) is str and x not in self._seen)
        self._seen.update(dict(zip(labels, counts.tolist(), strict=True)))
        if len(self._seen) > MOST_LEVELS or self._characters > _MOST_LEVEL_CHARACTERS:
            self._seen, self.overflowed = Counter(), True

    def result(self) -> dict[str, Any]:
        if self.overflowed:
            return super().result()
        seen: Any = self._seen
        levels = list(self._declared or sorted(seen))
        if any(isinstance(level, float) and not math.isfinite(level) for level in levels):
            raise DataError("An infinite number cannot be a level.")
        return super().result() | {"levels": levels, "frequencies": [seen[x] for x in levels]}


class _Moments:
    """Each position of an array has its own statistics.

    Values are taken relative to the first, so that a large offset costs no digits and a constant
    has no spread. Blocks are merged by the formula of Chan, Golub and LeVeque.
    """

    def __init__(self, model: Column) -> None:
        self._shape, self._columns = model.values.shape[1:], _column_names(model)
        self._logical = is_logical(model)
        width = math.prod(self._shape)
        self._block_rows = max(16, _BLOCK_VALUES // max(1, width))
        self._waiting, self.rows = np.empty((width, 0)), 0
        self._count = np.zeros(width, np.int64)
        self._origin, self._least, self._most = np.full((3, width), np.nan)
        self._mean, self._squares = np.zeros((2, width))

    def fits(self, column: Column) -> bool:
        return (column.values.shape[1:], _column_names(column)) == (self._shape, self._columns)

    def add(self, column: Column, path: Path) -> None:
        held, rows = self._waiting.shape[1], len(column)
        self.rows += rows
        values = np.empty((len(self._count), held + rows))
        values[:, :held] = self._waiting
        values[:, held:] = column.values.reshape(rows, len(values)).T
        if column.missing is not None:
            values[:, held:][column.missing.reshape(rows, len(values)).T] = np.nan
        whole = (held + rows) // self._block_rows * self._block_rows
        for start in range(0, whole, self._block_rows):
            self._merge(values[:, start : start + self._block_rows])
        self._waiting = values[:, whole:].copy()

    def _merge(self, block: Floats) -> None:
        gaps = np.isnan(block)
        first = np.take_along_axis(block, gaps.argmin(axis=1)[:, None], axis=1)[:, 0]
        self._origin = np.where(self._count > 0, self._origin, first)
        self._least = np.fmin(self._least, np.fmin.reduce(block, axis=1))
        self._most = np.fmax(self._most, np.fmax.reduce(block, axis=1))
        count = block.shape[1] - np.count_nonzero(gaps, axis=1)
        with np.errstate(invalid="ignore", over="ignore"):
            values = block - self._origin[:, None]
            values[gaps] = 0
            mean = values.sum(axis=1) / np.maximum(count, 1)
            values -= mean[:, None]
            values[gaps] = 0
            step, weight = mean - self._mean, count / np.maximum(self._count + count, 1)
            self._squares += np.square(values, out=values).sum(axis=1)
            self._squares += step * weight * step * self._count
            self._mean += step * weight
        self._count += count

    def result(self) -> dict[str, Any]:
        if self._waiting.shape[1]:
            self._merge(self._waiting)
        count = self._count
        with np.errstate(invalid="ignore", over="ignore"):
            mean = self._origin + self._mean
            sd = np.sqrt(self._squares / np.where(count > 1, count - 1, np.nan))
        found = {"count": count, "missing": self.rows - count}
        found |= {"mean": mean, "sd": sd, "min": self._least, "max": self._most}
        notes = {"columns": self._columns, "logical": self._logical}
        named = {name: note for name, note in notes.items() if note}
        return {name: _as_json(each.reshape(self._shape)) for name, each in found.items()} | named


def _column_names(column: Column) -> list[str] | None:
    return column.kind.column_names() if column.kind.origin and column.values.ndim > 1 else None


def _as_json(numbers: NDArray[Any]) -> object:
    """`tolist` makes None of what is masked."""
    return (numbers if np.isfinite(numbers).all() else np.ma.masked_invalid(numbers)).tolist()


def checked_statistics(given: object) -> Statistics:
    if not isinstance(given, Mapping) or not all(isinstance(e, Mapping) for e in given.values()):
        raise ArgumentError(
            "`statistics` must be what {verb} returns: an entry for each field, by name.",
            verb=Verb("statistics"),
        )
    return {str(name): entry for name, entry in given.items()}


def _plain(value: object) -> object:
    """JSON as it was before a library boxed its scalars, or respelled its nulls."""
    if isinstance(value, list | tuple):
        return list(value if set(map(type, value)) <= _JSON_SCALARS else map(_plain, value))
    if isinstance(value, Mapping):
        return None
    convert = getattr(value, "to_pylist", None) or getattr(value, "tolist", None)
    return value if convert is None else convert()


def levels_in(entry: Entry, name: str) -> tuple[Label, ...]:
    given: Any = _plain(entry["levels"])
    levels = tuple(given) if isinstance(given, list) else (given,)
    if not set(map(type, levels)) <= _JSON_SCALARS or len(set(levels)) < len(levels):
        raise ArgumentError(
            "The levels of {field} in `statistics` must be distinct texts or numbers.",
            field=Field((name,)),
        )
    return levels


def numbers_in(entry: Entry, statistic: str, name: str) -> Floats:
    """A statistic as a flat array, with NaN where it is undefined."""

    def flat(value: Any) -> list[float]:
        if isinstance(value, list):
            return [number for part in value or [None] for number in flat(part)]
        return [math.nan if value is None or value == "NA" else float(value)]

    try:
        return np.array(flat(_plain(entry[statistic])))
    except (KeyError, TypeError, ValueError):
        raise ArgumentError(
            "`statistics` must have a number as the `{statistic}` of {field}.",
            statistic=statistic,
            field=Field((name,)),
        ) from None


class ByPosition(NamedTuple):
    """A statistic for each position of a row, and the names of the columns if they had any."""

    numbers: Floats
    columns: list[str] | None

    @classmethod
    def of(cls, entry: Entry, statistic: str, name: str) -> ByPosition:
        given: Any = _plain(entry.get("columns"))
        columns = [given] if isinstance(given, str) else given
        return cls(numbers_in(entry, statistic, name), columns)


def shaped_like(column: Column, statistic: ByPosition, path: Path) -> Floats:
    """The statistic in the shape of a row. It also fits each step of a window of such rows."""
    (numbers, names), own = statistic, _column_names(column)
    if names and own and names != own:
        raise DataError(
            "{field} has the columns {own}, but its statistics are of {names}.",
            field=Field(path),
            own=shown(own),
            names=shown(names),
        )
    shape = column.values.shape[1:]
    for axis in range(len(shape) + 1):
        if math.prod(shape[axis:]) == numbers.size:
            return numbers.reshape(shape[axis:])
    raise DataError(
        "{field} is {type}, but its statistics are of {n} values a row.",
        field=Field(path),
        type=describe(column),
        n=numbers.size,
    )


def undefined_mean(path: Path) -> DataError:
    return DataError(
        "{field} has no mean or no spread in the statistics: its values were all missing, or some "
        "were infinite or too extreme.",
        field=Field(path),
    )
