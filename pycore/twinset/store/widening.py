"""One schema for record batches whose types were each inferred on their own.

A column may turn out to be more than missing values, floats rather than integers, or ragged rather
than of one length. Structs may gain fields and categories levels, at any depth. Any other
difference is an error.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twinset.errors import DataError, Field, listed, shown
from twinset.values.arrow import (
    from_arrow,
    is_number,
    is_ragged,
    kind_of,
    to_arrow,
    widest_type,
    with_kind,
)
from twinset.values.column import as_column
from twinset.values.join import join_batches
from twinset.values.layouts import children, has_levels, with_children


def widen(model: pa.RecordBatch | None, batch: pa.RecordBatch, loose: bool) -> pa.RecordBatch:
    """An empty batch whose types and levels hold those of both. `loose` lets columns be absent."""
    if model is None:
        return pa.record_batch([_empty(column) for column in batch.columns], schema=batch.schema)
    if same(model, batch) and model.schema.equals(batch.schema, check_metadata=True):
        return model
    known, given = model.schema.names, batch.schema.names
    if set(known) != set(given) and not loose:
        raise DataError(f"The fields are {shown(given)}, but earlier rows have {shown(known)}.")
    fields, columns = _merged(model, batch, ())
    return pa.record_batch(columns, schema=pa.schema(fields))


def _by_name(parent: pa.RecordBatch | pa.StructArray) -> dict[str, tuple[pa.Field, pa.Array]]:
    is_batch = isinstance(parent, pa.RecordBatch)
    sides = (parent.schema, parent.columns) if is_batch else (parent.type, parent.flatten())
    return {field.name: (field, column) for field, column in zip(*sides, strict=True)}


def _merged(
    a: pa.RecordBatch | pa.StructArray, b: pa.RecordBatch | pa.StructArray, path: tuple[str, ...]
) -> tuple[list[pa.Field], list[pa.Array]]:
    known, given = _by_name(a), _by_name(b)
    fields, columns = [], []
    for name in known | given:
        sides = [side[name] for side in (known, given) if name in side]
        filled = [side for side in sides if not pa.types.is_null(side[1].type)] or sides
        if all(own.metadata for own, _ in filled) and _are_uneven(filled):
            filled = [_with_levels_in_field(*side) for side in filled]
            levels = [found for own, _ in filled if (found := kind_of(own).levels)]
            if len(set(levels)) > 1:
                raise _differing(
                    (*path, name), *(f"the levels ({listed(list(x), 9)})" for x in levels)
                )
        field, first = filled[0]
        column = _widest(field, _empty(first), _empty(filled[-1][1]), (*path, name))
        if len(filled) < 2 and pa.types.is_fixed_size_list(column.type):
            # A missing row is read back as None from a list, but as NaN from a block.
            column = pa.array([], pa.list_(column.type.value_type))
        if is_ragged(column.type) and pa.types.is_fixed_size_list(field.type):
            ndim = str(field.type).count("fixed_size_list<")
            field = with_kind(field, kind_of(field).for_sequences(ndim))
        fields.append(field.with_type(column.type).with_nullable(True))
        columns.append(column)
    return fields, columns


def _are_uneven(sides: list[tuple[pa.Field, pa.Array]]) -> bool:
    types = [column.type for _, column in sides]
    return any(map(is_ragged, types)) or len({getattr(t, "list_size", 0) for t in types}) > 1


def _with_levels_in_field(field: pa.Field, column: pa.Array) -> tuple[pa.Field, pa.Array]:
    """Rows of categories that happened to be equally long, as lists of unequal length have them."""
    if not (children(column) and pa.types.is_dictionary((inner := children(column)[0]).type)):
        return field, column
    lists = with_children(column, [inner.indices]).cast(pa.list_(inner.type.index_type))
    kind = as_column(from_arrow(inner[:0], kind_of(field))).kind
    coded = with_kind(field.with_type(lists.type), kind)
    return (coded, lists) if kind_of(coded).levels else (field, column)


def _empty(column: pa.Array) -> pa.Array:
    """It keeps the levels, and none of the rows' memory."""
    return column.take(pa.nulls(0, pa.int64()))


def _widest(field: pa.Field, a: pa.Array, b: pa.Array, path: tuple[str, ...]) -> pa.Array:
    if pa.types.is_null(a.type) or pa.types.is_null(b.type):
        return b if pa.types.is_null(a.type) else a
    if a.type == b.type and list(_levels(a)) == list(_levels(b)):
        return a
    if pa.types.is_struct(a.type) and pa.types.is_struct(b.type):
        fields, columns = _merged(a, b, path)
        return pa.StructArray.from_arrays(columns, fields=fields)
    if pa.types.is_dictionary(a.type) and pa.types.is_dictionary(b.type):
        return _all_levels(field, a, b, path)
    if not any(pa.types.is_struct(side.type) for side in (a, b)) and children(a) and children(b):
        inner = _widest(field, children(a)[0], children(b)[0], path)
        outer = widest_type(*(with_children(side, [inner]).type for side in (a, b)))
        if outer is not None:
            return with_children(pa.array([], outer), [inner])
    types = [t.value_type if pa.types.is_dictionary(t) else t for t in (a.type, b.type)]
    # In R, a row of one token looks like a number.
    if kind_of(field).untyped and is_number(a.type) != is_number(b.type):
        types = [pa.list_(t) if is_number(t) else t for t in types]
    if (widest := widest_type(*types)) is None:
        raise _differing(path, a.type, b.type)
    return pa.array([], widest)


