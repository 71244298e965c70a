"""A stand-in for one row's value that holds the values of all rows of a batch.

It has only those operations whose result for a row does not depend on the other rows, to the last
bit. Any other raises, and so does whatever would reveal that it is a stand-in.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from twinset.arguments import Indices
from twinset.values import column
from twinset.values.plain import DTYPES

#: Larger rows are quicker one by one, since each then stays in the processor's cache.
_MOST_ROW_BYTES = 2**14
_CONVERSIONS = {"float", "double", "long", "int", "bool", "to", "clone", "detach", "contiguous"}
_CONVERSIONS |= {"astype", "copy"}
_RESHAPES = {"view", "reshape", "unsqueeze", "squeeze", "flatten"}


class NotRowWiseError(Exception):
    pass


def refuse(*arguments: object) -> NoReturn:
    raise NotRowWiseError


class StandIn:
    __slots__ = ()
    __bool__: Any = refuse
    __iter__: Any = refuse
    __eq__ = __format__ = __hash__ = __repr__ = refuse
    # Python would otherwise compute a new value, where the real code changes the dataset.
    __iadd__ = __isub__ = __imul__ = __itruediv__ = refuse

    def _real(self) -> Any:
        """As an argument, which is the same for all rows."""
        raise NotRowWiseError


def real(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(real, value))
    return value._real() if isinstance(value, StandIn) else value


def _is_tensor(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("torch"), "Tensor", None)


def is_numeric_array(value: Any) -> bool:
    if type(value) is np.ndarray or type(value) is np.memmap:
        return value.dtype in DTYPES
    return _is_tensor(value) and not value.requires_grad and _is_usual(value.dtype)


@functools.cache
def _is_usual(dtype: object) -> bool:
    """Complex products, and casts to the wider unsigned types, depend on a value's place."""
    return str(dtype).removeprefix("torch.") in {"bfloat16", *map(str, DTYPES)}


def _arithmetic(operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    def method(self: EachRow, other: Any, swapped: bool = False) -> EachRow:
        values, other = self._array(), real(other)
        is_number = type(other) in (int, float) or isinstance(other, np.number)
        fits = is_number or (is_numeric_array(other) and other.ndim < values.ndim)
        # Single numbers have their own rules for the result's type, and half floats for rounding.
        if not fits or values.ndim < 2 or 2 in (values.itemsize, getattr(other, "itemsize", 0)):
            refuse()
        return EachRow(operation(other, values) if swapped else operation(values, other), own=True)

    return method, functools.partialmethod(method, swapped=True)


class EachRow(StandIn):
    """The `rows` of an array, or all of an array or of a list of numbers or text."""

    __slots__ = ("_own", "_rows", "_values")

    def __init__(self, values: Any, rows: Indices | None = None, own: bool = False) -> None:
        """`own` says that nothing else refers to `values`."""
        if not (type(values) is list or is_numeric_array(values)):
            refuse()
        self._values, self._rows, self._own = values, rows, own

    def _column(self) -> Any:
        """The values, in row-major memory that nothing else refers to."""
        values, rows, own, self._own = self._values, self._rows, self._own, False
        if type(values) is list:
            return list(values)
        if rows is not None:
            if values.nbytes > values.shape[0] * _MOST_ROW_BYTES:
                refuse()
            values, own = _take(values, rows), True
        if isinstance(values, np.ndarray):
            return np.ascontiguousarray(values) if own else np.array(values, order="C")
        if own:
            return values.contiguous()
        return values.clone(memory_format=sys.modules["torch"].contiguous_format)

    def _is_new_tensor(self) -> bool:
        """Whether each row's would have memory of its own."""
        return self._rows is None and _is_tensor(self._values)

    def _array(self) -> Any:
        return refuse() if type(self._values) is list else self._column()

    def _as_rows(self) -> Indices:
        values = self._column()
        rows = np.asarray(column.as_column(values).values)
        if rows.ndim != 1 or rows.dtype.kind != "i":
            refuse()
        return rows.astype(np.int64, copy=False)

    def _example(self) -> object:
        """A value of the type that all rows have."""
        return self._values[0]

    def __getitem__(self, key: Any) -> EachRow:
        parts = key if type(key) is tuple else (key,)
        if not all(map(_is_basic, parts)):
            refuse()
        # For these, numpy gives an array without dimensions in place of a number.
        values = self._values[(slice(None), *parts)]
        if values.ndim == 1 and ... in parts and isinstance(values, np.ndarray):
            refuse()
        return EachRow(values, self._rows)

    def __getattr__(self, name: str) -> Callable[..., EachRow]:
        if name == "item":
            return lambda: as_number(lambda number: number, self)
        if name not in _CONVERSIONS and name not in _RESHAPES:
            refuse()

        def method(*arguments: Any, **options: Any) -> EachRow:
            values = self._array()
            if name in _CONVERSIONS:
                return _called(getattr(values, name), arguments, options)
            shape = arguments[0] if arguments and type(arguments[0]) is tuple else arguments
            if options or any(type(size) is not int for size in shape):
                refuse()
            shape = getattr(values[0], name)(*arguments).shape
            if not shape and isinstance(values, np.ndarray):
                refuse()
            return EachRow(values.reshape(len(values), *shape), own=True)

        return method

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)


