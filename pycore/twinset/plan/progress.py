"""Where a loader stands, and the saved form of that."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from twinset.errors import StateError
from twinset.plan.task import Cursor
from twinset.protocol.identity import comparable

FORMAT = "twinset loader state"
VERSION = 1
#: Larger integers do not survive every JSON reader and writer, so they are saved as text.
_JSON_SAFE = 10**15
_LARGEST_FILE = 2**26


@dataclass(slots=True)
class Progress:
    #: The place after the last batch that the user received.
    cursor: Cursor = (0, 0, None)
    #: Whether the cursor was loaded, so that the next pass finishes its epoch.
    loaded: bool = False
    seed: int | None = None

    def next_start(self) -> Cursor:
        epoch, position, _ = self.cursor
        return self.cursor if self.loaded or not position else (epoch + 1, 0, None)

    def set_epoch(self, epoch: int) -> None:
        if not (self.loaded and epoch == self.cursor[0]):
            self.cursor, self.loaded = (epoch, 0, None), False


def to_state(progress: Progress, about: Mapping[str, Any]) -> dict[str, Any]:
    """`about` has the order, and what is known of the data: `rows` and `data`."""
    epoch, position, mark = progress.cursor
    state = {"epoch": epoch, "position": position, "seed": progress.seed, **about, "stream": mark}
    return {"format": FORMAT, "version": VERSION} | {
        name: str(value) if isinstance(value, int) and value >= _JSON_SAFE else value
        for name, value in state.items()
        if value is not None
    }


def from_state(state: Any, about: Mapping[str, Any], asked_seed: int | None) -> Progress:
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise StateError("This is not a loader's state: it lacks twinset's `format` entry.")
    if state.get("version") != VERSION:
        raise StateError(
            f"The state has format version {state.get('version')}, and this twinset reads version "
            f"{VERSION}. Upgrade twinset."
        )
    seed, rows = (_number(state, name) if name in state else None for name in ("seed", "rows"))
    _compare("order", state.get("order"), about["order"])
    if rows is not None and about["rows"] is not None:
        _compare("number of rows", rows, about["rows"])
    if "data" in state and about.get("data") and comparable(str(state["data"]), about["data"]):
        _compare("data's checksum", state["data"], about["data"])
    if seed is not None and asked_seed is not None:
        _compare("seed", seed, asked_seed)
    cursor = (_number(state, "epoch"), _number(state, "position"), state.get("stream"))
    return Progress(cursor, True, asked_seed if seed is None else seed)


def _number(state: Mapping[str, Any], name: str) -> int:
    value = state.get(name)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not str(value).isdecimal():
        raise StateError(f"The state's `{name}` must be a whole number, but it is {value!r}.")
    return int(str(value))


def _compare(what: str, saved: Any, current: Any) -> None:
    if saved != current:
        raise StateError(
            f"The state does not fit this loader: the {what} is {saved} in the state and "
            f"{current} here."
        )


def read_state(path: str | os.PathLike[str]) -> Any:
    source = Path(path).expanduser()
    if source.stat().st_size > _LARGEST_FILE:
        raise StateError(f"{source} is not a loader's state: it is larger than 64 MiB.")
    try:
        return json.loads(source.read_bytes())
    except ValueError as error:
        raise StateError(f"{source} is not a loader's state: {error}") from None
