"""The verbs that map-style and iterable datasets share.

Each returns a new, lazy dataset. The views import the dataset classes, so verbs import them late.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from numpy.typing import DTypeLike

if TYPE_CHECKING:
    from twinset.views.stage import Stage

View = TypeVar("View")
Key = str | int


class SharedVerbs(Generic[View]):
    def _then(self, stage: Stage) -> View:
        raise NotImplementedError

    def _keep(self, stage: Any) -> View:
        raise NotImplementedError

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
