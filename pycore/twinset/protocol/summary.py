"""What printing a dataset shows: its rows, its fields and its chain of views."""

from __future__ import annotations

import html
from typing import Any

import numpy as np

from twinset.randomness import Scope
from twinset.values.column import as_column, describe, is_array
from twinset.values.tree import leaves

_MOST_FIELDS = 20


def summarise(dataset: Any, base: int = 0, name: str | None = None) -> str:
    length = len(dataset) if hasattr(dataset, "_fetch") else dataset._length()
    chain = _chain(dataset)
    rows = "an unknown number of" if length is None else f"{length:,}"
    lines = [f"<{name or dataset._label()}: {rows} row{'' if length == 1 else 's'}>"]
    try:
        lines += _fields(_specimen(dataset, length), base)
    except Exception as error:
        lines.append(f"Fields: unknown, since the first row raises {type(error).__name__}")
    if dataset._inputs():
        lines.append(f"Views: {chain}")
    return "\n".join(lines)


def _specimen(dataset: Any, length: int | None) -> Any:
    """A batch that shows the fields. A user's iterable is left unread, since that may use it up."""
    with Scope(0):
        rows = dataset._specimen()
        if rows is None and length and hasattr(dataset, "_fetch"):
            rows = dataset._fetch(np.zeros(1, np.int64))
        return None if rows is None else [rows.batch()]


def as_html(text: str) -> str:
    return f"<pre>{html.escape(text)}</pre>"


def _chain(dataset: Any) -> str:
    inputs = [_chain(each) for each in dataset._inputs()]
    if len(inputs) > 1:
        return f"{dataset._label()}({', '.join(inputs)})"
    return " -> ".join([*inputs, dataset._label()])


def _fields(specimen: list[Any] | None, base: int) -> list[str]:
    if specimen is None:
        return ["Fields: set by code that runs when rows are read"]
    fields = [
        (
            ".".join(str(key + base if isinstance(key, int) else key) for key in path) or "value",
            _type(leaf),
        )
        for path, leaf in leaves(specimen[0])
    ]
    width = max((len(name) for name, _ in fields[:_MOST_FIELDS]), default=0)
    lines = [f"  {name:<{width}}  {kind}" for name, kind in fields[:_MOST_FIELDS]]
    more = len(fields) - _MOST_FIELDS
    return ["Fields:", *lines, *([f"  and {more} more"] if more > 0 else [])]


def _type(leaf: Any) -> str:
    column = as_column(leaf)
    levels = column.kind.levels
    if not (is_array(leaf) or isinstance(leaf, list)):
        return type(leaf).__name__
    if isinstance(leaf, list) and leaf and isinstance(leaf[0], str):
        return "string"
    if levels is not None and np.size(levels) > 5:
        return f"{len(levels)} categories"
    return describe(leaf)
