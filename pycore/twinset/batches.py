"""The iterator of a Python loader."""

from __future__ import annotations

from collections.abc import Iterator

from twinset.epochs import Epochs
from twinset.frameworks import lightning
from twinset.frameworks.torch_parts import known
from twinset.passes import Pass
from twinset.plan.progress import Progress
from twinset.randomness import active_scope, leave_scopes_within
from twinset.values.tree import Tree


class Batches:
    """Hands out the batches of a pass. The pass starts when the first one is asked for."""

    __slots__ = ("_batches", "_begun", "_epochs", "_is_ahead", "_pass", "_progress", "_step")

    def __init__(self, epochs: Epochs) -> None:
        self._epochs, self._progress = epochs, Progress()
        self._begun = self._is_ahead = False
        #: How many runs it has made. None until the ranks have met.
        self._step: int | None = None

    def __iter__(self) -> Batches:
        return self

    def __len__(self) -> int:
        return known(self._epochs.count())

    def __next__(self) -> Tree:
        scope = active_scope()
        try:
            if not self._progress.coming:
                self._refill()
            progress = self._progress
            batch = next(self._batches)
            if not self._begun:
                self._begin()
            if self._is_ahead and self._epochs.progress is progress:
                self._epochs.held_back = progress.cursor
            progress.cursor = progress.coming.pop()
        except BaseException:
            leave_scopes_within(scope)
            if self._progress.coming:
                self._pass.drop_run()
            raise
        return batch

    def _begin(self) -> None:
        self._epochs.progress, self._epochs.held_back, self._begun = self._progress, None, True

    def _refill(self) -> None:
        epochs = self._epochs
        if not self._begun:
            if self._step is None:
                self._is_ahead = lightning.begin_pass(epochs)
                epochs.meet()
                self._step = 0
            self._progress = epochs.progress.next_pass()
            self._pass = Pass(self._progress, epochs.runs, epochs.deliver)
        # The last run is let go first, since it may hold memory that the next one needs.
        self._batches: Iterator[Tree] = iter(())
        in_step = epochs.ranks.in_step and not self._pass.is_over
        batches = self._pass.next_run()
        if in_step:
            batches = self._keep_in_step(batches)
        if batches is None:
            if not self._begun or epochs.progress is self._progress:
                self._begin()
            raise StopIteration
        self._batches = batches

    def _keep_in_step(self, batches: Iterator[Tree] | None) -> Iterator[Tree] | None:
        """End with the first rank whose own stream ends."""
        left = 0 if batches is None else 2 if self._progress.coming[0][1] else 1
        step = self._step or 0
        least, self._step = self._epochs.ranks.all_go_on(step, left), step + 1
        if least < left:
            self._pass.end_after(least)
        return batches if least else None
