"""R datasets as twinset datasets."""

from __future__ import annotations

import functools
import weakref
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from twinset.arguments import Indices
from twinset.combining import as_dataset
from twinset.dataset import BuiltIn
from twinset.graph.indexed import Indexed, Source
from twinset.graph.node import Hooks, Traits
from twinset.graph.stream import Reader, State, Stream
from twinset.iterable import BuiltInIterable
from twinset.randomness import active_scope
from twinset.recipe import Recipe, built_in_node, recheck, set_recipe
from twinset.sources.foreign import node_of
from twinset.sources.iterated import Iterated, IteratorReader
from twinset.values.rows import Rows
from twinset.views.hooked import hooked
from twinset_r import from_r
from twinset_r.deferred import InR, next_seed
from twinset_r.grouping import Grouping
from twinset_r.reference import Reference
from twinset_r.to_r import argument, positions
from twinset_r.wire import Vector


class RObject:
    """An R object that stays in R. Its fields and methods are attributes."""

    def __init__(self, reference: Reference, name: str) -> None:
        vars(self).update(_reference=reference, _name=name)

    def __getattr__(self, name: str) -> Any:
        found = None if name.startswith("_") else self._reference.ask("get", name)
        if not found:
            raise AttributeError(f"The R object has no field or method {name!r}.")
        return found[0]

    def __setattr__(self, name: str, value: object) -> None:
        if name.startswith("_"):
            vars(self)[name] = value
        else:
            self._reference.call("set", name, argument(self._reference.session, value, (name,)))
            recheck()

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._reference.call("names").data})

    def __repr__(self) -> str:
        return f"<R object of class {self._name}>"

    def __twinset_fingerprint__(self) -> object:
        return self._reference


class _RData(RObject):
    """What both kinds of dataset share."""

    def __init__(self, reference: Reference, about: Mapping[str, Any]) -> None:
        super().__init__(reference, about["class"])
        set_recipe(self, Recipe(_NodeMaker(RObject(reference, about["class"]), about)))

    __twinset__ = property(built_in_node)

    def __reduce__(self) -> tuple[object, ...]:
        return _described, (self._reference,)

    def __twinset_fingerprint__(self) -> object:
        return built_in_node(self)

    def state_dict(self) -> dict[str, Any]:
        """The R dataset's `state_dict()`."""
        return dict(self._reference.ask("state") or {})

    def load_state_dict(
        self, state: Mapping[str, object], refer_to_state_dict: bool = False
    ) -> None:
        """Pass `state` to the R dataset's `load_state_dict()`. R always gets a copy."""
        self._reference.call("load_state", argument(self._reference.session, state, ("state",)))
        recheck()


def _described(reference: Reference) -> object:
    return reference.ask("identity")


class RDataset(_RData, BuiltIn):
    __repr__ = BuiltIn.__repr__


class RIterable(_RData, BuiltInIterable):
    __repr__ = BuiltInIterable.__repr__


class _NodeMaker:
    """Makes the node from R's description. An R host sends a new one when that has changed."""

    def __init__(self, owner: RObject, about: Mapping[str, Any]) -> None:
        self._owner = owner
        self._about: Mapping[str, Any] | None = about

    def __call__(self) -> Indexed | Stream:
        owner = self._owner
        about = self._about or owner._reference.ask("describe")
        self._about = about if owner._reference.session.r_is_host else None
        has = about.get("hooks", {}).get
        hooks = Hooks(
            _Hook(owner, "sizes") if has("sizes") else None,
            _Hook(owner, "prefetch") if has("prefetch") else None,
            _Collater(owner, about["collater"]) if has("collater") else None,
            about.get("splits_by_rank"),
        )
        if about.get("core") is not None:
            return hooked(node_of(as_dataset(about["core"])), owner, hooks)
        return (RSource if about["kind"] == "dataset" else RStream)(owner, about, hooks)


@dataclass(frozen=True)
class _Hook:
    owner: RObject
    name: str

    def __call__(self, *rows: Indices) -> object:
        return self.owner._reference.ask(self.name, *map(positions, rows))


@dataclass(frozen=True)
class _Collater:
    owner: RObject
    code: str

    def __call__(self, rows: Rows) -> Rows:
        dataset = self.owner._reference
        return InR.of(rows, dataset.session).then("collater", dataset.wire, rows.index, dataset)


