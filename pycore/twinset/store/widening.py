"""One schema for record batches whose types were each inferred on their own.

A column may turn out to be more than missing values, floats rather than integers, or ragged rather
than of one length, and categories may gain levels. Any other difference is an error.
"""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from twinset.errors import DataError, Field
from twinset.values.arrow import (
    from_arrow,
    is_number,
    is_ragged,
    kind_of,
    to_arrow,
    widest_type,
    with_kind,
)
from twinset.values.join import join_batches


def widen(model: pa.RecordBatch | None, batch: pa.RecordBatch, loose: bool) -> pa.RecordBatch:
    """An empty batch whose types and levels hold those of both. `loose` lets columns be absent."""
    if model is None:
        return pa.record_batch([_empty(column) for column in batch.columns], schema=batch.schema)
    if model.schema.equals(batch.schema) and not any(
        map(pa.types.is_dictionary, model.schema.types)
    ):
        return model
    known, given = model.schema.names, batch.schema.names
    if set(known) != set(given) and not loose:
        raise DataError(f"The fields are {given}, but earlier rows have {known}.")
    fields, columns = [], []
    for name in dict.fromkeys([*known, *given]):
        sides = [side for side in (model, batch) if name in side.schema.names]
        filled = [side for side in sides if not pa.types.is_null(side[name].type)] or sides
        field = filled[0].field(name)
        column = _widest(field, _empty(filled[0][name]), filled[-1][name])
        if len(filled) < len(sides) and pa.types.is_fixed_size_list(column.type):
            # A missing row is read back as None from a list, but as NaN from a block.
            column = pa.array([], pa.list_(column.type.value_type))
        if is_ragged(column.type) and pa.types.is_fixed_size_list(field.type):
            ndim = str(field.type).count("fixed_size_list<")
            field = with_kind(field, kind_of(field).for_sequences(ndim))
        fields.append(field.with_type(column.type).with_nullable(True))
        columns.append(column)
    return pa.record_batch(columns, schema=pa.schema(fields))


def _empty(column: pa.Array) -> pa.Array:
    return column.take(pa.array([], pa.int64()))


def _widest(field: pa.Field, a: pa.Array, b: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(a.type) and pa.types.is_dictionary(b.type):
        if a.dictionary.equals(b.dictionary):
            return a
        if not (a.type.ordered or b.type.ordered) and a.type.value_type == b.type.value_type:
            levels = pc.unique(pa.concat_arrays([a.dictionary, b.dictionary]))
            return pa.DictionaryArray.from_arrays(pa.array([], pa.int32()), levels)
        found = [f"the levels {side.dictionary.to_pylist()[:9]}" for side in (a, b)]
    else:
        # In R, a row of one token looks like a number.
        scalars = kind_of(field).untyped and is_number(a.type) != is_number(b.type)
        types = [pa.list_(t) if scalars and is_number(t) else t for t in (a.type, b.type)]
        widest = widest_type(*types)
        if widest is not None:
            return pa.array([], widest)
        found = [a.type, b.type]
    raise DataError(
        "{field} has {b}, but earlier rows have {a}.",
        field=Field((field.name,)),
        a=found[0],
        b=found[1],
    )


def same(a: pa.RecordBatch, b: pa.RecordBatch) -> bool:
    """Whether two models have the same types and levels."""
    levels = [[c.dictionary for c in m.columns if pa.types.is_dictionary(c.type)] for m in (a, b)]
    return bool(a.schema.equals(b.schema)) and levels[0] == levels[1]


def conform(batch: pa.RecordBatch, model: pa.RecordBatch) -> pa.RecordBatch:
    """`batch` with the columns, types and levels of a model that was widened to hold it."""
    columns = []
    for field, target in zip(model.schema, model.columns, strict=True):
        column = batch[field.name] if field.name in batch.schema.names else pa.nulls(len(batch))
        try:
            column = _conform(column, target)
            if pa.types.is_fixed_size_list(field.type) and field.name in batch.schema.names:
                column = _by_name(column, batch.field(field.name), field)
            columns.append(column)
        except pa.ArrowException as error:
            raise DataError(
                "{field} cannot be kept exactly as {type}, which other rows need: {cause}",
                field=Field((field.name,)),
                type=field.type,
                cause=error,
            ) from None
    return pa.record_batch(columns, schema=model.schema)


def _by_name(column: pa.Array, own: pa.Field, wanted: pa.Field) -> pa.Array:
    """A matrix with its named columns in the order that earlier rows have."""
    if own.metadata == wanted.metadata or not kind_of(own).axis_names():
        return column
    parts = from_arrow(column[:0], kind_of(wanted)), from_arrow(column, kind_of(own))
    return to_arrow(join_batches(parts, (own.name,)), "", ())[1]


def _conform(column: pa.Array, target: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(target.type):
        if pa.types.is_null(column.type):
            codes = column
        elif column.dictionary.equals(target.dictionary):
            codes = column.indices
        else:
            codes = pc.index_in(column.dictionary, target.dictionary).take(column.indices)
        codes = codes.cast(target.type.index_type)
        return pa.DictionaryArray.from_arrays(codes, target.dictionary, ordered=target.type.ordered)
    if column.type == target.type:
        return column
    if pa.types.is_null(column.type):
        return pa.nulls(len(column), target.type)
    if is_number(column.type) and not is_number(target.type):
        column = pa.FixedSizeListArray.from_arrays(column, 1)
    return column.cast(target.type)
