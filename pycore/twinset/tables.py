"""Datasets of arrays and tables in memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from twinset.dataset import BuiltIn
from twinset.errors import ArgumentError, StateError, listed
from twinset.recipe import Recipe, built_in_node, set_recipe
from twinset.sources.arrays import Arrays, as_array
from twinset.sources.table import Table
from twinset.values.column import duplicate
from twinset.values.tree import Tree, branches, map_leaves, rebuild


class TensorDataset(BuiltIn):
    """Rows of numpy arrays or torch tensors, which are shared and not copied.

    Positional arrays give tuples, and named arrays give dictionaries.

    >>> ts.TensorDataset(x=np.eye(3), y=np.arange(3))[1]["x"]
    array([0., 1., 0.])
    """

    def __init__(self, *arrays: Any, **named: Any) -> None:
        if bool(arrays) == bool(named):
            raise ArgumentError("Give at least one array, and name either all of them or none.")
        self.tensors = arrays or named

    @property
    def tensors(self) -> Tree:
        """The arrays, as a tuple or a dictionary."""
        return vars(self)["__twinset__"].options["arrays"]

    @tensors.setter
    def tensors(self, given: Tree) -> None:
        set_recipe(self, Recipe(Arrays, arrays=map_leaves(as_array, given)))

    def state_dict(self) -> dict[str, Any]:
        return {str(key): array for key, array in (branches(self.tensors) or {}).items()}

    def load_state_dict(self, state: Mapping[str, Any], refer_to_state_dict: bool = False) -> None:
        names = list(self.state_dict())
        if set(state) != set(names):
            raise StateError(
                f"The state has the fields {listed(state)}, and the dataset {listed(names)}."
            )
        arrays = rebuild(self.tensors, [state[name] for name in names])
        self.tensors = arrays if refer_to_state_dict else map_leaves(duplicate, arrays)


class TableDataset(BuiltIn):
    """Rows of an Arrow, pandas or polars table, or of a dictionary of columns.

    Items and batches are dictionaries. What is in pandas or numpy is copied, so a later change to
    it does not show. An Arrow table and a memory map are shared, and must not change.

    >>> ts.TableDataset({"name": ["a", "b"], "size": [1.5, 2.5]})[[1]]
    {'name': ['b'], 'size': array([2.5])}
    """

    def __init__(self, table: Any) -> None:
        self.table = table

    @property
    def table(self) -> pa.Table:
        """The rows, as an Arrow table."""
        return built_in_node(self).table

    @table.setter
    def table(self, given: Any) -> None:
        set_recipe(self, Recipe.fixed(Table(given)))
