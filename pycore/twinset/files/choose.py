"""From a user's paths and options to files and their format."""

from __future__ import annotations

import dataclasses
from typing import Any

from twinset.errors import ArgumentError
from twinset.files import paths
from twinset.files.columnar import Arrow, Npy, Parquet
from twinset.files.delimited import Delimited
from twinset.files.format import Format, Options
from twinset.files.lines import JsonLines, Text

_FORMATS: dict[str, type[Format]] = {
    "csv": Delimited,
    "jsonl": JsonLines,
    "text": Text,
    "parquet": Parquet,
    "arrow": Arrow,
    "npy": Npy,
}


def choose(
    path: Any, format: str | None, filesystem: Any, options: dict[str, Any]
) -> tuple[list[paths.File], Format]:
    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := [name for name in options if name not in known]:
        raise ArgumentError(f"There is no option `{unknown[0]}`. The options are {known}.")
    name = paths.FORMATS.get(format or "", format)
    if name not in (None, *_FORMATS):
        raise ArgumentError(f"`format` must be one of {list(_FORMATS)}, not {format!r}.")
    files = paths.find(path, filesystem, any_suffix=name is not None)
    found = {name or paths.FORMATS.get(file.suffix): file for file in files}
    if None in found:
        raise ArgumentError(
            f"The name of {found[None]} does not show its `format`: {list(_FORMATS)}."
        )
    if len(found) > 1:
        a, b, *_ = found.values()
        raise ArgumentError(f"{a} and {b} differ in format. Choose files with a glob, like *.csv.")
    chosen = _FORMATS[str(next(iter(found)))]
    given = Options(**{name: value for name, value in options.items() if value is not None})
    if given.types and chosen not in (Delimited, JsonLines):
        raise ArgumentError("`types` applies to CSV and JSON Lines. Other files have their own.")
    return files, chosen(given)
