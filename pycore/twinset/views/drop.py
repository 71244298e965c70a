"""All fields but some."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

from twinset.errors import ArgumentError
from twinset.graph import walk
from twinset.graph.indexed import Indexed
from twinset.graph.node import FieldKey
from twinset.graph.stage import Stage, StagedView, Unchanged
from twinset.values.rows import Columns, Rows
from twinset.values.tree import Tree, branches, checked_key, named_branches


class Drop(Stage):
    label = "drop"

    def __init__(self, fields: Sequence[FieldKey], kept: Sequence[str] | None = None) -> None:
        """With `kept`, the names of the others, its input need not have the dropped fields."""
        self.fields, self.kept = fields, kept

    def arguments(self) -> Mapping[str, object]:
        return {"fields": list(self.fields)}

    def view(self, node: Indexed) -> Indexed:
        specimen = node.specimen()
        if specimen is None or not isinstance(specimen.batch(), Mapping):
            return super().view(node)
        kept = list(self(specimen).batch())
        narrow = node if node.traits.skips else walk.project(node, kept)
        return _Kept(narrow, Drop(self.fields, kept))

    def narrowed(self, fields: Sequence[FieldKey]) -> Stage | None:
        named = all(isinstance(key, str) for key in fields)
        return Unchanged(self) if named and set(fields) <= set(self.kept or ()) else None

    def __call__(self, rows: Rows) -> Rows:
        batch = rows.batch()
        if self.kept is not None:
            return Columns({name: batch[name] for name in self.kept}, rows.index)
        dropped = {checked_key(batch, key) for key in self.fields}
        pairs = zip(branches(batch) or {}, (named_branches(batch) or {}).items(), strict=True)
        others = dict(named for key, named in pairs if key not in dropped)
        if not others:
            raise ArgumentError("At least one field must remain.")
        return Columns(tuple(others.values()) if type(batch) is tuple else others, rows.index)


class _Kept(StagedView):
    def item(self, row: int) -> Tree:
        return self.inputs[0].item(row) if self._is_projected else super().item(row)

    @functools.cached_property
    def _is_projected(self) -> bool:
        """Whether its input has just the fields that it keeps."""
        specimen = self.inputs[0].specimen()
        batch = None if specimen is None or specimen.has_own_items else specimen.batch()
        return type(batch) is dict and list(batch) == getattr(self.stage, "kept", None)
