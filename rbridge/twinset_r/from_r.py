"""R values as batches, items and ordinary Python values."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from twinset.errors import DataError, Field, shown
from twinset.sources.sparse import SparseRows
from twinset.values import exact
from twinset.values.arrow import to_arrow, to_record_batch
from twinset.values.collate import arrow_cells
from twinset.values.column import Column, Kind, Leaf, as_column, as_leaf, duplicate, replace_missing
from twinset.values.present import dense
from twinset.values.rows import holds_fields
from twinset.values.strides import Array
from twinset.values.tree import Path, Tree
from twinset_r import wire
from twinset_r.wire import Vector

NUMBERS = Kind(untyped=True)
R_TENSOR = Kind(origin='{"as": "tensor"}')
_INTEGER64, _RAW = Kind(origin='{"as": "integer64"}'), Kind(origin='{"as": "raw"}')
_NA_PAYLOAD = 1954
_least = np.minimum.reduce
_SIMPLE = (wire.LOGICAL, wire.INTEGER, wire.DOUBLE, wire.TEXT)
SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86400, "weeks": 604800}
#: Classes that do not change what a vector's values mean.
_TRANSPARENT = frozenset(
    {"AsIs", "matrix", "array", "table", "ts", "mts", "glue", "haven_labelled", "labelled"}
    | {"vctrs_vctr", "character", "double", "integer", "logical", "numeric"}
)
#: Lists whose elements are the parts of one value, such as the year and month of a date.
_RECORDS = frozenset({"POSIXlt", "vctrs_rcrd"})
#: The lists that `R/values.R` sends in place of tensors, long vectors and R objects.
_BRIDGE_CLASSES = frozenset(
    {"twinset_arrow", "twinset_leaf", "twinset_link", "twinset_sparse", "twinset_tensor"}
)


class Peer(Protocol):
    """As much of a `Session` as values and conditions need."""

    r_is_host: bool

    def resolve(self, link: dict[str, Vector]) -> object: ...

    def handle(self, value: object, kind: str) -> Vector: ...


def fields(vector: Vector | None) -> dict[str, Vector]:
    """The elements of a named list, not converted."""
    if vector is None:
        return {}
    return dict(zip(vector.attribute("names") or (), vector.data, strict=False))


def scalar(vector: Vector | None) -> Any:
    """The first element of a vector that the bridge's own R code made."""
    if vector is None:
        return None
    value = vector.data[0]
    return value if vector.type == wire.TEXT else value.item()


def numbers(vector: Vector) -> Array:
    """The values of such a vector, which comes through Arrow if it is long."""
    values: Array = (_imported(fields(vector)) if vector.type == wire.LIST else vector).data
    return values


def batch(value: Vector | None, n: int, path: Path = ()) -> Tree:
    """A batch of `n` rows. Its arrays may be views of the message or of R's memory."""
    if value is None:
        return None
    if not _is_list(value):
        return column(value, path)
    if "data.frame" in value.classes():
        return _frame(value, path)
    keys = _keys(value, path)
    if keys is not None and (not path or "AsIs" not in value.classes()):
        return {k: batch(part, n, (*path, k)) for k, part in zip(keys, value.data, strict=True)}
    shells = [np.empty((_rows(part), 0)) for part in value.data]
    if value.classes() or not (value.data and (not path or holds_fields(shells, n))):
        return _cells(value, path)
    return tuple(batch(part, n, (*path, i)) for i, part in enumerate(value.data))


def item(value: Vector | None, path: Path = ()) -> Tree:
    """One row, in which a vector of length one is a scalar."""
    if value is None:
        return None
    if _is_list(value):
        return _branch(value, path, item)
    if value.type == wire.RAW and not value.attributes:
        return value.data.tobytes()
    leaf = column(value, path)
    values = as_column(leaf).values
    if isinstance(values, pa.Array):
        cells = arrow_cells(values)
        return cells[0] if len(cells) == 1 else cells
    if _is_scalar(value, values):
        return leaf[0]
    names = value.attribute("names") or _dimnames(value)[0]
    if names and values.ndim == 1:
        leaf = Column(values, leaf.missing, leaf.kind.with_axis_names([list(names)]))
    return duplicate(leaf)


