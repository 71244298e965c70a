"""Makes a training pass under Lightning the same with and without a resume.

Lightning loads no loader's state from a checkpoint at an epoch's end, may make a loader anew for
each epoch, reads ahead of a loader without a length, and miscounts epochs after a resume with
`max_steps`. So the place of a fit's own passes is kept here, apart from the loader. A callback
that looks at a batch then moves nothing either.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from twinset.epochs import Epochs
from twinset.frameworks.callers import caller_in, check_callers, frames_in, is_counting_passes
from twinset.plan.progress import FORMAT, Progress
from twinset.plan.task import Cursor
from twinset.values.tree import Tree


@dataclass
class _Place:
    """Where a fit stands in one of its training loaders."""

    progress: Progress
    #: The cursor and the count of skipped rows after the last few batches, the newest last.
    recent: deque[tuple[Cursor, int]]
    #: The loader that made them.
    owner: weakref.ref[Epochs] | None = None
    #: How many of them the fit holds back.
    ahead: int = 0
    #: Whether the resumed epoch has no batch left, though Lightning may ask for one.
    is_spent: bool = False

    @classmethod
    def at(cls, progress: Progress) -> _Place:
        return cls(replace(progress), deque([(progress.cursor, progress.skipped)] * 3, maxlen=3))

    def note(self) -> None:
        self.recent.append((self.progress.cursor, self.progress.skipped))

    def current(self, unfinished: int = 0) -> Progress:
        cursor, skipped = self.recent[-1 - self.ahead - unfinished]
        return replace(self.progress, cursor=cursor, skipped=skipped)


#: For each fit loop, by a loader's number among its training loaders with a state.
_places: weakref.WeakKeyDictionary[Any, dict[int, _Place]] = weakref.WeakKeyDictionary()


def _training(epochs: Epochs) -> tuple[Any, int] | None:
    """The calling fit loop, and this loader's number among its training loaders with a state."""
    loop = caller_in("loops.fit_loop")
    combined = None if loop is None else loop._combined_loader
    loaders = () if combined is None else combined.flattened
    parts = [getattr(each, "_epochs", None) for each in loaders if hasattr(each, "state_dict")]
    return (loop, parts.index(epochs)) if epochs in parts else None


def _fetching(epochs: Epochs) -> tuple[Any, int] | None:
    """Like `_training`, if the batches are for training, and not for a callback or validation."""
    found = _training(epochs)
    return found if found and caller_in("loops.fetchers") is found[0]._data_fetcher else None


def _holds_back(loop: Any) -> bool:
    fetcher = loop._data_fetcher
    return fetcher.length is None and bool(getattr(fetcher, "prefetch_batches", 0))


def is_training(epochs: Epochs) -> bool:
    """Whether a fit is starting an epoch with this loader, and so `followed` sets the epoch."""
    return any(frames_in("loops.fit_loop", depth=2)) and _training(epochs) is not None


def begin_pass(epochs: Epochs) -> bool:
    """Whether the caller is a fit that holds one batch back."""
    if (found := _fetching(epochs)) is None:
        return False
    # It validates and steps its scheduler only after the batch that it expects to be the last.
    epochs.pipeline().is_counted = found[0]._data_fetcher.length is not None
    return _holds_back(found[0])


def note_loaded(epochs: Epochs) -> None:
    """Keep a checkpoint's state, since its loader may be looked at or replaced before it runs."""
    if not (found := _training(epochs)):
        return
    loop, number = found
    steps = loop.epoch_loop.batch_progress
    count, progress = steps.current, epochs.progress
    ended = steps.is_last_batch and count.processed == count.ready
    place = _Place.at(replace(progress, loaded=False).next_pass() if ended else progress)
    ran_out = loop._combined_loader._mode == "max_size" and not progress.cursor[1]
    place.is_spent = count.completed == count.ready if ended else ran_out and count.processed > 0
    _places.setdefault(loop, {})[number] = place


def state(epochs: Epochs) -> dict[str, Any]:
    """The loader's state. For a checkpoint, that after the last batch that was trained on."""
    found = _training(epochs) if any(frames_in("utilities.combined_loader", depth=2)) else None
    place = found and _places.get(found[0], {}).get(found[1])
    if not found or not place or (place.owner and place.owner() is not epochs):
        return epochs.state()
    count = found[0].epoch_loop.batch_progress.current
    own = epochs.progress, epochs.held_back
    unfinished = place.owner is not None and count.ready > count.processed
    epochs.progress, epochs.held_back = place.current(unfinished), None
    try:
        return epochs.state()
    finally:
        epochs.progress, epochs.held_back = own


def followed(loader: Any, batches: Iterator[Tree]) -> Iterator[Tree]:
    """`batches`, which have not begun. For a fit, they go on from its last pass."""
    check_callers()
    if is_counting_passes():
        _correct_samplers(loader)
    found = _fetching(loader._epochs)
    return batches if found is None else _follow(*found, loader, batches)


def _follow(loop: Any, number: int, loader: Any, batches: Iterator[Tree]) -> Iterator[Tree]:
    epochs, places = loader._epochs, _places.setdefault(loop, {})
    _take_unloaded(loop, places)
    last, counted = places.get(number), loop.epoch_progress.current.processed
    if last is None:
        if not epochs.progress.loaded:
            epochs.set_epoch(counted)
    elif last.is_spent and loop.restarting:
        return
    elif last.progress.loaded:
        epochs.progress = last.current()
    else:
        epochs.set_epoch(last.current().next_pass().cursor[0])
        epochs.adopt_seed(last.progress.seed)
    epochs.seed()
    place = places[number] = _Place.at(epochs.progress.next_pass())
    place.owner, place.ahead = weakref.ref(epochs), _holds_back(loop)
    if place.progress.cursor[0] != counted:
        _correct_samplers(loader)
    for step, batch in enumerate(batches):
        if not step:
            place.progress = epochs.progress
        place.note()
        yield batch
    place.note()


def _correct_samplers(loader: Any) -> None:
    """Give a user's sampler the loader's epoch, in place of Lightning's or Fabric's own count."""
    given = loader._given
    for sampler in (given["sampler"], getattr(given["batch_sampler"], "sampler", None)):
        if sampler is not None and hasattr(sampler, "set_epoch"):
            sampler.set_epoch(loader._epochs.progress.next_pass().cursor[0])


def _take_unloaded(loop: Any, places: dict[int, _Place]) -> None:
    """The seeds and epochs in a checkpoint from an epoch's end."""
    states, loop._combined_loader_states_to_load = loop._combined_loader_states_to_load, []
    for number, saved in enumerate(states):
        if saved.get("format") == FORMAT:
            cursor = (int(saved["epoch"]), int(saved["position"]), None)
            seed = int(saved["seed"]) if "seed" in saved else None
            places[number] = _Place.at(Progress(cursor, seed=seed))
