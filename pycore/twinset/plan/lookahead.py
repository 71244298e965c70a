"""The rows of a stream that have been read and not yet handed on, and how to find them again."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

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
    size: int
    state: State
    digest: Digest


class Lookahead:
    """An error in reading ahead waits until those rows are due, so that it costs no earlier batch.

    All reads of an epoch are of one size, also after a resume with another batch size. Random
    numbers are seeded by read, so the epoch then has the same rows.
    """

    def __init__(
        self, source: Stream, epoch: int, key: int, mark: Mark, per_read: int, stack: bool = False
    ) -> None:
        """`stack` says that each `per_read` rows go straight to an output of tensors."""
        self._key, self._saved = key, mark
        self._per_read: int = mark.get("reads", per_read)
        self._state: State = mark.get("state")
        self._state_position = self._position = self._read = int(mark.get("at", 0))
        self._digest: Digest = {}
        self._reads: deque[_Read] = deque()
        #: How many rows of the first of them have been handed on.
        self._used = 0
        self._ended, self._skips = False, source.traits.skips
        #: The rows that readers have skipped, until a task takes them along.
        self.failures: list[Failure] = []
        self._error: Exception | None = None
        self._rng = Scope(key, lasting=True)
        with self._rng, collecting(self.failures):
            self._reader = reader = source.open(epoch, key, self._state)
        self._next = reader.read_stacked if stack and self._per_read == per_read else reader.read

    def close(self) -> None:
        self._reader.close()

    @property
    def has_failed(self) -> bool:
        """Whether an error waits after the rows that were read."""
        return self._error is not None

    def fill(self, wanted: int) -> int:
        """Read until `wanted` rows are waiting, and say how many are."""
        while self._read - self._position < wanted and not (self._ended or self._error):
            reader = self._reader
            try:
                with self._rng if reader.continuous else Scope(derive(self._key, self._read)):
                    rows = self._next_skipping() if self._skips else self._next(self._per_read)
                    count = len(rows)
                    self._ended = count < self._per_read
                    state = None if self._ended else reader.state()
            except Exception as error:
                self._error = error
                break
            self._read += count
            if count:
                self._reads.append(_Read(rows, count, state, reader.digest()))
        return wanted if self._error else self._read - self._position

    def _next_skipping(self) -> Rows:
        with collecting(self.failures):
            return self._next(self._per_read)

    def first_read(self) -> Rows | None:
        return self._reads[0].rows if self._reads else None

    def under_one_mark(self) -> int:
        """How many rows can be removed before the mark changes."""
        return self._reads[0].size - self._used - 1

    def pop(self, n: int, low: int, high: int) -> Rows:
        """Remove `n` rows, and return those from `low` to `high`."""
        if self._error and self._read - self._position < n:
            raise self._error
        parts: list[Rows] = []
        end = self._position + n
        while lacking := end - self._position:
            rows, count, state, self._digest = self._reads[0]
            start, stop = self._used, min(count, self._used + lacking)
            parts.append(rows if stop - start == count else rows.between(start, stop))
            self._position, self._used = self._position + stop - start, stop % count
            if stop == count:
                self._reads.popleft()
                if state is not None or not self._ended:
                    self._state, self._state_position = state, self._position
        joined = join_rows(parts)
        return joined if high - low == n else joined.between(low, high)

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
            mark["state"], mark["at"] = self._state, self._state_position
        if self._digest:
            mark["digest"] = self._digest
        return mark
