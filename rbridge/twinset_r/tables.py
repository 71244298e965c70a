"""R's tables as datasets. A column that cannot cross fails only when it is read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pyarrow as pa

from twinset.errors import DataError, Verb
from twinset.graph.node import FieldKey
from twinset.graph.stage import Stage
from twinset.tables import TableDataset
from twinset.values.arrow import kind_of, to_arrow, with_kind
from twinset.values.rows import Rows
from twinset.view import staged, view
from twinset_r import from_r
from twinset_r.wire import Vector

_REMEDY = " Convert it to numbers, text, a factor or a time, or leave it out with {drop}."


def from_frame(frame: Vector, rows: int) -> object:
    fields, columns, faults = [], [], {}
    for name, part in from_r.frame_parts(frame).items():
        try:
            field, column = to_arrow(from_r.frame_column(part, (name,)), name, (name,))
        except DataError as error:
            field, column, faults[name] = pa.field(name, pa.null()), pa.nulls(rows), error
        fields.append(field)
        columns.append(column)
    table = from_arrow_table(pa.table(columns, schema=pa.schema(fields)))
    return view(staged, table, stage=_Unreadable(faults)) if faults else table


def from_arrow_table(table: pa.Table) -> TableDataset:
    """A table's columns keep their types, so R's doubles stay float64 when they become tensors."""
    fields = [with_kind(field, replace(kind_of(field), untyped=False)) for field in table.schema]
    return TableDataset(pa.table(table.columns, schema=pa.schema(fields)))


class _Unreadable(Stage):
    """The table has placeholders for these columns. They vanish when other fields are chosen."""

    label = "unreadable columns"

    def __init__(self, faults: Mapping[str, DataError]) -> None:
        self.faults = faults

    def narrowed(self, fields: Sequence[FieldKey]) -> Stage | None:
        if not all(isinstance(key, str) for key in fields):
            return None
        return _Unreadable({name: fault for name, fault in self.faults.items() if name in fields})

    def __call__(self, rows: Rows) -> Rows:
        for fault in self.faults.values() if len(rows) else ():
            raise DataError(fault.args[0] + _REMEDY, **fault.facts, drop=Verb("drop"))
        return rows
