"""What map-style and iterable datasets share: most verbs, and a state of array fields."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar, cast

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from twinset.arguments import as_field, as_fields, flag
from twinset.errors import ArgumentError, StateError, listed
from twinset.graph.indexed import Indexed, Source
from twinset.graph.node import FieldKey
from twinset.graph.stage import Stage
from twinset.graph.stream import Stream
from twinset.graph.summary import as_html, summarise
from twinset.images.batch import Settings
from twinset.images.options import MAX_PIXELS, checked_folder, checked_framing, checked_scaling
from twinset.images.prepare import PrepareImages
from twinset.recipe import current_node
from twinset.saving.cache import cache
from twinset.saving.save import save
from twinset.sources.hooks import derived
from twinset.values.arrow import to_record_batch
from twinset.values.column import duplicate, is_tensor
from twinset.values.present import present
from twinset.values.statistics import Statistics
from twinset.view import dataset_of, staged, subset_of, view
from twinset.views.codes import AsIndex
from twinset.views.columns import ComputedColumns, GivenColumns, as_given, is_function
from twinset.views.copies import has_copies
from twinset.views.drop import Drop
from twinset.views.encode import Encode
from twinset.views.filter import FilterStream, Test, filter_test, passing_rows
from twinset.views.fitted import statistics
from twinset.views.flat_map import flat_mapped
from twinset.views.look import collect, field_names
from twinset.views.map import MapBatches, MapItems
from twinset.views.missing import FillMissing, complete_rows
from twinset.views.pack import packed
from twinset.views.select import Select
from twinset.views.skipping import skipping
from twinset.views.standardize import Standardize
from twinset.views.tokens import Packing

#: The kind of dataset that a verb is called on, and returns.
Same = TypeVar("Same")


def _then(dataset: Verbs[Same], stage: Stage) -> Same:
    result: Same = view(staged, dataset, stage=stage)
    return result


def _with_images(node: Indexed | Stream, settings: Settings) -> Indexed | Stream:
    return staged(node, PrepareImages(settings, node))


def _keep(dataset: Verbs[Same], test: Test, fields: Sequence[FieldKey] = ()) -> Same:
    node = current_node(dataset)
    result: Same = (
        subset_of(dataset, passing_rows(node, test, fields))
        if isinstance(node, Indexed)
        else view(FilterStream, dataset, test=test, fields=fields)
    )
    return result


def _stored(dataset: object, write: Callable[..., Source], *arguments: object) -> object:
    node = current_node(dataset)
    stored = write(node, *arguments)
    stored.has_copies = has_copies(node)
    return dataset_of(stored)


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
            raise StateError(
                f"The state has the fields {listed(unknown)}, which this dataset lacks."
            )
        for name, value in state.items():
            setattr(self, name, value if refer_to_state_dict else duplicate(value))

    def save(
        self, path: str | os.PathLike[str], overwrite: bool = False, *, filesystem: object = None
    ) -> Any:
        """Write the rows to a folder of Arrow files, atomically, and return them from there.

        `path` may be a URI such as `s3://...`, or a path in `filesystem`.

        >>> ts.TensorDataset(x=np.eye(2)).save(tmp / "eye")[1]
        {'x': array([0., 1.])}
        """
        return _stored(self, save, path, overwrite, filesystem)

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
        filesystem: object = None,
    ) -> Any:
        """Load the items that pass `filter` from the folder `path`, computing them first if needed.

        The cache is built again when the data, the code or anything that the build read has
        changed. To check that, a load computes up to 8 rows. `key` stands for whatever cannot be
        fingerprinted, such as a database. `engine="ray"` computes the items on Ray. `os_cache`,
        `memory_limit` and `filesystem` are as in `read`.

        >>> numbers = ts.TensorDataset(x=np.arange(5))
        >>> numbers.cache(tmp / "odd", lambda item: item["x"] % 2 == 1).indices
        array([1, 3])
        """
        options = (num_workers, key, engine, os_cache, memory_limit, filesystem)
        return _stored(self, cache, path, filter, *options)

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

    def flat_map(self, function: Callable[[Any], Iterable[Any]]) -> Any:
        """Replace each item with those that `function` returns or yields, which may be none.

        The result is an iterable, since its length is unknown. `save` or `cache` it for random
        access.

        >>> list(ts.as_dataset(["to be", "", "or"]).flat_map(str.split))
        ['to', 'be', 'or']
        """
        return view(flat_mapped, self, function=function)

    def filter(self, function: Callable[[Any], Any], batched: bool = False) -> Same:
        """Keep the items for which `function` is true. A map-style dataset is scanned at once.

        With `batched`, which is much faster, it gets many rows and returns a boolean for each.

        >>> ds = ts.TensorDataset(x=np.arange(5))
        >>> ds.filter(lambda item: item["x"] % 2 == 0).indices
        array([0, 2, 4])
        >>> ds.filter(lambda batch: batch["x"] > 2, batched=True).indices
        array([3, 4])
        """
        return _keep(self, filter_test(function, flag("batched", batched)))

    def fields(self) -> list[FieldKey]:
        """The names of the fields, or their positions if they have none.

        >>> ts.TableDataset({"a": [1], "b": ["x"]}).fields()
        ['a', 'b']
        """
        return field_names(current_node(self))

    def column(self, name: FieldKey) -> Any:
        """One field of all rows, as a batch would have it.

        >>> ts.TableDataset({"a": [1, 2], "b": ["x", "y"]}).column("b")
        ['x', 'y']
        """
        key = as_field(name)
        rows = collect(current_node(self), [key])
        return present(rows.batch()[key], rows.index, (key,))

    def to_arrow(self) -> pa.Table:
        """All rows as an Arrow table in memory, which pandas and polars can take.

        >>> ts.TensorDataset(x=np.arange(3)).subset([2, 0]).to_arrow().to_pydict()
        {'x': [2, 0]}
        """
        return pa.Table.from_batches([to_record_batch(collect(current_node(self)).batch())])

    def with_columns(self, /, **values: Any) -> Same:
        """Add or replace fields. Each is an array with a value a row, or a function of the batch.

        A function runs when rows are read, on any number of them, and sees the fields before it.

        >>> ts.TableDataset({"a": [1, 2]}).with_columns(b=[10, 20], c=lambda x: x["a"] + x["b"])[:]
        {'a': array([1, 2]), 'b': array([10, 20]), 'c': array([11, 22])}
        """
        if not values:
            raise ArgumentError("Give at least one column, and a name for each.")
        result: Any = self
        for computed, run in itertools.groupby(values.items(), lambda pair: is_function(pair[1])):
            if computed:
                result = _then(result, ComputedColumns(dict(run)))
            else:
                columns = {name: as_given(name, value) for name, value in run}
                result = view(GivenColumns, result, columns=columns)
        return cast(Same, result)

    def drop(self, *fields: FieldKey) -> Same:
        """Leave out `fields`. Where a source can, it does not read them.

        >>> ts.TableDataset({"a": [1], "b": [2]}).drop("a")[:]
        {'b': array([2])}
        """
        return _then(self, Drop(as_fields(fields)))

    def statistics(
        self, *fields: FieldKey, categorical: FieldKey | Sequence[FieldKey] = ()
    ) -> dict[str, dict[str, Any]]:
        """Statistics of `fields`, or of all, from one pass. They skip missing values, and are JSON.

        Numbers get `mean`, `sd` (with n - 1), `min` and `max`. Text and categories get `levels`
        and their `frequencies`, and so do the fields of numbers that `categorical` names.

        >>> ts.TableDataset({"a": [1, None, 3, 5]}).statistics()
        {'a': {'count': 3, 'missing': 1, 'mean': 3.0, 'sd': 2.0, 'min': 1.0, 'max': 5.0}}
        """
        return statistics(current_node(self), as_fields(fields), as_fields([categorical]))

    def standardize(self, *fields: FieldKey, statistics: Statistics | None = None) -> Same:
        """Subtract the mean and divide by the standard deviation, in `fields` or in all numbers.

        Pass the training part's `statistics`. Without, the dataset's own are computed now.

        >>> train, test = ts.TableDataset({"a": [1, 3, 5, 9]}).split([3, 1], shuffle=False)
        >>> test.standardize("a", statistics=train.statistics())[:]
        {'a': array([3.])}
        """
        keys = as_fields(fields)
        fit = Standardize.fit(current_node(self), keys) if statistics is None else statistics
        return _then(self, Standardize(keys, fit))

    def encode(
        self, *fields: FieldKey, statistics: Statistics | None = None, one_hot: bool = False
    ) -> Same:
        """Turn `fields`, or all text and categories, into codes or into one-hot columns.

        The levels are those in `statistics`, by default the dataset's own. Any other is an error.

        >>> ds = ts.TableDataset({"size": ["small", "large", "small"]})
        >>> ds.encode("size")[:]
        {'size': array([1, 0, 1])}
        >>> ds.encode("size", one_hot=True)[0]
        {'size': array([0., 1.], dtype=float32)}
        """
        keys, one_hot = as_fields(fields), flag("one_hot", one_hot)
        fit = Encode.fit(current_node(self), keys) if statistics is None else statistics
        return _then(self, Encode(keys, fit, one_hot))

    def prepare_images(
        self,
        field: FieldKey | None = "image",
        size: int | Sequence[int] | None = None,
        crop: str | None = "center",
        resize: int | None = None,
        padding: int = 0,
        flip: float = 0,
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        channels: int = 3,
        *,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        folder: str | os.PathLike[str] = "",
        max_pixels: int = MAX_PIXELS,
        threads: int | None = None,
    ) -> Same:
        """Turn encoded images, paths or pixel arrays into N x C x H x W batches, on threads.

        In a loader, a row's random choices follow from the seed, the epoch and its position.

        Args:
            field: The field to replace. None means the whole item.
            size: The side of a square, or a height and a width. By default nothing is cropped.
            crop: "center" and "random" come after the short side is scaled to `resize`, by default
                `size`, and `padding` black pixels are added all round. "random_resized" is
                torchvision's crop of that name, with its `scale` and `ratio`. None stretches.
            flip: The probability that an image is mirrored left to right.
            mean, std: One number, or one for each channel, on a scale from 0 to 1. With them the
                result is float32, and otherwise uint8.
            channels: 1 for grey, 3 for RGB or 4 for RGBA.
            folder: Where relative paths start.
            max_pixels: A larger image is refused from its header.
            threads: By default, one for each processor that this process has to itself, up to 16.

        >>> photos = ts.TensorDataset(image=np.zeros((5, 60, 80, 3), np.uint8))
        >>> list(photos.prepare_images(size=32, crop="random_resized", flip=0.5)[:]["image"].shape)
        [5, 3, 32, 32]
        """
        framing = checked_framing(size, crop, resize, padding, flip, scale, ratio)
        scaling = checked_scaling(mean, std, channels)
        folder = checked_folder(folder)
        settings = Settings(field, framing, scaling, channels, folder, max_pixels, threads)
        result: Same = view(_with_images, self, settings=settings)
        return result

    def skip_errors(self, limit: float) -> Same:
        """Leave out the rows whose loading raises: up to `limit` in an epoch, or that fraction.

        It covers the steps before it. A batch is then shorter, and `loader.skipped` has each row
        with its cause.

        >>> numbers = ts.as_dataset(["1", "two", "3"]).map(int).skip_errors(1)
        >>> loader = ts.DataLoader(numbers, batch_size=3, output="numpy")
        >>> list(loader), loader.skipped[0].row
        ([array([1, 3])], 1)
        """
        result: Same = view(skipping, self, limit=limit)
        return result

    def select(
        self,
        *fields: FieldKey | Sequence[FieldKey],
        dtype: DTypeLike | None = None,
        **named: FieldKey | Sequence[FieldKey],
    ) -> Same:
        """Choose fields. A list of columns is stacked into a matrix of `dtype`, or float32.

        A floating-point `dtype` also applies to a lone field of floats, such as a target.

        >>> ts.TableDataset({"a": [1], "b": [2], "c": [3]}).select(x=["a", "b"], y="c")[:]
        {'x': array([[1., 2.]], dtype=float32), 'y': array([3])}
        """
        return _then(self, Select(fields, named, dtype))

    def drop_missing(self, *fields: FieldKey) -> Same:
        """Drop the rows with a missing value or NaN in `fields`, or in any field.

        >>> ts.TableDataset({"a": [1, None, 3]}).drop_missing().indices
        array([0, 2])
        """
        keys = as_fields(fields)
        return _keep(self, functools.partial(complete_rows, fields=keys), keys)

    def fill_missing(
        self, value: Any | Mapping[FieldKey, Any] = None, statistics: Statistics | None = None
    ) -> Same:
        """Replace missing values and NaN with `value`, or with a value for each named field.

        A named category gains the value as a level. With `statistics`, the other fields in them
        get their mean, which makes integers floats, or their most frequent level.

        >>> ds = ts.TableDataset({"a": [1, None, 2]})
        >>> ds.fill_missing(0)[:]
        {'a': array([1, 0, 2])}
        >>> ds.fill_missing(statistics=ds.statistics())[:]
        {'a': array([1. , 1.5, 2. ])}
        """
        return _then(self, FillMissing(value, statistics))

    def as_index(self, field: FieldKey, base: int = 0) -> Same:
        """Mark `field` as codes stored from `base`. Python then sees them from 0 and R from 1.

        >>> ts.TableDataset({"label": [1, 3]}).as_index("label", base=1)[:]
        {'label': array([0, 2])}
        """
        return _then(self, AsIndex(field, base))

    def pack(
        self,
        length: int,
        drop_last: bool = False,
        eos: int | str | Mapping[FieldKey, Any] | None = None,
        positions: bool = False,
    ) -> Same:
        """Join the rows' token lists, each followed by `eos`, and cut them into rows of `length`.

        Other fields are left out. The last row is shorter, unless `drop_last` drops it. `positions`
        adds `position_ids`, which start again with each document and each row. Map-style data need
        sizes, and each shuffled epoch joins their documents in a new order.

        >>> ts.TableDataset({"ids": [[1, 2, 3], [4, 5]]}).pack(4, eos=0, positions=True)[1]
        {'ids': array([4, 5, 0]), 'position_ids': array([0, 1, 2])}
        """
        result: Same = view(packed, self, packing=Packing(length, bool(drop_last), eos, positions))
        return result
