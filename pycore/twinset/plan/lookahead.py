"""The rows of a stream that have been read and not yet handed on, and how to find them again."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

import numpy as np

from twinset.errors import StateError
from twinset.graph.skipped import Failure, collecting
from twinset.graph.stream import Digest, State, Stream
from twinset.hashing import derive
from twinset.plan.task import Mark
from twinset.randomness import Scope
from twinset.values.rows import Rows, join_rows


class _Read(NamedTuple):
    """The rows of one read, and the reader's state and digest after it."""

    rows: Rows
    state: State
    digest: Digest


class Lookahead:
    """An error in reading ahead waits until those rows are due, so that it costs no earlier batch.

    All reads of an epoch are of one size, also after a resume with another batch size. Random
    numbers are seeded by read, so the epoch then has the same rows.
    """

    def __init__(self, source: Stream, epoch: int, key: int, mark: Mark, per_read: int) -> None:
        self._key, self._saved = key, mark
        self._per_read: int = mark.get("reads", per_read)
        self._state: State = mark.get("state")
        self._state_position = self._position = self._read = int(mark.get("at", 0))
        self._digest: Digest = {}
        self._reads: deque[_Read] = deque()
        self._ended = False
        #: The rows that readers have skipped, until a task takes them along.
        self.failures: list[Failure] = []
        self._error: Exception | None = None
        self._rng = Scope(key, lasting=True)
        with self._rng, collecting(self.failures):
            self._reader = source.open(epoch, key, self._state)

    def close(self) -> None:
        self._reader.close()

    def fill(self, wanted: int) -> int:
        """Read until `wanted` rows are waiting, and say how many are."""
        reader, per_read = self._reader, self._per_read
        while not (self._ended or self._error) and self._read - self._position < wanted:
            try:
                with self._rng if reader.continuous else Scope(derive(self._key, self._read)):
                    with collecting(self.failures):
                        rows = reader.read(per_read)
                    self._ended = len(rows) < per_read
                    state = None if self._ended else reader.state()
            except Exception as error:
                self._error = error
                break
            self._read += len(rows)
            if len(rows):
                self._reads.append(_Read(rows, state, reader.digest()))
        return wanted if self._error else self._read - self._position

    def pop(self, n: int, low: int, high: int) -> Rows:
        """Remove `n` rows, and return those from `low` to `high`."""
        if self._error and self._read - self._position < n:
            raise self._error
        parts: list[Rows] = []
        end = self._position + n
        while lacking := end - self._position:
            rows, state, self._digest = read = self._reads.popleft()
            if len(rows) > lacking:
                self._reads.appendleft(read._replace(rows=rows.take(np.arange(lacking, len(rows)))))
                rows = rows.take(np.arange(lacking))
            elif state is not None or not self._ended:
                self._state, self._state_position = state, self._position + len(rows)
            self._position += len(rows)
            parts.append(rows)
        joined = join_rows(parts)
        return joined if high - low == n else joined.take(np.arange(low, high))

    def skip_to(self, position: int) -> None:
        """Read up to the saved position again. That must give the items that it gave before."""
        while lacking := position - self._position:
            n = min(lacking, self.fill(1))
            if not n:
                raise StateError(
                    f"The state is at row {position}, but the data end after {self._position}."
                )
            self.pop(n, 0, n)
        saved = self._saved.get("digest", {})
        if saved.keys() == self._digest.keys() and saved != self._digest:
            raise StateError(
                f"Reading the iterable again up to row {position} gave other items than before the "
                "state was saved, so rows would be lost. Draw its random numbers from the global "
                "generators, or give it a `state_dict` and a `load_state_dict`."
            )

    def mark(self) -> Mark:
        mark: Mark = {"reads": self._per_read}
        if self._state is not None:
            mark |= {"state": self._state, "at": self._state_position}
        return mark | {"digest": self._digest} if self._digest else mark
