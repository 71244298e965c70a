"""The three places R can be: around this Python, inside it, or in a child process."""

from __future__ import annotations

from twinset.fetch.process import is_child
from twinset_r.session import Session

_sessions: dict[str, Session] = {}


def session(own_process: bool = False) -> Session:
    """The R that this process uses, started at first need."""
    if "host" in _sessions:
        return _sessions["host"]
    # A worker's R is always a child: it may need R torch, and rpy2 may not be installed.
    if own_process or is_child():
        from twinset_r.transports.child import ChildSession

        current = _sessions.get("child")
        if not (isinstance(current, ChildSession) and current.is_alive()):
            _sessions["child"] = ChildSession()
        return _sessions["child"]
    if "embedded" not in _sessions:
        from twinset_r.transports.embedded import EmbeddedSession

        _sessions["embedded"] = EmbeddedSession()
    return _sessions["embedded"]


def set_host(host: Session) -> None:
    _sessions["host"] = host