def python(value: Vector | None, session: Peer, path: Path = (), whole: bool = False) -> Any:
    """An argument, a field or a result. With `whole`, a double such as 5 becomes an int.

    A vector that numpy cannot hold exactly, such as a factor, becomes an Arrow array.
    """
    if value is None:
        return None
    if not value.attributes and value.type in _SIMPLE and len(value.data) == 1:
        simple = scalar(value)
        # Not NA, NaN or text in no valid encoding.
        if simple == simple and simple != wire.NA_INTEGER and type(simple) is not bytes:
            as_int = whole and _is_whole(simple)
            return bool(simple) if value.type == wire.LOGICAL else int(simple) if as_int else simple
    classes = value.classes()
    if "twinset_link" in classes:
        return session.resolve(fields(value))
    if "twinset_arrow" in classes:
        return python(_imported(fields(value)), session, path, whole)
    if "twinset_leaf" in classes:
        return frame_column(value.data[0], path)
    if "twinset_sparse" in classes:
        return _sparse(fields(value), path)
    if "data.frame" in classes:
        return pa.Table.from_batches([to_record_batch(_frame(value, path))])
    if _is_list(value):
        return _branch(value, path, lambda part, at: python(part, session, at, whole))
    if value.type == wire.RAW and not value.attributes:
        return value.data.tobytes()
    leaf = as_column(column(value, path))
    values, kind = leaf.values, leaf.kind
    gaps = leaf.missing is not None and leaf.missing.any()
    single = _is_scalar(value, values)
    if isinstance(values, pa.Array) or kind.levels is not None or (gaps and values.ndim == 1):
        array = to_arrow(leaf, "", path)[1]
        result = array.to_pylist() if single or value.type == wire.TEXT else array
    elif single or ("names" in value.attributes and values.ndim == 1):
        result = [int(x) if whole and _is_whole(x) else x for x in values.tolist()]
    elif gaps and values.dtype.kind != "f":
        return np.ma.MaskedArray(values, leaf.mask(), copy=True)
    else:
        return np.array(dense(leaf, path, None), order="C")
    if "names" in value.attributes and isinstance(result, list):
        names = value.attribute("names")
        if all(names) and len(set(names)) == len(names):
            return dict(zip(names, result, strict=True))
    return result[0] if single else result


def _is_whole(number: object) -> bool:
    return isinstance(number, float) and number.is_integer() and abs(number) <= 2**53


def _is_scalar(value: Vector, values: Array | pa.Array) -> bool:
    if "twinset_tensor" in value.classes():
        return False
    return len(values) == 1 and "dim" not in value.attributes and np.ndim(values) == 1


def _is_list(value: Vector) -> bool:
    return value.type == wire.LIST and _BRIDGE_CLASSES.isdisjoint(value.classes())


def _rows(value: Vector | None) -> int:
    if value is None or value.type == wire.OPAQUE:
        return 0
    if value.type == wire.LIST and not _is_list(value):
        return int(scalar(fields(value).get("rows")) or 0)
    nested = value.type == wire.LIST and value.data and "names" in value.attributes
    return _rows(value.data[0]) if nested else len(value.data)


def _keys(value: Vector, path: Path) -> list[str] | None:
    classes = value.classes()
    if not _RECORDS.isdisjoint(classes) or "dim" in value.attributes:
        raise cannot_cross(path, f"a list of class {(classes or ['array'])[0]}")
    names = value.attribute("names")
    if names is None or (names and not any(names)):
        return None
    if not all(names) or bytes in map(type, names) or len(set(names)) < len(names):
        raise cannot_cross(
            path, f"a list with the names {shown(names)}, which are not all there and unique"
        )
    return list(names)


def _branch(value: Vector, path: Path, convert: Callable[[Vector, Path], Tree]) -> Tree:
    keys = _keys(value, path)
    parts = zip(keys or range(len(value.data)), value.data, strict=True)
    converted = {key: convert(part, (*path, key)) for key, part in parts}
    return tuple(converted.values()) if keys is None else converted


def _frame(value: Vector, path: Path) -> dict[str, Tree]:
    return dict(_branch(value, path, frame_column))


def frame_parts(frame: Vector) -> dict[str, Vector]:
    """A data frame's columns, not converted."""
    return dict(_branch(frame, (), lambda part, _: part))


