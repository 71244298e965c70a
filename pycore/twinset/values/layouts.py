"""Arrow has several layouts for text and for lists. This brings them to those that can be taken."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.MapType)


def nested_types(arrow_type: pa.DataType) -> Iterator[pa.DataType]:
    """A type and all types within it."""
    yield arrow_type
    for number in range(arrow_type.num_fields):
        yield from nested_types(arrow_type.field(number).type)


def struct_leaves(arrow_type: pa.DataType) -> int:
    """How many columns a value has, once its structs are spread out."""
    if not pa.types.is_struct(arrow_type):
        return 1
    return sum(struct_leaves(field.type) for field in arrow_type)


def has_levels(arrow_type: pa.DataType) -> bool:
    return any(map(pa.types.is_dictionary, nested_types(arrow_type)))


def with_long_offsets(arrow_type: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(with_long_offsets(field.type)) for field in arrow_type])
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type):
        return pa.large_list(with_long_offsets(arrow_type.value_type))
    return {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(
        arrow_type, arrow_type
    )


def children(array: pa.Array) -> list[pa.Array]:
    """The fields of a struct, or the values that a list's rows span. Other arrays have none."""
    if pa.types.is_struct(array.type):
        return list(array.flatten())
    if pa.types.is_fixed_size_list(array.type):
        size = array.type.list_size
        return [array.values.slice(array.offset * size, len(array) * size)]
    if isinstance(array.type, _LISTS):
        start, end = (array.offsets[at].as_py() if len(array) else 0 for at in (0, -1))
        return [array.values.slice(start, end - start)]
    return []


def with_children(
    array: pa.Array, parts: Sequence[pa.Array], fields: Sequence[pa.Field] | None = None
) -> pa.Array:
    """A struct or list with other `children`, and for a struct perhaps other `fields`."""
    mask = array.is_null() if array.null_count else None
    if pa.types.is_struct(array.type):
        pairs = zip(array.type if fields is None else fields, parts, strict=True)
        typed = [field.with_type(part.type) for field, part in pairs]
        return pa.StructArray.from_arrays(parts, fields=typed, mask=mask) if parts else array
    if pa.types.is_fixed_size_list(array.type):
        return pa.FixedSizeListArray.from_arrays(parts[0], array.type.list_size, mask=mask)
    offsets = array.offsets.to_numpy() if len(array) else np.zeros(1, np.int32)
    if pa.types.is_map(array.type):
        return pa.MapArray.from_arrays(offsets - offsets[0], *parts[0].flatten(), mask=mask)
    return type(array).from_arrays(offsets - offsets[0], parts[0], mask=mask)


def usual_layout(array: pa.Array) -> pa.Array:
    """The same values without views or run ends, for which Arrow has no `take`."""
    kind = array.type
    if isinstance(kind, pa.ExtensionType) and kind.extension_name.startswith("datasets."):
        # Hugging Face's arrays are plain lists too where it has not been imported.
        return usual_layout(array.storage)
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return array.cast(pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary())
    if pa.types.is_dictionary(kind):
        levels = usual_layout(array.dictionary)
        if levels.type == kind.value_type:
            return array
        return pa.DictionaryArray.from_arrays(array.indices, levels, ordered=kind.ordered)
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        return usual_layout(array.values).take(
            array.run_ends.to_numpy().searchsorted(rows, "right")
        )
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        offsets = np.r_[0, np.cumsum(pc.list_value_length(array).fill_null(0).to_numpy())]
        values = usual_layout(array.flatten())
        return pa.LargeListArray.from_arrays(offsets, values, mask=array.is_null())
    before = children(array)
    after = [usual_layout(child) for child in before]
    same = all(a is b for a, b in zip(before, after, strict=True))
    return array if same else with_children(array, after)
