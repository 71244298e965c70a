"""Rows that R has yet to compute, and R functions that add to the work.

Fetching from an R dataset only writes down what to do, and so does each R function after it. R
does it all in one go when the rows are needed. If R code is what needs them, they are never
converted. `R/rows.R` evaluates these expressions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.protocol.transform import Transform
from twinset.randomness import active_scope
from twinset.values.rows import Columns, Items, Rows, Zipped, joined_index
from twinset.values.tree import map_leaves
from twinset_r import from_r, transports, wire
from twinset_r.reference import Reference
from twinset_r.session import Session
from twinset_r.to_r import Converter, positions
from twinset_r.wire import Vector


def next_seed() -> int | None:
    """The seed for R's next piece of work on the current batch."""
    scope = active_scope()
    return None if scope is None else scope.next_seed() >> 33


class InR(Rows):
    _seed: int | None = None
    _queue: Sequence[Rows] = ()
    #: The batch, if R computed it along with an earlier one.
    _ready: Any = None

    def __init__(
        self, session: Session, expression: tuple[Any, ...], index: Indices, *keep: Any
    ) -> None:
        self.session, self.expression, self.index = session, expression, index
        # The expression names R objects, which live only as long as their references.
        self._keep = keep

    @classmethod
    def of(cls, rows: Rows, session: Session) -> InR:
        if isinstance(rows, InR) and rows.session is session:
            return rows
        if isinstance(rows, Zipped):
            parts = {name: cls.of(part, session) for name, part in rows.parts.items()}
            members = {name: part.expression for name, part in parts.items()}
            return cls(session, ("zip", members, positions(rows.index)), rows.index, parts)
        if not isinstance(rows, Items | InR):
            convert = Converter(session, rows.index, marked=True)
            expression = ("batch", convert.batch(rows.batch()), positions(rows.index))
        else:
            pairs = zip(rows.items(), rows.index[:, None], strict=True)
            items = [Converter(session, row, marked=True).value(item) for item, row in pairs]
            expression = ("items", items, positions(rows.index))
        return cls(session, expression, rows.index)

    def then(self, op: str, argument: Any, index: Indices, *keep: Any) -> InR:
        return InR(self.session, (op, self.expression, argument), index, self, *keep)

    def items(self) -> list[Any]:
        return [from_r.item(item) for item in self.ask("items").data]

    def batch(self) -> Any:
        if self._ready is None:
            self._compute()
        (value,), self._ready = self._ready, None
        return map_leaves(from_r.owned, from_r.batch(value, len(self)))

    def _compute(self) -> list[Any]:
        """Have R compute this batch and those behind it in the queue, up to one that fails."""
        group = [self, *(r for r in self._queue if isinstance(r, InR) and r is not self)]
        reply = self.session.call("batches", *zip(*map(InR.work, group), strict=True)).data
        for rows, value in zip(group, reply, strict=False):
            rows._ready = [value]
        return list(reply)

    def with_followers(self) -> Rows | None:
        values, queue = self._compute(), self._queue
        complete = [len(self)] * len(values) == list(map(len, queue))
        stacked = _stacked(values, len(self)) if complete else None
        if stacked is None:
            return None
        return Columns(from_r.batch(stacked, len(self) * len(queue)), joined_index(queue))

    def ragged_batch(self) -> Any:
        """R cannot collate rows of unequal length, so their items come here."""
        of_items, value = self.ask("as_they_are").data
        if from_r.scalar(of_items):
            return Items([from_r.item(item) for item in value.data], self.index).ragged_batch()
        return map_leaves(from_r.owned, from_r.batch(value, len(self)))

    def settled(self) -> Rows:
        if self.expression[0] == "held":
            return self
        held = Reference(self.session, from_r.scalar(self.ask("held")))
        return InR(self.session, ("held", held.wire), self.index, held)

    @classmethod
    def zip(cls, parts: Mapping[str, Any], index: Indices) -> Rows:
        session = next(iter(parts.values())).session
        if any(part.session is not session for part in parts.values()):
            return Rows.zip(parts, index)
        return cls.of(Zipped(parts, index), session)

    def enqueue(self, queue: list[Rows]) -> None:
        self._seed, self._queue = next_seed(), queue
        queue.append(self)

    def work(self) -> tuple[Any, int | None]:
        """The expression, and the seed to evaluate it with."""
        return self.expression, next_seed() if self._seed is None else self._seed

    def ask(self, want: str, *arguments: Any) -> Any:
        return self.session.call("rows", *self.work(), want, *arguments)

    def take(self, chosen: Indices) -> Rows:
        return self.then("take", positions(chosen), self.index[chosen])

    @classmethod
    def join(cls, parts: Sequence[Any]) -> Rows:
        session = parts[0].session
        if any(part.session is not session for part in parts):
            return Rows.join(parts)
        return InR(
            session, ("join", [part.expression for part in parts]), joined_index(parts), parts
        )

    def __deepcopy__(self, memo: Any) -> InR:
        return self

    def __reduce__(self) -> Any:
        packed = self.ask("serialized").data.tobytes()
        return _unpacked, (packed, self.index, not self.session.shares_memory)


def _stacked(values: list[Any], n: int) -> Vector | None:
    """Batches as one, if they are alike and hold only plain numbers, with `n` rows each."""
    first = values[0]
    for value in values:
        if value is None or value.type != first.type or value.attributes.keys() - {"names", "dim"}:
            return None
    if first.type in wire.DTYPES:
        shape, arrays = (n, *first.data.shape[1:]), [value.data for value in values]
        if any(array.shape != shape for array in arrays):
            return None
        joined = np.empty((n * len(arrays), *shape[1:]), first.data.dtype)
        return Vector(first.type, np.concatenate(arrays, out=joined))
    if first.type != wire.LIST or not first.data or "dim" in first.attributes:
        return None
    names = first.attribute("names")
    if any(v.attribute("names") != names or len(v.data) != len(first.data) for v in values):
        return None
    parts = [_stacked(list(field), n) for field in zip(*(v.data for v in values), strict=True)]
    return Vector(wire.LIST, parts, first.attributes) if all(parts) else None


def _unpacked(packed: bytes, index: Indices, own_process: bool) -> InR:
    return InR(transports.session(own_process), ("serialized", packed), index)


class RFunction(Transform):
    """An R function. Python can call it, and verbs run it in R."""

    defers = True

    def __init__(self, reference: Reference) -> None:
        self._reference = reference

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        session = self._reference.session
        convert = Converter(session)
        given = [convert.value(value, (i,), exact_ints=True) for i, value in enumerate(arguments)]
        by_name = convert.value(named, exact_ints=True)
        return session.value("call", self._reference.wire, given, by_name, next_seed())

    def _apply(self, op: str, rows: Rows) -> InR:
        source = InR.of(rows, self._reference.session)
        return source.then(op, self._reference.wire, rows.index, self._reference)

    def on_items(self, rows: Rows) -> Rows:
        return self._apply("map", rows)

    def on_batch(self, rows: Rows) -> Rows:
        return self._apply("map_batches", rows)

    def keeps(self, rows: Rows) -> NDArray[np.bool_]:
        verdicts = InR.of(rows, self._reference.session).ask("verdicts", self._reference.wire)
        return np.asarray(verdicts.data != 0)
