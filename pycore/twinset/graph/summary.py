"""What printing a dataset shows: its rows, its fields and its chain of views."""

from __future__ import annotations

import html

import numpy as np

from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.node import Node
from twinset.randomness import Scope
from twinset.values.column import Leaf, as_column, describe, is_array
from twinset.values.rows import Rows
from twinset.values.tree import leaves

_MOST_FIELDS = 20


def summarise(node: Node, base: int = 0, name: str | None = None) -> str:
    length = walk.length(node)
    rows = "an unknown number of" if length is None else f"{length:,}"
    lines = [f"<{name or node.label}: {rows} row{'' if length == 1 else 's'}>"]
    try:
        with Scope(0):
            # A user's iterable is left unread, since reading may use it up.
            specimen = walk.specimen(node)
            if specimen is None and length and isinstance(node, Indexed):
                specimen = node.fetch(np.zeros(1, np.int64))
            lines += _fields(specimen, base)
    except Exception:
        lines.append("Fields: unknown, since reading the first row fails")
    if (chain := _chain(node)) != node.label:
        lines.append(f"Views: {chain}")
    return "\n".join(lines)


def as_html(text: str) -> str:
    return f"<pre>{html.escape(text)}</pre>"


def _chain(node: Node) -> str:
    inputs = [_chain(each) for each in node.inputs]
    if len(inputs) > 1:
        return f"{node.label}({', '.join(inputs)})"
    unnamed = node.owner is not None or not node.label
    return inputs[0] if inputs and unnamed else " -> ".join([*inputs, node.label])


def _fields(specimen: Rows | None, base: int) -> list[str]:
    if specimen is None:
        return ["Fields: set by code that runs when rows are read"]
    fields = [
        (
            ".".join(str(key + base if isinstance(key, int) else key) for key in path) or "value",
            _type(leaf),
        )
        for path, leaf in leaves(specimen.batch())
    ]
    width = max((len(name) for name, _ in fields[:_MOST_FIELDS]), default=0)
    lines = [f"  {name:<{width}}  {kind}" for name, kind in fields[:_MOST_FIELDS]]
    more = len(fields) - _MOST_FIELDS
    return ["Fields:", *lines, *([f"  and {more} more"] if more > 0 else [])]


def _type(leaf: Leaf) -> str:
    column = as_column(leaf)
    levels = column.kind.levels
    if not (is_array(leaf) or isinstance(leaf, list)):
        return type(leaf).__name__
    if isinstance(leaf, list) and leaf and isinstance(leaf[0], str):
        return "string"
    if levels is not None and np.size(levels) > 5:
        return f"{len(levels)} categories"
    return describe(leaf)
