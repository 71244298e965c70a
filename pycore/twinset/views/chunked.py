"""Readers that hold rows, and still have a state without any.

The source is read in chunks of a fixed size, each with its own random numbers. So a chunk can be
read again from the source's state before it, and the state is that plus a count.
"""

from __future__ import annotations

from twinset.hashing import derive
from twinset.protocol.iterable import IterableDataset, Reader
from twinset.randomness import Scope, pass_key
from twinset.values import jsonable
from twinset.values.rows import Rows


class ChunkedReader(Reader):
    def __init__(
        self, source: IterableDataset, size: int, epoch: int | None, state: str | None
    ) -> None:
        self.key, self._size = pass_key(), size
        number, inner, used = jsonable.loads(state or "[0, null, 0]")
        self._number: int = number
        #: How much of the first chunk had been used when the state was saved.
        self.resume_at: int = used
        with Scope(derive(self.key, -1)):
            self._source = source._open(epoch, inner)
        self.stateful = self._source.stateful
        self.ended = False

    def mark(self) -> tuple[int, str | None]:
        """The number of the next chunk, and the source's state before it."""
        return self._number, self._source.state()

    def next_chunk(self) -> Rows:
        with Scope(derive(self.key, self._number)):
            rows = self._source.read(self._size)
            self.ended = len(rows) < self._size
            self._number += 1
            # Work that is only written down is done now, once, and not for each batch.
            return rows.settled() if len(rows) else rows

    def state_at(self, mark: tuple[int, str | None], used: int) -> str | None:
        return None if mark[1] is None else jsonable.dumps([*mark, used])

    def close(self) -> None:
        self._source.close()
