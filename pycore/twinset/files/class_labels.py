"""Hugging Face's class labels, as codes with levels."""

from __future__ import annotations

import json

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.types import is_signed_integer as is_integer

from twinset.errors import DataError
from twinset.values.arrow import is_ragged, with_kind
from twinset.values.column import Kind
from twinset.values.layouts import children, with_children

_LISTS = ("List", "LargeList", "Sequence")


class ClassLabels:
    """The names of the classes that a file's schema lists, by the path of their field."""

    def __init__(self, schema: pa.Schema) -> None:
        self._names: dict[tuple[str, ...], pa.Array] = {}
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        self._collect(about.get("info", {}).get("features"), ())

    def __bool__(self) -> bool:
        return bool(self._names)

    def _collect(self, feature: object, path: tuple[str, ...]) -> None:
        if isinstance(feature, list) and feature:
            self._collect(feature[0], path)
        elif not isinstance(feature, dict):
            return
        elif feature.get("_type") == "ClassLabel" and feature.get("names"):
            self._names[path] = pa.array(map(str, feature["names"]), pa.string())
        elif feature.get("_type") in _LISTS:
            self._collect(feature.get("feature"), path)
        elif not isinstance(feature.get("_type"), str):
            for key, part in feature.items():
                self._collect(part, (*path, key))

    def named(
        self, field: pa.Field, array: pa.Array, above: tuple[str, ...] = ()
    ) -> tuple[pa.Field, pa.Array]:
        """A list stays one of numbers, which can be padded, and its field has the levels."""
        path, kind = (*above, field.name), array.type
        if self._names and pa.types.is_struct(kind) and kind.num_fields:
            pairs = [self.named(*pair, path) for pair in zip(kind, array.flatten(), strict=True)]
            array = with_children(array, [part for _, part in pairs], [own for own, _ in pairs])
        elif path in self._names and is_integer(kind):
            array = self._coded(array, path)
        elif path in self._names and is_ragged(kind) and is_integer(kind.value_type):
            [values] = children(array)
            if (codes := self._coded(values, path).indices).null_count > values.null_count:
                array = with_children(array, [codes])
            field = with_kind(field, Kind(codes=True, levels=tuple(self._names[path].to_pylist())))
        return field.with_type(array.type), array

    def _coded(self, array: pa.Array, path: tuple[str, ...]) -> pa.DictionaryArray:
        """-1 marks a value without a label."""
        if pc.min(array).as_py() == -1:
            array = pc.if_else(pc.equal(array, -1), None, array)
        try:
            return pa.DictionaryArray.from_arrays(array, self._names[path])
        except pa.ArrowIndexError:
            raise DataError(f"`{'.'.join(path)}` holds a class that has no name.") from None
