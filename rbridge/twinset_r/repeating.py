"""The work for several batches as one expression and the part of it that differs.

Writing and reading an expression for each batch would cost as much as a quick `.getbatch` does.
`repeated_work()` in R turns a `Repeated` back into one expression and one seed for each batch.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from twinset_r import wire
from twinset_r.deferred import InR
from twinset_r.wire import Vector

#: The steps whose first argument is another expression, and whose second is an R object.
_CALLS = ("map", "map_batches", "collater")


class Repeated(NamedTuple):
    #: The work for any of the batches, once its part is put in.
    template: tuple[Any, ...]
    #: Where in the template the parts go, as R's `[[` takes it.
    path: list[int]
    #: One vector of rows, which `sizes` cuts up, or else columns that are cut up already.
    parts: object
    sizes: list[int] | None
    seeds: list[int]
    #: The template names R objects, which live only as long as their references.
    keep: object = None

    def then(self, op: str, argument: object) -> Repeated:
        return self._replace(template=(op, self.template, argument), path=[2, *self.path])

    def for_r(self) -> tuple[object, ...]:
        sizes = self.sizes and integers(self.sizes)
        return self.template, integers(self.path), self.parts, sizes, integers(self.seeds)


def integers(values: list[int]) -> Vector:
    return Vector(wire.INTEGER, np.array(values, np.int32))


def repeated_fetch(whole: InR, sizes: list[int], seeds: list[int]) -> Repeated | None:
    """`whole` in batches, if it only fetches its rows from one dataset and calls functions."""
    expression: tuple[Any, ...] = whole.expression
    calls = []
    while expression[0] in _CALLS:
        op, expression, argument = expression
        calls.append((op, argument))
    if expression[0] != "fetch":
        return None
    _, dataset, rows, single = expression
    if rows.type != wire.INTEGER or len(rows.data) != sum(sizes):
        return None
    repeated = Repeated(("fetch", dataset, 0, single), [3], rows, sizes, seeds, whole)
    for call in reversed(calls):
        repeated = repeated.then(*call)
    return repeated
