"""Which object stands for a function or a dataset on the other side."""

from __future__ import annotations

from collections.abc import Mapping

from twinset.verbs import Verbs
from twinset_r import from_r
from twinset_r.datasets import RDataset, RIterable, RObject
from twinset_r.functions import NamedRFunction, RFunction
from twinset_r.reference import Reference
from twinset_r.session import Session
from twinset_r.wire import Vector


def link(session: Session, value: object) -> Vector | None:
    if isinstance(value, RObject | RFunction) and value._reference.session is session:
        return value._reference.wire
    if isinstance(value, Verbs):
        return session.handle(value, "dataset")
    return session.handle(value, "function") if callable(value) else None


def proxy(session: Session, parts: Mapping[str, Vector]) -> object:
    about = {name: from_r.python(part, session) for name, part in parts.items()}
    reference = Reference(session, about["id"])
    if about["kind"] == "function":
        return NamedRFunction(reference) if about["given"] else RFunction(reference)
    if about["kind"] in ("dataset", "iterable"):
        return (RDataset if about["kind"] == "dataset" else RIterable)(reference, about)
    return reference if about["kind"] == "condition" else RObject(reference, about["class"])
