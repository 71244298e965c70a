"""Makes a training pass under Lightning the same with and without a resume.

Lightning loads no loader's state from a checkpoint at an epoch's end, may make a loader anew for
each epoch, and starts on a loader without a length before it says which epoch it is.
"""

from __future__ import annotations

import weakref
from typing import Any

from twinset.epochs import Epochs
from twinset.frameworks.callers import frames_in

#: For each fit loop, by a training loader's number: its seed, and its last epoch and loader.
_earlier: weakref.WeakKeyDictionary[Any, dict[int, tuple[int | None, int, int]]]
_earlier = weakref.WeakKeyDictionary()


def _caller(module: str) -> Any:
    return next((frame.f_locals.get("self") for frame in frames_in(module)), None)


def _training(epochs: Epochs) -> tuple[Any, int] | None:
    """The calling fit loop, and this loader's number among its training loaders with a state."""
    loop = _caller("loops.fit_loop")
    loaders = getattr(getattr(loop, "_combined_loader", None), "flattened", ())
    parts = [getattr(each, "_epochs", None) for each in loaders if hasattr(each, "state_dict")]
    return (loop, parts.index(epochs)) if epochs in parts else None


def is_training(epochs: Epochs) -> bool:
    """Whether a fit is starting an epoch with this loader, which then takes it in `begin_pass`."""
    return any(frames_in("loops.fit_loop", depth=2)) and _training(epochs) is not None


def note_loaded(epochs: Epochs) -> None:
    """Keep the seed of a state, since its loader may be replaced before it has run."""
    if found := _training(epochs):
        _earlier.setdefault(found[0], {})[found[1]] = (epochs.progress.seed, -1, 0)


def begin_pass(epochs: Epochs) -> bool:
    """Take the epoch and the seed from a fit that asks. Says whether it holds one batch back."""
    found = _training(epochs)
    if found is None or (fetcher := _caller("loops.fetchers")) is None:
        return False
    loop, number = found
    epoch = loop.epoch_progress.current.processed
    if fetcher is not loop._data_fetcher:
        return False
    seed, *last = _earlier.setdefault(loop, {}).get(number, (None,))
    unloaded = loop._combined_loader_states_to_load[number : number + 1]
    if not epochs.progress.loaded:
        epochs.adopt_seed(int(unloaded[0]["seed"]) if unloaded and "seed" in unloaded[0] else seed)
    # A shorter loader starts again within one epoch, and a state may be further than the loop.
    resumes = epochs.progress.loaded and loop.epoch_loop.batch_progress.current.ready > 0
    if last != [epoch, id(epochs)] and not (resumes and epochs.epoch >= epoch):
        epochs.set_epoch(epoch)
    _earlier[loop][number] = (epochs.seed(), epoch, id(epochs))
    # It validates and steps its scheduler only after the batch that it expects to be the last.
    epochs.pipeline().is_counted = fetcher.length is not None
    return fetcher.length is None and bool(getattr(fetcher, "prefetch_batches", 0))