def frame_column(part: Vector, path: Path) -> Tree:
    if "twinset_sparse" in part.classes():
        return _sparse(fields(part), path)
    if not _is_list(part):
        return column(part, path)
    return _frame(part, path) if "data.frame" in part.classes() else _cells(part, path)


def _cells(value: Vector, path: Path) -> list[Tree]:
    """A list column. Its vectors stay vectors, even those of length one."""
    if not _RECORDS.isdisjoint(classes := value.classes()):
        raise cannot_cross(path, f"a list of class {classes[0]}")

    def cell(part: Vector | None) -> Tree:
        if part is not None and _is_list(part) and "names" not in part.attributes:
            return _cells(part, path)
        if part is None or _is_list(part) or part.type == wire.RAW:
            return item(part, path)
        leaf: Any = column(part, path)
        if as_column(leaf).kind.levels is not None:
            raise cannot_cross(path, "a list of factors")
        return leaf.to_pylist() if part.type == wire.TEXT else leaf

    return [cell(part) for part in value.data]


def cannot_cross(path: Path, what: str) -> DataError:
    return DataError("{field} is {what}, and cannot cross to Python.", field=Field(path), what=what)


def column(value: Vector, path: Path) -> Column | pa.Array:
    """An atomic vector or a tensor as a leaf."""
    classes = value.classes()
    if not classes and value.type in (wire.DOUBLE, wire.INTEGER):
        return Column(value.data, _missing(value), _kind(value, NUMBERS))
    if "twinset_tensor" in classes:
        return _tensor(fields(value))
    if "twinset_arrow" in classes:
        value = _imported(fields(value))
        classes = value.classes()
    if "twinset_sparse" in classes:
        raise cannot_cross(path, "a sparse matrix outside `tensor_dataset()`")
    if "twinset_link" in classes:
        name = scalar(fields(value).get("class"))
        raise cannot_cross(path, f"an R object of class {name}" if name else "a dataset")
    if value.type == wire.TEXT:
        return _text(value, path)
    if value.type not in wire.DTYPES:
        raise cannot_cross(path, "R code")
    values = value.data
    if "integer64" in classes:
        values = values.view(np.int64)
        return Column(values, _equal(values, -(2**63)), _kind(value, _INTEGER64))
    missing = _missing(value)
    if "factor" in classes:
        levels = _text(value.attributes["levels"], path).to_pylist()
        kind = Kind(codes=True, levels=tuple(levels), ordered="ordered" in classes)
        return Column(replace_missing(values, missing, 1) - 1, missing, kind)
    if "twinset_codes" in classes:
        codes = exact.cast(replace_missing(values, missing, 1), np.int64, path, None)
        return Column(codes - 1, missing, Kind(codes=True))
    if not _TRANSPARENT.issuperset(classes):
        return _temporal(value, path)
    if value.type == wire.RAW:
        return Column(values, None, _kind(value, _RAW))
    if value.type == wire.LOGICAL:
        values = values != 0 if missing is None else (values != 0) & ~missing
    return Column(values, missing, _kind(value, NUMBERS))


def _kind(value: Vector, kind: Kind) -> Kind:
    """With the names of its columns. Row names are dropped."""
    return kind.with_axis_names(_dimnames(value)[1:]) if "dimnames" in value.attributes else kind


def _dimnames(value: Vector) -> list[list[str] | None]:
    return [None if part is None else part.data for part in value.attribute("dimnames") or [None]]


def _equal(values: Array, lowest: int) -> NDArray[np.bool_] | None:
    return values == lowest if values.size and _least(values, None) == lowest else None


def _missing(value: Vector) -> NDArray[np.bool_] | None:
    values = value.data
    if value.type in (wire.INTEGER, wire.LOGICAL):
        return _equal(values, wire.NA_INTEGER)
    if value.type != wire.DOUBLE or not values.size or not math.isnan(_least(values, None)):
        return None
    missing = np.isnan(values) & (values.view(np.uint64) & 0xFFFFFFFF == _NA_PAYLOAD)
    return missing if missing.any() else None


