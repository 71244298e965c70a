"""A sparse matrix, whose rows become dense only when they are read."""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twinset.arguments import Indices
from twinset.errors import ArgumentError, Field
from twinset.values.column import Column, Leaf, as_leaf
from twinset.values.tree import Path


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Row i has `entries[starts[i]:starts[i + 1]]`, in these `columns`. No column comes twice."""

    starts: NDArray[np.integer]
    columns: NDArray[np.integer]
    entries: Column
    width: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    def take(self, rows: Indices) -> Leaf:
        firsts = self.starts[rows].astype(np.int64)
        counts = self.starts[rows + 1] - firsts
        chosen = np.arange(counts.sum()) + (firsts - (np.cumsum(counts) - counts)).repeat(counts)
        places = (np.arange(len(rows)) * self.width).repeat(counts) + self.columns[chosen]

        def dense(entries: NDArray[Any]) -> NDArray[Any]:
            matrix = np.zeros((len(rows), self.width), entries.dtype)
            matrix.reshape(-1)[places] = entries[chosen]
            return matrix

        missing = self.entries.missing
        return as_leaf(
            dense(self.entries.values),
            None if missing is None else dense(missing),
            self.entries.kind,
        )


def is_scipy_sparse(value: object) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(value))


def from_scipy(matrix: Any, path: Path) -> SparseRows:
    """A copy, in which entries for the same place are added up, as scipy reads them."""
    if matrix.ndim != 2:
        raise ArgumentError("{field} is sparse, so it must be a matrix.", field=Field(path))
    rows = matrix.tocsr(copy=True)
    rows.sum_duplicates()
    return SparseRows(rows.indptr, rows.indices, Column(rows.data), rows.shape[1])
