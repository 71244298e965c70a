"""Labels as codes, or as one column of zeros and ones for each level."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.errors import DataError, Field, Verb, shown
from twinset.graph.node import FieldKey, Node
from twinset.values import exact
from twinset.values.column import PLAIN, Column, Kind, Leaf
from twinset.values.labels import Label, as_name, labels_of
from twinset.values.statistics import Entry, levels_in
from twinset.values.tree import Path
from twinset.views.fitted import Fitted, statistics

#: A one-hot matrix is dense, so a label with more levels is better served by codes.
MOST_ONE_HOT = 10_000
_MISSING, _UNSEEN = -1, -2


class Encode(Fitted[dict[Label, int]]):
    label = "encode"
    needs = "levels"
    remedy = "To get the levels of a field of numbers, name it in their `categorical`."

    def __init__(self, fields: Sequence[FieldKey], given: object, one_hot: bool) -> None:
        self.one_hot = one_hot
        super().__init__(fields, given)
        self._kinds: dict[tuple[str, bool], Kind] = {}

    @classmethod
    def fit(cls, node: Node, fields: Sequence[FieldKey]) -> dict[str, dict[str, Any]]:
        return statistics(node, fields, fields)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_kinds": {}}

    def read(self, entry: Entry, name: str) -> dict[Label, int]:
        return {level: code for code, level in enumerate(levels_in(entry, name))}

    def portable(self) -> Mapping[str, object]:
        return {name: list(map(as_name, codes)) for name, codes in self.fits.items()}

    def arguments(self) -> Mapping[str, object]:
        return {**super().arguments(), "one_hot": self.one_hot}

    def suits(self, column: Column) -> bool:
        return True

    def apply(
        self, column: Column, fit: dict[Label, int], name: str, path: Path, index: Indices
    ) -> Leaf:
        labels, positions = labels_of(column, path)
        table = np.array([*(fit.get(label, _UNSEEN) for label in labels), _MISSING], np.int32)
        codes, missing = table[positions], None
        if codes.size and codes.min() < 0:
            if (unseen := codes == _UNSEEN).any():
                raise DataError(
                    "{field} holds {label} in row {row}, which is not among the {n} levels in the "
                    "statistics. Leave out such rows, or {encode} before you split.",
                    field=Field(path),
                    label=shown(labels[positions[unseen][0]]),
                    row=exact.first_row(unseen, index),
                    n=len(fit),
                    encode=Verb("encode"),
                )
            missing = codes == _MISSING
            codes[missing] = 0
        kind = self._kind(fit, name, path, column.kind.ordered)
        if not self.one_hot:
            return Column(codes, missing, kind)
        matrix = np.zeros((*codes.shape, len(fit)), np.float32)
        if fit:
            matrix.reshape(-1)[np.arange(codes.size) * len(fit) + codes.ravel()] = 1
        gaps = None if missing is None else missing[..., None].repeat(len(fit), axis=-1)
        return Column(matrix, gaps, kind)

    def _kind(self, fit: dict[Label, int], name: str, path: Path, ordered: bool) -> Kind:
        """Made once, since its cost grows with the levels and not with the rows."""
        if self.one_hot and len(fit) > MOST_ONE_HOT:
            raise DataError(
                "{field} has {n:,} levels, and one-hot columns are limited to {most:,}. Use codes.",
                field=Field(path),
                n=len(fit),
                most=MOST_ONE_HOT,
            )
        if (name, ordered) not in self._kinds:
            self._kinds[name, ordered] = (
                PLAIN.with_axis_names([[f"{name}_{as_name(level)}" for level in fit]])
                if self.one_hot
                else Kind(codes=True, levels=tuple(fit), ordered=ordered)
            )
        return self._kinds[name, ordered]
