"""What a file format must do: give a file's rows in blocks, from any row that it has named."""

from __future__ import annotations

import base64
import codecs
import contextlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from twinset.arguments import one_of
from twinset.errors import ArgumentError, shown
from twinset.files.paths import File
from twinset.values.tree import unknown_field

MAX_RECORD_BYTES = 2**24
MAX_FIELDS = 100_000

#: JSON-safe values in a loader's state, whose form each format defines: a position in a file, and
#: what was inferred about the files.
Place: TypeAlias = Any
Inferred: TypeAlias = Any
#: How columns nest, as `store.shape` writes it. None for a dictionary of them.
Shape: TypeAlias = str | dict[str, str | list[str]] | None

#: What an option may be, by the first word of its annotation.
_ACCEPTED: dict[str, tuple[tuple[type, ...], str]] = {
    "str": ((str,), "text"),
    "bool": ((bool, np.bool_), "true or false"),
    "int": ((int, np.integer), "a whole number"),
    "Sequence": ((Collection, int, float), "one or more texts"),
    "Mapping": ((Mapping,), "a value for each of some names"),
}


@dataclass
class Options:
    """The arguments that `read` and `stream` share. docs/files.md describes them."""

    columns: Sequence[str] | None = None
    types: Mapping[str, pa.DataType] = field(default_factory=dict)
    split: str | None = None
    config: str | None = None
    infer: str | None = None
    na: Sequence[str] = ()
    delimiter: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    header: bool | None = None
    skip: int | None = None
    quote: bool = True
    empty_rows: str | None = None
    encoding: str | None = None
    max_record_bytes: int = MAX_RECORD_BYTES
    dtype: str | None = None

    def __post_init__(self) -> None:
        self.dtype = None if self.dtype is None else _number_type(self.dtype)
        for name, annotation in Options.__annotations__.items():
            classes, wanted = _ACCEPTED[re.split(r"\W", annotation)[0]]
            value = getattr(self, name)
            if value is not None and not isinstance(value, classes):
                raise ArgumentError(f"`{name}` must be {wanted}, not {shown(value)}.")
        self.columns = [self.columns] if isinstance(self.columns, str) else self.columns
        names = () if self.columns is None else self.columns
        if not isinstance(names, Collection) or not all(isinstance(x, str) for x in names):
            raise ArgumentError(f"`columns` must be names, not {shown(names)}.")
        self.types = {name: _arrow_type(given) for name, given in self.types.items()}
        spellings = [self.na] if isinstance(self.na, str | int | float) else self.na
        self.na = [_spelled(each) for each in spellings]
        if not re.fullmatch(r"((dmy|mdy)( [1-9]\d{3})?)?", str(self.date_format or "")):
            raise ArgumentError(
                '`date_format` must be "dmy" or "mdy", and may add the earliest year that two '
                f'digits stand for, as in "mdy 1930". It is {shown(self.date_format)}.'
            )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise ArgumentError(f"There is no `encoding` {shown(self.encoding)}.") from None
        choices = {"decimal": (".", ","), "empty_rows": ("keep", "drop"), "infer": ("all", "first")}
        for name, allowed in choices.items():
            if getattr(self, name) is not None:
                one_of(name, getattr(self, name), allowed)
        if self.delimiter is not None and len(self.delimiter.encode()) != 1:
            raise ArgumentError(f"`delimiter` must be one character, not {shown(self.delimiter)}.")

    def chosen(self, names: Sequence[str], file: File) -> list[str]:
        """The columns to read, among the `names` that a file holds."""
        own, known = set(names), dict.fromkeys([*names, *dict(file.partitions)])
        for name in [*(self.columns or ()), *self.types]:
            if name not in known:
                raise unknown_field(name, list(known))
        return [name for name in self.columns or names if name in own]


def _spelled(value: str | float) -> str:
    """R's -99 is a float, and a file spells it without a fraction."""
    return value if isinstance(value, str) else str(value).removesuffix(".0")


def _number_type(given: Any) -> str:
    with contextlib.suppress(TypeError, ValueError):
        # C and numpy disagree on the size of "int" and "float".
        is_vague = getattr(given, "__name__", str(given)) in ("int", "float")
        if (dtype := np.dtype(given)).kind in "iuf" and not is_vague:
            return str(dtype)
    raise ArgumentError(
        f'`dtype` must be a type of number with its size, such as "uint16", not {shown(given)}.'
    )


def _arrow_type(given: pa.DataType | str) -> pa.DataType:
    if isinstance(given, pa.DataType):
        return given
    name = str(given)
    if name.startswith("list<"):
        return pa.list_(_arrow_type(name[5:-1]))
    try:
        return pa.type_for_alias({"date": "date32", "timestamp": "timestamp[us]"}.get(name, name))
    except (ValueError, TypeError):
        raise ArgumentError(
            f'A type is like "int64", "category" or "list<int32>", not {shown(given)}.'
        ) from None


def schema_as_text(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def schema_from_text(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(0, each) for each in schema.types], schema=schema)


@dataclass
class Block:
    batch: pa.RecordBatch
    #: Gives the place in the file after so many of the block's rows.
    place_after: Callable[[int], Place]


class Format(ABC):
    #: Whether a column may be absent from some rows.
    loose = False
    #: Whether the types come from the values, by `infer_schema`.
    infers_types = False
    #: The options that change its rows. Any other format refuses them, unless it lists them too.
    takes: tuple[str, ...] = ()

    def __init__(self, options: Options) -> None:
        self.options = options

    def infer_schema(self, files: Sequence[File], blocks: int | None) -> Inferred:
        """The types of a stream, from the first `blocks` of each file, or from all."""
        return None

    def model(self, files: Sequence[File]) -> pa.RecordBatch | None:
        """For files that state their types: an empty batch with the types and levels of all."""
        return None

    def shape(self, names: list[str]) -> Shape:
        return None

    def with_row_numbers(self, batch: pa.RecordBatch, first: int) -> pa.RecordBatch:
        """A format may add a field that counts the rows of all files, from `first` here."""
        return batch

    @abstractmethod
    def blocks(self, file: File, inferred: Inferred, place: Place) -> Generator[Block]:
        """The rows from `place`, or from the start if that is None."""

    def read_all(self, files: Sequence[File]) -> Iterator[tuple[File, pa.RecordBatch] | None]:
        """All rows, with the types that all values call for. None retracts the rows so far."""
        for file in files:
            yield from ((file, block.batch) for block in self.blocks(file, None, None))