def _text(value: Vector, path: Path) -> pa.Array:
    if len(value.attribute("dim") if "dim" in value.attributes else ()) > 1:
        raise cannot_cross(path, "a character matrix")
    if isinstance(value.data, pa.Array):
        return value.data
    if bytes in set(map(type, value.data)):
        invalid = next(string for string in value.data if isinstance(string, bytes))
        start = invalid[:40].decode("ascii", "backslashreplace")
        raise cannot_cross(path, f'text in no valid encoding ("{start}"; see `iconv()`)')
    return pa.array(value.data, pa.string())


def _temporal(value: Vector, path: Path) -> Column | pa.Array:
    classes = value.classes()
    numbers = value.data.astype(np.float64)
    missing = np.isnan(numbers) if value.type == wire.DOUBLE else value.data == wire.NA_INTEGER
    numbers[missing] = 0
    origin: dict[str, str | None] = {}
    if numbers.ndim > 1 or not {"Date", "POSIXct", "difftime"} & set(classes):
        remedy = " (see `haven::zap_missing()`)" if "haven_labelled_spss" in classes else ""
        raise cannot_cross(path, f"an R object of class {classes[0]}{remedy}")
    if "Date" in classes:
        return pa.array(exact.cast(numbers, np.int32, path, None), pa.date32(), mask=missing)
    if "POSIXct" in classes:
        zone = (value.attribute("tzone") or [None])[0]
        # R's "local time" is the session's, not the data's. The instants are the same in UTC.
        origin = {} if zone else {"tzone": zone}
        arrow_type = pa.timestamp("us", zone or "UTC")
    else:
        origin = {"units": (units := value.attribute("units")[0])}
        origin |= {"as": "hms"} if "hms" in classes else {}
        numbers *= SECONDS[units]
        arrow_type = pa.duration("us")
    if not (np.abs(numbers) < 9e12).all():
        raise cannot_cross(path, "a time that is infinite or more than 285,000 years away")
    seconds = np.floor(numbers)
    micros = seconds.astype(np.int64) * 10**6 + np.rint((numbers - seconds) * 1e6).astype(np.int64)
    array = pa.array(micros, arrow_type, mask=missing)
    return Column(array, None, Kind(origin=json.dumps(origin))) if origin else array


def _tensor(parts: dict[str, Vector]) -> Column:
    dtype, shape = np.dtype(scalar(parts["dtype"])), [int(size) for size in parts["shape"].data]
    data = parts["data"]
    if data.type == wire.TEXT:
        # `lend_tensor()` in R keeps this memory alive for as long as the core may read it.
        memory = pa.foreign_buffer(int(scalar(data), 16), math.prod(shape) * dtype.itemsize)
    else:
        memory = data.data.copy()
    return Column(np.frombuffer(memory, dtype).reshape(shape), None, R_TENSOR)


def _sparse(parts: dict[str, Vector], path: Path) -> SparseRows:
    starts, columns, entries = (
        as_column(owned(column(parts[name], path))) for name in ("starts", "columns", "entries")
    )
    if parts["names"] is not None:
        names = as_column(column(parts["names"], path)).values.to_pylist()
        entries.kind = entries.kind.with_axis_names([names])
    return SparseRows(starts.values, columns.values, entries, scalar(parts["width"]))


def _imported(parts: dict[str, Vector]) -> Vector:
    """A long vector that came through Arrow's C interface."""
    array = pa.Array._import_from_c(int(scalar(parts["array"])), int(scalar(parts["schema"])))
    kind, attributes = scalar(parts["type"]), fields(parts["attributes"])
    if kind == wire.TEXT:
        return Vector(kind, array, attributes)
    # The buffer is R's own memory, with R's own NA in it.
    data = np.frombuffer(array.buffers()[1], wire.DTYPES[kind], len(array))
    data.flags.writeable = False
    if "dim" in attributes:
        data = data.reshape(attributes["dim"].data.tolist(), order="F")
    return Vector(kind, data, attributes)


def owned(leaf: Leaf, path: Path = ()) -> Leaf:
    """A leaf with row-major memory of its own."""
    if isinstance(leaf, list):
        return [owned(cell) for cell in leaf]
    if not isinstance(leaf, Column) or not isinstance(leaf.values, np.ndarray):
        return leaf
    values = leaf.values if leaf.kind is R_TENSOR else np.array(leaf.values, order="C")
    missing = None if leaf.missing is None else np.ascontiguousarray(leaf.missing)
    return as_leaf(values, missing, leaf.kind)
