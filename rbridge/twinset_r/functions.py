"""R functions in Python, and in the core's verbs."""

from __future__ import annotations

import functools
import inspect
import keyword
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinset.graph.transform import Transform
from twinset.values.rows import Rows
from twinset_r.deferred import InR, next_seed
from twinset_r.grouping import Grouping
from twinset_r.reference import Reference
from twinset_r.to_r import argument

_Parameter = inspect.Parameter


class RFunction(Transform):
    """An R function. Python can call it, and verbs run it in R."""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self.executor = Grouping(reference.session.shares_memory)

    def __twinset_fingerprint__(self) -> object:
        return self._reference

    def __call__(self, *arguments: object, **named: object) -> Any:
        session = self._reference.session
        given = [argument(session, value, (i,)) for i, value in enumerate(arguments)]
        return self._reference.ask("call", given, argument(session, named), next_seed())

    def _apply(self, op: str, rows: Rows) -> InR:
        source = InR.of(rows, self._reference.session)
        return source.then(op, self._reference.wire, rows.index, self._reference)

    def on_items(self, rows: Rows) -> Rows:
        return self._apply("map", rows)

    def on_batch(self, rows: Rows) -> Rows:
        return self._apply("map_batches", rows)

    def to_many(self, rows: Rows) -> Rows:
        return self._apply("to_many", rows)

    def flattened(self, rows: Rows) -> Rows:
        groups = InR.of(rows, self._reference.session)
        index = rows.index.repeat(np.asarray(groups.ask("counts").data))
        return groups.then("flatten", None, index)

    def keeps(self, rows: Rows) -> NDArray[np.bool_]:
        verdicts = InR.of(rows, self._reference.session).ask("verdicts", self._reference.wire)
        return np.asarray(verdicts.data != 0)


class RDefault(str):
    """A default that is R code. R evaluates it if the argument is left out."""

    def __repr__(self) -> str:
        return f"<R: {self}>"


class NamedRFunction(RFunction):
    """An R function or generator with a signature. A dot in an argument's name is an underscore."""

    def __call__(self, *arguments: object, **named: object) -> Any:
        r_names = {_python_name(name): name for name, *_ in self._formals}
        spelled = {name: _python_name(name) if name in r_names.values() else name for name in named}
        # R allows a missing argument, but would take a misspelt name for a partial one.
        self.__signature__.bind_partial(*arguments, **{spelled[k]: v for k, v in named.items()})
        return super().__call__(*arguments, **{r_names.get(k, k): v for k, v in named.items()})

    @functools.cached_property
    def _formals(self) -> Sequence[tuple[str, str, Any]]:
        """Each argument's name, whether its default is "none", a "value" or "code", and that."""
        return tuple(self._reference.ask("formals"))

    @property
    def __signature__(self) -> inspect.Signature:
        parameters: list[inspect.Parameter] = []
        kind: inspect._ParameterKind = _Parameter.POSITIONAL_OR_KEYWORD
        for name, form, value in self._formals:
            if name == "...":
                parameters.append(_Parameter("args", _Parameter.VAR_POSITIONAL))
                kind = _Parameter.KEYWORD_ONLY
                continue
            default = {"none": _Parameter.empty, "code": RDefault(value)}.get(form, value)
            after_default = any(each.default is not _Parameter.empty for each in parameters)
            if form == "none" and after_default and kind is not _Parameter.KEYWORD_ONLY:
                default = RDefault("missing")
            parameters.append(_Parameter(_python_name(name), kind, default=default))
        if kind is _Parameter.KEYWORD_ONLY:
            parameters.append(_Parameter("kwargs", _Parameter.VAR_KEYWORD))
        return inspect.Signature(parameters)

    def __repr__(self) -> str:
        return f"<R function {self.__signature__}>"


def _python_name(name: str) -> str:
    plain = "".join(letter if letter.isalnum() else "_" for letter in name)
    return f"_{plain}" if plain[0].isdigit() else f"{plain}_" if keyword.iskeyword(plain) else plain
