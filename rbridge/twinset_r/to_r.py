"""Batches, items and ordinary Python values as R values."""

from __future__ import annotations

import datetime
import decimal
import os
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.errors import DataError, Field
from twinset.sources.table import as_table
from twinset.values import exact
from twinset.values.arrow import from_arrow, is_ragged, is_text, kind_of
from twinset.values.collate import collate
from twinset.values.column import Column, Kind, Leaf, as_column, is_array, replace_missing
from twinset.values.labels import as_name
from twinset.values.lazy import LazyTake
from twinset.values.numbers import as_numbers
from twinset.values.present import for_tensor
from twinset.values.ragged import Padded
from twinset.values.sizes import ragged_lengths, row_slices
from twinset.values.strides import Array
from twinset.values.tree import Branch, Path, Tree, branches, named_branches
from twinset_r import wire
from twinset_r.from_r import SECONDS
from twinset_r.session import Session
from twinset_r.wire import Vector, text

_NA_DOUBLE = np.array(0x7FF00000000007A2, np.uint64).view(np.float64)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_TENSOR_TYPES = {"uint16": np.int32, "uint32": np.int64, "uint64": np.int64}
_SCALARS = (bool, int, float, complex, str, datetime.date, datetime.timedelta, np.generic)

#: What `wire.dumps` writes as one R vector.
Value = Vector | bool | int | None


def positions(rows: Indices) -> Vector:
    """0-based rows as R's indices: integers, unless one is too large."""
    fits = np.maximum.reduce(rows, initial=0) < 2**31 - 1
    return Vector(wire.INTEGER if fits else wire.DOUBLE, rows + 1)


def argument(session: Session, value: object, path: Path = ()) -> Value:
    """An argument or a result of a call. Functions and datasets cross as links."""
    return Converter(session).value(value, path, exact_ints=True)


def r_list(node: Branch, parts: list[Value], path: Path) -> Vector:
    """The list for a branch, named if the branch is."""
    names = list(node) if isinstance(node, Mapping) else getattr(node, "_fields", None)
    if names is None:
        return Vector(wire.LIST, parts)
    if not all(isinstance(name, str) for name in names):
        raise cannot_cross(path, "a dictionary whose keys are not all text")
    return Vector(wire.LIST, parts, {"names": text(list(names))})


def fits_tensor(tensors: bool, take: LazyTake, kind: Kind) -> bool:
    """Whether a column becomes a tensor, of a type that R torch has."""
    return _wants_tensor(tensors, kind) and take.dtype.name not in _TENSOR_TYPES


def _wants_tensor(tensors: bool, kind: Kind) -> bool:
    return tensors or kind.attributes().get("as") == "tensor"


def cannot_cross(path: Path, what: str) -> DataError:
    return DataError("{field} is {what}, and cannot cross to R.", field=Field(path), what=what)


