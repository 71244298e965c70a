"""The work for several batches as one expression and the part of it that differs.

Writing and reading an expression for each batch would cost as much as a quick `.getbatch` does.
`repeated_work()` in R turns a `Repeated` back into one expression and one seed for each batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from twinset_r import wire
from twinset_r.wire import Vector

Expression = tuple[Any, ...]
#: The steps whose first argument is another expression, and whose second is an R function.
_CALLS = ("map", "map_batches", "collate")


class Repeated(NamedTuple):
    template: Expression
    #: Where in the template the parts go, as R's `[[` takes it.
    path: Vector
    #: One vector of rows, which `sizes` cuts up, or else columns that are cut up already.
    parts: object
    sizes: Vector | None
    seeds: Vector


def integers(values: Sequence[int | None]) -> Vector:
    return Vector(wire.INTEGER, np.array(values, np.int32))


def repeated_fetch(works: Sequence[tuple[Any, int | None]]) -> Repeated | None:
    """If each fetches from the same dataset and then calls the same functions."""
    template, rows, seeds = works[0][0], [], [seed for _, seed in works]
    steps, _ = _unwound(template)
    for expression, seed in works:
        own, fetch = _unwound(expression)
        if fetch[0] != "fetch" or own != steps or seed is None or fetch[2].type != wire.INTEGER:
            return None
        rows.append(fetch[2].data)
    path = integers([2] * (len(steps) - 1) + [3])
    parts = Vector(wire.INTEGER, np.concatenate(rows))
    return Repeated(template, path, parts, integers(list(map(len, rows))), integers(seeds))


def _unwound(expression: Expression) -> tuple[list[tuple[str, int]], Expression]:
    """Each step with the R object that it uses, and the innermost expression."""
    steps = []
    while expression[0] in _CALLS:
        steps.append((expression[0], id(expression[2])))
        expression = expression[1]
    return [*steps, (expression[0], id(expression[1]))], expression
