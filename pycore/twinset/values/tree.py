"""Items and batches are trees: tuples and mappings are branches, anything else is a leaf."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from twinset.errors import DataError, Field

#: A field's name or position, and the keys that lead from the root to a node.
Key: TypeAlias = Any
Path = tuple[Key, ...]
#: An item or a batch. Any object can be a leaf of an item, so this cannot be a narrower type.
Tree: TypeAlias = Any
Branch = tuple[Tree, ...] | Mapping[Key, Tree]


def branches(node: Tree) -> Mapping[Key, Tree] | None:
    """The children of a branch by key, or None for a leaf."""
    kind = _kind(type(node))  # type: ignore[arg-type]
    return None if kind is None else node if kind is Mapping else dict(enumerate(node))


@functools.lru_cache(maxsize=256)
def _kind(cls: type) -> type | None:
    """Cached, because `issubclass` with `Mapping` is slow and runs for every leaf of a batch."""
    return tuple if issubclass(cls, tuple) else Mapping if issubclass(cls, Mapping) else None


def named_branches(node: Tree) -> Mapping[Key, Tree] | None:
    """Like `branches`, with a named tuple's children by name."""
    return dict(node._asdict()) if hasattr(node, "_asdict") else branches(node)


def fields_like(model: Branch, node: Tree) -> Sequence[Tree] | None:
    """The children of `node` in the order of those of `model`, or None if they are other fields."""
    names, own = (
        getattr(n, "_fields", n if isinstance(n, Mapping) else None) for n in (model, node)
    )
    if names is not None and own is not None:
        children = named_branches(node) or {}
        return [children[name] for name in names] if set(names) == set(own) else None
    fits = isinstance(model, tuple) and isinstance(node, tuple | list) and len(node) == len(model)
    return node if fits else None


def model_branch(nodes: Sequence[Tree]) -> Branch | None:
    """The branch whose form several take when combined. Names win over positions."""
    found = [node for node in nodes if branches(node) is not None]
    return min(found, key=lambda node: type(node) is tuple, default=None)


def rebuild(node: Branch, children: Iterable[Tree]) -> Tree:
    """A branch like `node` with other children."""
    if isinstance(node, tuple):
        return node._make(children) if hasattr(node, "_make") else tuple(children)
    pairs = zip(node, children, strict=True)
    return Record(node.cls, pairs) if type(node) is Record else dict(pairs)


class Record(dict[Key, Tree]):
    """The fields of dataclass items. A user gets them back as an instance of that class."""

    def __init__(self, cls: type, fields: Iterable[tuple[Key, Tree]] = ()) -> None:
        super().__init__(fields)
        self.cls = cls

    @classmethod
    def of(cls, item: Any) -> Record:
        names = (field.name for field in dataclasses.fields(item))
        return cls(type(item), ({n: getattr(item, n) for n in names} | _vars(item)).items())

    def __getattr__(self, name: str) -> Tree:
        if name in self:
            return self[name]
        raise AttributeError(name)

    def instance(self) -> object:
        """`__init__` does not run, since it may expect one row."""
        made: object = object.__new__(self.cls)
        try:
            for name, value in self.items():
                object.__setattr__(made, name, value)
        except AttributeError:  # Its slots have no room for a mask.
            return self
        return made


def _vars(item: object) -> dict[str, Tree]:
    return getattr(item, "__dict__", {})


def is_users_dataclass(cls: type) -> bool:
    return dataclasses.is_dataclass(cls) and not cls.__module__.startswith("twinset")


def map_leaves(function: Callable[[Any, Path], Tree], node: Tree, path: Path = ()) -> Tree:
    children = branches(node)
    if children is None:
        return function(node, path)
    return rebuild(node, [map_leaves(function, v, (*path, k)) for k, v in children.items()])


class StructWithGaps(dict[Key, Tree]):
    """The fields of an Arrow struct that is `missing` as a whole in some rows.

    Its leaves are missing in those rows too, so any code may treat it as a plain dictionary.
    """

    def __init__(self, fields: Iterable[tuple[Key, Tree]], missing: NDArray[np.bool_]) -> None:
        super().__init__(fields)
        self.missing = missing


def map_rows(function: Callable[[Any, Path], Tree], node: Tree, path: Path = ()) -> Tree:
    """`map_leaves` for a function that only copies or selects rows. Missing structs stay so."""
    children = branches(node)
    if children is None:
        return function(node, path)
    mapped = [map_rows(function, child, (*path, key)) for key, child in children.items()]
    if type(node) is StructWithGaps:
        return StructWithGaps(zip(node, mapped, strict=True), function(node.missing, path))
    return rebuild(node, mapped)


def leaves(node: Tree, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    children = branches(node)
    if children is None:
        yield path, node
    else:
        for key, child in children.items():
            yield from leaves(child, (*path, key))


def unzip(
    function: Callable[[Any, Path], Iterable[Any]], node: Tree, n: int, path: Path = ()
) -> Iterable[Tree]:
    """The `n` trees that result when `function` cuts each leaf into `n` parts."""
    children = branches(node)
    if children is None:
        return function(node, path)
    parts = [unzip(function, child, n, (*path, key)) for key, child in children.items()]
    groups = zip(*parts, strict=True) if parts else [()] * n
    if type(node) is tuple:
        return groups
    if type(node) is dict:
        return map(dict, map(zip, itertools.repeat(list(node)), groups))
    if type(node) is Record:
        return (rebuild(node, group).instance() for group in groups)
    return (rebuild(node, group) for group in groups)


def field_of(batch: Tree, key: Key) -> Tree:
    """One top-level field, by name or position."""
    key = checked_key(batch, key)
    return batch[key]


def checked_key(batch: Tree, key: Key) -> Key:
    """Like `key_of`, for a field that must be there."""
    key = key_of(batch, key)
    if key not in (branches(batch) or {}):
        raise unknown_field(key, named_branches(batch) or {})
    return key


def name_of(batch: Tree, path: Path) -> str:
    """A leaf's name as text: its keys with dots between them, or "value" if it has none."""
    names = []
    for key in path:
        names.append(str(batch._fields[key] if hasattr(batch, "_fields") else key))
        batch = batch[key]
    return ".".join(names) if path else "value"


def key_of(batch: Tree, key: Key) -> Key:
    """The key under which `branches` lists a field that the user gave by name or position."""
    if isinstance(key, int) and isinstance(batch, Mapping) and key not in batch:
        return dict(enumerate(batch)).get(key, key)
    names = getattr(batch, "_fields", ())
    return names.index(key) if key in names else key


def unknown_field(key: Key, known: Iterable[Key]) -> DataError:
    keys = list(known)
    names = ", ".join(name for name in keys if isinstance(name, str))
    return DataError(
        "There is no {field}. The dataset has {known}.",
        field=Field((key,)),
        known=names or f"{len(keys)} unnamed fields",
    )


def chosen_names(names: Iterable[str], fields: Sequence[str | int]) -> list[str] | None:
    """Those of `names` that are among `fields`, or None if a position needs all of them."""
    known = dict.fromkeys(names)
    for field in fields:
        if key_of(known, field) not in known:
            raise unknown_field(field, known)
    by_name = all(isinstance(field, str) for field in fields)
    return [name for name in known if name in fields] if by_name else None
