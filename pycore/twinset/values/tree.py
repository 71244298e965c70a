"""Items and batches are trees: tuples and mappings are branches, anything else is a leaf."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from twinset.errors import DataError, Field

Path = tuple[Any, ...]


def branches(node: Any) -> Mapping[Any, Any] | None:
    """The children of a branch by key, or None for a leaf."""
    kind = _kind(type(node))  # type: ignore[arg-type]
    return None if kind is None else node if kind is Mapping else dict(enumerate(node))


@functools.lru_cache(maxsize=256)
def _kind(cls: type) -> type | None:
    """Asking an abstract class is slow, and this is asked of every leaf of every batch."""
    return tuple if issubclass(cls, tuple) else Mapping if issubclass(cls, Mapping) else None


def named_branches(node: Any) -> Mapping[Any, Any] | None:
    """Like `branches`, with a named tuple's children by name."""
    return dict(node._asdict()) if hasattr(node, "_asdict") else branches(node)


def rebuild(node: Any, children: Iterable[Any]) -> Any:
    """A branch like `node` with other children."""
    if isinstance(node, tuple):
        return node._make(children) if hasattr(node, "_make") else tuple(children)
    return dict(zip(node, children, strict=True))


def map_leaves(function: Callable[[Any, Path], Any], node: Any, path: Path = ()) -> Any:
    children = branches(node)
    if children is None:
        return function(node, path)
    return rebuild(node, [map_leaves(function, v, (*path, k)) for k, v in children.items()])


def leaves(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    children = branches(node)
    if children is None:
        yield path, node
    else:
        for key, child in children.items():
            yield from leaves(child, (*path, key))


def unzip(
    function: Callable[[Any, Path], Iterable[Any]], node: Any, n: int, path: Path = ()
) -> Iterable[Any]:
    """The `n` trees that result when `function` cuts each leaf into `n` pieces."""
    children = branches(node)
    if children is None:
        return function(node, path)
    pieces = [unzip(function, child, n, (*path, key)) for key, child in children.items()]
    groups = zip(*pieces, strict=True) if pieces else [()] * n
    if type(node) is tuple:
        return groups
    if type(node) is dict:
        return map(dict, map(zip, itertools.repeat(list(node)), groups))
    return (rebuild(node, group) for group in groups)


def field_of(batch: Any, key: Any) -> Any:
    """One top-level field, by name or position."""
    children = branches(batch) or {}
    key = key_of(batch, key)
    if key not in children:
        raise unknown_field(key, children)
    return children[key]


def key_of(batch: Any, key: Any) -> Any:
    """The key under which `branches` lists a field that the user gave by name or position."""
    if isinstance(key, int) and isinstance(batch, Mapping) and key not in batch:
        return dict(enumerate(batch)).get(key, key)
    names = getattr(batch, "_fields", ())
    return names.index(key) if key in names else key


def unknown_field(key: Any, known: Iterable[Any]) -> DataError:
    keys = list(known)
    names = ", ".join(name for name in keys if isinstance(name, str))
    return DataError(
        "There is no {field}. The dataset has {known}.",
        field=Field((key,)),
        known=names or f"{len(keys)} unnamed fields",
    )