class Index(EachRow):
    """The argument of `__getitem__`, plus a whole number."""

    __slots__ = ("_offset",)

    def __init__(self, rows: Indices, offset: int = 0) -> None:
        self._rows, self._offset = rows, offset

    @property
    def _values(self) -> list[int]:
        return list(self._as_rows().tolist())

    def _column(self) -> list[int]:
        return self._values

    def _as_rows(self) -> Indices:
        assert self._rows is not None
        return self._rows + self._offset if self._offset else self._rows

    def _example(self) -> int:
        return 0

    def __add__(self, other: object) -> Index:
        if self._rows is None or type(other) is not int or not 0 <= other < 2**48:
            refuse()
        return Index(self._rows, self._offset + other)


def _is_basic(part: object) -> bool:
    ends = (part.start, part.stop, part.step) if type(part) is slice else (part,)
    return all(end is None or end is ... or type(end) is int for end in ends)


def _take(array: Any, rows: Indices) -> Any:
    if isinstance(array, np.ndarray):
        return column.take(np.asarray(array), rows)
    index = sys.modules["torch"].from_numpy(rows)
    return array.index_select(0, index) if array.is_cpu else array[index]


def rows_of(source: Any, key: Any) -> EachRow:
    """`source[key]` for an array or a list, where the key starts with a row or a window."""
    first, *rest = key if type(key) is tuple else (key,)
    if type(first) is slice:
        rows, source = _windows(source, first)
        rest = [slice(None), *rest] if ... not in rest else refuse()
    else:
        rows = first._as_rows() if isinstance(first, EachRow) else refuse()
    if type(source) is list and type(key) is not tuple:
        cells = list(map(source.__getitem__, rows.tolist()))
        # A stand-in is never None, and has one type for all rows.
        [kind] = set(map(type, cells))
        return EachRow(cells) if kind in (int, float, bool, str) else refuse()
    if type(source) is list:
        refuse()
    # On a GPU, a row that does not exist would end the process.
    if column.is_off_cpu(source) and not 0 <= rows.min() <= rows.max() < len(source):
        refuse()
    return EachRow(source, rows)[tuple(rest)] if rest else EachRow(source, rows)


def _windows(source: Any, window: slice) -> tuple[Indices, Any]:
    """For `source[i : i + n]`: the starts, and a view with each whole window as a row."""
    start, stop = window.start, window.stop
    if not (type(start) is type(stop) is Index and window.step is None):
        refuse()
    if (length := stop._offset - start._offset) < 1 or not is_numeric_array(source):
        refuse()
    if _is_tensor(source):
        return start._as_rows(), source.unfold(0, length, 1).movedim(-1, 1)
    shape, strides = (len(source) - length + 1, length, *source.shape[1:]), source.strides
    return start._as_rows(), np.lib.stride_tricks.as_strided(source, shape, strides[:1] + strides)


def _called(function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> EachRow:
    made = function(*real(arguments), **{name: real(value) for name, value in options.items()})
    return EachRow(made, own=True)


def as_number(convert: Callable[[Any], Any], value: EachRow) -> EachRow:
    """As by `int` or `float`."""
    values = value._column()
    if type(values) is not list:
        values = values.tolist() if values.ndim == 1 else refuse()
    return EachRow(list(map(convert, values)))


def as_tensor(make: Any, value: EachRow, *arguments: Any, **options: Any) -> EachRow:
    """As by `torch.tensor`, which converts single numbers by other rules than arrays."""
    values = value._column()
    if type(values) is list or (isinstance(values, np.ndarray) and values.ndim == 1):
        # To a class such as `FloatTensor`, a number is a size.
        values = refuse() if isinstance(make, type) else list(values)
    elif _is_tensor(values) and make is sys.modules["torch"].tensor:
        # They are a copy already, and torch's warning belongs to the user's own line.
        make = sys.modules["torch"].as_tensor
    return _called(functools.partial(make, values), arguments, options)
