"""Checks that the batches of a pass fit together, as the items of one batch must."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from twinset.errors import DataError, Field, Row
from twinset.values.arrow import innermost, is_number, is_text
from twinset.values.column import Column, Kind, is_tensor
from twinset.values.tree import Path, Tree, leaves

#: By the kind of a numpy type. Integers and floats may meet, as they may within a batch.
_SORTS = dict.fromkeys("iufc", "numbers") | dict.fromkeys("UT", "text")
_SORTS |= {"b": "logicals", "m": "durations", "M": "times"}
_ARROW_SORTS = [
    *[(is_text, "text"), (pa.types.is_boolean, "logicals"), (is_number, "numbers")],
    *[(pa.types.is_date, "dates"), (pa.types.is_timestamp, "times")],
]
_PYTHON_SORTS = [(str, "text"), (bool, "logicals"), (int, "numbers"), (float, "numbers")]


class Schema(NamedTuple):
    #: What sort of values each field has, and its levels or column names, where known.
    fields: dict[Path, tuple[str | None, tuple[object, ...] | None]]
    #: The batch's first row, for messages.
    row: int

    @classmethod
    def of(cls, batch: Tree, row: int) -> Schema:
        fields = {
            path: (_sort(leaf), _labels(leaf.kind) if isinstance(leaf, Column) else None)
            for path, leaf in leaves(batch)
        }
        return cls(fields, row)

    def extended(self, other: Schema) -> Schema:
        """What is known from both batches. Raises if they differ."""
        if other.fields == self.fields:
            return self
        names = [{_name(path): None for path in side.fields} for side in (self, other)]
        if names[0].keys() != names[1].keys():
            odd = next(
                name for name in names[0] | names[1] if (name in names[0]) != (name in names[1])
            )
            found = ["there", "absent"] if odd in names[0] else ["absent", "there"]
            raise self._differs(other, odd, *found)
        fields = dict(self.fields)
        for path, (sort, levels) in other.fields.items():
            known, known_levels = fields.get(path, (None, None))
            if sort and known and sort != known:
                raise self._differs(other, path, known, sort)
            if levels and known_levels and levels != known_levels:
                both = (f"labelled ({', '.join(map(str, x[:9]))})" for x in (known_levels, levels))
                raise self._differs(other, path, *both)
            fields[path] = (known or sort, known_levels or levels)
        return Schema(fields, self.row)

    def _differs(self, other: Schema, path: Path, a: str, b: str) -> DataError:
        return DataError(
            "{field} is {a} in the batch of row {first}, and {b} in that of row {second}. "
            "Give all rows the same fields, types, levels and column names.",
            field=Field(path),
            a=a,
            b=b,
            first=Row(self.row),
            second=Row(other.row),
        )


def _name(path: Path) -> Path:
    """A list within an item may have any length, so its positions are no fields of their own."""
    return next((path[:at] for at in range(1, len(path)) if isinstance(path[at], int)), path)


def _labels(kind: Kind) -> tuple[object, ...] | None:
    names = kind.axis_names() if kind.origin else ()
    return kind.levels or (tuple(names[0]) if names and names[0] else None)


def _sort(values: object) -> str | None:
    if isinstance(values, Column):
        if values.missing is not None and values.missing.all():
            return None
        return "codes" if values.kind.codes else _sort(values.values)
    if isinstance(values, list):
        return next(filter(None, map(_sort, values[:8])), None)
    if isinstance(values, pa.Array):
        inner = innermost(values.type)
        return next((sort for test, sort in _ARROW_SORTS if test(inner)), None)
    if isinstance(values, np.ndarray | np.generic) and values.size:
        return "dates" if values.dtype == "M8[D]" else _SORTS.get(values.dtype.kind)
    if is_tensor(values):
        return None if "bool" in str(getattr(values, "dtype", "")) else "numbers"
    return next((sort for cls, sort in _PYTHON_SORTS if isinstance(values, cls)), None)
