"""The Arrow types of parsed JSON.

Arrow's own inference takes text for times, loses the nulls that begin a list, and has no bound on
its memory. So it only ever reads JSON with a schema from here.
"""

from __future__ import annotations

import json
import math
from collections.abc import Collection
from typing import TypeAlias

import pyarrow as pa

from twinset.errors import DataError
from twinset.values.arrow import is_text

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"
#: A type that can grow in place: an object's fields, a list's one element type, or a leaf.
Node: TypeAlias = "dict[str, Node] | list[Node] | type | None"


class Written(float):
    """A number that keeps its spelling, such as 1.10, in case it is to be text."""

    def __init__(self, written: str) -> None:
        if math.isinf(self):
            raise ValueError(f"no number type holds {written}.")
        self.written = written


class _Unsigned(int):
    """An integer above the range of int64."""


_LEAVES: dict[type | None, pa.DataType] = {
    None: pa.null(),
    bool: pa.bool_(),
    int: pa.int64(),
    _Unsigned: pa.uint64(),
    float: pa.float64(),
    str: pa.string(),
}
_NUMBERS = (int, _Unsigned, float)


class Inference:
    """The types that hold all rows seen so far. Fields in `given` have theirs already."""

    def __init__(self, given: dict[str, pa.DataType]) -> None:
        self._given = given
        self._root: dict[str, Node] = {}
        self.fields = 0

    def see(self, row: dict[str, Json]) -> None:
        self._widened(self._root, {k: None if k in self._given else v for k, v in row.items()}, "")

    def schema(self) -> pa.Schema:
        found = {name: _arrow_type(node) for name, node in self._root.items()}
        return pa.schema((self._given | found | self._given).items())

    def _widened(self, node: Node, value: Json, path: str) -> Node:
        if value is None:
            return node
        if isinstance(value, dict) and isinstance(node := {} if node is None else node, dict):
            for key, part in value.items():
                self.fields += key not in node
                node[key] = self._widened(node.get(key), part, f"{path}.{key}")
            return node
        if isinstance(value, list) and isinstance(node := [None] if node is None else node, list):
            for part in _telling(value):
                node[0] = self._widened(node[0], part, path)
            return node
        leaf: type = float if isinstance(value, float) else type(value)
        if type(value) is int and not -(2**63) <= value < 2**63:
            leaf = _Unsigned if 0 < value < 2**64 else float
        if node is None or node is leaf:
            return leaf
        if node in _NUMBERS and leaf in _NUMBERS:
            return max(node, leaf, key=_NUMBERS.index)
        before = node if isinstance(node, type) else type(node)
        raise DataError(f"`{path[1:]}` changed from {_spelled(before)} to {_spelled(leaf)}.")


def _telling(values: list[Json]) -> Collection[Json]:
    """Of a long list of one type, a few values tell all."""
    kinds = set(map(type, values))
    if kinds == {int}:
        return min(values), max(values)  # type: ignore[type-var]
    return values[:1] if kinds in ({Written}, {str}) else values


def _spelled(kind: type) -> str:
    return {bool: "boolean", str: "string", list: "array", dict: "object"}.get(kind, "number")


def _arrow_type(node: Node) -> pa.DataType:
    if isinstance(node, dict):
        return pa.struct([(name, _arrow_type(part)) for name, part in node.items()])
    return pa.list_(_arrow_type(node[0])) if isinstance(node, list) else _LEAVES[node]


def late_field(value: Json, arrow_type: pa.DataType) -> str | None:
    """The path of a field in `value` that the type lacks."""
    if isinstance(value, list) and pa.types.is_list(arrow_type):
        return next(filter(None, (late_field(v, arrow_type.value_type) for v in value)), None)
    for key, part in (
        value.items() if isinstance(value, dict) and pa.types.is_struct(arrow_type) else ()
    ):
        if arrow_type.get_field_index(key) < 0:
            return key
        if inner := late_field(part, arrow_type.field(key).type):
            return f"{key}.{inner}"
    return None


def as_text(value: Json, arrow_type: pa.DataType) -> Json:
    """`value` with JSON text wherever the type has a string and it has something else."""
    if isinstance(value, list) and pa.types.is_list(arrow_type):
        return [as_text(part, arrow_type.value_type) for part in value]
    if not is_text(arrow_type) or isinstance(value, str | None):
        return value
    return value.written if isinstance(value, Written) else json.dumps(value, ensure_ascii=False)
