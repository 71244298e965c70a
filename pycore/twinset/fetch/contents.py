"""What users' objects hold that matters to workers: generators, and what a fork would break."""

from __future__ import annotations

import contextlib
import functools
import itertools
import random
import sys
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from twinset.fetch.settings import is_users
from twinset.hashing import derive
from twinset.store.remote import Store
from twinset.values.column import is_off_cpu

#: A larger collection is searched only if its first element has a generator.
_LARGE = 256
_MOST_OBJECTS = 200_000
#: The threads of these libraries are gone in a fork, which then waits for them forever.
_THREADED = ("polars", "jax", "jaxlib", "tensorflow", "duckdb", "twinset_r", "rpy2")
_LEAVES = (str, bytes, int, float, type(None), np.ndarray, np.generic, pa.Array, pa.Table)


@dataclass
class Contents:
    #: The random generators other than the global ones.
    generators: list[Any] = field(default_factory=list)
    forks: bool = True

    @classmethod
    def of(cls, *roots: object) -> Contents:
        found, seen = cls(), dict[int, object]()
        found._search(roots, seen)
        return found

    def _search(self, roots: Iterable[object], seen: dict[int, object]) -> None:
        """Breadth first. `seen` holds its objects, so that no id is used again."""
        torch, waiting = sys.modules.get("torch"), deque(roots)
        ambient = (random._inst, np.random.mtrand._rand, torch and torch.default_generator)
        kinds = (random.Random, np.random.Generator, np.random.RandomState)
        while waiting and len(seen) < _MOST_OBJECTS:
            value = waiting.popleft()
            if isinstance(value, _LEAVES) or id(value) in seen:
                continue
            seen[id(value)] = value
            if isinstance(value, kinds) or (torch and isinstance(value, torch.Generator)):
                if not (isinstance(value, random.SystemRandom) or value in ambient):
                    self.generators.append(value)
                continue
            if isinstance(value, Store) or is_off_cpu(value):
                self.forks = False
                continue
            home = value.__name__ if isinstance(value, types.ModuleType) else type(value).__module__
            is_arrows = str(home).startswith("pyarrow._")
            remote = is_arrows and getattr(value, "type_name", "local") != "local"
            self.forks &= not (remote or str(home).partition(".")[0] in _THREADED)
            parts = _parts(value)
            if len(parts) > _LARGE and isinstance(value, list | tuple | dict):
                before = len(self.generators)
                self._search(itertools.islice(parts, 1), seen)
                if len(self.generators) == before:
                    continue
            waiting += parts


class Reseeder:
    """Gives generators new seeds from a key. Two that were seeded alike stay alike."""

    def __init__(self, generators: Sequence[Any]) -> None:
        self._generators = generators
        with restored(generators):
            self._draws = list(map(_draw, generators))

    def __call__(self, key: int) -> None:
        for generator, draw in zip(self._generators, self._draws, strict=True):
            seed_generator(generator, derive(key, draw))


def seed_generator(generator: Any, seed: int) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, np.random.RandomState):
        generator.seed([seed % 2**32, seed >> 32])
    else:
        getattr(generator, "manual_seed", generator.seed)(seed)


def _parts(value: Any) -> Any:
    """A collection of what `value` refers to. Of a library, only its objects' fields count."""
    if isinstance(value, list | tuple):
        return value
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        return [value.__self__, getattr(value, "__func__", None)]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.FunctionType):
        closure = [
            cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()
        ]
        return [*closure, value.__defaults__, *_named_by(value)]
    if isinstance(value, types.ModuleType) or hasattr(type(value), "__twinset_revision__"):
        # An object with a revision keeps its data in R, or in another process.
        return ()
    if isinstance(value, type):
        return [vars(cls).copy() for cls in value.__mro__ if is_users(cls.__module__)]
    with contextlib.suppress(AttributeError, TypeError):
        return [object.__getstate__(value), type(value)]
    return ()


def _named_by(function: types.FunctionType) -> Iterator[object]:
    """The globals that a user's function names, and those of the user's modules among them."""
    codes, names = [function.__code__] if is_users(function.__module__) else [], set[str]()
    for code in codes:
        codes += [each for each in code.co_consts if isinstance(each, types.CodeType)]
        names.update(code.co_names)
    scopes: list[Mapping[str, object]] = [function.__globals__]
    for scope in scopes:
        for value in (scope[name] for name in sorted(names) if name in scope):
            yield value
            if isinstance(value, types.ModuleType) and is_users(value.__name__) and len(scopes) < 8:
                scopes.append(vars(value))


def _draw(generator: Any) -> int:
    if hasattr(generator, "manual_seed"):
        return int(
            sys.modules["torch"].randint(2**53, (), generator=generator, device=generator.device)
        )
    return int(generator.random() * 2**53)


@contextlib.contextmanager
def restored(generators: Sequence[Any]) -> Iterator[None]:
    undos = list(map(_undo, generators))
    try:
        yield
    finally:
        for undo in undos:
            undo()


def _undo(generator: Any) -> Callable[[], object]:
    """What takes the generator back to its present state."""
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        return functools.partial(setattr, bits, "state", bits.state)
    if isinstance(generator, random.Random):
        return functools.partial(generator.setstate, generator.getstate())
    return functools.partial(generator.set_state, generator.get_state())
