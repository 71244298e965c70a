"""Which object stands for a function or a dataset on the other side."""

from __future__ import annotations

import inspect
import keyword
from typing import Any

from twinset.protocol.dataset import Dataset
from twinset.protocol.iterable import IterableDataset
from twinset_r import from_r
from twinset_r.datasets import RDataset, RIterable, RObject
from twinset_r.deferred import RFunction
from twinset_r.reference import Reference
from twinset_r.session import Session
from twinset_r.wire import Vector

_Parameter = inspect.Parameter


def link(value: Any, session: Session) -> Vector | None:
    if isinstance(value, RObject | RFunction) and value._reference.session is session:
        return value._reference.wire
    if isinstance(value, Dataset | IterableDataset):
        return session.handle(value, "dataset")
    return session.handle(value, "function") if callable(value) else None


def proxy(parts: dict[str, Any], session: Session) -> Any:
    about = {name: from_r.python(part, session) for name, part in parts.items()}
    reference = Reference(session, about["id"])
    if about["kind"] == "function":
        return NamedRFunction(reference) if about["given"] else RFunction(reference)
    if about["kind"] == "dataset":
        return RDataset(reference, about)
    if about["kind"] == "iterable":
        return RIterable(reference, about)
    return reference if about["kind"] == "condition" else RObject(reference, about["class"])


class RDefault(str):
    """A default that is R code. R evaluates it if the argument is left out."""

    def __repr__(self) -> str:
        return f"<R: {self}>"


class NamedRFunction(RFunction):
    """An R function or generator with a signature. A dot in an argument's name is an underscore."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        r_names = {_python_name(name): name for name, *_ in self._formals()}
        spelled = {name: _python_name(name) if name in r_names.values() else name for name in named}
        # R allows a missing argument, but would take a misspelt name for a partial one.
        self.__signature__.bind_partial(*arguments, **{spelled[k]: v for k, v in named.items()})
        return super().__call__(*arguments, **{r_names.get(k, k): v for k, v in named.items()})

    def _formals(self) -> Any:
        if "_known" not in vars(self):
            self._known = self._reference.session.value("formals", self._reference.wire)
        return self._known

    @property
    def __signature__(self) -> inspect.Signature:
        parameters: list[inspect.Parameter] = []
        kind: Any = _Parameter.POSITIONAL_OR_KEYWORD
        for name, form, value in self._formals():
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