@dataclass
class Converter:
    session: Session
    #: The rows of the batch, for messages.
    index: Indices | None = None
    #: Whether numbers become R torch tensors.
    tensors: bool = False
    #: Whether codes keep a class, by which they are known when an R function passes them on.
    marked: bool = False

    def batch(self, node: Tree, n: int | None = None, path: Path = ()) -> Value:
        """A batch. With `n`, each column is cut into a list of `n` equal batches, for R to zip."""
        children = branches(node)
        if children is None:
            return self._column(node, path, n)
        return r_list(node, [self.batch(v, n, (*path, k)) for k, v in children.items()], path)

    def _column(self, leaf: Leaf | LazyTake | Padded, path: Path, n: int | None = None) -> Value:
        if isinstance(leaf, Padded):
            batches = [self._column(Column(p, None, leaf.kind), path) for p in leaf.batches(n or 1)]
            return wire.cells(batches) if n else batches[0]
        if isinstance(leaf, LazyTake):
            return self.session.tensors(leaf, n)
        if not (is_array(leaf) or isinstance(leaf, list)):
            return self.value(leaf, path)
        tensor = self._tensor(as_column(leaf), path)
        if tensor is not None:
            return self.session.tensors(tensor, n)
        vector = self.vector(leaf, path)
        if self.marked and vector.type == wire.LIST and not vector.attributes:
            # Otherwise n rows of n values each would look like n fields.
            vector.attributes["class"] = "AsIs"
        if n is None:
            return self.session.attach(vector)
        size = len(vector.data) // n
        rows = (slice(start, start + size) for start in range(0, n * size, size))
        return wire.cells([self.session.attach(_rows(vector, each)) for each in rows])

    def value(self, value: Tree, path: Path = (), exact_ints: bool = False) -> Value:
        """An item, or with `exact_ints` an argument, whose integers may become doubles."""
        if value is None or isinstance(value, bool | Vector):
            return value
        if isinstance(value, bytes | bytearray):
            return Vector(wire.RAW, np.frombuffer(value, np.uint8))
        if isinstance(value, os.PathLike):
            value = os.fspath(value)
        if exact_ints and type(value) is int and abs(value) <= 2**53:
            return value
        children = branches(value)
        if children is not None:
            parts = [self.value(v, (*path, k), exact_ints) for k, v in children.items()]
            return r_list(value, parts, path)
        if isinstance(value, decimal.Decimal | datetime.time):
            return self.vector(pa.array([value]), path)
        if isinstance(value, _SCALARS) and not isinstance(value, np.number):
            value = [value]
        if isinstance(value, list | range):
            return self._sequence(list(value), path, exact_ints)
        if hasattr(value, "__arrow_c_stream__") and not is_array(value):
            return self._arrow_like(value, path)
        if is_array(value) or isinstance(value, np.number):
            converted = self._column(as_column(value), path)
            single = self.marked and np.shape(as_column(value).values) == (1,)
            if single and isinstance(converted, Vector) and converted.type in wire.DTYPES:
                # R would collate a bare vector of length one as a scalar.
                converted.attributes["dim"] = 1
            return converted
        link = self.session.link(value) if exact_ints else None
        if link is None:
            raise cannot_cross(path, f"a Python {type(value).__name__}")
        return link

    def _sequence(self, values: list[Tree], path: Path, exact_ints: bool = False) -> Value:
        """A vector if the values are scalars of one sort, and otherwise a list."""
        sorts = {_sort(value) for value in values if value is not None}
        if len(sorts) != 1 or None in sorts:
            return Vector(wire.LIST, [self.value(v, path, exact_ints) for v in values])
        if sorts == {"text"}:
            return _text(values, path)
        rows = self.index if self.index is not None and len(self.index) else np.zeros(1, np.int64)
        leaf = collate(values, np.resize(rows, len(values)), path)
        return self._column(leaf, path) if self.tensors else self.vector(leaf, path)

    def _arrow_like(self, value: object, path: Path) -> Value:
        if not hasattr(value, "columns"):
            return self._column(from_arrow(_whole(as_table({"": value}).column(0))), path)
        table = as_table(value)
        columns = {f.name: from_arrow(_whole(table[f.name]), kind_of(f)) for f in table.schema}
        return self.frame(columns, table.num_rows, path)

    def frame(self, branch: Branch, rows: int, path: Path = ()) -> Vector:
        """A data frame, in which fields without names are V1, V2 and so on."""
        columns = {
            key if isinstance(key, str) else f"V{key + 1}": leaf
            for key, leaf in (named_branches(branch) or {}).items()
        }
        parts: list[Value] = [
            self.frame(leaf, rows, (*path, name))
            if branches(leaf) is not None
            else self.session.attach(self.vector(leaf, (*path, name)))
            for name, leaf in columns.items()
        ]
        frame = r_list(columns, parts, path)
        row_names = np.array([wire.NA_INTEGER, -rows] if rows else [], np.int32)
        frame.attributes |= {"class": "data.frame", "row.names": Vector(wire.INTEGER, row_names)}
        return frame

    def _tensor(self, column: Column, path: Path) -> Array | None:
        values, kind = column.values, column.kind
        numeric = isinstance(values, np.ndarray | np.generic) and values.dtype.kind in "biufc"
        if not (numeric and _wants_tensor(self.tensors, kind)):
            return None
        numbers = np.asarray(for_tensor(column, path, self.index))
        native = _TENSOR_TYPES.get(numbers.dtype.name, numbers.dtype.newbyteorder("="))
        numbers = exact.cast(numbers, native, path, self.index)
        return numbers + 1 if kind.codes else numbers

    def vector(self, leaf: Leaf, path: Path) -> Vector:
        """A leaf as one R vector."""
        column = as_column(leaf)
        if isinstance(column.values, list):
            cells = column.values
            if cells and all(cell is None or isinstance(cell, str) for cell in cells):
                return _text(cells, path)
            return Vector(wire.LIST, [self.value(cell, path) for cell in cells])
        if isinstance(column.values, pa.Array):
            return self._from_arrow(column, path)
        values = np.atleast_1d(column.values)
        missing = None if column.missing is None else np.atleast_1d(column.missing)
        if values.dtype.kind in "UTMm" and values.ndim == 1:
            return self.vector(pa.array(values, mask=missing), path)
        if values.dtype.kind == "O" and values.ndim == 1:
            return self.vector(values.tolist(), path)
        vector = self._numbers(Column(values, missing, column.kind), path)
        names = column.kind.axis_names() or [column.kind.column_names()]
        if any(names) and len(names) <= values.ndim:
            axes = [None] * (values.ndim - len(names)) + [x and text(x) for x in names]
            if values.ndim > 1:
                vector.attributes["dimnames"] = axes
            elif len(names[0] or ()) == len(values):
                vector.attributes["names"] = axes[0]
        return vector

    def _numbers(self, column: Column, path: Path) -> Vector:
        values, missing, kind = column.values, column.missing, column.kind
        sort, container = values.dtype.kind, column.kind.attributes().get("as")
        if sort == "f":
            values = exact.cast(values, np.float64, path, self.index)
            return Vector(wire.DOUBLE, replace_missing(values, missing, _NA_DOUBLE))
        if sort == "c":
            return Vector(wire.COMPLEX, replace_missing(values, missing, _NA_DOUBLE))
        if sort == "b":
            return Vector(
                wire.LOGICAL, replace_missing(values.astype(np.int32), missing, wire.NA_INTEGER)
            )
        if sort not in "iu":
            raise cannot_cross(path, f"an array of {values.dtype}")
        if container == "raw":
            return Vector(wire.RAW, values)
        values = replace_missing(values, missing, 0)
        if kind.codes:
            values = values.astype(np.int64) + 1
        if (
            kind.levels is not None
            and (outside := (values < 1) | (values > len(kind.levels))).any()
        ):
            # A factor can hold padding such as -100 only as NA.
            missing = outside if missing is None else outside | missing
        wide = values.dtype.itemsize == 8 or values.dtype == np.uint32
        if container == "integer64" or (wide and self.session.integer64 and not kind.codes):
            self._check_range(values, 63, path, "")
            bits = replace_missing(values.astype(np.int64), missing, -(2**63)).view(np.float64)
            return Vector(wire.DOUBLE, bits, {"class": "integer64"})
        if values.dtype.itemsize >= 4:
            self._check_range(values, 31, path, ' Use `options(twinset.int64 = "integer64")`.')
        vector = Vector(
            wire.INTEGER,
            replace_missing(values.astype(np.int32, copy=False), missing, wire.NA_INTEGER),
        )
        if kind.levels is not None:
            vector.attributes["levels"] = _text(
                [None if x is None else as_name(x) for x in kind.levels], path
            )
            vector.attributes["class"] = text(["ordered", "factor"] if kind.ordered else ["factor"])
        elif kind.codes and self.marked:
            vector.attributes["class"] = "twinset_codes"
        return vector

    def _check_range(self, values: NDArray[np.integer], bits: int, path: Path, advice: str) -> None:
        # The lowest value of each type is R's NA.
        if values.size and (int(values.min()) <= -(2**bits) or int(values.max()) >= 2**bits):
            outside = np.abs(values.astype(object)) >= 2**bits
            raise DataError(
                "{field} holds {value} in row {row}, which an R {type} cannot hold.{advice}",
                field=Field(path),
                value=values[outside].flat[0],
                row=exact.first_row(outside, self.index),
                type="integer" if bits == 31 else "integer64",
                advice=advice,
            )

    def _from_arrow(self, column: Column, path: Path) -> Vector:
        array, types = column.values, pa.types
        arrow_type = array.type
        if is_text(arrow_type):
            return _text(array.to_pylist(), path)
        if types.is_null(arrow_type):
            return Vector(wire.LOGICAL, np.full(len(array), wire.NA_INTEGER, np.int32))
        if types.is_fixed_size_list(arrow_type):
            array = array.cast(pa.large_list(arrow_type.value_type))
        if is_ragged(array.type):
            return self._ragged(array, column, path)
        if any(test(arrow_type) for test in (types.is_date, types.is_timestamp, types.is_duration)):
            return self._temporal(array, column.kind.attributes(), path)
        if types.is_time(arrow_type):
            ticks = array.view(pa.int32() if types.is_time32(arrow_type) else pa.int64())
            since_midnight = ticks.cast(pa.int64()).view(pa.duration(arrow_type.unit))
            return self._temporal(since_midnight, {"as": "hms"}, path)
        if types.is_decimal(arrow_type):
            return self.vector(as_numbers(array, path, self.index), path)
        if "binary" in str(arrow_type):
            return Vector(wire.LIST, [self.value(cell, path) for cell in array.to_pylist()])
        leaf = from_arrow(array, column.kind)
        if isinstance(leaf, dict):
            return self.frame(leaf, len(array), path)
        if isinstance(as_column(leaf).values, pa.Array):
            raise cannot_cross(path, f"of the Arrow type {arrow_type}")
        return self.vector(leaf, path)

    def _ragged(self, array: pa.Array, column: Column, path: Path) -> Vector:
        flat = from_arrow(array.flatten(), column.kind)
        if isinstance(flat, dict):
            return Vector(wire.LIST, [self.value(cell, path) for cell in array.to_pylist()])
        rows = self.index if self.index is not None and len(self.index) == len(array) else None
        index = np.repeat(np.arange(len(array)) if rows is None else rows, ragged_lengths(array))
        vector = Converter(self.session, index, marked=self.marked).vector(flat, path)
        return Vector(wire.LIST, [row and _rows(vector, row) for row in row_slices(array)])

    def _temporal(self, array: pa.Array, origin: dict[str, str], path: Path) -> Vector:
        missing = np.asarray(array.is_null())
        if pa.types.is_date(array.type):
            days = np.asarray(array.cast(pa.date32()).view(pa.int32()).fill_null(0), np.float64)
            return Vector(
                wire.DOUBLE, replace_missing(days, missing, _NA_DOUBLE), {"class": "Date"}
            )
        ticks = np.asarray(array.view(pa.int64()).fill_null(0))
        per_second = _PER_SECOND[array.type.unit]
        if per_second > 10**6:
            if (ticks % 1000).any():
                raise cannot_cross(path, "a time with nanoseconds")
            ticks, per_second = ticks // 1000, 10**6
        seconds = ticks / per_second
        if (np.abs(ticks) > 2**33 * per_second).any() and (ticks % per_second).any():
            whole = np.floor(seconds)
            back = whole.astype(np.int64) * per_second + np.rint(
                (seconds - whole) * per_second
            ).astype(np.int64)
            if (back != ticks).any():
                raise cannot_cross(path, "a time too far from 1970 for R to hold its microseconds")
        attributes: dict[str, str | Vector]
        if pa.types.is_duration(array.type):
            units = origin.get("units", "secs")
            classes = ["hms", "difftime"] if origin.get("as") == "hms" else ["difftime"]
            attributes = {"class": text(classes), "units": units}
            seconds /= SECONDS[units]
        else:
            zone = origin.get("tzone", _zone(array.type.tz))
            attributes = {"class": text(["POSIXct", "POSIXt"])}
            attributes |= {} if zone is None else {"tzone": zone}
        return Vector(wire.DOUBLE, replace_missing(seconds, missing, _NA_DOUBLE), attributes)


def _zone(zone: str | None) -> str:
    """R takes an offset such as "+05:30" for UTC, so spell it as POSIX does, sign reversed."""
    if zone is None or zone[0] not in "+-":
        return zone or "UTC"
    return f"<{zone.replace(':', '')}>{'-' if zone[0] == '+' else '+'}{zone[1:]}"


def _sort(value: object) -> str | type | None:
    if isinstance(value, str):
        return "text"
    if isinstance(value, bool | np.bool_):
        return "logical"
    if isinstance(value, int | float | complex | np.number):
        return "number"
    return type(value) if isinstance(value, _SCALARS) else None


def _text(strings: list[str | None], path: Path) -> Vector:
    if "\0" in "".join(filter(None, strings)):
        raise cannot_cross(path, "text with a NUL character")
    return text(strings)


def _rows(vector: Vector, rows: slice) -> Vector:
    return Vector(vector.type, vector.data[rows], vector.attributes)


def _whole(data: pa.ChunkedArray) -> pa.Array:
    return data.chunk(0) if data.num_chunks == 1 else data.combine_chunks()
