"""R's conditions as Python exceptions, and the reverse."""

from __future__ import annotations

import traceback

from twinset.errors import DataError, Field, Row, TwinsetError, Verb, WorkerError
from twinset.fetch.pickling import RemoteTracebackError
from twinset_r import from_r
from twinset_r.wire import Vector, text

#: R torch's condition classes come last, so that handlers written for it still fire.
_R_CLASSES = {
    "ArgumentError": ["twinset_argument_error", "value_error"],
    "DataError": ["twinset_data_error", "value_error"],
    "RemoteError": ["twinset_remote_error", "runtime_error"],
    "RowError": ["twinset_row_error", "index_error"],
    "StateError": ["twinset_state_error", "value_error"],
    "StorageError": ["twinset_storage_error", "runtime_error"],
    "WorkerError": ["twinset_worker_error", "runtime_error"],
}


class RError(TwinsetError, RuntimeError):
    """An error in R code. `message`, `call`, `classes`, `calls` and `row` describe it."""

    message: str
    call: str | None
    classes: list[str]
    #: R's call stack.
    calls: list[str]
    row: int | None
    #: The condition itself, which R raises again if the error comes back to it.
    _original: object = None

    def __reduce__(self) -> tuple[object, ...]:
        return RError, self.args, vars(self) | {"_original": None}


class RWarning(UserWarning):
    """A warning from R code."""


class SetupError(TwinsetError, RuntimeError):
    """R, an R package or rpy2 is missing."""


class NeedsOwnProcess(BaseException):
    """Code wants the torch that cannot be loaded into this process.

    It is no `Exception`, so that it passes through the code's own attempts to do without torch.
    """


def spell_in_r(fact: object) -> object:
    if isinstance(fact, Row):
        return fact + 1 if fact >= 0 else int(fact)
    if isinstance(fact, Field):
        return fact.spell(base=1)
    return f"`dataset_{fact}()`" if isinstance(fact, Verb) else fact


def raised_by_r(report: Vector, session: from_r.Peer) -> BaseException:
    parts = from_r.fields(report)
    if "interrupt" in parts:
        return KeyboardInterrupt()
    if "python" in parts:
        error: BaseException = from_r.python(parts["python"], session)
        return error
    if "template" in parts:
        facts = {
            name: _fact(name, fact, session) for name, fact in from_r.fields(parts["facts"]).items()
        }
        return DataError(from_r.scalar(parts["template"]), **facts)
    message, call = _lenient(from_r.scalar(parts["message"])), from_r.scalar(parts["call"])
    row = from_r.scalar(parts["row"])
    template = "Error in R{place}: {message}" + (
        "" if row is None else "\nWhile reading row {row}."
    )
    place = "" if call is None else f" call `{_lenient(call)}`"
    failure = RError(template, place=place, message=message, row=Row((row or 1) - 1))
    failure.message, failure.call, failure.row = message, call, row and int(row) - 1
    failure.classes, failure.calls = parts["classes"].data, list(map(_lenient, parts["calls"].data))
    failure._original = from_r.python(parts["original"], session)
    if row is not None:
        failure.twinset_row = failure.row  # type: ignore[attr-defined]
    if failure.calls:
        failure.add_note("R traceback, most recent call last:\n  " + "\n  ".join(failure.calls))
    return failure


def _fact(name: str, fact: Vector, session: from_r.Peer) -> object:
    value = from_r.python(fact, session, whole=True)
    if name in ("field", "other"):
        return Field(key - 1 if isinstance(key, int) else key for key in value)
    if name in ("drop", "fill"):
        return Verb(value)
    return Row(value - 1) if name in ("row", "first", "second") else value


def _lenient(message: str | bytes) -> str:
    return message.decode(errors="replace") if isinstance(message, bytes) else message


def report_for_r(error: BaseException, session: from_r.Peer) -> dict[str, object]:
    if isinstance(error, KeyboardInterrupt):
        return {"interrupt": True}
    original = getattr(error, "_original", None)
    if original is not None and original.session is session:
        return {"original": original.wire}
    row = getattr(error, "twinset_row", None)
    remote = error.__cause__ if isinstance(error.__cause__, RemoteTracebackError) else None
    trace = str(remote) if remote else "".join(traceback.format_exception(error))
    if isinstance(error, RError):
        message, trace = error.render(spell_in_r), "\n".join(error.calls)
        classes = [c for c in error.classes if c not in ("rlang_error", "error", "condition")]
    else:
        names = [cls.__name__ for cls in type(error).__mro__]
        if isinstance(error, TwinsetError):
            message = error.render(spell_in_r)
            classes = [c for name in names for c in _R_CLASSES.get(name, [])]
        else:
            message = f"{names[0]}: {error}"
            classes = [f"twinset_python_{name}" for name in names[:-3]] + ["twinset_python_error"]
        message += "" if row is None else f"\nWhile reading row {row + 1}."
    if remote and not isinstance(error, WorkerError):
        classes += _R_CLASSES["WorkerError"]
    return {
        "message": _printable(message),
        "classes": text(classes),
        "row": None if row is None else row + 1,
        "traceback": _printable(trace),
        "python": None if session.r_is_host else session.handle(error, "object"),
    }


def cause_for_r(cause: TwinsetError) -> str:
    """Why a row was skipped. Of an error in R code, only its own message is needed."""
    return _printable(
        cause.facts["message"] if "place" in cause.facts else cause.render(spell_in_r)
    )


def _printable(message: str) -> str:
    return message.encode(errors="replace").decode().replace("\0", " ")
