"""Which fields of a user's dataset have rows of unequal shape, and so get a mask."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable

import numpy as np

from twinset.arguments import Indices
from twinset.randomness import Scope
from twinset.values.padding import varying_axis
from twinset.values.rows import Rows
from twinset.values.tree import Path, Tree, leaves

_ROWS = 32


def varying_axes(length: int, fetch: Callable[[Indices], Rows]) -> dict[Path, int] | None:
    """The axis that varies in each such field, judged by a few rows. A list always may.

    One batch cannot tell, since its rows may happen to be equally long.
    """
    numbers = np.unique(np.linspace(0, length - 1, _ROWS).astype(np.int64))
    # An error is left for the batch that has the bad row.
    with contextlib.suppress(Exception), Scope(0):
        rows = fetch(numbers).evaluated()
        item, axes = rows.items()[0], {}
        for path, leaf in leaves(rows.ragged_batch()):
            axis = varying_axis(leaf, path) if isinstance(leaf, list) else None
            if axis is not None or _is_list(item, path):
                axes[path] = axis or 0
        return axes
    return None


def _is_list(item: Tree, path: Path) -> bool:
    with contextlib.suppress(LookupError, TypeError):
        return isinstance(functools.reduce(operator.getitem, path, item), list)
    return False
