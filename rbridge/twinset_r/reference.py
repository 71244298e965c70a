"""Python's hold on an object that lives in R."""

from __future__ import annotations

import pickle
from typing import Any, SupportsIndex

import pyarrow as pa

from twinset.saving.fingerprint import Unhashable
from twinset_r import from_r, transports, wire
from twinset_r.session import Session


class Reference:
    """R may drop the object once this is collected. Pickling it copies the object."""

    def __init__(self, session: Session, key: int) -> None:
        self.session = session
        self._key = key
        self.wire = wire.Vector(wire.PERSISTENT, ["r", str(key)])

    def __del__(self) -> None:
        self.session.released.append(self._key)

    def call(self, op: str, *arguments: object) -> Any:
        """`Session.call` with this object as the first argument."""
        return self.session.call(op, self.wire, *arguments)

    def ask(self, op: str, *arguments: object) -> Any:
        """Like `call`, with the result as an ordinary Python value."""
        return from_r.python(self.call(op, *arguments), self.session)

    def __deepcopy__(self, memo: object) -> Reference:
        return _restore(self.call("serialize").data, not self.session.shares_memory)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[object, ...]:
        packed = self.call("serialize").data
        data = pickle.PickleBuffer(packed) if int(protocol) >= 5 else packed.tobytes()
        return _restore, (data, self.session.r_is_host or not self.session.shares_memory)

    def __twinset_fingerprint__(self) -> object:
        """By name, a hash of each value that the object reaches, and texts that may be paths."""
        return {
            name: Unhashable(part["unhashable"]) if "unhashable" in part else _hashed(**part)
            for name, part in dict(self.ask("fingerprint") or {}).items()
        }

    def __twinset_revision__(self) -> str:
        """Changes when the object does, or anything that its code uses."""
        return f"{self._key}.{from_r.scalar(self.call('revision', self._key))}"


def _hashed(
    hash: str, texts: str | list[str] | None, in_code: bool, python: object = None
) -> object:
    """Texts in code go in an Arrow array, where a word like "data" is not taken for a folder."""
    texts = [text for text in ([texts] if isinstance(texts, str) else texts or []) if text]
    return hash.encode(), pa.array(texts, pa.string()) if in_code else texts, python


def _restore(packed: bytes, own_process: bool) -> Reference:
    session = transports.session(own_process)
    return Reference(session, from_r.scalar(session.call("unserialize", memoryview(packed))))
