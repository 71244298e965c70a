"""R datasets as twinset datasets."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from twinset.arguments import Indices
from twinset.protocol.dataset import BuiltIn, Dataset
from twinset.protocol.iterable import BuiltInIterable, IterableDataset, IteratorReader, Reader
from twinset.protocol.verbs import Key
from twinset.randomness import active_scope
from twinset.sources.foreign import as_dataset
from twinset.sources.layout import Layout
from twinset.values.rows import Rows
from twinset.views.stage import Stage
from twinset.views.zip import RoundRobinZip
from twinset_r import from_r
from twinset_r.deferred import InR, next_seed
from twinset_r.reference import Reference
from twinset_r.to_r import Converter, positions


class RObject:
    """An R object that stays in R. Its fields and methods are attributes."""

    def __init__(self, reference: Reference, name: str) -> None:
        vars(self).update(_reference=reference, _name=name)

    def __getattr__(self, name: str) -> Any:
        found = None if name.startswith("_") else self._ask("get", name)
        if not found:
            raise AttributeError(f"The R object has no field or method {name!r}.")
        return found[0]

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            vars(self)[name] = value
        else:
            self._ask("set", name, self._converted(value, name))

    def __dir__(self) -> list[str]:
        names = self._reference.session.call("names", self._reference.wire).data
        return sorted({*super().__dir__(), *names})

    def __repr__(self) -> str:
        return f"<R object of class {self._name}>"

    def _ask(self, op: str, *arguments: Any) -> Any:
        return self._reference.session.value(op, self._reference.wire, *arguments)

    def _converted(self, value: Any, name: str) -> Any:
        return Converter(self._reference.session).value(value, (name,), exact_ints=True)


class _RData(RObject):
    """What both kinds of dataset share. `_core` is set if the core can read the rows without R."""

    _core: Any

    def __init__(self, reference: Reference, about: Mapping[str, Any]) -> None:
        super().__init__(reference, about["class"])
        self._about, self._core = dict(about), about.get("core")
        self._about["hooks"] = [name for name, has in about.get("hooks", {}).items() if has]
        if self._core is not None:
            self._core = as_dataset(self._core)

    def __reduce__(self) -> Any:
        return _described, (self._reference,)

    def _fingerprint(self) -> Any:
        return self._reference if self._core is None else self._core

    def _label(self) -> str:
        return self._name if self._core is None else str(self._core._label())

    def _inputs(self) -> list[Any]:
        return [] if self._core is None else list(self._core._inputs())

    def _ask(self, op: str, *arguments: Any) -> Any:
        result = super()._ask(op, *arguments)
        if op in ("set", "load_state") and self._core is not None:
            self._core = super()._ask("identity")._core
        return result

    def state_dict(self) -> dict[str, Any]:
        """The R dataset's `state_dict()`."""
        return dict(self._ask("state") or {})

    def load_state_dict(self, state: Mapping[str, Any], refer_to_state_dict: bool = False) -> None:
        """Pass `state` to the R dataset's `load_state_dict()`. R always gets a copy."""
        self._ask("load_state", self._converted(state, "state"))


def _described(reference: Reference) -> Any:
    return reference.session.value("identity", reference.wire)


