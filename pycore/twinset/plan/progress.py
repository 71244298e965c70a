"""Where a loader stands, and the saved form of that."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from twinset.errors import StateError, shown
from twinset.graph import walk
from twinset.graph.identity import identity
from twinset.graph.node import Node
from twinset.plan import version1
from twinset.plan.share import Share
from twinset.plan.task import Cursor

FORMAT = "twinset loader state"
VERSION = 2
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
    #: The epoch that was begun under format version 1, if any.
    old_epoch: int | None = None
    #: The name that the order had in that epoch.
    old_order: str = ""
    #: The places after the batches that are ready and not yet received, the next one last.
    coming: list[Cursor] = field(default_factory=list)
    #: How many rows of this epoch were skipped, up to the cursor.
    skipped: int = 0

    def next_pass(self) -> Progress:
        """The progress of a pass that starts now."""
        epoch, position, _ = self.cursor
        start = self.cursor if self.loaded or not position else (epoch + 1, 0, None)
        skipped = self.skipped if start[1] else 0
        return replace(self, cursor=start, loaded=False, coming=[], skipped=skipped)

    def at_epoch(self, epoch: int) -> Progress:
        kept = self.loaded and epoch == self.cursor[0]
        return replace(self) if kept else Progress((epoch, 0, None), seed=self.seed)

    @property
    def in_old_epoch(self) -> bool:
        return self.cursor[0] == self.old_epoch


def to_state(progress: Progress, order: str, node: Node, share: Share) -> dict[str, Any]:
    epoch, position, mark = progress.cursor
    state = {"epoch": epoch, "position": position, "seed": progress.seed, "order": order}
    state |= {"rows": walk.length(node), **identity(node)}
    state |= dict(zip(("rank", "ranks"), share.own or (), strict=False))
    state["keys"] = 1 if progress.in_old_epoch else None
    state["skipped"] = (position and progress.skipped) or None
    state["stream"] = json.dumps(mark, separators=(",", ":")) if mark else None
    return {"format": FORMAT, "version": VERSION} | {
        name: str(value) if isinstance(value, int) and value >= _JSON_SAFE else value
        for name, value in state.items()
        if value not in (None, "")
    }


def from_state(
    state: Any, order_for: Callable[[Progress], str], node: Node, share: Share, seed: int | None
) -> Progress:
    """Raises unless the state fits the loader that the other arguments describe."""
    if not isinstance(state, Mapping) or state.get("format") != FORMAT:
        raise StateError("This is not a loader's state: it lacks twinset's `format` entry.")
    if state.get("version") not in (1, VERSION):
        raise StateError(
            f"The state has format version {state.get('version')}, and this twinset reads versions "
            f"up to {VERSION}. Upgrade twinset."
        )
    old = state["version"] == 1
    try:
        mark = dict(json.loads(state.get("stream", "{}")))
    except (TypeError, ValueError):
        raise StateError("The state's `stream` is damaged.") from None
    epoch, position = _number(state, "epoch"), _number(state, "position")
    old_epoch = epoch if old or "keys" in state else None
    begun = Progress((epoch, 0, None), True, None, old_epoch, str(state.get("order")))
    _compare_ranks(state.get("ranks", mark.pop("ranks", None)), share, position)
    if (share.own or (None, None)) != (state.get("rank"), state.get("ranks")):
        # It was saved for another rank's data, so only its counts apply here.
        mark = {name: mark[name] for name in ("reads", "step", "of") if name in mark}
    else:
        _compare("order", state.get("order"), order_for(begun))
        if "rows" in state and (rows := walk.length(node)) is not None:
            _compare("number of rows", _number(state, "rows"), rows)
        here = {"data": version1.data_checksum(node, state.get("data"))} if old else identity(node)
        _compare_data(state, here)
        if "seed" in state and seed is not None:
            _compare("seed", _number(state, "seed"), seed)
    seed = _number(state, "seed") if "seed" in state and seed is None else seed
    cursor = (epoch, position, (version1.converted_mark(mark, node) if old else mark) or None)
    skipped = _number(state, "skipped") if "skipped" in state else 0
    return replace(begun, cursor=cursor, seed=seed, skipped=skipped)


def _compare_ranks(saved: object, share: Share, position: int) -> None:
    if position and saved != (share.own and share.own[1]):
        raise StateError(
            "The state was saved for data that the loader split, but now each rank has its own."
            if saved is None
            else f"The data split themselves among {saved} ranks when the state was saved, so they "
            "can resume mid-epoch only in the same way. Let the loader do the splitting."
        )


def _compare_data(state: Mapping[str, Any], here: Mapping[str, str]) -> None:
    if "steps" in here:
        _compare("chain of views", state.get("steps"), here["steps"])
    if str(state.get("data")).split(" ")[0] == here["data"].split(" ")[0]:
        _compare("data's checksum", state["data"], here["data"])
    saved, current = (
        dict(entry.partition(":")[::2] for entry in str(side.get("views", "")).split())
        for side in (state, here)
    )
    for label in saved.keys() & current.keys():
        _compare(f"checksum of its `{label}`", saved[label], current[label])


def _number(state: Mapping[str, Any], name: str) -> int:
    value = state.get(name)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not str(value).isdecimal():
        raise StateError(f"The state's `{name}` must be a whole number, but it is {shown(value)}.")
    return int(str(value))


def _compare(what: str, saved: object, current: object) -> None:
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
