"""A source whose rows are slow to reach at random."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from twinset.arguments import Indices
from twinset.graph.indexed import Source
from twinset.values.tree import Tree


class PagedSource(Source):
    """A loader's state asks for the same few rows each time, and their pages are not at hand."""

    _sampled: tuple[Indices, Tree] | None = None

    @abstractmethod
    def sample_anew(self, rows: Indices) -> Tree:
        """Their batch. Reading it should drop no page that an epoch still needs."""

    def sample(self, rows: Indices) -> Tree:
        if self._sampled is None or not np.array_equal(self._sampled[0], rows):
            self._sampled = rows, self.sample_anew(rows)
        return self._sampled[1]
