"""What a file format must do: give a file's rows in blocks, from any row that it has named."""

from __future__ import annotations

import base64
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from twinset.errors import ArgumentError
from twinset.files.paths import File
from twinset.values.tree import unknown_field

MAX_RECORD_BYTES = 2**24


@dataclass
class Options:
    """The arguments that `read` and `stream` share. docs/files.md describes them."""

    columns: Sequence[str] | None = None
    types: Mapping[str, Any] = field(default_factory=dict)
    delimiter: str | None = None
    decimal: str | None = None
    date_format: str | None = None
    header: bool | None = None
    skip: int | None = None
    quote: bool = True
    empty_rows: str | None = None
    encoding: str | None = None
    max_record_bytes: int = MAX_RECORD_BYTES

    def __post_init__(self) -> None:
        self.columns = [self.columns] if isinstance(self.columns, str) else self.columns
        self.types = {name: _arrow_type(given) for name, given in self.types.items()}
        choices = {
            "decimal": (".", ","),
            "date_format": ("dmy", "mdy"),
            "empty_rows": ("keep", "drop"),
        }
        for name, allowed in choices.items():
            if getattr(self, name) not in (None, *allowed):
                raise ArgumentError(
                    f"`{name}` must be one of {allowed}, not {getattr(self, name)!r}."
                )
        if self.delimiter is not None and len(self.delimiter.encode()) != 1:
            raise ArgumentError(f"`delimiter` must be one character, not {self.delimiter!r}.")

    def chosen(self, names: Sequence[str]) -> list[str]:
        """The columns to read, among those of a file."""
        for name in [*(self.columns or ()), *self.types]:
            if name not in names:
                raise unknown_field(name, names)
        return list(self.columns or names)


def _arrow_type(given: Any) -> pa.DataType:
    if isinstance(given, pa.DataType):
        return given
    if str(given).startswith("list<"):
        return pa.list_(_arrow_type(given[5:-1]))
    try:
        return pa.type_for_alias({"date": "date32", "timestamp": "timestamp[us]"}.get(given, given))
    except (ValueError, TypeError):
        raise ArgumentError(
            f'A type is like "string", "int64" or "list<int32>", not {given!r}.'
        ) from None


def schema_as_text(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def schema_from_text(text: str) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([pa.array([], each) for each in schema.types], schema=schema)


@dataclass
class Block:
    batch: pa.RecordBatch
    #: Gives the JSON-safe place in the file after so many of the block's rows.
    place_after: Callable[[int], Any]


class Format(ABC):
    #: Whether a column may be absent from some rows.
    loose = False

    def __init__(self, options: Options) -> None:
        self.options = options

    def survey(self, files: Sequence[File], whole: bool) -> Any:
        """What must be settled for all files before any row is read, in JSON-safe form.

        Without `whole`, it reads only the start of the first file.
        """
        return None

    def shape(self, names: list[str]) -> Any:
        """How the columns nest, as `store.shape` writes it. None for a dictionary of them."""
        return None

    def numbered(self, batch: pa.RecordBatch, first: int) -> pa.RecordBatch:
        """The batch, for a format whose rows carry their number over all files."""
        return batch

    @abstractmethod
    def blocks(self, file: File, survey: Any, place: Any) -> Generator[Block]:
        """The rows from `place`, or from the start if that is None."""