class RDataset(_RData, BuiltIn):
    __repr__ = BuiltIn.__repr__

    def __len__(self) -> int:
        if self._core is not None:
            return len(self._core)
        return int(from_r.scalar(self._reference.session.call("length", self._reference.wire)))

    def _gather(self, indices: Indices, single: bool) -> Rows:
        if self._core is not None:
            rows: Rows = self._core._fetch(indices, single)
            return rows
        reference = self._reference
        expression = ("fetch", reference.wire, positions(indices), single)
        return InR(reference.session, expression, indices, reference)

    @property
    def _gathers_purely(self) -> bool:
        return self._core is not None and bool(self._core._pure)

    @property
    def _gathers_batches(self) -> bool:
        return bool(self._about["batched"])

    @property
    def _defers(self) -> bool:
        return self._core is None or bool(self._core._defers)

    @property
    def _resident(self) -> bool:
        return self._core is not None and bool(self._core._resident)

    def _project(self, fields: Sequence[Key]) -> Dataset:
        return self if self._core is None else self._core._project(fields)

    def sizes(self) -> Any:
        if "sizes" in self._about["hooks"]:
            return self._ask("sizes")
        return super().sizes() if self._core is None else self._core.sizes()

    def _tokens(self) -> Indices:
        own = "sizes" in self._about["hooks"] or self._core is None
        tokens: Indices = super()._tokens() if own else self._core._tokens()
        return tokens

    def sort_by_size(self) -> Dataset:
        return self._sized("sort_by_size")

    def filter_by_size(self, limit: Any) -> Dataset:
        return self._sized("filter_by_size", limit)

    def _sized(self, verb: str, *arguments: Any) -> Dataset:
        """A zip has its own way, and its result must keep the R objects of this one alive."""
        if not isinstance(self._core, RoundRobinZip):
            view: Dataset = getattr(super(), verb)(*arguments)
            return view
        result: Dataset = self._reference.session.value(
            "verb", self._reference.wire, verb, *(self._converted(a, "limit") for a in arguments)
        )
        return result

    def prefetch(self, indices: Any) -> None:
        if "prefetch" in self._about["hooks"]:
            self._ask("prefetch", positions(np.asarray(indices)))
        elif self._core is not None:
            self._core.prefetch(indices)

    @property
    def _prefetches(self) -> bool:
        return "prefetch" in self._about["hooks"] or bool(
            self._core is not None and self._core._prefetches
        )

    def _collater(self) -> Any:
        if "collater" not in self._about["hooks"]:
            return None if self._core is None else self._core._collater()
        return functools.partial(_collated_by, self._reference)

    def _for_epoch(self, key: int | None) -> Dataset:
        arranged: Dataset = self if self._core is None else self._core._for_epoch(key)
        return self if arranged is self._core else arranged

    def _layout(self) -> Layout:
        layout: Layout = super()._layout() if self._core is None else self._core._layout()
        return layout

    @property
    def _limited(self) -> bool:
        return self._core is not None and bool(self._core._limited)

    def _sample(self, indices: Indices) -> tuple[Any, Indices]:
        return (None, indices) if self._core is None else self._core._sample(indices)


def _collated_by(dataset: Reference, rows: Rows) -> Rows:
    return InR.of(rows, dataset.session).then("collater", dataset.wire, rows.index, dataset)


class RIterable(_RData, BuiltInIterable):
    __repr__ = BuiltInIterable.__repr__

    def _open(self, epoch: int | None, state: str | None) -> Reader:
        if self._core is not None:
            reader: Reader = self._core._open(epoch, state)
            return reader
        return _RReader(self._source, epoch, state)

    @functools.cached_property
    def _source(self) -> _Source:
        return _Source(self._reference, self._about)

    def _length(self) -> int | None:
        length = self._ask("length")
        return None if length is None else int(length)

    def _stages(self) -> tuple[IterableDataset, list[Stage]]:
        return (self, []) if self._core is None else self._core._stages()

    def _identity(self) -> str:
        return "" if self._core is None else str(self._core._identity())

    def _specimen(self) -> Any:
        return None if self._core is None else self._core._specimen()

    def _splits_by_rank(self) -> bool | None:
        split: bool | None = self._about.get("splits_by_rank")
        return split if self._core is None else self._core._splits_by_rank()


class _Source:
    """An R iterable or iterator in the shape that `IteratorReader` knows how to resume."""

    def __init__(self, reference: Reference, about: Mapping[str, Any]) -> None:
        self.reference = reference
        if about.get("stateful"):
            self.state_dict = functools.partial(self._ask, "position")
            self.load_state_dict = functools.partial(self._ask, "seek")
        if about.get("epochs"):
            self.set_epoch = functools.partial(self._ask, "set_epoch")

    def _ask(self, op: str, *arguments: Any) -> Any:
        session = self.reference.session
        given = [Converter(session).value(value, exact_ints=True) for value in arguments]
        return session.value(op, self.reference.wire, *given)

    def __iter__(self) -> _Source:
        key, stateful = self._ask("iterate", next_seed())
        return _Source(Reference(self.reference.session, key), {"stateful": stateful})

    def __next__(self) -> Any:
        raise NotImplementedError("Items are read a batch at a time.")


class _RReader(IteratorReader):
    def _take(self, n: int) -> Rows:
        reference = self._iterator.reference
        session, scope = reference.session, active_scope()
        # In a lasting scope the iterator goes on with the random stream that it was opened with.
        seed = None if scope is None or scope.lasting else next_seed()
        key, count = session.value("read", reference.wire, n, self._count, seed)
        held = Reference(session, key)
        return InR(session, ("held", held.wire), self._count + np.arange(count), held)