def _all_levels(field: pa.Field, a: pa.Array, b: pa.Array, path: tuple[str, ...]) -> pa.Array:
    if not (len(a.dictionary) and len(b.dictionary)):
        return a if len(a.dictionary) else b
    value_type = _widest(field, _empty(a.dictionary), _empty(b.dictionary), path).type
    sides = [side.dictionary.cast(value_type) for side in (a, b)]
    levels = pc.unique(pa.concat_arrays(sides))
    if ordered := a.type.ordered or b.type.ordered:
        # The order is known only if one side has all the levels, and the other agrees.
        fewer, levels = sorted(sides, key=len)
        ranks = pc.index_in(fewer, levels)
        if ranks.null_count or (np.diff(ranks.to_numpy()) < 0).any():
            raise _differing(path, *(f"the levels {side.to_pylist()[:9]}" for side in sides))
    return pa.DictionaryArray.from_arrays(pa.array([], pa.int32()), levels, ordered=ordered)


def _differing(path: tuple[str, ...], a: object, b: object) -> DataError:
    return DataError("{field} has {b}, but earlier rows have {a}.", field=Field(path), a=a, b=b)


def _levels(array: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_dictionary(array.type):
        yield array.dictionary
    elif array.type.num_fields:
        for child in children(array):
            yield from _levels(child)


def same(a: pa.RecordBatch, b: pa.RecordBatch) -> bool:
    """Whether two batches have the same types and levels."""
    if a is b or not a.schema.equals(b.schema):
        return a is b
    coded = [number for number, each in enumerate(a.schema.types) if has_levels(each)]
    return all(list(_levels(a.column(n))) == list(_levels(b.column(n))) for n in coded)


def conform(batch: pa.RecordBatch, model: pa.RecordBatch) -> pa.RecordBatch:
    """`batch` with the columns, types and levels of a model that was widened to hold it."""
    if batch.schema.equals(model.schema, check_metadata=True) and same(batch, model):
        return batch
    given, columns = _by_name(batch), []
    for name, (field, target) in _by_name(model).items():
        own, column = given.get(name) or (field, pa.nulls(len(batch)))
        if field.metadata and kind_of(field).levels:
            own, column = _with_levels_in_field(own, column)
        try:
            columns.append(_in_order(_conform(column, target), own, field))
        except pa.ArrowException as error:
            raise DataError(
                "{field} cannot be kept exactly as {type}, which other rows need: {cause}",
                field=Field((name,)),
                type=field.type,
                cause=error,
            ) from None
    return pa.record_batch(columns, schema=model.schema)


def _in_order(column: pa.Array, own: pa.Field, wanted: pa.Field) -> pa.Array:
    """A matrix with its named columns in the order that earlier rows have."""
    is_matrix = pa.types.is_fixed_size_list(wanted.type)
    if not is_matrix or own.metadata == wanted.metadata or not kind_of(own).axis_names():
        return column
    parts = from_arrow(column[:0], kind_of(wanted)), from_arrow(column, kind_of(own))
    return to_arrow(join_batches(parts, (own.name,)), "", ())[1]


def _conform(column: pa.Array, target: pa.Array) -> pa.Array:
    if column.type == target.type and list(_levels(column)) == list(_levels(target)):
        return column
    if column.null_count == len(column):
        if not has_levels(target.type):
            return pa.nulls(len(column), target.type)
        return target.take(pa.nulls(len(column), pa.int64()))
    if pa.types.is_dictionary(target.type):
        levels = column.dictionary.cast(target.type.value_type)
        codes = pc.index_in(levels, target.dictionary).take(column.indices)
        if codes.null_count > column.indices.null_count:
            raise pa.ArrowInvalid("it has other levels.")
        codes = codes.cast(target.type.index_type)
        return pa.DictionaryArray.from_arrays(codes, target.dictionary, ordered=target.type.ordered)
    if pa.types.is_struct(target.type):
        given, absent = _by_name(column), (None, pa.nulls(len(column)))
        parts = [_conform(given.get(n, absent)[1], t) for n, (_, t) in _by_name(target).items()]
        return with_children(column, parts, list(target.type))
    if is_number(column.type) and children(target):
        column = pa.FixedSizeListArray.from_arrays(column, 1)
    if children(target):
        column = with_children(column, [_conform(children(column)[0], children(target)[0])])
        # Arrow's cast of a list gives a struct's fields of nulls the wrong length.
        if pa.types.is_fixed_size_list(column.type) and is_ragged(target.type):
            offsets = np.arange(len(column) + 1) * column.type.list_size
            gaps = column.is_null() if column.null_count else None
            column = type(target).from_arrays(offsets, children(column)[0], mask=gaps)
    return column if column.type == target.type else column.cast(target.type)
