"""What map-style and iterable datasets share: most verbs, and a state of array fields."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from twinset.errors import StateError
from twinset.graph.indexed import Indexed
from twinset.graph.node import FieldKey
from twinset.graph.stage import Stage
from twinset.graph.summary import as_html, summarise
from twinset.graph.transform import as_transform
from twinset.recipe import current_node
from twinset.saving.cache import cache
from twinset.saving.save import save
from twinset.sources.hooks import derived
from twinset.values.column import duplicate, is_tensor
from twinset.view import dataset_of, staged, subset_of, view
from twinset.views.codes import AsIndex
from twinset.views.filter import FilterStream, Test, passing_rows
from twinset.views.map import MapBatches, MapItems
from twinset.views.missing import FillMissing, complete_rows
from twinset.views.select import Select

#: The kind of dataset that a verb is called on, and returns.
Same = TypeVar("Same")


def _then(dataset: Verbs[Same], stage: Stage) -> Same:
    result: Same = view(staged, dataset, stage=stage)
    return result


def _keep(dataset: Verbs[Same], test: Test, fields: Sequence[FieldKey] = ()) -> Same:
    node = current_node(dataset)
    result: Same = (
        subset_of(dataset, passing_rows(node, test, fields))
        if isinstance(node, Indexed)
        else view(FilterStream, dataset, test=test, fields=fields)
    )
    return result


class Verbs(Generic[Same]):
    def __repr__(self) -> str:
        return summarise(current_node(self))

    def _repr_html_(self) -> str:
        return as_html(repr(self))

    @derived
    def state_dict(self) -> dict[str, Any]:
        """The public fields that hold arrays or tensors, by reference.

        >>> class Scaled(ts.Dataset):
        ...     def __init__(self):
        ...         self.mean, self.name = np.zeros(2), "scaled"
        >>> Scaled().state_dict()
        {'mean': array([0., 0.])}
        """
        return {
            name: value
            for name, value in vars(self).items()
            if not name.startswith("_") and (isinstance(value, np.ndarray) or is_tensor(value))
        }

    def load_state_dict(self, state: Mapping[str, Any], refer_to_state_dict: bool = False) -> None:
        """Set the fields in `state`, to copies unless `refer_to_state_dict` is true."""
        unknown = [name for name in state if not hasattr(self, name)]
        if unknown:
            raise StateError(f"The state has the fields {unknown}, which this dataset lacks.")
        for name, value in state.items():
            setattr(self, name, value if refer_to_state_dict else duplicate(value))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> Any:
        """Write the rows to a folder of Arrow files, atomically, and return them from there.

        >>> ts.TensorDataset(x=np.eye(2)).save(tmp / "eye")[1]
        {'x': array([0., 1.])}
        """
        return dataset_of(save(current_node(self), path, overwrite))

    def cache(
        self,
        path: str | os.PathLike[str],
        filter: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        *,
        key: Any = None,
        engine: str = "processes",
        os_cache: bool = True,
        memory_limit: int | str | None = None,
    ) -> Any:
        """Load the items that pass `filter` from the folder `path`, computing them first if needed.

        The cache is built again when the data, the code or anything that the build read has
        changed. To check that, a load computes up to 8 rows. `key` stands for whatever cannot be
        fingerprinted, such as a database. `engine="ray"` computes the items on Ray. `os_cache` and
        `memory_limit` are as in `read`.

        >>> numbers = ts.TensorDataset(x=np.arange(5))
        >>> numbers.cache(tmp / "odd", lambda item: item["x"] % 2 == 1).indices
        array([1, 3])
        """
        options = (num_workers, key, engine, os_cache, memory_limit)
        return dataset_of(cache(current_node(self), path, filter, *options))

    def map(self, function: Callable[[Any], Any]) -> Same:
        """Apply `function` to each item, when the item is read.

        >>> int(ts.TensorDataset(np.arange(3)).map(lambda item: item[0] * 10)[2])
        20
        """
        return _then(self, MapItems(function))

    def map_batches(self, function: Callable[[Any], Any]) -> Same:
        """Apply `function` to each batch, once, with exactly the batch's rows.

        >>> ts.TensorDataset(x=np.arange(3)).map_batches(lambda b: b["x"] + 1)[:]
        array([1, 2, 3])
        """
        return _then(self, MapBatches(function))

    def filter(self, function: Callable[[Any], Any]) -> Same:
        """Keep the items for which `function` is true. A map-style dataset is scanned at once.

        >>> ts.TensorDataset(x=np.arange(5)).filter(lambda item: item["x"] % 2 == 0).indices
        array([0, 2, 4])
        """
        return _keep(self, as_transform(function).keeps)

    def select(
        self,
        *fields: FieldKey | Sequence[FieldKey],
        dtype: DTypeLike | None = None,
        **named: FieldKey | Sequence[FieldKey],
    ) -> Same:
        """Choose fields. A list of columns is stacked into a matrix of `dtype`, or float32.

        >>> ts.TableDataset({"a": [1], "b": [2], "c": [3]}).select(x=["a", "b"], y="c")[:]
        {'x': array([[1., 2.]], dtype=float32), 'y': array([3])}
        """
        return _then(self, Select(fields, named, dtype))

    def drop_missing(self, *fields: FieldKey) -> Same:
        """Drop the rows with a missing value or NaN in `fields`, or in any field.

        >>> ts.TableDataset({"a": [1, None, 3]}).drop_missing().indices
        array([0, 2])
        """
        return _keep(self, functools.partial(complete_rows, fields=fields), fields)

    def fill_missing(self, value: Any | Mapping[FieldKey, Any]) -> Same:
        """Replace missing values and NaN with `value`, or with a value for each named field.

        >>> ts.TableDataset({"a": [1, None]}).fill_missing(0)[:]
        {'a': array([1, 0])}
        """
        return _then(self, FillMissing(value))

    def as_index(self, field: FieldKey, base: int = 0) -> Same:
        """Mark `field` as codes stored from `base`. Python then sees them from 0 and R from 1.

        >>> ts.TableDataset({"label": [1, 3]}).as_index("label", base=1)[:]
        {'label': array([0, 2])}
        """
        return _then(self, AsIndex(field, base))
