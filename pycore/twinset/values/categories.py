"""The codes of a category as Python code sees them: int64 values that also equal their labels."""

from __future__ import annotations

import dis
import numbers
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from twinset.errors import DataError
from twinset.values.column import is_tensor

Levels = tuple[object, ...]
_COMPARED = ("element", "test_elements", "a1", "a2")


class _Labelled:
    """Without this, numpy would answer `codes == "label"` with False."""

    levels: Levels = ()

    def _code_of(self, value: Any) -> Any:
        """`value` with each label replaced by its code, and an unknown label by -1."""
        if isinstance(value, _Labelled):
            return _plain(value)
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            for number in np.unique(value).tolist():
                self._code_of(number)
            return value
        if isinstance(value, list | tuple | set | frozenset | np.ndarray) and np.iterable(value):
            return [self._code_of(part) for part in value]
        code = self.levels.index(value) if np.ndim(value) == 0 and value in self.levels else -1
        if not isinstance(value, numbers.Real | np.bool_) and not is_tensor(value):
            return code
        if code not in (-1, value):
            raise DataError(
                "{value} could be a code, or the label whose code is {code}. "
                "To compare codes, use `int(x)` or `np.asarray(x)`.",
                value=value,
                code=code,
            )
        return value

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **named: Any) -> object:
        out = named.get("out")
        if out:
            named["out"] = tuple(map(_plain, out))
        if ufunc in (np.less, np.less_equal, np.greater, np.greater_equal):
            for number in (value for value in args if isinstance(value, numbers.Real)):
                self._code_of(number)
        convert = self._code_of if ufunc in (np.equal, np.not_equal) else _plain
        result = getattr(ufunc, method)(*map(convert, args), **named)
        return out[0] if out and len(out) == 1 else result

    def __array_function__(
        self, function: Callable[..., object], types: object, args: tuple[Any, ...], named: Any
    ) -> object:
        if function in (np.isin, np.array_equal):
            args = (*map(self._code_of, args[:2]), *args[2:])
            return function(
                *args, **{k: self._code_of(v) if k in _COMPARED else v for k, v in named.items()}
            )
        return np.asarray(self).__array_function__(function, (np.ndarray,), args, named)

    def __repr__(self) -> str:
        return repr(_plain(self))

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return labelled, (_plain(self), self.levels)


def _plain(value: object) -> object:
    return np.asarray(value)[()] if isinstance(value, _Labelled) else value


# numpy takes a scalar's dtype from its first base class.
class Code(np.int64, _Labelled):
    __repr__, __reduce_ex__ = _Labelled.__repr__, _Labelled.__reduce_ex__

    def __hash__(self) -> int:
        # A set finds values by hash, and no hash can equal both the code's and the label's. So
        # `code in {"label"}` would be false. Counting codes and indexing by them stay allowed.
        caller = sys._getframe(1)
        if dis.opname[caller.f_code.co_code[caller.f_lasti]] == "CONTAINS_OP":
            raise DataError(
                "Cannot look for a category in a set or a dictionary. To compare labels, use a "
                "list. To compare codes, use `int(x)`."
            )
        return hash(int(self))

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if is_tensor(other) else np.equal(self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if is_tensor(other) else np.not_equal(self, other)

    def __lt__(self, other: Any) -> Any:
        return np.less(self, other)

    def __le__(self, other: Any) -> Any:
        return np.less_equal(self, other)

    def __gt__(self, other: Any) -> Any:
        return np.greater(self, other)

    def __ge__(self, other: Any) -> Any:
        return np.greater_equal(self, other)


class Codes(_Labelled, np.ndarray):  # type: ignore[misc]
    """Parts and copies keep the labels. The result of arithmetic is a plain array."""

    def __array_finalize__(self, source: object) -> None:
        self.levels = getattr(source, "levels", ())

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        return labelled(part, self.levels) if type(part) is np.int64 else part


def labelled(codes: Any, levels: Levels) -> Code | Codes:
    shown: Code | Codes = codes.view(Codes) if isinstance(codes, np.ndarray) else Code(codes)
    shown.levels = levels
    return shown
