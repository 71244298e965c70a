"""A few rows that a load computes again, to catch a change that nothing else shows."""

from __future__ import annotations

import math
import time

from twinset.saving.chunking import Chunks
from twinset.saving.watching import Touch

#: A row at which a chunk starts, and the digest of what is computed there.
Probe = tuple[int, str]

#: After about so long, a load computes no more rows.
_SECONDS = 0.5


class Prober:
    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self.touched: set[Touch] = set()

    def digest(self, row: int, whole: bool = False) -> str | None:
        """None if the user's code fails, as it may on so small a batch or outside a worker."""
        try:
            chunk = self._chunks.again(row, self._chunks.size if whole else self._chunks.probed)
        except Exception:
            return None
        self.touched |= chunk.touched
        return chunk.digest

    def take(self, rows: list[int]) -> list[Probe]:
        """The digests of as many of `rows` as can be computed quickly, and at least of one."""
        deadline, found = math.inf, []
        for row in rows:
            digest = self.digest(row)
            if time.monotonic() > deadline:
                break
            found += [(row, digest)] if digest else []
            # The first row may also pay for imports, so the clock starts after it.
            deadline = min(deadline, time.monotonic() + _SECONDS)
        return found

    def any_differs(self, probes: list[Probe]) -> bool:
        return any(self.digest(row) != digest for row, digest in probes)

    def contradicts(self, built: list[Probe]) -> bool:
        """Whether the rows of an unfinished build now come out differently, time after time."""
        for row, digest in built:
            if self.digest(row) != digest and (now := self.digest(row, whole=True)) != digest:
                return now == self.digest(row, whole=True)
        return False
