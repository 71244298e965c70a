"""Works out which of `getitem`, `__getitem__` and `getbatch` a dataset class really defines.

The most derived definition wins, and the class gets the other methods from it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from twinset.arguments import is_single, one_index
from twinset.sources.hooks import derived, is_derived

Method = Callable[[Any, Any], Any]

#: The dataset whose winning method is running.
_running: ContextVar[Any] = ContextVar("twinset_running", default=None)


def defined(dataset: object) -> frozenset[str]:
    """The methods to read with, at the most derived level that has any of a user's."""
    for level in map(vars, (dataset, *type(dataset).__mro__)):
        # `complete` replaces a class's `__getitem__`, so a user's was assigned after that.
        for names in (["__getitem__"], ["getitem", "getbatch"]):
            if found := [name for name in names if name in level and not is_derived(level[name])]:
                return frozenset(found)
    return frozenset()


def complete(cls: Any, root: Any) -> None:
    """Give a new class the methods that follow from those it defines."""
    for level in cls.__mro__:
        item = _defined(level, "getitem") or _defined(level, "__getitem__")
        batch = _defined(level, "getbatch")
        if item or batch:
            break
    else:
        return
    if level is not cls and issubclass(level, root):
        return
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
    return None if is_derived(method) else method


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
