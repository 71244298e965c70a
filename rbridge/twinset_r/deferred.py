"""Rows that R has yet to compute, and R functions that add to the work.

Fetching from an R dataset only writes down what to do, and so does each R function after it. R
does it all in one go when the rows are needed. If R code is what needs them, they are never
converted. `R/rows.R` evaluates these expressions.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from twinset.arguments import Indices
from twinset.randomness import Scope, active_scope
from twinset.values.rows import Items, Rows, Zipped, check_aligned, joined_index
from twinset.values.tree import Tree, map_leaves
from twinset_r import from_r, transports
from twinset_r.reference import Reference
from twinset_r.session import Session
from twinset_r.to_r import Converter, positions
from twinset_r.wire import Vector


def next_seed() -> int | None:
    """The seed for R's next work on the current batch."""
    scope = active_scope()
    return None if scope is None else seed_for_r(scope)


def seed_for_r(scope: Scope) -> int:
    return scope.next_seed() >> 33


def batch_from(value: Vector | None, index: Indices) -> Tree:
    """A batch that R has sent, in memory of its own."""
    batch = map_leaves(from_r.owned, from_r.batch(value, len(index)))
    check_aligned(batch, index)
    return batch


class InR(Rows):
    _seed: int | None = None

    def __init__(
        self, session: Session, expression: tuple[object, ...], index: Indices, *keep: object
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
        expression: tuple[object, ...]
        if not isinstance(rows, Items | InR):
            convert = Converter(session, rows.index, marked=True)
            expression = ("batch", convert.batch(rows.batch()), positions(rows.index))
            if forms := rows.foreign_forms():
                texts, numbers = np.unique(np.array(forms, object), return_inverse=True)
                expression = (
                    "formed",
                    expression,
                    {"texts": list(texts), "of": positions(numbers)},
                )
        else:
            pairs = zip(rows.items(), rows.index[:, None], strict=True)
            items = [Converter(session, row, marked=True).value(item) for item, row in pairs]
            expression = ("items", items, positions(rows.index))
        return cls(session, expression, rows.index)

    def then(self, op: str, argument: object, index: Indices, *keep: object) -> InR:
        return InR(self.session, (op, self.expression, argument), index, self, *keep)

    def items(self) -> list[Tree]:
        return [from_r.item(item) for item in self.ask("items").data]

    def foreign_forms(self) -> list[str] | None:
        forms = self.ask("forms")
        return None if forms is None else list(forms.data)

    def batch(self) -> Tree:
        return batch_from(self.ask("batch"), self.index)

    def ragged_batch(self) -> Tree:
        """R cannot collate rows of unequal length, so their items come here."""
        of_items, value = self.ask("as_they_are").data
        if from_r.scalar(of_items):
            return Items([from_r.item(item) for item in value.data], self.index).ragged_batch()
        return batch_from(value, self.index)

    def evaluated(self) -> Rows:
        if self.expression[0] != "held":
            self.ask("nothing")
        return self

    @classmethod
    def zip(cls, parts: Mapping[str, Self], index: Indices) -> Rows:
        session = next(iter(parts.values())).session
        if any(part.session is not session for part in parts.values()):
            return Rows.zip(parts, index)
        return cls.of(Zipped(parts, index), session)

    def seeded(self) -> InR:
        """Take the seed from the current batch now, to be evaluated later."""
        self._seed = next_seed()
        return self

    def work(self) -> tuple[object, int | None]:
        """The expression, and the seed to evaluate it with."""
        return self.expression, next_seed() if self._seed is None else self._seed

    def ask(self, want: str, *arguments: object) -> Any:
        """R keeps what it has evaluated, so that a user's function runs once for each row."""
        holds = self.expression[0] != "held"
        answer, key = self.session.call("rows", *self.work(), holds, want, *arguments).data
        if holds:
            held = Reference(self.session, from_r.scalar(key))
            self.expression, self._keep = ("held", held.wire), (held, self._keep)
        return answer

    def take(self, chosen: Indices) -> Rows:
        return self.then("take", positions(chosen), self.index[chosen])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Rows:
        session = parts[0].session
        if any(part.session is not session for part in parts):
            return Rows.join(parts)
        expression = ("join", [part.expression for part in parts])
        return InR(session, expression, joined_index(parts), parts)

    def __deepcopy__(self, memo: object) -> InR:
        return self

    def __reduce__(self) -> tuple[object, ...]:
        packed = self.ask("serialized").data.tobytes()
        return _unpacked, (packed, self.index, not self.session.shares_memory)


def _unpacked(packed: bytes, index: Indices, own_process: bool) -> InR:
    return InR(transports.session(own_process), ("serialized", packed), index)
