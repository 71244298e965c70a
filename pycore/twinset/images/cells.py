"""The images in one field of some rows, in whatever form the source holds them."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.errors import DataError, Field
from twinset.files.file_bytes import FileBytes, read_local
from twinset.images.pixels import BadImageError
from twinset.values.arrow import from_arrow, is_ragged, is_text
from twinset.values.column import Column, as_column, describe, is_tensor
from twinset.values.lazy import LazyTake, gathered
from twinset.values.tree import Key, Tree, map_rows


@dataclass
class Cells:
    #: The bytes, pixels or Pillow image of the row at a position. It may be called on any thread.
    value: Callable[[int], object]
    #: The name of its file, if the field shows one.
    name: Callable[[int], str | None] = lambda position: None
    #: If all are pixel arrays of one shape, this gives some of them as a batch.
    together: Callable[[slice], NDArray[np.generic]] | None = None


def cells_of_batch(leaf: Tree, key: Key, folder: str) -> Cells:
    """`leaf` may still be lazy. Relative paths start at `folder`."""
    if isinstance(leaf, FileBytes):
        return Cells(leaf.read, leaf.name)
    if isinstance(leaf, LazyTake) and _is_pixels(as_column(leaf.source)):
        take = leaf.bare() if isinstance(leaf.source, Column) else leaf
        return Cells(take.row, together=lambda part: np.asarray(take[part].gather()))
    leaf = map_rows(gathered, leaf)
    if isinstance(leaf, Mapping) and "bytes" in leaf:
        parts = {name: _values(leaf[name], key) for name in ("bytes", "path") if name in leaf}
        rows = zip(*parts.values(), strict=True)
        return cells_of_items([dict(zip(parts, row, strict=True)) for row in rows], folder)
    if _is_pixels(column := as_column(leaf)):
        array = column.values
        return Cells(array.__getitem__, together=array.__getitem__)
    return cells_of_items(_values(leaf, key), folder)


def cells_of_items(values: Sequence[object], folder: str) -> Cells:
    def name(position: int) -> str | None:
        value = values[position]
        value = value.get("path") if isinstance(value, Mapping) else value
        return os.fspath(value) if isinstance(value, str | os.PathLike) else None

    return Cells(lambda position: _loaded(values[position], folder), name)


def _is_pixels(column: Column) -> bool:
    values = column.values
    return isinstance(values, np.ndarray) and values.ndim > 2 and column.missing is None


def _values(leaf: Tree, key: Key) -> Sequence[object]:
    """One value for each row."""
    column = as_column(leaf)
    values, levels = column.values, column.kind.levels
    if isinstance(values, list):
        return values
    if isinstance(values, pa.Array):
        if is_text(values.type) or pa.types.is_null(values.type):
            return list(values.to_pylist())
        if "binary" in str(values.type) and not values.type.num_fields:
            return _in_place(values.cast(pa.large_binary()))
        if is_ragged(values.type):
            return [_nested(cell.values, column) if cell.is_valid else None for cell in values]
    elif isinstance(values, np.ndarray):
        if levels is not None and all(isinstance(level, str) for level in levels):
            pairs = zip(values.tolist(), column.mask().tolist(), strict=True)
            return [None if missing else levels[code] for code, missing in pairs]
        if values.dtype.kind in "UTO":
            return list(values.tolist())
        if values.ndim > 2 or (values.ndim == 2 and _is_raw(column)):
            return [column[at] for at in range(len(values))]
    raise DataError(
        "{field} holds {type}, and not images: the bytes of files, paths or arrays of pixels.",
        field=Field((key,)),
        type="other fields" if isinstance(leaf, Mapping | tuple) else describe(leaf),
    )


def _in_place(cells: pa.LargeBinaryArray) -> list[memoryview | None]:
    """Arrow's scalars would each be a copy."""
    if cells.null_count == len(cells):
        return [None] * len(cells)
    _, offsets, data = cells.buffers()
    edges = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset).tolist()
    whole, valid = memoryview(data or b""), cells.is_valid().to_pylist()
    return [whole[edges[at] : edges[at + 1]] if valid[at] else None for at in range(len(cells))]


def _nested(values: pa.Array, column: Column) -> object:
    """One row of lists of lists, as an array if they are all equally long."""
    shape = [len(values)]
    while is_ragged(values.type):
        lengths = values.value_lengths().unique()
        if len(lengths) != 1 or lengths.null_count:
            return values
        shape.append(lengths[0].as_py())
        values = values.flatten()
    flat = as_column(from_arrow(values, column.kind))
    if not isinstance(flat.values, np.ndarray) or flat.missing is not None:
        return flat
    return Column(flat.values.reshape(*shape, *flat.values.shape[1:]), None, column.kind)


def _is_raw(column: Column) -> bool:
    """Whether it came from a raw vector of R."""
    return column.kind.attributes().get("as") == "raw"


def _loaded(value: object, folder: str) -> object:
    if isinstance(value, Mapping) and "bytes" in value:
        # The Hugging Face hub writes an image as its bytes, its path or both.
        value = value.get("path") if value["bytes"] is None else value["bytes"]
    if isinstance(value, Column) or is_tensor(value):
        column = as_column(value)
        if column.missing is not None and column.missing.any():
            raise BadImageError("has missing values")
        value = column.values
        if column.kind.levels is not None and np.ndim(column.values) == 0:
            value = column.kind.levels[column.values]
    if isinstance(value, str | os.PathLike):
        value = read_local(os.path.join(folder, os.path.expanduser(value)))
    if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype == np.uint8:
        return np.ascontiguousarray(value).data
    if isinstance(value, bytes | bytearray | memoryview | pa.Buffer):
        return memoryview(value).cast("B")
    return value
