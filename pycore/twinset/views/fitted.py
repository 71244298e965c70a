"""Statistics of a dataset, and the stages that apply them field by field."""

from __future__ import annotations

import copy
import json
import zlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from twinset.arguments import Indices
from twinset.errors import ArgumentError, DataError, Field, Verb
from twinset.graph import walk
from twinset.graph.node import FieldKey, Node
from twinset.graph.stage import Stage
from twinset.values.column import Column, Leaf, as_column
from twinset.values.rows import Columns, Rows
from twinset.values.statistics import Entry, checked_statistics, statistics_of
from twinset.values.tree import Path, checked_key, map_leaves, name_of
from twinset.views.skipping import rows_left

#: What a stage takes from one field's statistics.
Fit = TypeVar("Fit")


def statistics(
    node: Node, fields: Sequence[FieldKey], categorical: Sequence[FieldKey] = ()
) -> dict[str, dict[str, Any]]:
    if walk.splits_by_rank(node):
        raise ArgumentError(
            "This dataset has only its rank's rows, so each rank would get other statistics. "
            "Compute them once, from all rows."
        )
    blocks = walk.scan_or_specimen(rows_left(node, [*fields, *categorical] if fields else ()))
    return statistics_of(blocks, fields, categorical)


class Fitted(Stage, Generic[Fit]):
    """Changes `fields`, or with none given, each field that it and the statistics suit."""

    #: The statistic that an entry must have, and what to say if it has not.
    needs = remedy = ""
    #: Whether it would be an error to find no field to change.
    _must_change = True

    def __init__(self, fields: Sequence[FieldKey], given: object) -> None:
        self.fields = fields
        self.fits = {
            name: self.read(entry, name)
            for name, entry in checked_statistics(given).items()
            if self.needs in entry
        }
        self._checksum = zlib.crc32(json.dumps(sorted(self.portable().items())).encode())

    @classmethod
    def fit(cls, node: Node, fields: Sequence[FieldKey]) -> dict[str, dict[str, Any]]:
        """The dataset's own statistics, as far as this stage needs them."""
        return statistics(node, fields)

    @abstractmethod
    def read(self, entry: Entry, name: str) -> Fit: ...

    @abstractmethod
    def portable(self) -> Mapping[str, object]:
        """`fits` as JSON that is the same in each language, also after a trip through a file."""

    @abstractmethod
    def suits(self, column: Column) -> bool:
        """Whether to change a field that was not named."""

    @abstractmethod
    def apply(self, column: Column, fit: Fit, name: str, path: Path, index: Indices) -> Leaf: ...

    def arguments(self) -> Mapping[str, object]:
        return {"fields": list(self.fields), "statistics": self._checksum}

    def narrowed(self, fields: Sequence[FieldKey]) -> Stage | None:
        if not all(isinstance(key, str) for key in [*fields, *self.fields]):
            return None
        narrow = copy.copy(self)
        narrow.fields = [key for key in self.fields if key in fields]
        narrow.fits = self.fits if narrow.fields or not self.fields else {}
        narrow._must_change = False
        return narrow

    def __call__(self, rows: Rows) -> Rows:
        batch = rows.batch()
        keys = {checked_key(batch, key) for key in self.fields}
        changed = []

        def change(leaf: Leaf, path: Path) -> Leaf:
            if keys and path[0] not in keys:
                return leaf
            name, column = name_of(batch, path), as_column(leaf)
            if not keys and not (name in self.fits and self.suits(column)):
                return leaf
            if name not in self.fits:
                raise DataError(
                    "The statistics have no `{needs}` for {field}. {remedy}",
                    needs=self.needs,
                    field=Field(path),
                    remedy=self.remedy,
                )
            changed.append(name)
            return self.apply(column, self.fits[name], name, path, rows.index)

        result = Columns(map_leaves(change, batch), rows.index)
        if self._must_change and not changed:
            raise DataError(
                "{verb} finds no field that suits it and has `{needs}` in the statistics.",
                verb=Verb(self.label),
                needs=self.needs,
            )
        return result
