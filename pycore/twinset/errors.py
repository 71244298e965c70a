"""Exceptions, and the facts in them that each front end spells in its own way."""

from __future__ import annotations

import datetime
import itertools
import json
import numbers
from collections.abc import Callable, Collection, Mapping
from typing import Any


class Row(int):
    """A 0-based position, which a 1-based front end shifts when it shows it."""


class Verb(str):
    """The name of a dataset method, which another front end may call something else."""


class Field(tuple[Any, ...]):
    """The keys that lead to a field. Integer keys are 0-based positions."""

    def spell(self, base: int = 0) -> str:
        if not self:
            return "the value"
        keys = (str(key + base if isinstance(key, int) else key) for key in self)
        return f"field `{'.'.join(keys)}`"


def shown(value: object) -> str:
    """A user's value for a message, in words and signs that users of either language know."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, bool) or value is None:
        return "a missing value" if value is None else str(value).lower()
    if isinstance(value, numbers.Number | datetime.date | datetime.time | datetime.timedelta):
        return str(value)
    if isinstance(value, Mapping):
        return f"({', '.join(f'{k} = {shown(v)}' for k, v in itertools.islice(value.items(), 12))})"
    convert = getattr(value, "to_pylist", None) or getattr(value, "tolist", None)
    if convert is not None and not isinstance(value, type):
        return shown(convert())
    if isinstance(value, list | tuple | set | frozenset | range):
        return f"({listed(value)})"
    if isinstance(value, bytes):
        return f"{len(value)} bytes"
    return "a function" if callable(value) else "an object of another kind"


def listed(values: Collection[object], most: int | None = 12) -> str:
    """Several values for a message, as `shown` spells each: the first `most`, or with None all."""
    first = list(map(shown, itertools.islice(values, most)))
    more = [f"and {len(values) - len(first)} more"] if len(values) > len(first) else []
    return ", ".join([*first, *more])


def spell_in_python(fact: Any) -> Any:
    if isinstance(fact, Field):
        return fact.spell()
    return f"`{fact}()`" if isinstance(fact, Verb) else fact


class TwinsetError(Exception):
    """The base of every error that twinset raises.

    With keyword facts, the message is a `str.format` template. Users' text goes in as a fact.
    """

    def __init__(self, template: str, **facts: Any) -> None:
        super().__init__(template)
        self.facts = facts

    def render(self, spell: Callable[[Any], Any]) -> str:
        template = str(self.args[0])
        if not self.facts:
            return template
        spelled = {
            name: fact.render(spell) if isinstance(fact, TwinsetError) else spell(fact)
            for name, fact in self.facts.items()
        }
        text = template.format(**spelled)
        return text[0].upper() + text[1:] if template.startswith("{") else text

    def __reduce__(self) -> Any:
        return type(self), self.args[:1], vars(self)

    def __str__(self) -> str:
        return self.render(spell_in_python)


class ArgumentError(TwinsetError, ValueError):
    """An argument is invalid, alone or together with another."""


class DataError(TwinsetError, ValueError):
    """A value cannot be delivered exactly as asked."""


class RowError(TwinsetError, IndexError):
    """An index does not name a row."""


class StateError(TwinsetError, ValueError):
    """A saved state does not fit the loader or dataset that is loading it."""


class StorageError(TwinsetError, OSError):
    """A folder cannot be written, is not twinset's, or is damaged."""


class RemoteError(TwinsetError, RuntimeError):
    """A remote store keeps failing, or a file there has changed since it was opened.

    It is no `OSError`, so that nothing takes it for a bad file and goes on without that.
    """


class WorkerError(TwinsetError, RuntimeError):
    """A helper process could not start, kept dying or timed out."""


def blame_row(error: BaseException, row: int) -> None:
    """Record on a user's exception which row caused it, keeping the exception's type."""
    if not hasattr(error, "twinset_row"):
        error.twinset_row = row  # type: ignore[attr-defined]
        error.add_note(f"While reading row {row}.")
