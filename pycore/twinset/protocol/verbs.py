"""The verbs that map-style and iterable datasets share.

Each returns a new, lazy dataset. The views import the dataset classes, so verbs import them late.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from numpy.typing import DTypeLike

from twinset.protocol.summary import as_html, summarise

if TYPE_CHECKING:
    from twinset.views.stage import Stage

View = TypeVar("View")
Key = str | int


class SharedVerbs(Generic[View]):
    def _then(self, stage: Stage) -> View:
        raise NotImplementedError

    def _keep(self, stage: Any) -> View:
        raise NotImplementedError

    def _inputs(self) -> list[Any]:
        """The datasets that this one is a view of."""
        return []

    def _label(self) -> str:
        return type(self).__name__

    def _specimen(self) -> Any:
        """Rows that show the fields, if they can be had without running a user's code."""
        return None

    def __repr__(self) -> str:
        return summarise(self)

    def _repr_html_(self) -> str:
        return as_html(repr(self))

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> Any:
        """Write the rows to a folder of Arrow files, atomically, and return them from there.

        >>> ts.TensorDataset(x=np.eye(2)).save(tmp / "eye")[1]
        {'x': array([0., 1.])}
        """
        from twinset.saving.save import save

        return save(self, path, overwrite)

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

        The cache is built again when the data, the code or a value that it uses has changed. `key`
        stands for whatever cannot be fingerprinted, such as a database. `engine="ray"` computes the
        items on Ray. `os_cache` and `memory_limit` are as in `read`.

        >>> numbers = ts.TensorDataset(x=np.arange(5))
        >>> numbers.cache(tmp / "odd", lambda item: item["x"] % 2 == 1).indices
        array([1, 3])
        """
        from twinset.saving.cache import cache

        return cache(self, path, filter, num_workers, key, engine, os_cache, memory_limit)

    def map(self, function: Callable[[Any], Any]) -> View:
        """Apply `function` to each item, when the item is read.

        >>> int(ts.TensorDataset(np.arange(3)).map(lambda item: item[0] * 10)[2])
        20
        """
        from twinset.views.map import MapItems

        return self._then(MapItems(function))

    def map_batches(self, function: Callable[[Any], Any]) -> View:
        """Apply `function` to each batch, once, with exactly the batch's rows.

        >>> ts.TensorDataset(x=np.arange(3)).map_batches(lambda b: b["x"] + 1)[:]
        array([1, 2, 3])
        """
        from twinset.views.map import MapBatches

        return self._then(MapBatches(function))

    def filter(self, function: Callable[[Any], Any]) -> View:
        """Keep the items for which `function` is true. A map-style dataset is scanned at once.

        >>> ts.TensorDataset(x=np.arange(5)).filter(lambda item: item["x"] % 2 == 0).indices
        array([0, 2, 4])
        """
        from twinset.views.filter import Predicate

        return self._keep(Predicate(function))

    def select(
        self,
        *fields: Key | Sequence[Key],
        dtype: DTypeLike | None = None,
        **named: Key | Sequence[Key],
    ) -> View:
        """Choose fields. A list of columns is stacked into a matrix of `dtype`, or float32.

        >>> ts.TableDataset({"a": [1], "b": [2], "c": [3]}).select(x=["a", "b"], y="c")[:]
        {'x': array([[1., 2.]], dtype=float32), 'y': array([3])}
        """
        from twinset.views.select import Select

        return self._then(Select(fields, named, dtype))

    def drop_missing(self, *fields: Key) -> View:
        """Drop the rows with a missing value or NaN in `fields`, or in any field.

        >>> ts.TableDataset({"a": [1, None, 3]}).drop_missing().indices
        array([0, 2])
        """
        from twinset.views.missing import Complete

        return self._keep(Complete(fields))

    def fill_missing(self, value: Any | Mapping[Key, Any]) -> View:
        """Replace missing values and NaN with `value`, or with a value for each named field.

        >>> ts.TableDataset({"a": [1, None]}).fill_missing(0)[:]
        {'a': array([1, 0])}
        """
        from twinset.views.missing import FillMissing

        return self._then(FillMissing(value))

    def as_index(self, field: Key, base: int = 0) -> View:
        """Mark `field` as codes stored from `base`. Python then sees them from 0 and R from 1.

        >>> ts.TableDataset({"label": [1, 3]}).as_index("label", base=1)[:]
        {'label': array([0, 2])}
        """
        from twinset.views.codes import AsIndex

        return self._then(AsIndex(field, base))
