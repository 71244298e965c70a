"""Nodes whose rows can only be read in turn, and the readers that make one pass over them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from twinset.graph.node import Node
from twinset.randomness import active_scope
from twinset.values.rows import Rows

#: A reader's position, as JSON values that nothing changes later. None is the start of a pass.
State = Any
#: Checksums of the items that users' iterators gave, by the language that computed each.
Digest = dict[str, int]


class Reader(ABC):
    """One pass. The defaults suit a reader that holds no rows and reads one other, or none."""

    inputs: Sequence[Reader] = ()
    #: Whether it runs an iterator that is resumed by a replay. That needs one random stream for
    #: the whole pass, where any other reader gets a new one for each read.
    continuous = False

    def __init__(self, *inputs: Reader) -> None:
        self.inputs = inputs
        self.continuous = any(each.continuous for each in inputs)

    @abstractmethod
    def read(self, n: int) -> Rows:
        """The next `n` rows. Fewer mean that the pass is over."""

    def read_stacked(self, n: int) -> Rows:
        """`read`, for rows that go straight to an output of tensors, as one batch."""
        return self.read(n)

    def state(self) -> State:
        """The position after the last row read, or None if only a replay can find it."""
        return self.inputs[0].state()

    def digest(self) -> Digest:
        """What a replay must arrive at, once it has read as far."""
        return add_digests(each.digest() for each in self.inputs)

    def put_back(self) -> None:
        """The pass will not be finished, and a dataset that keeps its position must forget it."""
        for each in self.inputs:
            each.put_back()

    def close(self) -> None:
        for each in self.inputs:
            each.close()


def add_digests(digests: Iterable[Digest]) -> Digest:
    total: Digest = {}
    for digest in digests:
        for language, checksum in digest.items():
            total[language] = (total.get(language, 0) + checksum) % 2**32
    return total


class Stream(Node, ABC):
    """Gives `open`. The other methods are optional."""

    @abstractmethod
    def open(self, epoch: int | None, key: int, state: State) -> Reader:
        """Start a pass at `state`. `epoch` is None outside a loader.

        `key` fixes its random choices. A view derives each input's key from its own.
        """

    def open_outside_loader(self) -> Reader:
        scope = active_scope()
        drawn = scope is None and self.traits.keyed
        key = int(np.random.randint(2**62, dtype=np.int64)) if drawn else 0
        return self.open(None, key if scope is None else scope.key, None)

    def length(self) -> int | None:
        """The number of rows, if it is known without reading them."""
        return None

    def specimen(self) -> Rows | None:
        """No rows, but their fields, if those are known without running a user's code."""
        return None

    def checksum(self) -> str:
        """For a source: what tells its data from others, as far as that is known unread."""
        return ""

    def interleaved(self, files: int, buffer: int) -> Stream:
        """The same rows for a shuffle of `buffer`, read from `files` random places at a time.

        With 0, a source reads them in order. A view whose rows would change returns itself.
        """
        return self


class StreamView(Stream):
    inputs: tuple[Stream, ...]

    def specimen(self) -> Rows | None:
        specimens = [each.specimen() for each in self.inputs]
        return None if any(each is None for each in specimens) else specimens[0]

    def interleaved(self, files: int, buffer: int) -> Stream:
        inputs = [each.interleaved(files, buffer) for each in self.inputs]
        same = all(a is b for a, b in zip(inputs, self.inputs, strict=True))
        return self if same else self.with_inputs(inputs)
