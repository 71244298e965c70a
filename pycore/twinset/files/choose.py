"""From a user's paths and options to files and their format."""

from __future__ import annotations

import dataclasses
from typing import Any

import pyarrow.fs as arrow_fs

from twinset.arguments import one_of
from twinset.errors import ArgumentError, listed, shown
from twinset.files.delimited import Delimited
from twinset.files.format import Format, Options
from twinset.files.ipc import Arrow
from twinset.files.json_rows import JsonRows
from twinset.files.listing import find
from twinset.files.npy import Bin, Npy
from twinset.files.parquet import Parquet
from twinset.files.paths import FORMATS, File, Paths
from twinset.files.text import Text
from twinset.files.webdataset import WebDataset

_FORMATS: dict[str, type[Format]] = {
    "csv": Delimited,
    "jsonl": JsonRows,
    "text": Text,
    "parquet": Parquet,
    "arrow": Arrow,
    "npy": Npy,
    "bin": Bin,
    "webdataset": WebDataset,
}


def choose(
    path: Paths, format: str | None, filesystem: arrow_fs.FileSystem | None, options: dict[str, Any]
) -> tuple[list[File], Format]:
    known = [field.name for field in dataclasses.fields(Options)]
    if unknown := [name for name in options if name not in known]:
        raise ArgumentError(
            f"There is no option `{unknown[0]}`. The options are {listed(known, None)}."
        )
    given = Options(**{name: value for name, value in options.items() if value is not None})
    name = FORMATS.get(format, format) if isinstance(format, str) else format
    if name is not None:
        one_of("format", name, _FORMATS)
    files = find(path, filesystem, name, given.split, given.config)
    found = {name or FORMATS.get(file.suffix): file for file in files}
    if None in found:
        raise ArgumentError(
            f"The name of {found[None]} does not show its `format`: {listed(_FORMATS)}. If it is "
            "not data, choose the other files with a glob."
        )
    if len(found) > 1:
        a, b, *_ = found.values()
        raise ArgumentError(f"{a} and {b} differ in format. Choose files with a glob, like *.csv.")
    [name] = found
    chosen, defaults = _FORMATS[str(name)], Options()
    for option in known:
        applies = option in chosen.takes or not any(option in f.takes for f in _FORMATS.values())
        if not applies and getattr(given, option) != getattr(defaults, option):
            raise ArgumentError(f"`{option}` does not apply to the `format` {shown(name)}.")
    if chosen is Bin and given.dtype is None:
        raise ArgumentError(
            f'{files[0]} does not say what its numbers are. Give a `dtype`, such as "uint16".'
        )
    return files, JsonRows(given, by_line=True) if format == "jsonl" else chosen(given)
