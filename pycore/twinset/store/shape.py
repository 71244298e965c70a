"""The JSON that says how flat columns nest, and batches and items from such columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from twinset.errors import DataError, shown
from twinset.store import forms
from twinset.store.forms import AS_STORED, Classes, Form
from twinset.store.from_forms import restore
from twinset.values.arrow import is_text
from twinset.values.column import as_column
from twinset.values.lazy import gathered
from twinset.values.tree import Key, Path, Record, StructWithGaps, Tree, is_users_dataclass

#: A column's name, or a branch as docs/formats.md describes it.
Shape: TypeAlias = Any
#: The column with the forms of a row's values, where they differ from those of their columns.
OWN_FORMS = "twinset.forms"
#: In place of a column's name: the form of a whole item in R, or "" if R did not make it.
R_FORMS = "twinset.r"
#: The last keys of a branch's columns that say where a struct is not missing, and a tuple's length.
VALID, LENGTH = "twinset.valid", "twinset.length"


def column_name(path: Path) -> str:
    return ".".join(map(str, path)) or "value"


def merge_shapes(
    a: Shape, b: Shape, blank_a: set[str], blank_b: set[str], path: Path = ()
) -> Shape:
    """The shape of two sets of rows. A `blank` column of one may be a branch in the other."""
    if isinstance(a, str) and isinstance(b, str):
        return a
    if isinstance(a, str) or isinstance(b, str):
        leaf, branch, blank = (a, b, blank_a) if isinstance(a, str) else (b, a, blank_b)
        if leaf in blank and path:
            return branch | {"present": leaf}
    else:
        own, other = (dict(zip(_keys(each), each["parts"], strict=True)) for each in (a, b))
        uneven = own.keys() != other.keys()
        positional = "keys" not in a and "keys" not in b
        if (positional or not uneven) and a.get("class") == b.get("class"):
            parts = [
                merge_shapes(
                    own.get(key, part), other.get(key, part), blank_a, blank_b, (*path, key)
                )
                for key, part in (own | other).items()
            ]
            return (
                b
                | a
                | {"parts": parts}
                | ({"length": column_name((*path, LENGTH))} if uneven else {})
            )
    raise DataError(
        f"Items must all have the same fields, but some have {shown(column_names(b))} and "
        f"earlier ones {shown(column_names(a))}."
    )


def _keys(branch: Shape) -> Sequence[Key]:
    keys: Sequence[Key] = branch.get("keys", range(len(branch["parts"])))
    return keys


def with_flags(batch: pa.RecordBatch, shape: Shape) -> pa.RecordBatch:
    """Adds the flags that other rows needed. In these, no branch is missing or cut short."""
    names = set(batch.schema.names)
    for branch in _branches(shape):
        values: dict[str, pa.Scalar] = {
            branch[key]: pa.scalar(True) for key in ("present", "valid") if key in branch
        }
        if "length" in branch:
            stored = [
                not names.isdisjoint(column_names(p, with_flags=True)) for p in branch["parts"]
            ]
            length = max((n + 1 for n, found in enumerate(stored) if found), default=0)
            values[branch["length"]] = pa.scalar(length, pa.int32())
        for name in (name for name in values if name not in names):
            batch = batch.append_column(name, pa.repeat(values[name], len(batch)))
    return batch


def _branches(shape: Shape) -> Iterator[Shape]:
    if isinstance(shape, dict):
        yield shape
        for part in shape["parts"]:
            yield from _branches(part)


def has_entry(shape: Shape, *entries: str) -> bool:
    """Whether any branch has one of these."""
    return any(entry in branch for branch in _branches(shape) for entry in entries)


def as_vectors(batch: pa.RecordBatch, other: pa.RecordBatch) -> pa.RecordBatch:
    """For R's items: a column of single texts, dates or codes as lists, where `other` has lists."""
    types = {field.name: field.type for field in other.schema}
    for number, field in enumerate(batch.schema):
        wanted = types.get(field.name, pa.null())
        single = any(f(field.type) for f in (is_text, pa.types.is_temporal, pa.types.is_dictionary))
        if single and wanted.num_fields and not pa.types.is_struct(wanted):
            lists = pa.ListArray.from_arrays(np.arange(len(batch) + 1), batch[number])
            batch = batch.set_column(number, field.with_type(lists.type), lists)
    return batch


def needs_forms(shape: Shape, known: Mapping[str, Form], names: list[str]) -> bool:
    """Whether items are more than the rows of the columns `names`."""
    plain = all(forms.from_json(form) in (None, "", "str", AS_STORED) for form in known.values())
    return not plain or OWN_FORMS in names or has_entry(shape, "class", "list", "present", "length")


def nest(shape: Shape, columns: Mapping[str, object], classes: Classes | None = None) -> Tree:
    """A batch, from its columns."""
    if isinstance(shape, str):
        return columns[shape]
    parts = [nest(part, columns, classes) for part in shape["parts"]]
    if (cls := (classes or {}).get(shape.get("class"))) and is_users_dataclass(cls):
        return Record(cls, zip(shape["keys"], parts, strict=True))
    if "valid" in shape:
        missing = ~np.asarray(as_column(gathered(columns[shape["valid"]])).values)
        if missing.any():
            return StructWithGaps(zip(shape["keys"], parts, strict=True), missing)
    return forms.maker(shape | {"list": False, "class": ""}, {})(parts)


def nest_items(
    shape: Shape, cells: Mapping[str, list[Tree]], n: int, classes: Classes
) -> list[Tree]:
    """`n` items, from the values of each column."""
    if isinstance(shape, str):
        return cells[shape]
    parts = [nest_items(part, cells, n, classes) for part in shape["parts"]]
    rows: Iterable[tuple[Tree, ...]] = zip(*parts, strict=True) if parts else [()] * n
    if "length" in shape:
        rows = (row[:length] for row, length in zip(rows, cells[shape["length"]], strict=True))
    items = map(forms.maker(shape, classes), rows)
    if "present" not in shape:
        return list(items)
    flags = (restore(flag, "bool", {}) for flag in cells[shape["present"]])
    return [item if flag else None for item, flag in zip(items, flags, strict=True)]


def column_names(shape: Shape, with_flags: bool = False) -> list[str]:
    if isinstance(shape, str):
        return [shape]
    flags = [shape[key] for key in ("present", "valid", "length") if with_flags and key in shape]
    return flags + [name for part in shape["parts"] for name in column_names(part, with_flags)]


def table_shape(names: list[str]) -> Shape:
    return {"keys": names, "parts": names}
