"""Datasets from files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, cast

from pyarrow.fs import FileSystem

from twinset.dataset import Dataset, DatasetView
from twinset.errors import ArgumentError
from twinset.files.categories import without_categories
from twinset.files.choose import choose
from twinset.files.features import Features
from twinset.files.flat import as_flat
from twinset.files.format import MAX_RECORD_BYTES
from twinset.files.image_folder import open_images
from twinset.files.listing import find
from twinset.files.paths import Paths
from twinset.files.read import open_files, open_saved
from twinset.files.stream import FileStream
from twinset.graph.indexed import Indexed
from twinset.iterable import IterableDataset, IterableView
from twinset.recipe import Recipe
from twinset.sources.in_turn import InTurn
from twinset.store.page_cache import limit_in_bytes
from twinset.verbs import Same, Verbs


def read(
    path: Paths,
    os_cache: bool = True,
    memory_limit: int | str | None = None,
    *,
    columns: Sequence[str] | None = None,
    format: str | None = None,
    filesystem: FileSystem | None = None,
    **options: Any,
) -> Dataset:
    """Open a saved dataset, a cache, images, or Parquet, Arrow, CSV, JSON, text, .npy or tar files.

    `path` is a file, a folder, a glob or a list of them, and may be a URI such as `s3://...`. With
    `os_cache`, files are mapped and the operating system caches them. Without, the loader reads for
    itself and keeps only what its order needs, within `memory_limit`. The `options` settle what a
    file leaves open: `split`, `config`, `types`, `na`, `delimiter`, `decimal`, `date_format`,
    `header`, `skip`, `quote`, `empty_rows`, `encoding`, `max_record_bytes`, and the `dtype` of
    the numbers in a flat .bin file.

    >>> _ = (tmp / "a.csv").write_text("name;size\\nx;1,5\\n")
    >>> ts.read(tmp / "a.csv")[:]
    {'name': ['x'], 'size': array([1.5])}
    """
    limit = limit_in_bytes(os_cache, memory_limit)
    if (node := _saved_or_images(path, columns, format, filesystem, options, limit)) is not None:
        return DatasetView(Recipe.fixed(node))
    options, categories = without_categories(options)
    node = open_files(*choose(path, format, filesystem, {"columns": columns, **options}), limit)
    return _encoded(DatasetView(Recipe.fixed(as_flat(node))), categories)


def stream(
    paths: Paths,
    *,
    columns: Sequence[str] | None = None,
    format: str | None = None,
    filesystem: FileSystem | None = None,
    **options: Any,
) -> IterableDataset:
    """Read files row by row, in constant memory. The arguments are as in `read`.

    `infer`, "all" or "first", says which rows of CSV or JSON are looked at for the types. By
    default it is all of them, unless the files are large.

    A loader's state finds its row again by seeking. A compressed text file is decompressed up to
    there, but not parsed.

    >>> _ = (tmp / "a.jsonl").write_text('{"ids": [1, 2]}\\n{"ids": [3]}\\n')
    >>> list(ts.stream(tmp / "a.jsonl"))
    [{'ids': array([1, 2])}, {'ids': array([3])}]
    """
    if (saved := _saved_or_images(paths, columns, format, filesystem, options, None)) is not None:
        return IterableView(Recipe.fixed(InTurn(saved)))
    options, categories = without_categories(options)
    node = FileStream(*choose(paths, format, filesystem, {"columns": columns, **options}))
    return _encoded(IterableView(Recipe.fixed(node)), categories)


def _saved_or_images(
    paths: Paths,
    columns: Sequence[str] | None,
    format: str | None,
    filesystem: FileSystem | None,
    options: Mapping[str, Any],
    limit: int | None,
) -> Indexed | None:
    saved = open_saved(paths, filesystem, columns, options.get("split"), limit)
    if saved is None:
        return open_images(paths, filesystem, format, columns, options)
    if others := [name for name, value in options.items() if name != "split" and value is not None]:
        raise ArgumentError(f"`{others[0]}` does not apply to a saved dataset.")
    return saved


def _encoded(dataset: Verbs[Same], categories: Sequence[str]) -> Same:
    names = [name for name in dataset.fields() if name in categories] if categories else []
    return dataset.encode(*names) if names else cast(Same, dataset)


def read_features(
    path: Paths,
    subset: str | None = None,
    os_cache: bool = True,
    memory_limit: int | str | None = None,
) -> Dataset:
    """Open a `torch.save`d list of features, or a text file of base64-encoded pickles of them.

    Items are named tuples of input_ids, input_mask, segment_ids and the record's index. With
    `subset="train"`, is_selected, start_position, end_position and is_impossible follow. Nothing
    that the file names is imported or called.

    >>> import base64, pickle
    >>> feature = {"input_ids": [101, 7], "input_mask": [1, 1], "segment_ids": [0, 1]}
    >>> _ = (tmp / "features").write_bytes(base64.b64encode(pickle.dumps(feature)))
    >>> ts.read_features(tmp / "features")[0].input_ids
    array([101,   7])
    """
    limit = limit_in_bytes(os_cache, memory_limit)
    node = open_files(find(path, None, "features"), Features(subset, fixed=True), limit)
    return DatasetView(Recipe.fixed(node))


def stream_features(
    paths: Paths, subset: str | None = None, *, max_record_bytes: int = MAX_RECORD_BYTES
) -> IterableDataset:
    """The items of `read_features`, in turn. A `torch.save`d list can only be loaded whole.

    >>> import torch
    >>> torch.save([{"input_ids": [5], "input_mask": [1], "segment_ids": [0]}], tmp / "features.pt")
    >>> [int(item.index) for item in ts.stream_features(tmp / "features.pt")]
    [0]
    """
    format = Features(subset, fixed=False)
    format.options.max_record_bytes = max_record_bytes
    return IterableView(Recipe.fixed(FileStream(find(paths, None, "features"), format)))
