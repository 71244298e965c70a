"""Python's hold on an object that lives in R."""

from __future__ import annotations

import pickle
from typing import Any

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

    def __deepcopy__(self, memo: Any) -> Reference:
        return _restore(self._packed(), not self.session.shares_memory)

    def __reduce_ex__(self, protocol: Any) -> Any:
        packed = self._packed()
        data = pickle.PickleBuffer(packed) if protocol >= 5 else packed.tobytes()
        return _restore, (data, self.session.r_is_host or not self.session.shares_memory)

    def _packed(self) -> Any:
        return self.session.call("serialize", self.wire).data

    def __twinset_fingerprint__(self) -> Any:
        """By name, a hash of each value that the object reaches, and texts that may be paths."""
        found = self.session.value("fingerprint", self.wire)
        return {
            name: Unhashable(part["unhashable"]) if "unhashable" in part else _hashed(**part)
            for name, part in dict(found or {}).items()
        }

    def __twinset_revision__(self) -> str:
        """Changes when the object does, or anything that its code uses."""
        return f"{self._key}.{from_r.scalar(self.session.call('revision', self.wire, self._key))}"


def _hashed(hash: str, texts: Any, in_code: bool, python: Any = None) -> Any:
    """Texts in an Arrow array count as a column's do: a bare word is not taken for a folder."""
    texts = [text for text in ([texts] if isinstance(texts, str) else texts or []) if text]
    return hash.encode(), pa.array(texts, pa.string()) if in_code else texts, python


def _restore(packed: Any, own_process: bool) -> Reference:
    session = transports.session(own_process)
    return Reference(session, from_r.scalar(session.call("unserialize", memoryview(packed))))
