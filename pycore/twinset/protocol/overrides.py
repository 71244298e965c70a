"""Works out which of `getitem`, `__getitem__` and `getbatch` a dataset class really defines.

The most derived definition wins, and the class gets the other methods from it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from twinset.arguments import is_single, one_index

Method = Callable[[Any, Any], Any]

#: The dataset whose winning method is running.
_running: ContextVar[Any] = ContextVar("twinset_running", default=None)


def derived(method: Any) -> Any:
    """Mark a method as supplied by twinset, so that it does not count as a definition."""
    method.twinset_derived = True
    return method


def settle(cls: Any, root: Any) -> None:
    """Set `cls._defines` to a set of "getitem" and "getbatch", and fill in what is missing."""
    for level in cls.__mro__:
        item = _defined(level, "getitem") or _defined(level, "__getitem__")
        batch = _defined(level, "getbatch")
        if item or batch:
            break
    else:
        return
    if level is not cls and issubclass(level, root):
        return
    cls._defines = frozenset(n for n, method in (("getitem", item), ("getbatch", batch)) if method)
    subscript = _defined(level, "__getitem__")
    if item and batch:
        cls.getitem, cls.getbatch = item, batch
    elif item:
        _promote(cls, root, "getitem", item, "getbatch")
    elif batch:
        _promote(cls, root, "getbatch", batch, "getitem")
    single = subscript if subscript and subscript is not item else cls.getitem
    cls.__getitem__ = _subscript(single, root)


def _defined(level: type, name: str) -> Method | None:
    method: Method | None = vars(level).get(name)
    return None if getattr(method, "twinset_derived", False) else method


def _promote(cls: Any, root: Any, name: str, method: Method, other: str) -> None:
    """Derive `other` from `method`.

    The inherited `other` stays reachable from inside `method`: a child's `getitem` may call its
    parent's, which calls `self.getbatch` and means the parent's.
    """
    inherited, from_winner = getattr(cls, other), getattr(root, other)
    if inherited is from_winner:
        setattr(cls, name, method)
        return

    @functools.wraps(method)
    def winner(self: Any, key: Any) -> Any:
        token = _running.set(self)
        try:
            return method(self, key)
        finally:
            _running.reset(token)

    def follower(self: Any, key: Any) -> Any:
        return (inherited if _running.get() is self else from_winner)(self, key)

    setattr(cls, name, winner)
    setattr(cls, other, derived(follower))


def _subscript(getitem: Method, root: Any) -> Any:
    """A `__getitem__` tied to one class's `getitem`, so that `super().__getitem__` goes up."""

    def subscript(self: Any, key: Any) -> Any:
        if is_single(key):
            return getitem(self, one_index(key, len(self)))
        return root.__getitem__(self, key)

    return derived(subscript)