def keys_for_r(keys: list[Any]) -> list[object]:
    """A sampler's draws as `decode_keys()` in R takes them: rows count from 1 again."""
    return [
        key + 1 if type(key) is int else keys_for_r(key) if type(key) is list else key
        for key in keys
    ]


class RSource(Source):
    def __init__(self, owner: RObject, about: Mapping[str, Any], hooks: Hooks) -> None:
        self.owner, self.label, self.hooks = owner, about["class"], hooks
        self.address = about["address"]
        self.traits = Traits(
            pure=False,
            batched=about["batched"],
            executor=Grouping(owner._reference.session.shares_memory),
            prefetches=hooks.prefetch is not None,
        )
        #: Only an R loader's sampler gives keys that R can read.
        self.takes_keys = owner._reference.session.r_is_host

    def __len__(self) -> int:
        return int(from_r.scalar(self.owner._reference.call("length")))

    def fetch(self, rows: Indices, single: bool = False) -> Rows:
        reference = self.owner._reference
        expression = ("fetch", reference.wire, positions(rows), single)
        return InR(reference.session, expression, rows, reference)

    def fetch_keys(self, keys: list[Any], rows: Indices, single: bool) -> Rows:
        reference = self.owner._reference
        expression = ("keyed", reference.wire, keys_for_r(keys), single)
        return InR(reference.session, expression, rows, reference)


class RStream(Iterated):
    def __init__(self, owner: RObject, about: Mapping[str, Any], hooks: Hooks) -> None:
        self.owner, self.label, self.hooks = owner, about["class"], hooks
        self.methods = {name: about[name] for name in ("stateful", "epochs")}

    @functools.cached_property
    def _iterable(self) -> _Iterable:
        return _Iterable(self.owner._reference, self.methods)

    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        return RReader(self, self._iterable, epoch, state)

    def length(self) -> int | None:
        length = self.owner._reference.ask("length")
        return None if length is None else int(length)


class _Iterable:
    """An R iterable or iterator in the shape that `IteratorReader` knows how to resume."""

    def __init__(self, reference: Reference, about: Mapping[str, bool]) -> None:
        self.reference = reference
        if about.get("stateful"):
            self.state_dict = functools.partial(self._ask, "position")
            self.load_state_dict = functools.partial(self._ask, "seek")
        if about.get("epochs"):
            self.set_epoch = functools.partial(self._ask, "set_epoch")

    def _ask(self, op: str, *arguments: object) -> Any:
        return self.reference.ask(op, *(argument(self.reference.session, a) for a in arguments))

    def __iter__(self) -> _Iterable:
        key, stateful = self._ask("iterate", next_seed())
        return _Iterable(Reference(self.reference.session, key), {"stateful": stateful})

    def __next__(self) -> NoReturn:
        raise NotImplementedError("Items are read a batch at a time.")


class RReader(IteratorReader):
    language = "R"
    #: After a full read: its size, and the operation and arguments for the next read of that size.
    next_call: tuple[int, str, tuple[object, ...]] | None = None
    #: What R has answered to that call, if it has made it already.
    answer: Vector | None = None

    def take(self, n: int) -> Rows:
        session, scope = self.iterator.reference.session, active_scope()
        # In a lasting scope the iterator goes on with the random numbers that it was opened with.
        seed = None if scope is None or scope.lasting else next_seed()
        answer = self._call("read", n, self.count, seed, self.checks)
        key, count, hashed = map(from_r.scalar, answer)
        self.checksum = zlib.crc32(hashed.encode(), self.checksum)
        if count == n and seed is None:
            self._expect(n, "read", None, self.checks)
        held = Reference(session, key)
        return InR(session, ("held", held.wire), self.count + np.arange(count), held)

    def _call(self, op: str, *arguments: object) -> Any:
        answer, self.answer, self.next_call = self.answer, None, None
        return (answer or self.iterator.reference.call(op, *arguments)).data

    def _expect(self, n: int, op: str, *more: object) -> None:
        reference = self.iterator.reference
        self.next_call = (n, op, (reference.wire, n, self.count + n, *more))
        reference.session.last_reader = weakref.ref(self)
